"""One argument of `fit` as a matrix: a NumPy array that kernels read in place, or else a Matrix."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg.data.columns import Column, as_numbers, rounding_of
from fastreg.data.source import ONE_BATCH, Sparsity
from fastreg.data.sparse import Blocks
from fastreg.kernels.blocks import READABLE
from fastreg.readers.frames import Frame, check_columns, is_frame
from fastreg.readers.pairing import RowLabels, row_labels
from fastreg.readers.series import Reader, is_masked, is_series, open_column, read_array, to_array
from fastreg.readers.sparse import is_sparse, sparse_reader
from fastreg.readers.tensors import is_tensor, tensor_reader
from fastreg.readers.xarrays import column_names, is_data_array
from fastreg.support.optional import is_instance

if TYPE_CHECKING:
    from xarray import DataArray

Names = tuple[str, ...] | None


class Matrix:
    """Data that is converted a slice at a time, or that labels its rows or columns."""

    def __init__(
        self,
        shape: tuple[int, ...],
        read: Callable[[slice], Blocks],
        *,
        names: Names = None,
        rounding: np.ndarray | None = None,
        labels: RowLabels | None = None,
        sparsity: Sparsity | None = None,
    ) -> None:
        self.shape, self.ndim, self.read = shape, len(shape), read
        self.names, self.labels, self.sparsity = names, labels, sparsity
        self.rounding = rounding if rounding is not None and rounding.any() else None


def is_small_matrix(value: Any, columns: int) -> bool:
    """Whether kernels can take it as it is, in one batch."""
    plain = type(value) is np.ndarray and value.dtype in READABLE
    return plain and value.shape[1:] == (columns,) and value.size < ONE_BATCH


def blocks_of(matrix: np.ndarray | Matrix, rows: slice) -> Blocks:
    return matrix.read(rows) if isinstance(matrix, Matrix) else (matrix[rows],)


def arrays_of(matrix: np.ndarray | Matrix, rows: slice) -> tuple[np.ndarray, ...]:
    """For any argument but X, which alone may be sparse."""
    return matrix.read(rows) if isinstance(matrix, Matrix) else (matrix[rows],)  # type: ignore[return-value]


def labels_of(matrix: np.ndarray | Matrix | None) -> RowLabels | None:
    return matrix.labels if isinstance(matrix, Matrix) else None


def names_of(matrix: np.ndarray | Matrix | None) -> Names:
    return matrix.names if isinstance(matrix, Matrix) else None


def series_name(series: Any) -> Names:
    name = getattr(series, "name", None)
    return (name,) if isinstance(name, str) and name else None


def check_shape(shape: tuple[int, ...], name: str) -> None:
    if not 0 < len(shape) < 3:
        raise ValueError(
            f"{name} has shape {shape}. Pass one row for each observation, in one or two dimensions."
        )


def as_matrix(value: Any, name: str, columns: Sequence[str] | None = None) -> np.ndarray | Matrix:
    """`name` is the argument's, for errors. `columns` picks and orders columns that have names."""
    if type(value) is np.ndarray and value.dtype in READABLE and 0 < value.ndim < 3:
        return value
    if isinstance(value, Matrix):
        return value
    if is_frame(value):
        return _from_frame(value if isinstance(value, Frame) else Frame(value), name, columns)
    if is_series(value):
        rows, read = open_column(value, name)
        return _from_columns((rows,), {name: read}, series_name(value), row_labels(value))
    if is_data_array(value):
        return _from_data_array(value, name, columns)
    if isinstance(value, str | bytes) or value is None or is_instance(value, "polars", "LazyFrame"):
        raise TypeError(
            f"{name} is a {type(value).__name__}, not numbers. For files and queries, use lm(formula, data)."
        )
    if is_sparse(value):
        return _from_sparse(value, name)
    if is_tensor(value):
        shape = tuple(value.shape)
        check_shape(shape, name)
        read_tensor, rounding = tensor_reader(value, name)
        return Matrix(shape, lambda rows: (read_tensor(rows),), rounding=_for_each_column(shape, rounding))
    array = _as_array(value, name)
    check_shape(array.shape, name)
    if array.dtype in READABLE and not is_masked(array):
        return np.asarray(array)
    return Matrix(
        array.shape,
        lambda rows: (_numbers(array, name, rows),),
        rounding=_for_each_column(array.shape, rounding_of(array.dtype)),
    )


