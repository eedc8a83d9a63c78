"""A table's column, free of its library: a NumPy array of numbers, booleans or times, or else Labels."""

from __future__ import annotations

import datetime
import sys
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from itertools import accumulate
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastreg.kernels.blocks import READABLE

MISSING_CODE = -2
LOGICAL_LEVELS = [False, True]
# What a column can hold, and how messages say it.
KINDS = {
    "number": "numbers",
    "logical": "booleans",
    "date": "dates",
    "time": "times with no zone",
    "zoned time": "times with a zone",
    "label": "labels",
    "code": "categories of numbers",
}
FACTOR_KINDS = ("label", "code")
TIME_KINDS = ("date", "time", "zoned time")


class Texts(Sequence[str]):
    """Strings as Arrow holds them: number i is the UTF-8 in data[offsets[i]:offsets[i + 1]]."""

    def __init__(self, data: np.ndarray, offsets: np.ndarray) -> None:
        self.data, self.offsets = data, offsets

    @classmethod
    def of(cls, texts: Sequence[str]) -> Texts:
        joined = "".join(texts)
        parts = texts if joined.isascii() else [text.encode(errors="surrogatepass") for text in texts]
        offsets = np.fromiter(accumulate(map(len, parts), initial=0), np.int64, len(texts) + 1)
        return cls(np.frombuffer(joined.encode(errors="surrogatepass"), np.uint8), offsets)

    def __eq__(self, other: object) -> bool:
        same_lengths = isinstance(other, Texts) and np.array_equal(self.offsets, other.offsets)
        return same_lengths and np.array_equal(self.data, other.data)  # type: ignore[attr-defined]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> str:  # type: ignore[override]
        return self.take(np.array([range(len(self))[index]]))[0]

    def take(self, places: np.ndarray) -> list[str]:
        data, bounds = (
            self.data.data,
            zip(self.offsets[places].tolist(), self.offsets[1:][places].tolist(), strict=True),
        )
        return [str(data[start:stop], "utf-8", "surrogatepass") for start, stop in bounds]


# They may repeat, and need not all be used. An array holds numbers.
Levels = Sequence[object] | np.ndarray


class Labels(NamedTuple):
    """Row i is levels[codes[i]], or missing where its code is negative."""

    codes: np.ndarray
    levels: Levels
    declared: bool = False  # the levels' order was chosen, so it is kept

    def lookup(self, values: Levels, missing: object, dtype: DTypeLike) -> np.ndarray:
        """Each row's entry in `values`, which has one for each level."""
        return np.append(np.array(values, dtype), np.array([missing] * 2, dtype)).take(self.codes)


class LongIntegers(Labels):
    """Numbers with gaps that float64 would round. As labels they stay distinct, which matters for IDs."""


Column = np.ndarray | Labels


class Chunk(NamedTuple):
    """A run of a table's rows."""

    columns: Mapping[str, Column]
    rows: int
    start: int
    locate: Callable[[int], str]


def take(column: Column, rows: slice | np.ndarray) -> Column:
    return column._replace(codes=column.codes[rows]) if isinstance(column, Labels) else column[rows]


class Numbering(dict[object, int]):
    """Numbers keys in order of arrival."""

    def __missing__(self, key: object) -> int:
        number = self[key] = len(self)
        return number

    def number(self, keys: Sequence[object]) -> np.ndarray:
        return np.fromiter(map(self.__getitem__, keys), np.intp, len(keys))


def logical(values: np.ndarray, missing: np.ndarray) -> Column:
    return Labels(np.where(missing, MISSING_CODE, values), LOGICAL_LEVELS) if missing.any() else values


def zoned(times: np.ndarray, zone: datetime.tzinfo | str = "UTC") -> np.ndarray:
    """Times in UTC, marked with the time zone that they came with."""
    return times.view(np.dtype(times.dtype.str, metadata={"zone": zone}))


def with_gaps(filled: np.ndarray, missing: np.ndarray) -> Column:
    """Integers, of which some may be missing."""
    if not missing.any():
        return filled
    if max(int(filled.max()), -int(filled.min())) <= 2**53:
        return np.where(missing, np.nan, filled)
    levels, codes = np.unique(filled, return_inverse=True)
    return LongIntegers(np.where(missing, MISSING_CODE, codes), levels.tolist())


def may_have_gaps(column: Column) -> bool:
    """Quicker than finding them."""
    if isinstance(column, Labels):
        return bool(column.codes.min(initial=0) < 0)
    if column.dtype.kind == "f":
        return bool(np.isnan(column.min(initial=0)))
    return column.dtype.kind not in "iub"


def is_missing(column: Column) -> np.ndarray:
    if isinstance(column, Labels):
        return column.codes < 0
    missing = column != column  # NaN and NaT
    return missing if missing.ndim == 1 else missing.any(axis=1)


def _has_text(levels: Levels) -> bool:
    if isinstance(levels, Texts | np.ndarray):
        return isinstance(levels, Texts)
    return any(isinstance(level, str) for level in levels)


