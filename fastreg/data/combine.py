"""Linear combinations of a batch's rows, and their sums. These drive the row kernels."""

from __future__ import annotations

import math
import threading
from functools import cached_property

import numpy as np

from fastreg.data.batch import Batch
from fastreg.data.schema import Schema
from fastreg.data.sparse import Blocks, Layout, Sparse, Split, has_sparse, split
from fastreg.kernels import buffers, by_key, row_major, sparse_rows
from fastreg.kernels import rows as kernels
from fastreg.kernels.rows import SPARE_COLUMNS, STRIP, SUMS
from fastreg.kernels.simd.prefetch import line_list
from fastreg.support.blas import product
from fastreg.support.linear import lower_root
from fastreg.support.threads import checkpoint

_PANEL_VALUES = 1024  # leaves most of L1 to the rows on their way in (bench/test_descent.py)
_DIRECT_VALUES = 1 << 15  # stays in L2 until the gradient reads it again
_FEW_SQUARES = 16  # up to this many are quicker made one by one than as a quadratic form
_SLAB_VALUES = 1 << 17
_preparing = threading.Lock()  # so that threads share one table, which can take O(p^3) to make
_FEW_OUTPUTS = 2  # more of them repay packing
_CALL_PRODUCTS = 1 << 30  # about 0.1 s, which is how long Ctrl-C waits


def _height(rows: int, columns: int, *, direct: bool = False) -> int:
    most = (_DIRECT_VALUES if direct else _PANEL_VALUES) // (columns + 2)
    return (rows if rows < most else most) // STRIP * STRIP + STRIP


class RowMap:
    """From a row x to M [1, x - shift]. The first `squared` results give way to the sum of their squares."""

    _sparse: _SparseMap | None = None

    def __init__(self, M: np.ndarray, shift: np.ndarray, squared: int = 0) -> None:
        self.M, self.shift, self.squared = buffers.for_kernels(M, np.float64), np.array(shift, float), squared
        self.outputs = len(M) - max(0, squared - 1)

    @cached_property
    def _reach(self) -> np.ndarray:
        """Squared rows are often a triangle. The others read every column, so that a NaN reaches them."""
        reach, used = np.full(len(self.M), len(self.shift)), self.M[: self.squared] != 0
        if self.squared:
            last_used = np.where(used.any(axis=1), len(self.shift) - used[:, ::-1].argmax(axis=1), 0)
            reach[: self.squared - 1] = np.maximum.accumulate(last_used)[:-1]
        return reach

    def __reduce__(self) -> tuple[type[RowMap], tuple[np.ndarray, np.ndarray, int]]:
        return RowMap, (self.M, self.shift, self.squared)  # unpickled arrays can be read-only

    def __call__(self, batch: Batch, out: np.ndarray | None = None) -> np.ndarray:
        """One column for each row. If given, `out` has a place for all of the source's rows."""
        rows, at = batch.rows, 0 if out is None else batch.start
        if out is None:
            out = buffers.empty((self.outputs, rows))
        if has_sparse(batch.X):
            parts = split(batch.X)
            self._sparse_map(parts.layout).apply(parts, out, at)
        elif rows * self.M.size <= _CALL_PRODUCTS:
            self._apply(batch.X, rows, out, at)
        else:
            step = _CALL_PRODUCTS // self.M.size + STRIP
            for top in range(0, rows, step):
                checkpoint()
                part = batch.take(slice(top, top + step))
                self._apply(part.X, part.rows, out, at + top)
        return out[:, at : at + rows]

    def of_dense(self, X: Blocks, rows: int) -> np.ndarray:
        """For a few rows, where making a Batch would cost as much as the work."""
        out = buffers.empty((self.outputs, rows))
        self._apply(X, rows, out, 0)
        return out

    def _sparse_map(self, layout: Layout) -> _SparseMap:
        with _preparing:
            if self._sparse is None or self._sparse.layout.description != layout.description:
                self._sparse = _SparseMap(self, layout)
            return self._sparse

    def _apply(self, X: Blocks, rows: int, out: np.ndarray, at: int) -> None:
        M, p = self.M, len(self.shift)
        direct = len(M) <= _FEW_OUTPUTS and row_major.suits(X)
        height = _height(rows, p, direct=direct)
        work = buffers.zeros((SPARE_COLUMNS + (0 if direct else p)) * (height + 8))
        lines = line_list(0 if direct else rows, height, p + len(M))
        kernels.transform(
            id(X), rows, height, direct, self.shift, M, self._reach, self.squared, work, lines, out, at
        )


