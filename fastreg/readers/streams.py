"""Tables that arrive as a series of frames: files and lazy queries. dask.py adds Dask's."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fastreg.data.source import Result
from fastreg.readers.csv_options import Csv
from fastreg.readers.frames import Frame
from fastreg.readers.lazy_order import require_query_order
from fastreg.support import threads
from fastreg.support.forks import claim_polars
from fastreg.support.optional import require

if TYPE_CHECKING:
    from polars import DataFrame, LazyFrame

_MOST_READERS = 3  # pieces in flight, which bounds the memory. Polars parses each on all its own threads.
_LAZY_VALUES = 1 << 21
_LAZY_POLARS = (1, 37, 1)  # before it, a query that fails part of the way through seems just to end


def is_path(data: object) -> bool:
    if isinstance(data, Csv):
        return True
    paths = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of one file or query.

    size : the bytes that it accounts for.
    read : parses the rows, on any thread.
    locate : where one of those rows stands in the file. Slow, so for error messages only.
    """

    size: int
    read: Callable[[], DataFrame]
    locate: Callable[[int], str]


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

    def placed(self, columns: list[str], height: Callable[[Frame], int]) -> Stream:
        """The same rows, in frames that know the place of their first. `height` counts a frame's."""
        raise NotImplementedError


class PieceStream(Stream):
    """A stream that this process reads, piece by piece."""

    size: int | None = None  # the pieces' total, in bytes

    def pieces(self, columns: list[str]) -> Iterator[Piece]:
        raise NotImplementedError

    def end_pass(self) -> None:
        """Called once every piece is read, to report what no one piece could show."""

    def placed(self, columns: list[str], height: Callable[[Frame], int]) -> Stream:
        self.require_order()
        return _Placed(self, height)

    def frames(self, columns: list[str]) -> Iterator[Frame]:
        yield from map(_frame, self._with_progress(self.pieces(columns)))
        self.end_pass()

    def fold(
        self, columns: list[str], fn: Callable[[Frame], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return self.fold_pieces(columns, lambda _, piece: fn(_frame(piece)), merge)

    def fold_pieces(
        self,
        columns: list[str],
        fn: Callable[[int, Piece], Result],
        merge: Callable[[Result, Result], Result],
    ) -> Result:
        """`fn` takes each piece with its number."""
        # One more than the CPUs keeps them busy while a reader waits its turn at the file.
        readers = min(threads.allowed(spare=1), _MOST_READERS)
        pieces = self._with_progress(self.pieces(columns))
        try:
            total = threads.fold(enumerate(pieces), lambda pair: fn(*pair), merge, readers)
        except Exception:
            pieces.close()  # takes the bar down before the message is shown
            raise
        self.end_pass()
        return total

    def _with_progress(self, pieces: Iterable[Piece]) -> Generator[Piece, None, None]:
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


class _Placed(Stream):
    """Pieces are still parsed side by side. Each then waits to hear where the one before it ended."""

    def __init__(self, stream: PieceStream, height: Callable[[Frame], int]) -> None:
        self.stream, self.names, self.height = stream, stream.names, height

    def fold(
        self, columns: list[str], fn: Callable[[Frame], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        firsts, heard = {0: 0}, threading.Condition()

        def on_piece(number: int, piece: Piece) -> Result:
            height = 0
            try:
                height = self.height(Frame(data := piece.read(), piece.locate))
            finally:  # an error must not leave later pieces waiting
                with heard:
                    while not heard.wait_for(lambda: number in firsts, 0.1):
                        threads.checkpoint()
                    firsts[number + 1] = firsts[number] + height
                    heard.notify_all()
            return fn(Frame(data, piece.locate, firsts[number]))

        return self.stream.fold_pieces(columns, on_piece, merge)


class LazyStream(PieceStream):
    """A Polars LazyFrame. The query runs once for each pass."""

    def __init__(self, query: LazyFrame) -> None:
        version = sys.modules["polars"].__version__
        if tuple(map(int, re.findall(r"\d+", version)[:3])) < _LAZY_POLARS:
            raise ImportError(
                f"Polars {version} can hide an error in a lazy query, and so lose rows. "
                "Call .collect() on it first, or run: pip install --upgrade polars"
            )
        claim_polars()
        self.query = query
        self.names = query.collect_schema().names()

    def head(self, columns: list[str]) -> Frame:
        return Frame(self._select(columns).head(1 << 13).collect())

    def require_order(self) -> None:
        require_query_order(self.query)

    def _select(self, columns: list[str]) -> LazyFrame:
        return self.query.select(sys.modules["polars"].selectors.by_name(columns or self.names[:1]))

    def pieces(self, columns: list[str]) -> Iterator[Piece]:
        query, start = self._select(columns), 0
        for frame in query.collect_batches(chunk_size=max(1024, _LAZY_VALUES // (len(columns) + 1))):
            yield _loaded(frame, start)
            start += frame.height
        if not start:
            yield _loaded(query.head(0).collect(), 0)


def _loaded(frame: DataFrame, start: int) -> Piece:
    return Piece(int(frame.estimated_size()), lambda: frame, lambda row: f"row {start + row}")
