"""What the text of a cell means: missing values, decimal marks, and the type of a column."""

from enum import Enum
from typing import Any

from fastreg.readers.files.common import polars

# Missing in any column. The case matters, as Na and Nan are real labels.
MISSING = ["", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", r"\N"]
# Missing, in any case, except among labels.
NO_VALUE = [*map(str.lower, MISSING), "none", "nat", "n.a.", "-nan", ".", "-", "--", "?"]
TRUTH = {"TRUE": True, "True": True, "true": True, "FALSE": False, "False": False, "false": False}

DAY = r"^\d{4}-\d\d-\d\d"
CLOCK = r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
ZONE = r" ?(Z|UTC|[-+]\d\d(:?\d\d)?)$"
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
# These two also match what only a person would read as a date or a number, so that it is never a label.
DATE_LIKE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}"
    rf"|\d\d?\.?[- ]{MONTH}[- ](\d\d){{1,2}}|{MONTH} \d\d?,? \d{{4}})(,?[T ]\d.*)?$"
)
NUMBER_LIKE = (
    r"^[-+\u2212(]?([A-Z]{0,2}\p{Sc}\s?)?[-+\u2212(]?[.,]?\d([\d.,'\u2019]|\s\d{3})*([eE][-+]?\d+)?"
    r"\s?[%\p{Sc}]?[-)]?$|^[-+]?[\d.,]*\d[.,]\d+\s?[\p{L}°][\p{L}/]*$|^[A-Z]{3}\s-?[\d.,]+[.,]\d+$"
)
MAYBE_THOUSANDS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


class Kind(Enum):
    """A column's type, with what its values are called in messages."""

    NUMBER = "a number"
    INTEGER = "a 64-bit integer, as the first values are"
    BOOLEAN = "TRUE or FALSE"
    DATE = "a date written as 2024-01-31"
    TIME = "a time written as 2024-01-31 13:45:00"
    ZONED_TIME = "a time written as 2024-01-31 13:45:00+01:00"
    WORD = "a word, as other values are"
    LABEL = "a label"  # by the caller's choice, so it may be a number


class BadCell(Exception):
    """Its arguments are the index of a value that does not fit its column, and the problem."""


def present(cells: Any) -> Any:
    """The cells that hold a value, stripped."""
    cells = cells.str.strip_chars()
    return cells.filter(~cells.str.to_lowercase().is_in(NO_VALUE))


def infer_kind(values: Any, numeric: bool) -> Kind:
    """The kind that most of `values` have. `convert` then reports the others."""
    pl = polars()
    if values.is_in(list(TRUTH)).all():
        return Kind.BOOLEAN
    dates = values.str.contains(DATE_LIKE)
    if 2 * dates.sum() >= len(values):
        zoned, timed = values.str.contains(DAY + CLOCK + ZONE).sum(), values.str.contains(DAY + CLOCK).sum()
        return Kind.ZONED_TIME if 2 * zoned > timed else Kind.TIME if timed else Kind.DATE
    integers = values.cast(pl.Int64, strict=False)
    if not integers.has_nulls() and max(integers.max(), -integers.min()) > 2**53:
        return Kind.INTEGER
    if numeric or not values.cast(pl.Float64, strict=False).has_nulls():
        return Kind.NUMBER
    return Kind.NUMBER if 2 * values.str.contains(NUMBER_LIKE).sum() >= len(values) else Kind.WORD


def decimal_mark(columns: list[Any]) -> str | None:
    """The mark that most of the decimals use. Values such as 1.234 and 1,234 prove nothing."""
    if not columns:
        return None
    cells = polars().concat(columns).str.strip_chars()
    cells = cells.filter(~cells.str.contains(MAYBE_THOUSANDS))
    points, commas = (cells.str.contains(rf"^[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?$").sum() for mark in ".,")
    return "," if commas > points else "." if points else None


def convert(cells: Any, kind: Kind, mark: str) -> Any:
    """Turn a column of text into values of `kind`, or raise `BadCell`."""
    cells = cells.str.strip_chars()
    if kind in (Kind.WORD, Kind.LABEL):
        values = cells.set(cells.is_in(MISSING).fill_null(False), None)
        if kind is Kind.LABEL:
            return values
        distinct = values.unique()
        suspects = distinct.filter(distinct.str.contains(f"{NUMBER_LIKE}|{DATE_LIKE}"))
        if suspects.is_empty():
            return values
        bad = values.is_in(suspects.implode()).arg_true()
    else:
        values = _parse(cells, kind, mark)
        bad = values.is_null().arg_true()
        bad = bad.filter(~cells.gather(bad).str.to_lowercase().is_in(NO_VALUE))
    if len(bad):
        raise BadCell(bad[0], _problem(cells[bad[0]], kind, mark))
    return values


def _parse(cells: Any, kind: Kind, mark: str) -> Any:
    """Values of `kind`, with null for whatever is not one."""
    pl = polars()
    if kind is Kind.NUMBER:
        if mark == ",":
            cells = cells.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
        return cells.cast(pl.Float64, strict=False)
    if kind is Kind.INTEGER:
        return cells.cast(pl.Int64, strict=False)
    if kind is Kind.BOOLEAN:
        return cells.replace_strict(TRUTH, default=None, return_dtype=pl.Boolean)
    # Polars would take 01-02-24 for a day in the year 1.
    cells = cells.set(~cells.str.contains(DAY).fill_null(False), None)
    if kind is Kind.DATE:
        return cells.str.to_date("%Y-%m-%d", strict=False)
    cells = cells.str.replace(f"({DAY})$", "${1} 00:00").str.replace(f"({DAY})T", "${1} ")
    zone = ""
    if kind is Kind.ZONED_TIME:
        cells, zone = cells.str.replace("UTC$", "Z"), "%#z"
    seconds, minutes = (
        cells.str.to_datetime(f"%Y-%m-%d {clock}{zone}", time_unit="us", strict=False)
        for clock in ("%H:%M:%S%.f", "%H:%M")
    )
    return seconds.fill_null(minutes)


def _problem(value: str, kind: Kind, mark: str) -> str:
    """Why `value` does not fit, and the first half of the remedy."""
    cell, shown = polars().Series([value]), repr(value if len(value) <= 40 else value[:40] + "...")
    if kind is Kind.NUMBER and cell.str.contains(r"^[-+]?\d*[.,]\d+$")[0]:
        return (
            f"{shown} is ambiguous where the decimal mark appears to be {mark!r}. "
            "Use one decimal mark and no thousands separators (best in a comma-separated file)"
        )
    if kind is Kind.NUMBER and cell.str.contains(NUMBER_LIKE)[0]:
        return f"{shown} is a formatted number. Write it plainly, as in -1234.5"
    if kind is Kind.WORD:
        return f"{shown} looks like a number or date, but other values are words. Fix the cells"
    return f"{shown} is not {kind.value}. Fix the cell (leave it empty if the value is missing)"