def kind_of(column: Column) -> str | None:
    """One of KINDS, or None if every value is missing."""
    if isinstance(column, Labels):
        if not len(column.codes) or (column.codes[0] < 0 and column.codes.max() < 0):
            return None
        if column.levels is LOGICAL_LEVELS or isinstance(column, LongIntegers):
            return "logical" if column.levels is LOGICAL_LEVELS else "number"
        return "label" if _has_text(column.levels) else "code"
    if not len(column) or (column.flat[0] != column.flat[0] and is_missing(column).all()):
        return None
    if column.dtype.kind == "M":
        days = np.datetime_data(column.dtype)[0] in ("Y", "M", "W", "D")
        return "date" if days else "zoned time" if column.dtype.metadata else "time"
    return "logical" if column.dtype.kind == "b" else "number"


def as_numbers(column: Column, subject: str, fitted: str | None = None) -> np.ndarray:
    """An array that kernels can read. As in R, dates count in days since 1970 and times in seconds.

    fitted : the column's kind when the model was made, which overrules its kind now.
    """
    if isinstance(column, Labels):
        kind = kind_of(column)
        if kind == "label" or (kind and (fitted or kind) in FACTOR_KINDS):
            example = np.asarray(column.levels[column.codes.max()]).item()
            raise TypeError(
                f"{subject} holds labels, such as {example!r}, where numbers are needed. "
                "Convert it to numbers, or make it a term of its own in a formula for lm."
            )
        return column.lookup(column.levels, np.nan, float) if kind else np.full(len(column.codes), np.nan)
    if column.dtype in READABLE:
        return column
    if column.dtype.kind == "M":
        step = "D" if (fitted or kind_of(column)) == "date" else "s"
        return (column - np.datetime64(0, "D")) / np.timedelta64(1, step)  # type: ignore[call-overload]
    if column.dtype.kind == "m":
        return column / np.timedelta64(1, "s")
    if column.dtype.kind == "c":
        raise TypeError(f"{subject} holds complex numbers. Fit its .real and .imag parts separately.")
    if column.dtype.kind == "f":
        return column.astype(np.float32 if column.itemsize <= 4 else np.float64)
    return column.astype(column.dtype.newbyteorder("="))


def rounding_of(dtype: np.dtype) -> float:
    """The rounding of storage too coarse for kernels to read as it is, or else 0."""
    return 2.0**-11 if dtype.kind == "f" and dtype.itemsize == 2 else 0.0


def _is_absent(value: object) -> bool:
    return value is None or type(value).__name__ == "NAType" or value != value


def _ascii_texts(values: np.ndarray) -> Texts | None:
    """With no Python object for each row. None unless they are all ASCII."""
    width = values.itemsize // 4
    letters = np.ascontiguousarray(values).view(np.uint32).reshape(len(values), width)
    if letters.max(initial=0) > 127:
        return None
    lengths = np.char.str_len(values)
    return Texts(
        letters.astype(np.uint8)[np.arange(width) < lengths[:, None]], np.append(0, np.cumsum(lengths))
    )


def from_objects(values: np.ndarray, subject: str) -> Column:
    """A column from Python objects or NumPy strings."""
    if values.dtype.kind == "U" and (texts := _ascii_texts(values)) is not None:
        return Labels(np.arange(len(values), dtype=np.int32), texts)
    numbering = Numbering()
    try:
        codes = numbering.number(values.tolist())
    except TypeError:
        raise TypeError(f"{subject} holds lists or other nested values. Give each its own column.") from None
    return decode(codes, list(numbering), subject)


def decode(codes: np.ndarray, values: list[Any], subject: str) -> Column:
    """The column `values[codes]`, typed by what its distinct values are. A negative code is missing."""
    labels = Labels(codes, values)
    if set(map(type, values)) <= {str}:
        return labels
    absent = [_is_absent(value) for value in values]
    present = [value for value, gone in zip(values, absent, strict=True) if not gone]
    labels = Labels(
        labels.lookup(np.where(absent, -1, np.cumsum(np.logical_not(absent)) - 1), -1, np.intp), present
    )

    def all_are(*types: type) -> bool:
        return all(isinstance(value, types) for value in present)

    if not present:
        return labels
    if all_are(bool, np.bool_):
        return logical(labels.lookup(present, missing=False, dtype=bool), labels.codes < 0)
    if all_are(int, np.integer) and max(abs(int(value)) for value in present) < 2**63:
        return with_gaps(labels.lookup(present, 0, np.int64), labels.codes < 0)
    if any(isinstance(value, int) and abs(value) > sys.float_info.max for value in present):
        raise ValueError(f"{subject} holds an integer too large for float64. Rescale it, or make it text.")
    if all_are(Real, Decimal):
        return labels.lookup(present, np.nan, float)
    if all_are(datetime.datetime):
        utc = [
            time.astimezone(datetime.timezone.utc).replace(tzinfo=None) if time.tzinfo else time
            for time in present
        ]
        times = labels.lookup(utc, "NaT", "M8[us]")
        return zoned(times, zone) if (zone := present[0].tzinfo) else times
    if all_are(datetime.date):
        return labels.lookup(present, "NaT", "M8[D]")
    if all_are(datetime.timedelta):
        return labels.lookup(present, "NaT", "m8[us]")
    if all_are(datetime.time):
        seconds = [t.hour * 3600 + t.minute * 60 + t.second + t.microsecond / 1e6 for t in present]
        return labels.lookup(seconds, np.nan, float)
    if any(isinstance(value, Real) for value in present):
        stray = next(value for value in present if not isinstance(value, Real))
        raise TypeError(f"{subject} mixes numbers with {stray!r}. Correct that value, or make them all text.")
    return Labels(labels.codes, [str(value) for value in present])