class _SparseMap:
    """A RowMap for one layout of dense and sparse columns. Sparse ones stay unshifted, and so sparse."""

    def __init__(self, whole: RowMap, layout: Layout) -> None:
        self.layout, self.squared, shift = layout, whole.squared, whole.shift[layout.dense]
        self.table = np.zeros((len(layout.sparse) + 1, len(whole.M)))
        self.table[:-1] = whole.M.T[1 + layout.sparse]
        M = whole.M[:, [0, *(1 + layout.dense)]]
        M[:, 0] -= np.einsum("j,jo->o", whole.shift[layout.sparse], self.table[:-1])
        self.to_square, self.linear = RowMap(M[: self.squared], shift), RowMap(M[self.squared :], shift)
        self.linear_table = self.table[:, self.squared :].copy()
        self.table = np.ascontiguousarray(self.table[:, : self.squared])
        self._quadratic: tuple[RowMap, np.ndarray, np.ndarray] | None = None

    def apply(self, parts: Split, out: np.ndarray, at: int) -> None:
        rows, first = parts.sparse.shape[0], min(self.squared, 1)
        dense = Batch(Schema(len(self.layout.dense), 0), rows, parts.dense, start=at)
        if self.linear.outputs:
            self.linear(dense, out[first:])
            sparse_rows.add_linear(parts.sparse.entries, self.linear_table, out[first:], at)
        if not self.squared:
            return
        squares = out[0, at : at + rows]
        if self.squared <= _FEW_SQUARES or rows < len(self.table):
            squares[:] = self._one_by_one(dense, parts.sparse)
            return
        of_dense, with_dense, with_sparse = self._quadratic_form()
        of_dense(dense, out[:1])
        height = _height(rows, dense.schema.p)
        work = buffers.zeros((SPARE_COLUMNS + dense.schema.p) * (height + 8))
        sparse_rows.add_quadratic(
            id(parts.dense),
            height,
            of_dense.shift,
            parts.sparse.entries,
            with_dense,
            with_sparse,
            work,
            line_list(0, 0, 0),
            squares,
        )
        if len(lost := np.flatnonzero(squares == sparse_rows.CANCELLED)):
            squares[lost] = self._one_by_one(dense.take(lost), parts.sparse[lost])

    def _one_by_one(self, dense: Batch, sparse: Sparse) -> np.ndarray:
        squares, step = np.empty(dense.rows), max(STRIP, _SLAB_VALUES // self.squared)
        for top in range(0, dense.rows, step):
            rows = slice(top, top + step)
            values = self.to_square(dense.take(rows))
            sparse_rows.add_linear(sparse[rows].entries, self.table, values, 0)
            squares[rows] = np.einsum("or,or->r", values, values)
        return squares

    def _quadratic_form(self) -> tuple[RowMap, np.ndarray, np.ndarray]:
        with _preparing:
            if self._quadratic is None:
                M, root = self.to_square.M, lower_root(self.to_square.M.T).T
                of_dense = RowMap(root, self.to_square.shift, squared=len(root))
                self._quadratic = of_dense, product(self.table, M), product(self.table, self.table.T)
            return self._quadratic


def sum_by_key(
    batch: Batch, shift: np.ndarray, codes: np.ndarray, keys: int, factors: np.ndarray
) -> np.ndarray:
    """(keys, len(factors), over p): the sums of factors[o, r] * [1, row r - shift], and some padding.

    Rows with a negative code are left out.
    """
    p = batch.schema.p
    height, totals = (
        _height(batch.rows, p),
        buffers.aligned_zeros(keys + 1, len(factors), by_key.padded_width(p + 1)),
    )
    work = buffers.zeros((p + 2 + by_key.SPARE_COLUMNS) * (height + 8))
    lines = line_list(batch.rows, height, p)
    by_key.add_by_key(
        id(batch.X), height, np.array(shift), codes, np.ascontiguousarray(factors), work, lines, totals
    )
    return totals[:keys]


def add_rows(totals: np.ndarray, places: np.ndarray, more: np.ndarray) -> None:
    """totals[places[i]] += more[i], for sums by key."""
    width = math.prod(totals.shape[1:])
    by_key.add_rows(
        totals.reshape(-1, width), places, buffers.for_kernels(more, np.float64).reshape(-1, width)
    )


def sum_residuals(
    X: Blocks, Y: Blocks, rows: int, theta: np.ndarray, k: int, *, gradient: bool
) -> tuple[float, np.ndarray]:
    """The total RSS, and an array that starts with the sums. See the kernel for these and for theta."""
    q = len(theta) // k
    direct = q > row_major.LEAST_COLUMNS and k <= _FEW_OUTPUTS and row_major.suits(X)
    packed, columns = (Y, k) if direct else (X + Y, q + k)
    height = _height(rows, q + k, direct=direct)
    work = buffers.zeros((k + 1) * (q + SUMS) + (columns + SPARE_COLUMNS) * (height + 8))
    lines = line_list(0 if direct else rows, height, columns)
    total = kernels.sum_residuals(id(packed), id(X), direct, rows, height, theta, k, gradient, work, lines)
    return total, work
