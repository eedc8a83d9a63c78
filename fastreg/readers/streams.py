"""Tables that arrive as a series of frames: files and lazy queries. sources/dask.py adds Dask's."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from fastreg.data.source import Result
from fastreg.readers.files import Files, Piece
from fastreg.readers.frames import Frame
from fastreg.readers.lazy_order import require_query_order
from fastreg.support import threads
from fastreg.support.optional import require

_MOST_READERS = 3  # pieces in flight, which bounds the memory. Polars parses each on all its own threads.
_LAZY_VALUES = 1 << 21


def is_path(data: Any) -> bool:
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


class Stream:
    """A table too large to hold at once. Each pass reads only the named columns."""

    names: list[str]

    def fold(
        self, columns: list[str], fn: Callable[[Frame], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        raise NotImplementedError

    def head(self, columns: list[str]) -> Frame:
        raise NotImplementedError

    def require_order(self) -> None:
        """Raise unless every pass gives the rows in one order, as a result for each row needs."""


class PieceStream(Stream):
    """A stream that this process reads, piece by piece."""

    threads: int | None = None
    size: int | None = None  # the pieces' total, in bytes

    def pieces(self, columns: list[str]) -> Iterator[Piece]:
        raise NotImplementedError

    def frames(self, columns: list[str]) -> Iterator[Frame]:
        return map(_frame, self._with_progress(self.pieces(columns)))

    def fold(
        self, columns: list[str], fn: Callable[[Frame], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        # One more than the CPUs keeps them busy while a reader waits its turn at the file.
        readers = min(self.threads or threads.usable_cpus() + 1, _MOST_READERS)
        pieces = self._with_progress(self.pieces(columns))
        try:
            return threads.fold(pieces, lambda piece: fn(_frame(piece)), merge, readers)
        except Exception:
            pieces.close()  # takes the bar down before the message is shown
            raise

    def _with_progress(self, pieces: Iterable[Piece]) -> Any:
        if not (sys.stderr and sys.stderr.isatty()):
            yield from pieces
            return
        tqdm = require("tqdm", "The progress bar").tqdm
        with closing(tqdm(total=self.size, unit="B", unit_scale=True, delay=1, leave=False)) as bar:
            for piece in pieces:
                yield piece
                bar.update(piece.size)


def _frame(piece: Piece) -> Frame:
    return Frame(piece.read(), piece.locate)


class FileStream(PieceStream):
    def __init__(self, files: Files, threads: int | None) -> None:
        self.files, self.threads, self.names, self.size = files, threads, files.names, files.size
        self._first: dict[tuple[str, ...], Any] = {}

    def head(self, columns: list[str]) -> Frame:
        piece = next(self.pieces(columns))
        self._first = {tuple(columns): (frame := piece.read())}  # the next pass need not read it again
        return Frame(frame, piece.locate)

    def pieces(self, columns: list[str]) -> Iterator[Piece]:
        pieces = self.files.pieces(columns)
        if tuple(columns) in self._first:
            yield replace(next(pieces), read=partial(self._first.pop, tuple(columns)))
        yield from pieces


class LazyStream(PieceStream):
    """A Polars LazyFrame. The query runs once for each pass."""

    def __init__(self, query: Any, threads: int | None) -> None:
        self.query, self.threads = query, threads
        self.names = query.collect_schema().names()

    def head(self, columns: list[str]) -> Frame:
        return Frame(self._select(columns).head(1 << 13).collect())

    def require_order(self) -> None:
        require_query_order(self.query)

    def _select(self, columns: list[str]) -> Any:
        return self.query.select(sys.modules["polars"].selectors.by_name(columns or self.names[:1]))

    def pieces(self, columns: list[str]) -> Iterator[Piece]:
        query, start = self._select(columns), 0
        for frame in query.collect_batches(chunk_size=max(1024, _LAZY_VALUES // (len(columns) + 1))):
            yield _loaded(frame, start)
            start += frame.height
        if not start:
            yield _loaded(query.head(0).collect(), 0)


def _loaded(frame: Any, start: int) -> Piece:
    return Piece(frame.estimated_size(), lambda: frame, lambda row: f"row {start + row}")
