"""Files of any format as one stream of frames."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from fastreg.readers.csv_options import Csv
from fastreg.readers.files.common import Roles
from fastreg.readers.files.parquet import ParquetFiles
from fastreg.readers.files.paths import PathName, find_files, is_parquet
from fastreg.readers.files.text import TextFiles
from fastreg.readers.frames import Frame, check_columns
from fastreg.readers.streams import Piece, PieceStream
from fastreg.support.forks import claim_polars

if TYPE_CHECKING:
    from polars import DataFrame

KEPT = "\0"


class FileStream(PieceStream):
    """One table, held in a file, a glob, a folder or a list of them.

    roles : a text file's header is recognised by the columns that these mention.
    gaps : whether a text row of only separators is a row of missing values, or is skipped.
    """

    def __init__(
        self, data: PathName | Iterable[PathName] | Csv, roles: Roles, *, gaps: bool = False
    ) -> None:
        options = data if isinstance(data, Csv) else Csv(data)
        paths = find_files(options.path)
        claim_polars()
        if is_parquet(paths[0]) and options != Csv(options.path):
            raise ValueError(
                f"{paths[0]} is Parquet, which takes none of the options for text. Leave them out."
            )
        self._files = (
            ParquetFiles(paths, roles, options.path)
            if is_parquet(paths[0])
            else TextFiles(paths, roles, gaps, options)
        )
        self._first = paths[0]
        self.names = self._files.names
        self.size = sum(map(os.path.getsize, paths))
        self._heads: dict[tuple[str, ...], DataFrame] = {}

    def head(self, columns: list[str]) -> Frame:
        piece = next(self.pieces(columns))
        frame = piece.read()
        self._heads = {tuple(columns): frame}  # the next pass need not read it again
        return Frame(frame, piece.locate)

    def frames_of(self, columns: list[str], also: list[str]) -> Iterator[Frame]:
        """The columns `also` are only passed on: as they were written, and with KEPT before their names."""
        check_columns(columns + also, self.names, self._first)
        frames = self.frames(list(dict.fromkeys(columns + also * isinstance(self._files, ParquetFiles))))
        if not also:
            return frames
        if isinstance(self._files, ParquetFiles):
            return (_with_kept(frame, frame.data[also]) for frame in frames)
        kept = self._files.as_written(also).pieces(tuple(also))
        return (_with_kept(frame, piece.read()) for frame, piece in zip(frames, kept, strict=True))

    def pieces(self, columns: Iterable[str]) -> Iterator[Piece]:
        """The rows of `columns`, in order. The pieces' sizes add up to `size`."""
        asked = tuple(columns)
        pieces = self._files.pieces(tuple(dict.fromkeys(asked)))
        if asked in self._heads:
            yield replace(next(pieces), read=partial(self._heads.pop, asked))
        yield from pieces

    def end_pass(self) -> None:
        if isinstance(self._files, TextFiles):
            self._files.report_doubts()


def _with_kept(frame: Frame, kept: DataFrame) -> Frame:
    return Frame(frame.data.hstack([column.alias(KEPT + column.name) for column in kept]), frame.locate)
