"""One column from NumPy, pandas, Polars, Arrow or PyTorch, read a slice at a time.

A library is imported only once a column has come from it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg.data.columns import (
    Column,
    Labels,
    Levels,
    Texts,
    decode,
    from_objects,
    logical,
    with_gaps,
    zoned,
)
from fastreg.kernels.blocks import READABLE
from fastreg.readers.tensors import is_tensor, tensor_reader
from fastreg.support.optional import is_instance

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa
    from pandas.api.extensions import ExtensionArray

Reader = Callable[[slice], Column]
ALL_ROWS = slice(None)
_MANY_OBJECTS = 1 << 16
_TEXT_TYPES = {"string": np.int32, "large_string": np.int64}  # of their offsets
_PLAIN_TYPES = {"string_view": "large_string", "binary_view": "large_binary"}


@cache
def _has_arrow() -> bool:
    """Polars hands its text over through Arrow, with no Python object for each value."""
    return find_spec("pyarrow") is not None


@cache
def _polars_numbers() -> frozenset[object]:
    """The types that NumPy can view."""
    import polars as pl

    return frozenset([pl.Float64, pl.Float32, pl.Int64, pl.Int32, pl.Int16, pl.Int8])


def is_series(data: object) -> bool:
    return (
        is_instance(data, "pandas", "Series", "Index", "Categorical")
        or is_instance(data, "polars", "Series")
        or is_instance(data, "pyarrow", "Array", "ChunkedArray")
    )


def is_masked(data: object) -> bool:
    return is_instance(data, "numpy.ma", "MaskedArray")


def to_array(values: Any) -> np.ndarray:
    """As `np.asanyarray`, but a list keeps its items' masks, and its numbers when it also holds text."""
    if isinstance(values, np.ndarray):
        return values
    if isinstance(values, list | tuple) and _holds_masks(values):
        return _with_masks(values)
    array = np.asanyarray(values)
    return np.array(values, object) if array.dtype.kind in "US" else array


def _holds_masks(values: Sequence[Any]) -> bool:
    one_of_each_type = dict(zip(map(type, values), values, strict=True))
    return any(map(is_masked, one_of_each_type.values()))


def _with_masks(values: Sequence[Any]) -> np.ndarray:
    if any(value is np.ma.masked for value in values):  # a float, to which long integers would be rounded
        return np.array([None if value is np.ma.masked else value for value in values], object)
    return np.ma.stack(values)


def open_column(values: Any, subject: str) -> tuple[int, Reader]:
    """The column's length, and a function that reads a slice of it, with no copy where that is possible."""
    if type(values) is np.ndarray and values.ndim == 1 and values.dtype in READABLE:
        return len(values), values.__getitem__
    if is_instance(values, "polars", "Series"):
        if is_instance(values.dtype, "polars", "Enum"):
            return len(values), partial(_read_enum, values, _levels(values.dtype.categories, len(values)))
        if not (values.dtype in _polars_numbers() and values.n_chunks() == 1 and not values.null_count()):
            return len(values), partial(_read_polars, values, subject)
        values = values.to_numpy()  # a view, which is quicker to slice
    elif is_instance(values, "pyarrow", "Array", "ChunkedArray"):
        return len(values), partial(_read_arrow, values, subject)
    elif is_series(values):
        if hasattr(values.dtype, "categories"):
            array = getattr(values, "array", values)
            return len(values), partial(_read_categories, array.codes, _levels(array.categories, len(values)))
        if not isinstance(values.dtype, np.dtype) or values.dtype.kind == "O":
            return len(values), partial(_read_pandas, getattr(values, "array", values), subject)
        values = values.to_numpy()
    elif is_tensor(values) and values.ndim == 1:
        return len(values), tensor_reader(values, subject)[0]
    try:
        array = np.atleast_1d(to_array(values))
    except ValueError:
        raise TypeError(f"{subject} holds lists of unequal length. Give one value a row.") from None
    if array.ndim > 1:
        raise ValueError(f"{subject} has shape {array.shape}. Give one value a row.")
    if type(array) is np.ndarray and array.dtype in READABLE:
        return len(array), array.__getitem__
    return len(array), partial(read_array, array, subject)


