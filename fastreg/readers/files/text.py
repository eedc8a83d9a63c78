"""Streaming text files with the type of each column pinned."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastreg.readers.files.common import MixedColumnError, Piece, polars, position
from fastreg.readers.files.layout import Layout, find_layout
from fastreg.readers.files.records import Block, Records, blocks
from fastreg.readers.files.values import MISSING, BadCell, Kind, convert, decimal_mark, infer_kind, present


@dataclass(frozen=True)
class Plan:
    """How to read the used columns of one file."""

    kinds: dict[str, Kind]
    numeric: set[str]
    positions: list[int]
    mark: str | None  # None when the sample has no decimals, and each block speaks for itself
    missing: list[str]  # only the spellings in the sample, as each one slows the parser


class TextFiles:
    """Files that share column names, though not necessarily their order or layout."""

    def __init__(self, paths: list[str], mentioned: set[str], gaps: bool) -> None:
        self._gaps = gaps
        self._layouts = [find_layout(path, mentioned) for path in paths]
        self._kinds: dict[str, Kind] = {}
        self.names = [name for name in self._layouts[0].fields if name]

    def pieces(self, columns: tuple[str, ...], text: set[str], numeric: set[str]) -> Iterator[Piece]:
        for layout in self._layouts:
            _positions(layout, columns)  # a missing column is better reported before the work than after
        self._learn_kinds({name for name in columns if name not in text}, numeric)
        kinds = {name: Kind.LABEL if name in text else self._kinds[name] for name in columns}
        for layout in self._layouts:
            plan = None
            for block in blocks(layout):
                plan = plan or _plan(block, kinds, numeric)
                yield Piece(
                    block.size, partial(_read, block, plan, self._gaps), partial(_locate, block, self._gaps)
                )

    def _learn_kinds(self, columns: set[str], numeric: set[str]) -> None:
        """Pin each column's kind from the first block in which it has a value."""
        stream = (block for layout in self._layouts for block in blocks(layout))
        while (unknown := tuple(columns - self._kinds.keys())) and (block := next(stream, None)):
            cells = Records(block).cells(_positions(block.layout, unknown))
            for name, column in zip(unknown, cells, strict=True):
                if len(values := present(column)):
                    self._kinds[name] = infer_kind(values, name in numeric)
        self._kinds.update(dict.fromkeys(unknown, Kind.NUMBER))


def _positions(layout: Layout, columns: tuple[str, ...]) -> list[int]:
    return [position(layout.path, layout.fields, name) for name in columns]


def _numbers(columns: list[Any], kinds: dict[str, Kind]) -> list[Any]:
    return [column for column, kind in zip(columns, kinds.values(), strict=True) if kind is Kind.NUMBER]


def _plan(sample: Block, kinds: dict[str, Kind], numeric: set[str]) -> Plan:
    layout = sample.layout
    positions = _positions(layout, tuple(kinds))
    every = Records(sample).cells(list(range(layout.extent))).get_columns()
    used = [every[i] for i in positions]
    mark = decimal_mark(_numbers(used, kinds))
    if mark is None and layout.separator != ",":
        mark = decimal_mark(every)
    cells = polars().concat(used).str.strip_chars()
    missing = cells.filter(cells.is_in(MISSING[1:])).unique().to_list()
    return Plan(kinds, numeric, positions, mark, missing)


def _read(block: Block, plan: Plan, gaps: bool) -> Any:
    pl, records = polars(), Records(block)
    # Semicolons are what spreadsheets write where the comma is the decimal mark.
    mark = plan.mark or ("," if block.layout.separator == ";" else ".")
    native = {Kind.NUMBER: pl.Float64, Kind.INTEGER: pl.Int64}
    types = {
        i: native.get(kind, pl.String) for i, kind in zip(plan.positions, plan.kinds.values(), strict=True)
    }

    frame = None
    # With decimal commas Polars still takes 1.234 for a decimal, where it may mean 1234.
    if mark == "." or b"." not in block.data:
        frame = records.parse(types, decimal_comma=mark == ",", null_values=plan.missing or None)
    if frame is None:
        frame = records.cells(plan.positions)
        mark = plan.mark or decimal_mark(_numbers(frame.get_columns(), plan.kinds)) or mark

    columns = {}
    for (name, kind), column in zip(plan.kinds.items(), frame, strict=True):
        try:
            column = convert(column, kind, mark) if column.dtype == pl.String else column
        except BadCell as error:
            index, problem = error.args
            other = (
                "" if name in plan.numeric else f", or write factor({_in_formula(name)}) if it holds labels"
            )
            where = block.locate(records.starts[index])
            mixed = MixedColumnError(f"{where}, column {name!r}: {problem}{other}.")
            mixed.column = name
            raise mixed from None
        # The sum is a cheap test for a NaN.
        if kind is Kind.NUMBER and math.isnan(column.sum()):
            column = column.fill_nan(None)
        columns[name] = column
    frame = pl.DataFrame(columns)
    # An empty record leaves a null in every column.
    return frame.filter(pl.Series(records.kept(gaps))) if all(each.has_nulls() for each in frame) else frame


def _locate(block: Block, gaps: bool, row: int) -> str:
    records = Records(block)
    return block.locate(records.starts[records.kept(gaps)][row])


def _in_formula(name: str) -> str:
    return name if name.replace(".", "_").isidentifier() else f"`{name}`"
