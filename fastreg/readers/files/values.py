"""What the text of a cell means: missing values, and the type of a column."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from fastreg.readers.files.common import TOO_LONG, polars
from fastreg.readers.files.dates import CLOCK, DATE_LIKE, DAY, EITHER_WAY, YEAR_MONTH, ZONE, as_iso
from fastreg.readers.files.numerals import canonical_numerals, exact_numbers, rounded_rows

if TYPE_CHECKING:
    from polars import Series

# Missing in any column. The case matters, as Na and Nan are real labels.
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", r"\N"]
# Missing, in any case, except among labels.
NO_VALUE = [*map(str.lower, MISSING), "none", "nat", "n.a.", "-nan", "+nan", ".", "-", "--", "?"]
TRUTH = {"TRUE": True, "True": True, "true": True, "FALSE": False, "False": False, "false": False}

# It also matches what only a person would read as a number, so that such a value is never a label.
NUMBER_LIKE = (
    r"^[-+\u2212(]?([A-Z]{0,2}\p{Sc}\s?)?[-+\u2212(]?[.,]?\d([\d.,'\u2019]|\s\d{3})*([eE][-+]?\d+)?"
    r"\s?[%\p{Sc}]?[-)]?$|^[-+]?[\d.,]*\d[.,]\d+\s?[\p{L}°][\p{L}/]*$|^[A-Z]{3}\s-?[\d.,]+[.,]\d+$"
)
PAST_MICROSECONDS = r"\.\d{6}0*[1-9]"


class CellType(Enum):
    """A column's type, with what its values are called in messages."""

    NUMBER = "a number"
    NUMERAL = "a number, as other labels are"  # delivered as canonical text
    BOOLEAN = "TRUE or FALSE"
    DATE = "a date written as 2024-01-31"
    TIME = "a time written as 2024-01-31 13:45:00"
    ZONED_TIME = "a time written as 2024-01-31 13:45:00+01:00"
    WORD = "a word, as other values are"
    LABEL = "a label"  # by the caller's choice, so it may be a number
    VERBATIM = "any text"  # it is only passed on


TIME_TYPES = (CellType.DATE, CellType.TIME, CellType.ZONED_TIME)


class Spellings(NamedTuple):
    """How one column's values are written."""

    mark: str = "."  # the decimal one
    is_proven: bool = False  # so that the other mark can only separate thousands
    missing: list[str] | None = None  # as the user gave them
    dates: str | None = None
    as_written: bool = False  # a time's offset is ignored
    signs: set[str] | None = None  # of currencies, that the column has had so far


@dataclass
class BadCell(Exception):
    """A value does not fit its column."""

    row: int
    problem: str
    too_long: bool = False


def present(cells: Series, missing: list[str] | None = None) -> Series:
    """The cells that hold a value, stripped."""
    cells = cells.str.strip_chars()
    return cells.filter(~cells.str.to_lowercase().is_in(NO_VALUE) & ~cells.is_in(missing or [""]))


def are_plain_numbers(cells: Series) -> bool:
    """Quicker than `infer_type`, and true of most columns."""
    numbers = cells.cast(polars().Float64, strict=False)
    return numbers.null_count() == cells.null_count() < len(cells) and not numbers.is_nan().all()


def infer_type(values: Series, numeric: bool, order: str | None = None) -> CellType:
    """The type that most of `values` have. `convert` then reports the others."""
    pl = polars()
    if values.is_in(list(TRUTH)).all():
        return CellType.BOOLEAN
    if order and "%" in order:
        values = as_iso(values, order)
    if 2 * values.str.contains(DATE_LIKE).sum() >= len(values) or values.str.contains(YEAR_MONTH).all():
        values = as_iso(values, "dmy")
        zoned, timed = values.str.contains(DAY + CLOCK + ZONE).sum(), values.str.contains(DAY + CLOCK).sum()
        if 2 * zoned > timed:
            return CellType.ZONED_TIME
        return CellType.TIME if timed else CellType.DATE
    if numeric or not values.cast(pl.Float64, strict=False).has_nulls():
        return CellType.NUMBER
    return CellType.NUMBER if 2 * values.str.contains(NUMBER_LIKE).sum() >= len(values) else CellType.WORD