def read_array(values: np.ndarray, subject: str, rows: slice = ALL_ROWS) -> Column:
    part = values[rows]
    if is_masked(part):
        hidden, part = np.ma.getmaskarray(part), np.ma.getdata(part)
        if hidden.any():
            return _without(part, hidden, subject)
    if part.dtype.kind == "O" and (texts := _as_arrow_texts(part)) is not None:
        return _read_arrow(texts, subject, ALL_ROWS)
    return from_objects(part, subject) if part.dtype.kind in "OUSTV" else np.asarray(part)


def _as_arrow_texts(values: np.ndarray) -> pa.Array | None:
    """If they are many, and all text or missing. Arrow copies strings quicker than Python hashes them."""
    if len(values) < _MANY_OBJECTS or type(values[0]) is not str or not _has_arrow():
        return None
    import pyarrow as pa

    try:
        array = pa.array(values, from_pandas=True)
    except (TypeError, ValueError):
        return None
    return array if str(array.type) in _TEXT_TYPES else None


def _without(values: np.ndarray, hidden: np.ndarray, subject: str) -> Column:
    """The values, missing where `hidden`. The others keep their digits and their unit."""
    kind = values.dtype.kind
    if kind == "b":
        return logical(values, hidden)
    if kind in "iu":
        return with_gaps(np.where(hidden, values.dtype.type(0), values), hidden)
    filled = values.copy() if kind in "fcmM" else values.astype(object)
    filled[hidden] = "NaT" if kind in "mM" else np.nan
    return read_array(filled, subject)


def _levels(categories: Any, rows: int) -> Levels:
    """From an Index, a Polars Series or an Arrow array. There may be millions, so they stay in arrays."""
    if is_instance(categories, "pandas", "Index"):
        if isinstance(categories.dtype, np.dtype) and categories.dtype.kind in "iuf":
            return categories.to_numpy()
        if "pyarrow" in str(getattr(categories.dtype, "storage", "")) and categories.dtype.kind in "OU":
            categories = _arrow_rows(categories.array.__arrow_array__(), ALL_ROWS)
        elif categories.inferred_type == "string":
            return Texts.of(categories.tolist()) if 4 * len(categories) < rows else categories.tolist()
    elif is_instance(categories, "polars", "Series") and _has_arrow():
        categories = _arrow_rows(categories.to_arrow(), ALL_ROWS)
    if is_instance(categories, "pyarrow", "Array"):
        if str(categories.type) in _TEXT_TYPES:
            return _arrow_texts(categories)
        values = categories.to_pylist()
    else:
        values = categories.to_list()
    return [level if type(level) in (str, int, float, bool) else str(level) for level in values]


def _arrow_texts(array: pa.Array) -> Texts:
    _, offsets, data = array.buffers()
    if not len(array):
        return Texts.of([])
    bounds = np.frombuffer(offsets, _TEXT_TYPES[str(array.type)])[array.offset :][: len(array) + 1]
    return Texts(np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0])


def _read_categories(codes: np.ndarray, levels: Levels, rows: slice) -> Labels:
    return Labels(codes[rows], levels, declared=True)


def _read_enum(series: pl.Series, levels: Levels, rows: slice) -> Labels:
    return Labels(_polars_codes(series[rows]), levels, declared=True)


def _polars_codes(series: pl.Series) -> np.ndarray:
    import polars as pl

    return series.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()


def _read_pandas(array: ExtensionArray, subject: str, rows: slice) -> Column:
    if hasattr(array.dtype, "pyarrow_dtype") or "pyarrow" in str(getattr(array.dtype, "storage", "")):
        return _read_arrow(array.__arrow_array__(), subject, rows)
    part = array[rows]
    kind = part.dtype.kind
    if kind == "M":
        return zoned(np.asarray(part.tz_convert(None)), part.tz)
    if kind == "b":
        return logical(part.to_numpy(bool, na_value=False), part.isna())
    if kind in "iuf" and hasattr(part.dtype, "numpy_dtype"):
        values = part.to_numpy(part.dtype.numpy_dtype, na_value=np.nan if kind == "f" else 0)
        return values if kind == "f" else with_gaps(values, part.isna())
    if kind in "iuf":  # sparse
        return np.asarray(part)
    try:
        codes, values = part.factorize()
    except TypeError:
        return from_objects(np.asarray(part), subject)  # which explains what is wrong
    return decode(codes, values.tolist(), subject)


