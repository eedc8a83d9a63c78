"""Linear combinations of a batch's rows, and their sums. These drive the row kernels."""

from __future__ import annotations

import numpy as np

from fastreg.data.batch import Batch, Blocks
from fastreg.kernels import buffers, by_key, row_major
from fastreg.kernels import rows as kernels
from fastreg.kernels.rows import SPARE_COLUMNS, STRIP, SUMS
from fastreg.kernels.simd.prefetch import line_list
from fastreg.support.threads import checkpoint

_PANEL_VALUES = 1024  # leaves most of L1 to the rows on their way in (bench/test_descent.py)
_DIRECT_VALUES = 1 << 15  # stays in L2 until the gradient reads it again
_FEW_OUTPUTS = 2  # more of them repay packing
_CALL_PRODUCTS = 1 << 30  # about 0.1 s, which is how long Ctrl-C waits


def _height(rows: int, columns: int, *, direct: bool = False) -> int:
    most = (_DIRECT_VALUES if direct else _PANEL_VALUES) // (columns + 2)
    return (rows if rows < most else most) // STRIP * STRIP + STRIP


class RowMap:
    """From a row x to M [1, x - shift]. The first `squared` results give way to the sum of their squares."""

    def __init__(self, M: np.ndarray, shift: np.ndarray, squared: int = 0) -> None:
        self.M, self.shift, self.squared = np.array(M, float, order="C"), np.array(shift, float), squared
        self.outputs = len(M) - max(0, squared - 1)
        # Squared rows are often a triangle. The others read every column, so that a NaN reaches them.
        self.reach = np.full(len(M), len(shift))
        if squared:
            last_used = len(shift) - (self.M[:squared, ::-1] != 0).argmax(axis=1)
            self.reach[:squared] = np.maximum.accumulate(np.where(self.M[:squared].any(axis=1), last_used, 0))

    def __reduce__(self) -> tuple[type[RowMap], tuple[np.ndarray, np.ndarray, int]]:
        return RowMap, (self.M, self.shift, self.squared)  # unpickled arrays can be read-only

    def __call__(self, batch: Batch, out: np.ndarray | None = None) -> np.ndarray:
        """One column for each row. If given, `out` has a place for all of the source's rows."""
        rows, at = batch.rows, 0 if out is None else batch.start
        if out is None:
            out = buffers.empty((self.outputs, rows))
        if rows * self.M.size <= _CALL_PRODUCTS:
            self._apply(batch.X, rows, out, at)
        else:
            step = _CALL_PRODUCTS // self.M.size + STRIP
            for top in range(0, rows, step):
                checkpoint()
                part = batch.take(slice(top, top + step))
                self._apply(part.X, part.rows, out, at + top)
        return out[:, at : at + rows]

    def _apply(self, X: Blocks, rows: int, out: np.ndarray, at: int) -> None:
        M, p = self.M, len(self.shift)
        direct = len(M) <= _FEW_OUTPUTS and row_major.suits(X)
        height = _height(rows, p, direct=direct)
        work = buffers.zeros((SPARE_COLUMNS + (0 if direct else p)) * (height + 8))
        lines = line_list(0 if direct else rows, height, p + len(M))
        kernels.transform(
            id(X), rows, height, direct, self.shift, M, self.reach, self.squared, work, lines, out, at
        )


def sum_by_key(
    batch: Batch, shift: np.ndarray, codes: np.ndarray, keys: int, factors: np.ndarray
) -> np.ndarray:
    """(keys, len(factors), over p): the sums of factors[o, r] * [1, row r - shift], and some padding.

    Rows with a negative code are left out.
    """
    p = batch.schema.p
    height, totals = (
        _height(batch.rows, p),
        buffers.zeros((keys + 1, len(factors), by_key.padded_width(p + 1))),
    )
    work = buffers.zeros((p + 2 + by_key.SPARE_COLUMNS) * (height + 8))
    lines = line_list(batch.rows, height, p)
    by_key.add_by_key(
        id(batch.X), height, np.array(shift), codes, np.ascontiguousarray(factors), work, lines, totals
    )
    return totals[:keys]


def add_rows(totals: np.ndarray, places: np.ndarray, more: np.ndarray) -> None:
    """totals[places[i]] += more[i], for sums by key."""
    width = totals[0].size if len(totals) else 1
    by_key.add_rows(
        totals.reshape(-1, width), places, np.require(more, requirements=["C", "W"]).reshape(-1, width)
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