def convert(cells: Series, cell_type: CellType, spellings: Spellings) -> Series:
    """Turn stripped cells into values of `cell_type`, or raise `BadCell`. Among numerals, words stay."""
    if cell_type is CellType.VERBATIM:
        return cells
    cells = _without_missing(cells, spellings)
    if cell_type in (CellType.WORD, CellType.LABEL):
        values = cells if spellings.missing is not None else _blanked(cells, MISSING)
        if cell_type is CellType.WORD:
            distinct = values.unique()
            suspects = distinct.filter(distinct.str.contains(f"{NUMBER_LIKE}|{DATE_LIKE}"))
            if len(suspects):
                _refuse(cells, values.is_in(suspects.implode()).arg_true(), cell_type, spellings.mark)
        return values
    values, mark = _parse(cells, cell_type, spellings), spellings.mark
    unread = _unread(cells, values)
    if cell_type is CellType.NUMBER and len(unread):
        values = _parse(_unformatted(cells, spellings), cell_type, spellings)
        unread = _unread(cells, values)
    if cell_type is CellType.NUMERAL and len(unread):
        return values.scatter(unread, cells.gather(unread))
    _refuse(cells, unread, cell_type, mark)
    return values


def _blanked(cells: Series, spellings: list[str]) -> Series:
    return cells.set(cells.is_in(spellings).fill_null(value=False), None)


def _without_missing(cells: Series, spellings: Spellings) -> Series:
    """A code such as -999 is matched by its value."""
    if spellings.missing is None:
        return cells
    pl = polars()
    codes = pl.Series(spellings.missing, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()
    if len(codes):
        is_code = _with_point(cells, spellings.mark).cast(pl.Float64, strict=False).is_in(codes.implode())
        cells = cells.set(is_code.fill_null(value=False), None)
    return _blanked(cells, ["", *spellings.missing])


def _unformatted(cells: Series, spellings: Spellings) -> Series:
    """With no currency sign, typographic minus or thousands separators, where their meaning is plain."""
    mark, other = (r"\.", ",") if spellings.mark == "." else (",", r"\.")
    cells, signs = cells.str.replace("\u2212", "-", literal=True), cells.str.extract(r"(\p{Sc})").drop_nulls()
    known = set() if spellings.signs is None else spellings.signs
    known.update(signs.unique())
    if len(known) == 1:
        cells = cells.str.replace(r"^([-+]?)\p{Sc}\s?|\s?\p{Sc}$", "${1}")
    grouped = cells.str.contains(rf"^[-+]?[1-9]\d{{0,2}}({other}\d{{3}})+({mark}\d*)?$").fill_null(
        value=False
    )
    is_plain = spellings.is_proven or cells.filter(grouped).str.contains(r"[.,].*[.,]").any()
    return cells.str.replace_all(other, "").zip_with(grouped, cells) if is_plain else cells


def convert_labels(cells: Series, cell_type: CellType, spellings: Spellings) -> Series:
    """As `convert`, for a column in which no word may pass for a numeral, and no digit may be lost."""
    if cell_type is CellType.LABEL:
        return convert(cells, cell_type, spellings)
    cells, mark = _without_missing(cells, spellings), spellings.mark
    values = _parse(cells, cell_type, spellings)
    _refuse(cells, _unread(cells, values), cell_type, mark)
    if cell_type is CellType.NUMBER and len(rows := rounded_rows(_with_point(cells, mark), values)):
        raise BadCell(rows[0], f"{_shown(cells[rows[0]])} {TOO_LONG}", too_long=True)
    timed = cell_type in (CellType.TIME, CellType.ZONED_TIME)
    if timed and len(rows := cells.str.contains(PAST_MICROSECONDS).arg_true()):
        raise BadCell(rows[0], f"{_shown(cells[rows[0]])} is finer than a microsecond. Round it")
    return values


def _unread(cells: Series, values: Series) -> Series:
    """The indexes of the cells that gave no value, though they hold one."""
    rows = values.is_null().arg_true()
    return rows.filter(~cells.gather(rows).str.to_lowercase().is_in(NO_VALUE))


def _refuse(cells: Series, rows: Series, cell_type: CellType, mark: str) -> None:
    if len(rows):
        raise BadCell(rows[0], _problem(cells[rows[0]], cell_type, mark))


def _with_point(cells: Series, mark: str) -> Series:
    """The cells with the point as their decimal mark. Any other point spoils the number."""
    if mark == ".":
        return cells
    return cells.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)


