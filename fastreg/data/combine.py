"""Drivers for the row kernels, on one batch."""

import numpy as np

from fastreg.data.batch import Batch, Blocks
from fastreg.kernels import row_major
from fastreg.kernels import rows as kernels
from fastreg.kernels.rows import SPARE_COLUMNS, STRIP, SUMS
from fastreg.kernels.simd.prefetch import line_list

_PANEL_VALUES = 1024  # leaves most of L1 to the rows on their way in (bench/test_descent.py)
_DIRECT_VALUES = 1 << 15  # stays in L2 until the gradient reads it again
_FEW_OUTPUTS = 2  # more of them repay packing


def _height(rows: int, columns: int, direct: bool) -> int:
    most = (_DIRECT_VALUES if direct else _PANEL_VALUES) // (columns + 2)
    return (rows if rows < most else most) // STRIP * STRIP + STRIP


def transform(
    batch: Batch, shift: np.ndarray, M: np.ndarray, triangular: bool = False, out: np.ndarray | None = None
) -> np.ndarray:
    """M [1, X - shift]', with one column for each row. If given, `out` has a place for the source's rows."""
    p, rows, at = batch.schema.p, batch.rows, 0 if out is None else batch.start
    if out is None:
        out = np.empty((len(M), rows))
    direct = len(M) <= _FEW_OUTPUTS and row_major.suits(batch.X)
    height = _height(rows, p, direct)
    work = np.zeros((SPARE_COLUMNS + p * (not direct)) * (height + 8))
    lines = line_list(0 if direct else rows, height, p + len(M))
    kernels.transform(id(batch.X), rows, height, direct, shift, M, triangular, work, lines, out, at)
    return out[:, at : at + rows]


def sum_residuals(
    X: Blocks, Y: Blocks, rows: int, theta: np.ndarray, k: int, gradient: bool
) -> tuple[float, np.ndarray]:
    """The total RSS, and an array that starts with the sums. See the kernel for these and for theta."""
    q = len(theta) // k
    direct = q > row_major.LEAST_COLUMNS and k <= _FEW_OUTPUTS and row_major.suits(X)
    packed, columns = (Y, k) if direct else (X + Y, q + k)
    height = _height(rows, q + k, direct)
    work = np.zeros((k + 1) * (q + SUMS) + (columns + SPARE_COLUMNS) * (height + 8))
    lines = line_list(0 if direct else rows, height, columns)
    return kernels.sum_residuals(
        id(packed), id(X) * direct, rows, height, theta, k, gradient, work, lines
    ), work
