"""Columns of pandas, Polars and Arrow tables and of dicts, read a slice at a time. None of them is imported."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastreg.core.batch import row_number
from fastreg.core.columns import Column, Labels, decode, from_objects, logical
from fastreg.core.messages import suggestion
from fastreg.core.optional import is_instance
from fastreg.formula.design import Chunk
from fastreg.sources.tensors import as_tensor, tensor_reader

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
        for name in names or self.names[:1]:
            if name not in self._readers:
                self._readers[name] = open_column(self.data[self._keys[name]], f"Column {name!r}")
        lengths = {name: self._readers[name][0] for name in names or self.names[:1]}
        if len(set(lengths.values())) > 1:
            short, long = min(lengths, key=lengths.__getitem__), max(lengths, key=lengths.__getitem__)
            raise ValueError(
                f"Column {short!r} has {lengths[short]} rows, but {long!r} has {lengths[long]}. Make them equally long."
            )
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
        return len(values), partial(_read_polars, values, subject)
    if is_instance(values, "pyarrow", "Array", "ChunkedArray"):
        return len(values), partial(_read_arrow, values, subject)
    if is_series(values):
        if not isinstance(values.dtype, np.dtype) or values.dtype.kind == "O":
            return len(values), partial(_read_pandas, getattr(values, "array", values), subject)
        values = values.to_numpy()
    if (tensor := as_tensor(values)) is not None and tensor.ndim == 1:
        return len(tensor), tensor_reader(tensor, subject)[0]
    if not isinstance(values, np.ndarray):
        try:
            array = np.asarray(values)
        except ValueError:
            raise TypeError(f"{subject} holds lists of unequal length. Give one value a row.") from None
        values = np.array(values, object) if array.dtype.kind in "US" else array  # NumPy would make "1" of 1
    if values.ndim > 1:
        raise ValueError(f"{subject} has shape {values.shape}. Give one value a row.")
    values = np.atleast_1d(values)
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
        return np.asarray(part.tz_convert(None))
    if kind == "b":
        return logical(part.to_numpy(bool, na_value=False), part.isna())
    if kind in "iuf" and hasattr(part.dtype, "numpy_dtype"):
        if not part.isna().any():
            return part.to_numpy(part.dtype.numpy_dtype)
        return part.to_numpy(part.dtype.numpy_dtype if kind == "f" else float, na_value=np.nan)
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
    if dtype.is_decimal() or dtype == pl.Int128 or (dtype.is_integer() and part.null_count()):
        part = part.cast(pl.Float64)
    if dtype.is_nested():
        raise TypeError(f"{subject} holds {dtype}. Give each value its own column.")
    return read_array(part.to_numpy(), subject, slice(None))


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
    if pa.types.is_boolean(part.type):
        return logical(
            *(flags.to_numpy(zero_copy_only=False) for flags in (part.fill_null(False), part.is_null()))
        )
    if pa.types.is_decimal(part.type) or pa.types.is_date64(part.type):
        part = part.cast(pa.float64() if pa.types.is_decimal(part.type) else pa.date32())
    return read_array(part.to_numpy(zero_copy_only=False), subject, slice(None))
