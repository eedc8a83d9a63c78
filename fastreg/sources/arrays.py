"""The arguments of `fit`, checked against each other and served in batches."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.batch import Batch, row_number, with_keys
from fastreg.data.schema import MAX_COLUMNS, Schema
from fastreg.data.source import COPIES, KEYED_VIEWS, MATRIX_VIEWS, Slices
from fastreg.readers.pairing import row_labels, same_rows
from fastreg.readers.series import Reader, open_column
from fastreg.sources.matrices import Matrix, Names, arrays_of, as_matrix, blocks_of, labels_of, names_of


class Place(NamedTuple):
    """Where rows lie in a larger source, for errors."""

    start: int = 0
    locate: Callable[[int], str] = row_number


_WHOLE = Place()


class Arrays(Slices):
    """X with, optionally, y, weights and keys.

    columns, responses : pick the columns of X and of y, where those have names.
    """

    def __init__(
        self,
        X: Any,
        y: Any = None,
        weights: Any = None,
        keys: Mapping[str, Any] | None = None,
        drop: bool = False,
        columns: Sequence[str] | None = None,
        responses: Sequence[str] | None = None,
        place: Place = _WHOLE,
    ) -> None:
        self.drop, self.place = drop, place
        self.X = matrix = as_matrix(X, "X", columns)
        self.rows = matrix.shape[0]
        self.y = response = None if y is None else self._beside(y, "y", responses)
        self.weights = None if weights is None else self._beside(weights, "weights", None)
        if self.weights is not None and self.weights.shape[1:] not in ((), (1,)):
            raise ValueError(f"weights has shape {self.weights.shape}. Give one weight for each row.")
        self.keys: dict[str, Reader] = {}
        for name, key in keys.items() if keys else ():
            rows, self.keys[name] = open_column(key, name)
            check_rows(matrix.shape, name, rows)
        self.copies = type(matrix) is Matrix or type(response) is Matrix or bool(keys)
        y_shape = None if response is None else response.shape
        if self.copies:
            self.sizes = KEYED_VIEWS if keys else COPIES
            self.sparsity = matrix.sparsity if isinstance(matrix, Matrix) else None
            labels = {"X": labels_of(matrix), "y": labels_of(response), "weights": labels_of(self.weights)}
            same_rows(labels | {name: row_labels(key) for name, key in (keys or {}).items()})
            self.schema = schema_of(matrix.shape, y_shape, names_of(matrix), names_of(response))
        else:
            self.sizes = MATRIX_VIEWS
            self.schema = schema_of(matrix.shape, y_shape)

    def _beside(self, value: Any, name: str, columns: Sequence[str] | None) -> np.ndarray | Matrix:
        matrix = as_matrix(value, name, columns)
        if matrix.shape[0] != self.rows:
            check_rows(self.X.shape, name, matrix.shape[0])
        return matrix

    def batch(self, rows: slice) -> Batch:
        span = range(self.rows)[rows]
        first, locate = self.place
        X = blocks_of(self.X, rows)
        Y = () if self.y is None else arrays_of(self.y, rows)
        weights = None if self.weights is None else arrays_of(self.weights, rows)[0]
        batch = Batch(self.schema, len(span), X, Y, weights, self.drop, first + span.start, locate)
        if not self.copies:
            return batch
        if isinstance(self.X, Matrix):
            batch = batch._replace(rounding=self.X.rounding)
        if not self.keys:
            return batch
        return with_keys(batch, tuple(read(rows) for read in self.keys.values()), tuple(self.keys))


def check_rows(shape: tuple[int, ...], name: str, rows: int, first: str = "X") -> None:
    """The argument `name` must have as many rows as the argument `first`, whose shape is given."""
    if rows != shape[0]:
        hint = f" Is {first} transposed?" if shape[1:] == (rows,) else ""
        raise ValueError(
            f"{first} has {shape[0]} rows, but {name} has {rows}. Give one for each row of {first}.{hint}"
        )


def schema_of(
    X_shape: tuple[int, ...], y_shape: tuple[int, ...] | None, names: Names = None, responses: Names = None
) -> Schema:
    p = X_shape[1] if len(X_shape) == 2 else 1
    if p > MAX_COLUMNS:
        raise ValueError(
            f"X has {p:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "If rows and columns are swapped, pass X.T."
        )
    if y_shape is None:
        return Schema(p, 0, names=names)
    vector = len(y_shape) == 1
    k = 1 if vector else y_shape[1]
    if not k:
        raise ValueError("y has no columns. Give at least one response.")
    return Schema(p, k, vector, names, responses)
