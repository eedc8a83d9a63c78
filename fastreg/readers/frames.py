"""Columns of pandas, Polars and Arrow tables and of dicts, read a slice at a time.

None of them is imported.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from fastreg.data.batch import row_number
from fastreg.data.columns import Chunk, Column, Labels, decode, from_objects, logical, with_gaps, zoned
from fastreg.kernels.blocks import READABLE
from fastreg.readers.tensors import is_tensor, tensor_reader
from fastreg.support.messages import suggestion
from fastreg.support.optional import is_instance

Reader = Callable[[slice], Column]


def is_frame(data: Any) -> bool:
    return (
        isinstance(data, Mapping | Frame)
        or is_instance(data, "pandas", "DataFrame")
        or is_instance(data, "polars", "DataFrame")
        or is_instance(data, "pyarrow", "Table", "RecordBatch")
        or (isinstance(data, np.ndarray) and data.dtype.names is not None)
    )


def is_series(data: Any) -> bool:
    return (
        is_instance(data, "pandas", "Series", "Index", "Categorical")
        or is_instance(data, "polars", "Series")
        or is_instance(data, "pyarrow", "Array", "ChunkedArray")
    )


def check_columns(wanted: Sequence[str], names: Sequence[str], where: str = "the data") -> None:
    known = set(names)
    for name in wanted:
        if name not in known:
            raise ValueError(f"There is no column {name!r} in {where}. {suggestion(name, names)}")
        if len(known) < len(names) and names.count(name) > 1:
            raise ValueError(f"There are several columns named {name!r} in {where}. Rename them.")


def check_index(first: Any, second: Any, names: tuple[str, str]) -> None:
    """Rows are matched by position, which cannot be meant if pandas labels them alike in another order."""
    indexed = all(is_instance(each, "pandas", "DataFrame", "Series") for each in (first, second))
    if indexed and not first.index.equals(second.index) and first.index.isin(second.index).all():
        raise ValueError(
            f"{names[0]} and {names[1]} have the same index in different orders. Sort both by it to match "
            "rows by label, or call .to_numpy() on one to match them by position."
        )


class Frame:
    """A table in memory. `locate` names one of its rows in errors."""

    def __init__(self, data: Any, locate: Callable[[int], str] = row_number) -> None:
        self.data, self.locate = data, locate
        if isinstance(data, Mapping | np.ndarray):
            keys = list(data.dtype.names or () if isinstance(data, np.ndarray) else data)
        else:
            keys = list(
                data.column_names if is_instance(data, "pyarrow", "Table", "RecordBatch") else data.columns
            )
        self.names = [str(key) for key in keys]
        self._keys = dict(zip(self.names, keys, strict=True))
        self._readers: dict[str, tuple[int, Reader]] = {}

    def select(self, names: Sequence[str]) -> Selection:
        check_columns(names, self.names)
        if not self.names and hasattr(self.data, "shape"):
            return Selection({}, self.data.shape[0], self.locate)
        for name in names or self.names[:1]:
            if name not in self._readers:
                self._readers[name] = open_column(self.data[self._keys[name]], f"Column {name!r}")
        lengths = {name: self._readers[name][0] for name in names or self.names[:1]}
        if len(set(lengths.values())) > 1:
            short, long = min(lengths, key=lengths.__getitem__), max(lengths, key=lengths.__getitem__)
            raise ValueError(
                f"Column {short!r} has {lengths[short]} rows, but {long!r} has {lengths[long]}. "
                "Make them equally long."
            )
        for pair in pairwise(names if isinstance(self.data, Mapping) else ()):
            check_index(self.data[self._keys[pair[0]]], self.data[self._keys[pair[1]]], pair)
        return Selection(
            {name: self._readers[name][1] for name in names}, max(lengths.values(), default=0), self.locate
        )


class Selection:
    """Some columns of a Frame."""

    def __init__(self, readers: dict[str, Reader], rows: int, locate: Callable[[int], str]) -> None:
        self.readers, self.rows, self.locate = readers, rows, locate

    def chunk(self, rows: slice) -> Chunk:
        span = range(self.rows)[rows]
        return Chunk(
            {name: read(rows) for name, read in self.readers.items()}, len(span), span.start, self.locate
        )


def open_column(values: Any, subject: str) -> tuple[int, Reader]:
    """The column's length, and a function that reads a slice of it, with no copy where that is possible."""
    if is_instance(values, "polars", "Series"):
        if not (values.dtype.is_float() and values.n_chunks() == 1 and not values.null_count()):
            return len(values), partial(_read_polars, values, subject)
        values = values.to_numpy()  # a view, which is quicker to slice
    elif is_instance(values, "pyarrow", "Array", "ChunkedArray"):
        return len(values), partial(_read_arrow, values, subject)
    if is_series(values):
        if not isinstance(values.dtype, np.dtype) or values.dtype.kind == "O":
            return len(values), partial(_read_pandas, getattr(values, "array", values), subject)
        values = values.to_numpy()
    if is_tensor(values) and values.ndim == 1:
        return len(values), tensor_reader(values, subject)[0]
    if not isinstance(values, np.ndarray):
        try:
            array = np.asarray(values)
        except ValueError:
            raise TypeError(f"{subject} holds lists of unequal length. Give one value a row.") from None
        values = np.array(values, object) if array.dtype.kind in "US" else array  # NumPy would make "1" of 1
    if values.ndim > 1:
        raise ValueError(f"{subject} has shape {values.shape}. Give one value a row.")
    values = np.atleast_1d(values)
    if type(values) is np.ndarray and values.dtype in READABLE:
        return len(values), values.__getitem__
    return len(values), partial(read_array, values, subject)


