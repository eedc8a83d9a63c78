"""Dates and times as people write them, respelled in ISO 8601."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fastreg.readers.files.common import polars_errors

if TYPE_CHECKING:
    from polars import Series

DAY = r"^\d{4}-\d\d-\d\d"
CLOCK = r"[T ]\d\d:\d\d(:\d\d(\.\d+)?)?"
ZONE = r" ?(Z|UTC|[-+]\d\d(:?\d\d)?)$"
YEAR_MONTH = r"^([12]\d{3}-(?:0[1-9]|1[0-2]))$"
EITHER_WAY = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})\b"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?i:({'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?)\.?"
# It also matches what only a person would read as a date, so that such a value is never a label.
DATE_LIKE = (
    r"^(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}"
    rf"|\d\d?\.?[- ]{_MONTH}[- ](\d\d){{1,2}}|{_MONTH} \d\d?,? \d{{4}})(,?[T ]\d.*)?$"
)


def proven_order(cells: Series) -> str | None:
    """A number over 12 must be a day."""
    for group, order in ((1, "dmy"), (2, "mdy")):
        if (cells.str.extract(EITHER_WAY, group).str.to_integer() > 12).any():
            return order
    return None


def as_iso(cells: Series, order: str | None) -> Series:
    """What cannot be respelled stays as it is. `order` is as Csv's `dates`."""
    if cells.str.contains(DAY).all():
        return cells
    if order and "%" in order:
        try:
            times = cells.str.to_datetime(order, strict=False)
        except polars_errors() as error:
            cause = str(error).partition("\n")[0]
            raise ValueError(f"dates is {order!r}, which cannot be used: {cause}") from None
        times = times.set(
            (times.dt.year() < 100).fill_null(value=False), None
        )  # %Y took a year of two digits
        has_clock = any(field in order for field in ("%H", "%I", "%T", "%R", "%X"))
        return times.dt.to_string("%Y-%m-%d" + " %H:%M:%S%.f" * has_clock + "%:z" * ("z" in order)).fill_null(
            cells
        )
    forms = {
        YEAR_MONTH: "${1}-01",
        r"^(\d{4})[/.](\d\d?)[/.](\d\d?)\b": "${1}-${2}-${3}",
        rf"^(\d\d?)\.?[- ]{_MONTH}[- ](\d{{4}})\b,?": "${3}-${2}-${1}",
        rf"^{_MONTH} (\d\d?),? (\d{{4}})\b,?": "${3}-${1}-${2}",
    }
    if order:
        forms[EITHER_WAY] = "${3}-${2}-${1}" if order == "dmy" else "${3}-${1}-${2}"
    for form, iso in forms.items():
        cells = cells.str.replace(form, iso)
    cells = cells.str.replace_many(
        _MONTHS, [str(month) for month in range(1, 13)], ascii_case_insensitive=True
    )
    for unpadded in (r"^(\d{4}-)(\d-)", r"^(\d{4}-\d\d-)(\d(?:\D|$))", r"^(\d{4}-\d\d-\d\d )(\d:)"):
        cells = cells.str.replace(unpadded, "${1}0${2}")
    return cells