def _read_polars(series: pl.Series, subject: str, rows: slice) -> Column:
    import polars as pl

    part, dtype = series[rows], series.dtype
    if dtype in (pl.String, pl.Categorical):
        if _has_arrow():
            return _read_arrow(part.cast(pl.String).to_arrow(), subject, ALL_ROWS)
        levels = part.unique(maintain_order=True).drop_nulls().cast(pl.String)
        return Labels(_polars_codes(part.cast(pl.Enum(levels))), levels.to_list())
    if dtype == pl.Boolean:
        return logical(part.fill_null(value=False).to_numpy(), part.is_null().to_numpy())
    if dtype.is_decimal() or dtype == pl.Int128:
        part = part.cast(pl.Float64)
    elif dtype.is_integer() and part.null_count():
        return with_gaps(part.fill_null(0).to_numpy(), part.is_null().to_numpy())
    values = part.to_numpy()
    if values.ndim > 1 or dtype.is_nested():
        raise TypeError(f"{subject} holds {dtype}. Give each value its own column, or convert it to text.")
    return zoned(values, zone) if (zone := getattr(dtype, "time_zone", None)) else read_array(values, subject)


def _read_arrow(array: pa.Array | pa.ChunkedArray, subject: str, rows: slice) -> Column:
    import pyarrow as pa

    part = _arrow_rows(array, rows)
    if str(part.type) in _TEXT_TYPES:
        codes = np.arange(len(part), dtype=np.int32)
        return Labels(
            np.where(_to_numpy(part.is_null()), -1, codes) if part.null_count else codes, _arrow_texts(part)
        )
    if pa.types.is_dictionary(part.type):
        codes = part.indices.cast(pa.int32()).fill_null(-1).to_numpy()
        return Labels(codes, _levels(part.dictionary, len(codes)), declared=part.type.ordered)
    if pa.types.is_boolean(part.type):
        return logical(_to_numpy(part.fill_null(fill_value=False)), _to_numpy(part.is_null()))
    if pa.types.is_integer(part.type) and part.null_count:
        return with_gaps(_to_numpy(part.fill_null(0)), _to_numpy(part.is_null()))
    if pa.types.is_decimal(part.type):
        part = part.cast(pa.string()).cast(pa.float64())  # the direct cast can be off in the last place
    elif pa.types.is_date64(part.type):
        part = part.cast(pa.date32())
    values = _to_numpy(part)
    return zoned(values, zone) if (zone := getattr(part.type, "tz", None)) else read_array(values, subject)


def _to_numpy(array: pa.Array) -> np.ndarray:
    return array.to_numpy(zero_copy_only=False)


def _arrow_rows(array: pa.Array | pa.ChunkedArray, rows: slice) -> pa.Array:
    """The rows in one piece, of a type that Arrow's functions take."""
    import pyarrow as pa

    if rows.step in (None, 1):
        array, rows = array[rows], ALL_ROWS
    elif plain := _PLAIN_TYPES.get(str(array.type)):
        # Arrow cannot sample views, and a cast would copy the whole column.
        return pa.array([array[row].as_py() for row in range(len(array))[rows]], plain)
    if not isinstance(array, pa.ChunkedArray):
        return _plain(array)[rows]
    chunks = [_plain(chunk) for chunk in array.chunks or [pa.array([], array.type)]]
    return chunks[0][rows] if len(chunks) == 1 else pa.chunked_array(chunks)[rows].combine_chunks()


def _plain(array: pa.Array) -> pa.Array:
    """The same values with no string or binary views, and no null in a dictionary."""
    import pyarrow as pa

    if pa.types.is_dictionary(array.type):
        codes, levels = array.indices, _plain(array.dictionary)
        if levels.null_count:
            absent = _to_numpy(levels.is_null())
            renumbered = pa.array(np.cumsum(~absent) - 1, codes.type, mask=absent)
            codes, levels = renumbered.take(codes), levels.drop_null()
        return pa.DictionaryArray.from_arrays(codes, levels, ordered=array.type.ordered, safe=False)
    plain = _PLAIN_TYPES.get(str(array.type))
    if plain is None:
        return array
    try:
        return array.cast(plain)
    except pa.ArrowNotImplementedError:  # older versions have no such cast
        return pa.array(array.to_pylist(), plain)