def read_array(values: np.ndarray, subject: str, rows: slice) -> Column:
    part = values[rows]
    if is_instance(part, "numpy.ma", "MaskedArray"):
        hidden, part = np.ma.getmaskarray(part), np.ma.getdata(part)
        if hidden.any():
            part = np.where(hidden, np.nan, part if part.dtype.kind in "fiubc" else part.astype(object))
    return from_objects(part, subject) if part.dtype.kind in "OUSTV" else np.asarray(part)


def _categories(codes: np.ndarray, levels: list[Any], declared: bool) -> Labels:
    return Labels(
        codes, [level if type(level) in (str, int, float, bool) else str(level) for level in levels], declared
    )


def _read_pandas(array: Any, subject: str, rows: slice) -> Column:
    part = array[rows]
    if hasattr(part, "categories"):
        return _categories(part.codes, part.categories.tolist(), True)
    if hasattr(part.dtype, "pyarrow_dtype"):
        return _read_arrow(part.__arrow_array__(), subject, slice(None))
    kind = part.dtype.kind
    if kind == "M":
        return zoned(np.asarray(part.tz_convert(None)))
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


def _read_polars(series: Any, subject: str, rows: slice) -> Column:
    pl, part, dtype = sys.modules["polars"], series[rows], series.dtype
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        declared = dtype == pl.Enum
        if not declared:
            part = part.cast(pl.Enum(part.unique(maintain_order=True).drop_nulls().cast(pl.String)))
        codes = part.to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        return Labels(codes, part.dtype.categories.to_list(), declared)
    if dtype == pl.Boolean:
        return logical(part.fill_null(False).to_numpy(), part.is_null().to_numpy())
    if dtype.is_decimal() or dtype == pl.Int128:
        part = part.cast(pl.Float64)
    elif dtype.is_integer() and part.null_count():
        return with_gaps(part.fill_null(0).to_numpy(), part.is_null().to_numpy())
    values = part.to_numpy()
    if values.ndim > 1 or dtype.is_nested():
        raise TypeError(f"{subject} holds {dtype}. Give each value its own column, or convert it to text.")
    return zoned(values) if getattr(dtype, "time_zone", None) else read_array(values, subject, slice(None))


def _read_arrow(array: Any, subject: str, rows: slice) -> Column:
    pa, part = sys.modules["pyarrow"], array[rows]
    if isinstance(part, pa.ChunkedArray):
        part = part.chunk(0) if part.num_chunks == 1 else part.combine_chunks()
    if "string" in str(part.type) and not pa.types.is_nested(part.type):
        part = part.dictionary_encode()
    if pa.types.is_dictionary(part.type):
        if part.dictionary.null_count:
            part = part.dictionary_decode().dictionary_encode()
        codes = part.indices.cast(pa.int32()).fill_null(-1).to_numpy()
        return _categories(codes, part.dictionary.to_pylist(), part.type.ordered)
    if pa.types.is_boolean(part.type) or (pa.types.is_integer(part.type) and part.null_count):
        filler, combine = (False, logical) if pa.types.is_boolean(part.type) else (0, with_gaps)
        return combine(
            *(each.to_numpy(zero_copy_only=False) for each in (part.fill_null(filler), part.is_null()))
        )
    if pa.types.is_decimal(part.type):
        part = part.cast(pa.string()).cast(pa.float64())  # the direct cast can be off in the last place
    elif pa.types.is_date64(part.type):
        part = part.cast(pa.date32())
    values = part.to_numpy(zero_copy_only=False)
    return zoned(values) if getattr(part.type, "tz", None) else read_array(values, subject, slice(None))
