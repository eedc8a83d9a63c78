"""Numbers whose every digit matters: long integers, and numbers that serve as labels.

A numeral is the text of a number, with a point as its decimal mark. It is canonical if it is spelled as
levels are named.
"""

from __future__ import annotations

import re
from contextlib import suppress
from typing import TYPE_CHECKING

from fastreg.data.key import label_text
from fastreg.readers.files.common import polars

if TYPE_CHECKING:
    from polars import Series

_LONG = 2**53  # from here on, two integers can share a float64
_WHOLE = r"^[-+]?\d+(\.0*)?$"


def is_canonical(text: str) -> bool:
    with suppress(ValueError):
        return bool(re.fullmatch(r"0|-?[1-9][0-9]*", text)) or label_text(float(text)) == text
    return False


def plain_integers(cells: Series) -> Series | None:
    """The cells as Int64, if they are all written as integers. Far quicker than the general case."""
    integers = cells.cast(polars().Int64, strict=False)
    return integers if integers.null_count() == cells.null_count() else None


def _largest(numbers: Series) -> float:
    return max(abs(float(end or 0)) for end in (numbers.min(), numbers.max()))  # type: ignore[arg-type]


def is_long(numbers: Series) -> bool:
    return _largest(numbers) >= _LONG


def may_be_rounded(floats: Series) -> bool:
    """Whether these may have been read from 64-bit integers that float64 cannot hold."""
    return _LONG <= _largest(floats) <= 2**64 and (floats == floats.floor()).all()


def exact_numbers(numerals: Series, floats: Series) -> Series:
    """The numerals as 64-bit integers where only those hold them, and otherwise their `floats`."""
    if may_be_rounded(floats):
        pl, digits = polars(), canonical_numerals(numerals, floats)
        for dtype in (pl.Int64, pl.UInt64):
            if (integers := digits.cast(dtype, strict=False)).null_count() == floats.null_count():
                return integers
    return floats


def rounded_rows(numerals: Series, numbers: Series) -> Series:
    """The indexes of the integers that are too long for the type of `numbers`."""
    if numbers.dtype.is_integer() or not is_long(numbers):
        return polars().Series([], dtype=polars().UInt32)
    return ((numbers.abs() >= _LONG) & numerals.str.contains(_WHOLE)).arg_true()


def canonical_numerals(numerals: Series, floats: Series) -> Series:
    """Each numeral in its canonical spelling, or null where its entry in `floats` is."""
    long = ((floats.abs() >= _LONG) & numerals.str.contains(_WHOLE)).fill_null(value=False)
    text = canonical_text(floats.set(long, None))
    if not long.any():
        return text
    return numerals.str.replace(r"^(?:\+|(-))?0*(\d+).*", "${1}${2}").zip_with(long, text)


def canonical_text(values: Series) -> Series:
    """Stored values as the text of labels."""
    pl = polars()
    if values.dtype == pl.Boolean:
        return values.cast(pl.String).str.to_uppercase()
    if values.dtype == pl.Datetime:  # a cast would pad the seconds according to their unit
        zoned = getattr(values.dtype, "time_zone", None)
        return values.dt.to_string("%Y-%m-%d %H:%M:%S%.f" + ("%:z" if zoned else ""))
    if values.dtype.is_decimal():
        numerals = values.cast(pl.String)
        return canonical_numerals(numerals, numerals.cast(pl.Float64))
    if not values.dtype.is_float():
        return values.cast(pl.String)
    if values.dtype != pl.Float64:
        values = values.cast(pl.String).cast(pl.Float64)  # 0.1, as it was typed
    return _float_text(values.fill_nan(None))


def _float_text(floats: Series) -> Series:
    pl = polars()
    text = floats.set((floats != floats.floor()).fill_null(value=False), None)
    text = text.cast(pl.Int128, strict=False).cast(pl.String)
    if text.null_count() == floats.null_count():
        return text
    # Polars spells short decimals canonically, which leaves few values for Python.
    shortest = floats.cast(pl.String)
    usual = shortest.str.contains(r"^-?\d+\.\d+$") & (shortest.str.len_bytes() <= 16) & (floats.abs() >= 1e-3)
    text = text.fill_null(shortest.set(~usual.fill_null(value=False), None))
    others = {value: label_text(value) for value in floats.filter(text.is_null()).drop_nulls().unique()}
    if not others:
        return text
    return text.fill_null(floats.replace_strict(others, default=None, return_dtype=pl.String))


def any_respelled(cells: Series, values: Series) -> bool:
    """Whether any cell is not the canonical text of the value read from it."""
    if values.dtype == polars().Int64 and not is_long(values):
        # These were written as integers. Signs and zeros sort before "1", and all others are canonical.
        suspects = cells < "1"
        cells, values = cells.filter(suspects), values.filter(suspects)
    return (cells != canonical_text(values)).any()