def _from_sparse(value: Any, name: str) -> Matrix:
    if name != "X":
        raise TypeError(f"{name} is sparse, and only X may be. Pass {name}.toarray().")
    check_shape(value.shape, name)
    (per_row, read), width = sparse_reader(value, name), value.shape[1] if value.ndim == 2 else 1
    if not width:
        return Matrix(value.shape, lambda _: ())
    return Matrix(
        value.shape, lambda rows: (read(rows),), sparsity=Sparsity(0, per_row, width * (width - 1) // 2)
    )


def _for_each_column(shape: tuple[int, ...], value: float) -> np.ndarray:
    return np.full(shape[1] if len(shape) == 2 else 1, value)


def _as_array(value: Any, name: str) -> np.ndarray:
    try:
        return to_array(value)
    except ValueError:
        lengths = [len(row) if hasattr(row, "__len__") else 1 for row in value]
        row = next((row for row, length in enumerate(lengths) if length != lengths[0]), 0)
        raise ValueError(
            f"{name} is ragged from row {row}. Give every row the same number of values."
        ) from None


def _unitless(column: Column, subject: str) -> np.ndarray:
    """Only a formula's design remembers whether it counted days or seconds."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        raise TypeError(f"{subject} holds dates or times. Convert it to numbers, or use lm(formula, data).")
    return as_numbers(column, subject)


def _numbers(array: np.ndarray, name: str, rows: slice) -> np.ndarray:
    """A slice of an array whose type kernels cannot read."""
    part = array[rows]
    try:
        return _unitless(read_array(part.reshape(-1), name), name).reshape(part.shape)
    except TypeError:
        place, problem = _first_problem(part)
        row = range(len(array))[rows][place[0]]
        index = ", ".join(map(str, (row, *place[1:])))
        value = np.asarray(part[place]).tolist()
        raise TypeError(f"{name}[{index}] = {value!r} in row {row} {problem}") from None


def _first_problem(part: np.ndarray) -> tuple[tuple[int, ...], str]:
    """The place of the first value that is not a real number, and what to do about it."""
    if part.dtype.kind == "c":
        place = np.unravel_index(np.argmax(part.imag != 0), part.shape)
        return tuple(map(int, place)), "is complex. Fit the .real and .imag parts separately."
    strays = (
        at for at, value in np.ndenumerate(part) if not isinstance(value, int | float | np.number | None)
    )
    problem = "is not a number. Convert it, or use lm(formula, data) for labels and dates."
    return next(strays, (0,) * part.ndim), problem


def _from_frame(frame: Frame, name: str, columns: Sequence[str] | None) -> Matrix:
    names = tuple(frame.names if columns is None else columns)
    selection = frame.select(names)
    readers = {f"Column {column!r} of {name}": read for column, read in selection.readers.items()}
    return _from_columns((selection.rows, len(names)), readers, names, selection.labels)


def _from_columns(
    shape: tuple[int, ...], readers: dict[str, Reader], names: Names, labels: RowLabels | None
) -> Matrix:
    """`readers` are keyed by how errors speak of their columns."""

    def read(rows: slice) -> Blocks:
        return tuple(_unitless(reader(rows), subject) for subject, reader in readers.items())

    firsts = [reader(slice(0, 1)) for reader in readers.values()]
    rounding = [rounding_of(first.dtype) if isinstance(first, np.ndarray) else 0.0 for first in firsts]
    return Matrix(shape, read, names=names, rounding=np.array(rounding), labels=labels)


def column_places(names: Sequence[str], columns: Sequence[str] | None, name: str) -> list[int]:
    """Where `columns` are among the argument's `names`. By default they are all wanted."""
    wanted = names if columns is None else columns
    check_columns(wanted, names, name)
    places = {column: place for place, column in enumerate(names)}
    return [places[column] for column in wanted]


def _from_data_array(array: DataArray, name: str, columns: Sequence[str] | None) -> Matrix:
    values, names, labels = array.to_numpy(), column_names(array), row_labels(array)
    if names is not None:
        places = column_places(names, columns, name)
        if places != list(range(len(names))):
            picked = Frame({names[place]: values[:, place] for place in places})
            views = _from_frame(picked, name, None)
            return Matrix(views.shape, views.read, names=views.names, rounding=views.rounding, labels=labels)
    matrix = as_matrix(values, name)
    rounding = matrix.rounding if isinstance(matrix, Matrix) else None
    return Matrix(
        matrix.shape, lambda rows: blocks_of(matrix, rows), names=names, rounding=rounding, labels=labels
    )
