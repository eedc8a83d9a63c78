"""One argument of `fit` as a matrix: a NumPy array that kernels read in place, or else a Matrix."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastreg.data.batch import Blocks
from fastreg.data.columns import Column, as_numbers, rounding_of
from fastreg.data.source import ONE_BATCH
from fastreg.kernels.blocks import READABLE
from fastreg.readers.frames import Frame, is_frame, is_series, open_column, read_array
from fastreg.readers.tensors import is_tensor, tensor_reader
from fastreg.support.optional import is_instance


class Matrix:
    """Data that is converted a slice at a time."""

    def __init__(
        self,
        shape: tuple[int, ...],
        read: Callable[[slice], Blocks],
        names: tuple[str, ...] | None = None,
        rounding: np.ndarray | None = None,
    ) -> None:
        self.shape, self.ndim, self.read, self.names = shape, len(shape), read, names
        self.rounding = rounding if rounding is not None and rounding.any() else None


def is_small_matrix(value: Any, columns: int) -> bool:
    """Whether kernels can take it as it is, in one batch."""
    plain = type(value) is np.ndarray and value.dtype in READABLE
    return plain and value.shape[1:] == (columns,) and value.size < ONE_BATCH


def blocks_of(matrix: np.ndarray | Matrix, rows: slice) -> Blocks:
    return matrix.read(rows) if isinstance(matrix, Matrix) else (matrix[rows],)


def as_matrix(value: Any, name: str, columns: Sequence[str] | None = None) -> np.ndarray | Matrix:
    """`name` is the argument's, for errors. `columns` picks and orders a frame's columns."""
    if type(value) is np.ndarray and value.dtype in READABLE and 0 < value.ndim < 3:
        return value
    if isinstance(value, Matrix):
        return value
    if is_frame(value):
        return _from_frame(value if isinstance(value, Frame) else Frame(value), name, columns)
    if is_series(value):
        rows, read = open_column(value, name)
        label = getattr(value, "name", None)
        names = (label,) if isinstance(label, str) and label else None
        return _converted((rows,), [(name, read)], names)
    if isinstance(value, str | bytes) or value is None or is_instance(value, "polars", "LazyFrame"):
        raise TypeError(
            f"{name} is a {type(value).__name__}, not numbers. For files and queries, use lm(formula, data)."
        )
    if hasattr(value, "toarray"):
        raise TypeError(f"{name} is sparse. Pass {name}.toarray(), or use fastreg.sklearn.LinearRegression.")
    array: Any = value if is_tensor(value) else _as_array(value, name)
    shape = tuple(array.shape)
    if not 0 < len(shape) < 3:
        raise ValueError(
            f"{name} has shape {shape}. Pass one row for each observation, in one or two dimensions."
        )
    if is_tensor(array):
        read_tensor, rounding = tensor_reader(array, name)
        return Matrix(shape, lambda rows: (read_tensor(rows),), None, np.full(shape[1:] or 1, rounding))
    if array.dtype in READABLE and not is_instance(array, "numpy.ma", "MaskedArray"):
        return np.asarray(array)
    return Matrix(
        shape,
        lambda rows: (_numbers(array, name, rows),),
        None,
        np.full(shape[1:] or 1, rounding_of(array.dtype)),
    )


def _as_array(value: Any, name: str) -> np.ndarray:
    try:
        array = np.asanyarray(value)
    except ValueError:
        lengths = [len(row) if hasattr(row, "__len__") else 1 for row in value]
        row = next((row for row, length in enumerate(lengths) if length != lengths[0]), 0)
        raise ValueError(
            f"{name} is ragged from row {row}. Give every row the same number of values."
        ) from None
    return np.array(value, object) if array.dtype.kind in "US" and array is not value else array


def _unitless(column: Column, subject: str) -> np.ndarray:
    """Only a formula's design remembers whether it counted days or seconds."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        raise TypeError(f"{subject} holds dates or times. Convert it to numbers, or use lm(formula, data).")
    return as_numbers(column, subject)


def _numbers(array: np.ndarray, name: str, rows: slice) -> np.ndarray:
    """A slice of an array whose type kernels cannot read."""
    part = array[rows]
    try:
        return _unitless(read_array(part.reshape(-1), name, slice(None)), name).reshape(part.shape)
    except TypeError:
        if part.dtype.kind == "c":
            place: Any = np.unravel_index(np.argmax(part.imag != 0), part.shape)
            problem = "is complex. Fit the .real and .imag parts separately."
        else:
            places = (
                at
                for at, value in np.ndenumerate(part)
                if not isinstance(value, int | float | np.number | None)
            )
            place = next(places, (0,) * part.ndim)
            problem = "is not a number. Convert it, or use lm(formula, data) for labels and dates."
        row = range(len(array))[rows][place[0]]
        index = ", ".join(map(str, (row, *place[1:])))
        raise TypeError(
            f"{name}[{index}] = {np.asarray(part[place]).tolist()!r} in row {row} {problem}"
        ) from None


def _from_frame(frame: Frame, name: str, columns: Sequence[str] | None) -> Matrix:
    names = tuple(frame.names if columns is None else columns)
    selection = frame.select(names)
    readers = [(f"Column {column!r} of {name}", read) for column, read in selection.readers.items()]
    return _converted((selection.rows, len(names)), readers, names)


def _converted(
    shape: tuple[int, ...], readers: list[tuple[str, Any]], names: tuple[str, ...] | None
) -> Matrix:
    def read(rows: slice) -> Blocks:
        return tuple(_unitless(reader(rows), subject) for subject, reader in readers)

    firsts = [reader(slice(0, 1)) for _, reader in readers]
    rounding = [rounding_of(first.dtype) if isinstance(first, np.ndarray) else 0.0 for first in firsts]
    return Matrix(shape, read, names, np.array(rounding))
