"""Turning the blocks of one text file into frames."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from fastreg.readers.files.common import MixedColumnError, Roles, polars
from fastreg.readers.files.marks import DecimalMark, proven_mark
from fastreg.readers.files.numerals import (
    any_respelled,
    canonical_text,
    is_long,
    may_be_rounded,
    plain_integers,
)
from fastreg.readers.files.records import Records, TextBlock, text_blocks
from fastreg.readers.files.values import (
    MISSING,
    BadCell,
    CellType,
    Spellings,
    convert,
    convert_labels,
    present,
)

if TYPE_CHECKING:
    from polars import DataFrame, Series

_NO_OFFSET = r"(Z|UTC|[-+]00:?(00)?|^\D*)$"
_NUMBERS = (CellType.NUMBER, CellType.NUMERAL)


class BlockParser:
    """Reads some columns of one file, on any thread. It learns how from `sample`, the first block.

    respelled : the label columns in which it has met a spelling that is not canonical, such as 007.
    shared : what all the files have in common, of how each column is written.
    codes_like_na : by column and block, the cells that say NA among codes such as EU and AS.
    """

    def __init__(
        self,
        sample: TextBlock,
        types: dict[str, CellType],
        roles: Roles,
        gaps: bool,
        shared: dict[str, Spellings],
    ) -> None:
        self._layout = layout = sample.layout
        self._types, self._roles, self._gaps = types, roles, gaps
        self._positions = dict(zip(types, layout.positions(types), strict=True))
        self._shared, self._given = shared, layout.options.missing_spellings
        self.respelled: set[str] = set()
        self.codes_like_na: dict[tuple[str, int], int] = {}

        every = Records(sample).cells(list(range(layout.extent))).get_columns()
        cells = dict(zip(layout.fields, every, strict=False))
        used = polars().concat(cells[name] for name in types).str.strip_chars()
        # Only the spellings in the sample, as each one slows the parser.
        self._missing = used.filter(used.is_in(MISSING[1:])).unique().to_list()
        # The parser would blank them in every column, where the user or a warning has a say.
        self._only_in_numbers = (
            self._given is not None
            or CellType.VERBATIM in types.values()
            or any(
                types[name] in (CellType.WORD, CellType.LABEL) and _are_codes(cells[name]) for name in types
            )
        )

        labels = roles.labels | roles.numerals | roles.text
        self._quantities = [name for name in types if types[name] is CellType.NUMBER and name not in labels]
        self._long = {name for name in self._quantities if _holds_long_integers(cells[name])}
        # Columns that another pass reads count too, so that all passes agree.
        witnesses = {*roles.mentioned.intersection(cells), *self._quantities} - labels
        proven = layout.options.decimal or proven_mark(cells[name] for name in witnesses)
        hint = None if proven or layout.separator == "," else proven_mark(every)
        self._mark = DecimalMark(layout.separator, proven, hint)
        # A label such as 1.2 need not be a decimal, so it says nothing of other columns.
        self._label_marks = {
            name: DecimalMark(layout.separator, proven or proven_mark([cells[name]]), hint)
            for name in types
            if types[name] in _NUMBERS and name in labels
        }

    def read(self, block: TextBlock) -> DataFrame:
        pl, records = polars(), Records(block)
        columns = self._parse(records)
        unparsed = {name: columns[name] for name in self._quantities if columns[name].dtype == pl.String}
        mark = self._mark.choose(unparsed, records) if unparsed else self._mark.likeliest
        for name, column in columns.items():
            if column.dtype == pl.String:
                columns[name] = self._convert(name, column, mark, records)
            elif column.dtype == pl.Float64 and math.isnan(column.sum()):  # a cheap test for a NaN
                columns[name] = column.fill_nan(None)
        frame = pl.DataFrame(columns)
        # An empty record leaves a null in every column.
        if all(column.has_nulls() for column in frame):
            return frame.filter(pl.Series(records.kept(gaps=self._gaps)))
        return frame

    def locate(self, block: TextBlock, row: int) -> str:
        records = Records(block)
        return block.locate(records.starts[records.kept(gaps=self._gaps)][row])

    def doubt_of_mark(self) -> str | None:
        doubts = [mark.doubt(self._layout.locate) for mark in (self._mark, *self._label_marks.values())]
        return next(filter(None, doubts), None)

    def merged_spellings(self, name: str) -> Series:
        """A list of spellings for each label that has several. This reads the file again."""
        pl, found = polars(), []
        for block in text_blocks(self._layout):
            records = Records(block)
            cells = records.text(self._positions[name])
            labels = canonical_text(self._convert(name, cells, self._mark.likeliest, records))
            found.append(pl.DataFrame({"label": labels, "cell": cells.str.strip_chars()}).unique())
            # Merging whenever the rest outgrow the first keeps both the memory and the work in bounds.
            if sum(map(len, found[1:])) > len(found[0]):
                found = [pl.concat(found).unique()]
        merged = pl.concat(found).drop_nulls().unique().filter(pl.col("label").is_duplicated())
        return merged.group_by("label").agg(pl.col("cell").sort()).sort("label")["cell"]

    def _parse(self, records: Records) -> dict[str, Series]:
        """Each column as numbers where Polars can be trusted to read them, and otherwise as text."""
        pl = polars()
        dtypes = dict.fromkeys(self._positions.values(), pl.String)
        if self._mark.suits_parser(records.block.data) and not self._given:
            for name in self._quantities:
                dtypes[self._positions[name]] = pl.Int64 if name in self._long else pl.Float64
        missing: list[str] | dict[str, str] = self._missing
        if self._only_in_numbers:
            missing = {f"column_{place + 1}": "NA" for place, dtype in dtypes.items() if dtype != pl.String}
        frame = records.parse(dtypes, decimal_comma=self._mark.likeliest == ",", missing=missing)
        if frame is None:
            frame = records.cells(list(dtypes))
        columns = dict(zip(self._types, frame, strict=True))
        for name in self._quantities:
            if columns[name].dtype == pl.Float64 and may_be_rounded(columns[name]):
                columns[name] = records.text(self._positions[name])
        return columns

    def _convert(self, name: str, cells: Series, mark: str, records: Records) -> Series:
        cell_type, roles = self._types[name], self._roles
        records.require_utf_8(name, cells)
        values = plain_integers(cells) if name in self._label_marks and not self._given else None
        if values is None:
            if name in self._label_marks:
                mark = self._label_marks[name].choose({name: cells}, records)
            cells = cells.str.strip_chars()
            spellings = self._shared.get(name, Spellings())._replace(mark=mark, missing=self._given)
            self._note_doubts(name, cells, records)
            try:
                values = (convert_labels if name in roles.labels else convert)(cells, cell_type, spellings)
            except BadCell as bad:
                raise self._error(name, bad, records) from None
        can_merge = name in roles.labels and cell_type in (*_NUMBERS, CellType.BOOLEAN)
        if can_merge and name not in self.respelled and any_respelled(cells, values):
            self.respelled.add(name)
        return canonical_text(values) if cell_type is CellType.NUMERAL else values

    def _note_doubts(self, name: str, cells: Series, records: Records) -> None:
        cell_type = self._types[name]
        may_be_codes = (
            self._only_in_numbers and self._given is None and cell_type in (CellType.WORD, CellType.LABEL)
        )
        if may_be_codes and (count := int((cells == "NA").sum())) and _are_codes(cells):
            self.codes_like_na[name, records.block.offset] = count
        if (
            cell_type is CellType.ZONED_TIME
            and name in self._roles.instants
            and not cells.str.contains(_NO_OFFSET).all()
        ):
            raise ValueError(
                f"{self._layout.path}, column {name!r}: its times have offsets, so it cannot give "
                "both their local hour or day and their place in time. "
                "Use it in one way, or save it as Parquet with its zone."
            )

    def _error(self, name: str, bad: BadCell, records: Records) -> MixedColumnError:
        message = f"{records.block.locate(records.starts[bad.row])}, column {name!r}: {bad.problem}"
        if name not in self._roles.numeric | self._roles.numerals and not bad.too_long:
            quoted = name if name.replace(".", "_").isidentifier() else f"`{name}`"
            message += f", or write factor({quoted}) if it holds labels"
        return MixedColumnError(f"{message}.", name, too_long=bad.too_long)


def _are_codes(cells: Series) -> bool:
    """Whether NA would pass for one of them, as it does for North America or Namibia."""
    others = present(cells)
    return bool(len(others) and others.str.contains("^[A-Z]{2}$").all())


def _holds_long_integers(cells: Series) -> bool:
    return is_long(cells.cast(polars().Int64, strict=False))
