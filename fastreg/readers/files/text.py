"""Streaming text files with the type of each column pinned."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from fastreg.readers.csv_options import Csv
from fastreg.readers.files.common import Roles
from fastreg.readers.files.dates import EITHER_WAY, YEAR_MONTH, proven_order
from fastreg.readers.files.parser import BlockParser
from fastreg.readers.files.records import Records, text_blocks
from fastreg.readers.files.small_files import find_layouts
from fastreg.readers.files.values import (
    MISSING,
    TIME_TYPES,
    CellType,
    Spellings,
    are_plain_numbers,
    infer_type,
    present,
)
from fastreg.readers.streams import Piece
from fastreg.support.messages import listing, warn

if TYPE_CHECKING:
    from polars import Series


class TextFiles:
    """Files that share column names, though not necessarily their order or layout."""

    def __init__(self, paths: list[str], roles: Roles, gaps: bool, options: Csv) -> None:
        self._roles, self._gaps = roles, gaps
        if options.missing is None and roles.levels.intersection(MISSING):
            options = replace(options, missing=[text for text in MISSING if text not in roles.levels])
        self._layouts = list(find_layouts(paths, roles.mentioned, options))
        self._options, self._spellings = options, dict[str, Spellings]()
        self._types = dict.fromkeys(roles.text, CellType.LABEL)
        self._parsers: dict[tuple[str, ...], dict[str, BlockParser]] = {}  # by columns, then by file
        self._in_use: dict[str, BlockParser] = {}
        self._warned_of_mark = False
        self._warned_of_na: set[str] = set()
        self._spellings_checked: set[str] = set()
        self.names = [name for name in self._layouts[0].fields if name]

    def as_written(self, columns: list[str]) -> TextFiles:
        """The same files, in the same pieces, with these columns as plain text."""
        other = copy.copy(self)
        other._types, other._parsers = dict.fromkeys(columns, CellType.VERBATIM), {}  # noqa: SLF001
        other._roles = Roles(self._roles.mentioned)  # noqa: SLF001
        return other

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
                    parsers[layout.path] = BlockParser(block, types, self._roles, self._gaps, self._spellings)
                parser = parsers[layout.path]
                yield Piece(block.size, partial(parser.read, block), partial(parser.locate, block))

    def report_doubts(self) -> None:
        """After a whole pass, warn once of each reading that the files' writer may not have meant."""
        for parser in self._in_use.values():
            if (doubt := parser.doubt_of_mark()) and not self._warned_of_mark:
                self._warned_of_mark = True
                warn(doubt)
        counts: Counter[str] = Counter()
        for parser in self._in_use.values():
            for (name, _), count in parser.codes_like_na.items():
                counts[name] += count
        for name in sorted(counts.keys() - self._warned_of_na):
            self._warned_of_na.add(name)
            warn(
                f"Column {name!r} has NA in {counts[name]:,} row{'s' * (counts[name] > 1)}, which counts "
                "as missing, though its other labels are codes like it. "
                "If it is a label, read the file as Csv(path, missing=[])."
            )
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
                self._learn_type(name, cells)

    def _learn_type(self, name: str, cells: Series) -> None:
        options, roles, order = self._options, self._roles, self._options.dates
        if order is options.missing is None and name not in roles.numerals and are_plain_numbers(cells):
            self._types[name] = CellType.NUMBER
        elif len(values := present(cells, options.missing_spellings)):
            found = infer_type(values, name in roles.numeric, order)
            self._types[name] = self._for_role(name, found, values)
            order = order or (self._order(name, values) if found in TIME_TYPES else None)
        self._spellings[name] = Spellings(
            is_proven=options.decimal is not None, dates=order, as_written=name in roles.clocks, signs=set()
        )

    def _order(self, name: str, values: Series) -> str | None:
        """Of day and month. It may take reading on to the first date that tells."""
        if not values.str.contains(EITHER_WAY).any():
            return None
        blocks = (block for layout in self._layouts for block in text_blocks(layout))
        columns = (Records(block).text(*block.layout.positions([name])).str.strip_chars() for block in blocks)
        return next(filter(None, map(proven_order, columns)), None)

    def _for_role(self, name: str, found: CellType, values: Series) -> CellType:
        if name in self._roles.labels - self._roles.clocks and values.str.contains(YEAR_MONTH).all():
            return CellType.LABEL  # they sort as they are
        if name in self._roles.numerals:
            return CellType.NUMERAL if found is CellType.NUMBER else CellType.LABEL
        return CellType.LABEL if found is CellType.WORD and name in self._roles.labels else found