def _parse(cells: Series, cell_type: CellType, spellings: Spellings) -> Series:
    """Values of `cell_type`, with null for whatever is not one."""
    pl = polars()
    if cell_type in (CellType.NUMBER, CellType.NUMERAL):
        numerals = _with_point(cells, spellings.mark)
        floats = numerals.cast(pl.Float64, strict=False).fill_nan(None)
        return (exact_numbers if cell_type is CellType.NUMBER else canonical_numerals)(numerals, floats)
    if cell_type is CellType.BOOLEAN:
        return cells.replace_strict(TRUTH, default=None, return_dtype=pl.Boolean)
    cells = as_iso(cells, spellings.dates)
    # Polars would take 01-02-24 for a day in the year 1.
    cells = cells.set(~cells.str.contains(DAY).fill_null(value=False), None)
    if cell_type is CellType.DATE:
        return cells.str.to_date("%Y-%m-%d", strict=False)
    cells = cells.str.replace(f"({DAY})$", "${1} 00:00").str.replace(f"({DAY})T", "${1} ")
    zone = ""
    if cell_type is CellType.ZONED_TIME:
        cells, zone = (
            cells.str.replace(f"(:\\d\\d(?:\\.\\d+)?){ZONE}", "${1}Z")
            if spellings.as_written
            else cells.str.replace("UTC$", "Z"),
            "%#z",
        )
    seconds, minutes = (
        cells.str.to_datetime(f"%Y-%m-%d {clock}{zone}", time_unit="us", strict=False)
        for clock in ("%H:%M:%S%.f", "%H:%M")
    )
    return seconds.fill_null(minutes)


def _shown(value: str) -> str:
    return repr(value if len(value) <= 40 else value[:40] + "...")


def _problem(value: str, cell_type: CellType, mark: str) -> str:
    """Why `value` does not fit, and the first half of the remedy."""
    cell, shown = polars().Series([value]), _shown(value)
    if cell_type is CellType.NUMBER and cell.str.contains(r"^[-+]?(\d*[.,]\d+|\p{Sc}\d+[.,]\d{3})$")[0]:
        return (
            f"{shown} is ambiguous where the decimal mark appears to be {mark!r}. "
            'Use one mark throughout, and name it with Csv(path, decimal=".") or ","'
        )
    if cell_type is CellType.NUMBER and cell.str.contains(NUMBER_LIKE)[0]:
        return f"{shown} is a formatted number. Write it plainly and in one unit, as in -1234.5"
    if cell_type is CellType.WORD:
        return f"{shown} looks like a number or date, but other values are words. Fix the cells"
    if cell_type in TIME_TYPES and cell.str.contains(DATE_LIKE)[0] and not cell.str.contains(DAY)[0]:
        if cell.str.contains(EITHER_WAY + r"[ \d:]*$")[0]:
            return (
                f'{shown} may have its day or its month first. Say which with Csv(path, dates="dmy") or "mdy"'
            )
        return f'{shown} is a date of unknown form. Give it, as in Csv(path, dates="%m/%d/%y %I:%M %p")'
    return (
        f"{shown} is not {cell_type.value}. Fix the cell, list it in Csv(path, missing=...) "
        "if it stands for no value, or stop before a footer with rows=..."
    )
