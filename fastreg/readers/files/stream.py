"""Files of any format as one stream of frames."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from fastreg.readers.files.common import Roles
from fastreg.readers.files.parquet import ParquetFiles
from fastreg.readers.files.paths import PathName, find_files, is_parquet
from fastreg.readers.files.text import TextFiles
from fastreg.readers.frames import Frame
from fastreg.readers.streams import Piece, PieceStream
from fastreg.support.forks import claim_polars

if TYPE_CHECKING:
    from polars import DataFrame


class FileStream(PieceStream):
    """One table, held in a file, a glob, a folder or a list of them.

    mentioned : the columns asked for by name. A text file's header is recognised by them.
    gaps : whether a text row of only separators is a row of missing values, or is skipped.
    text, numeric, labels, numerals : see Roles.
    """

    def __init__(
        self,
        path: PathName | Iterable[PathName],
        mentioned: Iterable[str],
        text: Iterable[str] = (),
        numeric: Iterable[str] = (),
        gaps: bool = False,
        *,
        labels: Iterable[str] = (),
        numerals: Iterable[str] = (),
    ) -> None:
        paths = find_files(path)
        claim_polars()
        roles = Roles(set(mentioned), set(text), set(numeric), set(labels), set(numerals))
        self._files = ParquetFiles(paths, roles) if is_parquet(paths[0]) else TextFiles(paths, roles, gaps)
        self.names = self._files.names
        self.size = sum(map(os.path.getsize, paths))
        self._heads: dict[tuple[str, ...], DataFrame] = {}

    def head(self, columns: list[str]) -> Frame:
        piece = next(self.pieces(columns))
        frame = piece.read()
        self._heads = {tuple(columns): frame}  # the next pass need not read it again
        return Frame(frame, piece.locate)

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
