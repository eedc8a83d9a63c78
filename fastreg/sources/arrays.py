"""The arguments of `fit`, checked against each other and served in batches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastreg.data.batch import MAX_COLUMNS, Batch, Schema, with_keys
from fastreg.data.source import MATRIX_VIEWS, Slices
from fastreg.readers.frames import check_index, open_column
from fastreg.sources.matrices import Matrix, as_matrix, blocks_of


class Arrays(Slices):
    """X with, optionally, y, weights and clusters. `columns` picks a frame's predictors by name."""

    start = 0  # the first row's number in errors

    def __init__(
        self,
        X: Any,
        y: Any = None,
        weights: Any = None,
        cluster: Any = None,
        drop: bool = False,
        threads: int | None = None,
        columns: Sequence[str] | None = None,
    ) -> None:
        self.drop, self.threads = drop, threads
        self.X = matrix = as_matrix(X, "X", columns)
        self.rows = matrix.shape[0]
        self.y = response = None if y is None else self._beside(X, y, "y")
        self.weights = None if weights is None else self._beside(X, weights, "weights")
        self.cluster = None
        if self.weights is not None and self.weights.shape[1:] not in ((), (1,)):
            raise ValueError(f"weights has shape {self.weights.shape}. Give one weight for each row.")
        if cluster is not None:
            self.cluster = open_column(cluster, "cluster")
            self._check_rows(X, cluster, "cluster", self.cluster[0])
        self.copies = type(matrix) is Matrix or type(response) is Matrix or cluster is not None
        if not self.copies:
            self.sizes = MATRIX_VIEWS
        p = matrix.shape[1] if matrix.ndim == 2 else 1
        k = 0 if response is None else response.shape[1] if response.ndim == 2 else 1
        self.schema = schema_of(p, k, response is None or response.ndim == 1, matrix, response)

    def _beside(self, X: Any, value: Any, name: str) -> np.ndarray | Matrix:
        matrix = as_matrix(value, name)
        if matrix.shape[0] != self.rows or matrix is not value:
            self._check_rows(X, value, name, matrix.shape[0])
        return matrix

    def _check_rows(self, X: Any, value: Any, name: str, rows: int) -> None:
        if rows != self.rows:
            hint = " Is X transposed?" if self.X.shape[1:] == (rows,) else ""
            raise ValueError(
                f"X has {self.rows} rows, but {name} has {rows}. Give one for each row of X.{hint}"
            )
        check_index(X, value, ("X", name))

    def batch(self, rows: slice) -> Batch:
        span = range(self.rows)[rows]
        Y = () if self.y is None else blocks_of(self.y, rows)
        weights = None if self.weights is None else blocks_of(self.weights, rows)[0]
        X, start = blocks_of(self.X, rows), self.start + span.start
        if not self.copies:
            return Batch(self.schema, len(span), X, Y, weights, self.drop, start)
        batch = Batch(
            self.schema,
            len(span),
            X,
            Y,
            weights,
            self.drop,
            start,
            rounding=getattr(self.X, "rounding", None),
        )
        return batch if self.cluster is None else with_keys(batch, (self.cluster[1](rows),), ("cluster",))


def schema_of(p: int, k: int, vector: bool, X: Any = None, y: Any = None) -> Schema:
    if p > MAX_COLUMNS:
        raise ValueError(
            f"X has {p:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "If rows and columns are swapped, pass X.T."
        )
    if not (k or vector):
        raise ValueError("y has no columns. Give at least one response.")
    names = X.names if type(X) is Matrix else None
    return Schema(p, k, vector, names, y.names if type(y) is Matrix else None)
