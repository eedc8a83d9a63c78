"""Streaming text files with the type of each column pinned."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from fastreg.readers.files.common import Roles
from fastreg.readers.files.layout import find_layout
from fastreg.readers.files.parser import BlockParser
from fastreg.readers.files.records import Records, text_blocks
from fastreg.readers.files.values import CellType, infer_type, present
from fastreg.readers.streams import Piece
from fastreg.support.messages import listing, warn


class TextFiles:
    """Files that share column names, though not necessarily their order or layout."""

    def __init__(self, paths: list[str], roles: Roles, gaps: bool) -> None:
        self._roles, self._gaps = roles, gaps
        self._layouts = [find_layout(path, roles.mentioned) for path in paths]
        self._types = dict.fromkeys(roles.text, CellType.LABEL)
        self._parsers: dict[tuple[str, ...], dict[str, BlockParser]] = {}  # by columns, then by file
        self._in_use: dict[str, BlockParser] = {}
        self._warned_of_mark = False
        self._spellings_checked: set[str] = set()
        self.names = [name for name in self._layouts[0].fields if name]

    def pieces(self, columns: tuple[str, ...]) -> Iterator[Piece]:
        for layout in self._layouts:
            layout.positions(columns)  # a missing column is better reported before the work than after
        self._learn_types(columns)
        # A frame needs a column in order to have a height.
        types = {name: self._types[name] for name in columns} or {self.names[0]: CellType.LABEL}
        parsers = self._in_use = self._parsers.setdefault(columns, {})
        for layout in self._layouts:
            for block in text_blocks(layout):
                if layout.path not in parsers:
                    parsers[layout.path] = BlockParser(block, types, self._roles, self._gaps)
                parser = parsers[layout.path]
                yield Piece(block.size, partial(parser.read, block), partial(parser.locate, block))

    def report_doubts(self) -> None:
        """After a whole pass, warn once of each reading that the files' writer may not have meant."""
        for parser in self._in_use.values():
            if (doubt := parser.doubt_of_mark()) and not self._warned_of_mark:
                self._warned_of_mark = True
                warn(doubt)
        respelled = {name for parser in self._in_use.values() for name in parser.respelled}
        for name in sorted(respelled - self._spellings_checked):
            self._spellings_checked.add(name)
            self._warn_of_spellings(name)

    def _warn_of_spellings(self, name: str) -> None:
        for path, parser in self._in_use.items():
            if name in parser.respelled and len(merged := parser.merged_spellings(name)):
                more = f" ({len(merged):,} labels have several spellings)" if len(merged) > 1 else ""
                warn(
                    f"{path}, column {name!r}: {listing(merged[0])} spell the same value, so they count as "
                    f"one label{more}. If they differ, put a letter before each label."
                )
                return

    def _learn_types(self, columns: tuple[str, ...]) -> None:
        """Pin each column's type from the first block in which it has a value."""
        blocks = (block for layout in self._layouts for block in text_blocks(layout))
        while unknown := [name for name in columns if name not in self._types]:
            if (block := next(blocks, None)) is None:
                self._types.update(dict.fromkeys(unknown, CellType.NUMBER))
                return
            for name, cells in zip(
                unknown, Records(block).cells(block.layout.positions(unknown)), strict=True
            ):
                if len(values := present(cells)):
                    self._types[name] = self._for_role(name, infer_type(values, name in self._roles.numeric))

    def _for_role(self, name: str, found: CellType) -> CellType:
        if name in self._roles.numerals:
            return CellType.NUMERAL if found is CellType.NUMBER else CellType.LABEL
        return CellType.LABEL if found is CellType.WORD and name in self._roles.labels else found
