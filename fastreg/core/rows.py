"""Drivers for the row kernels, on one batch."""

import numpy as np

from fastreg.core.batch import Batch
from fastreg.kernels import rows as kernels
from fastreg.kernels.packing import line_list
from fastreg.kernels.rows import SPARE_COLUMNS, STRIP
from fastreg.kernels.tiles import HELD

_PANEL_VALUES = 2048  # stays in L1 (bench/test_descent.py)


def _height(rows: int, columns: int) -> int:
    return (
        min(rows - 1, _PANEL_VALUES // (columns + 2) - 1, 511) // STRIP * STRIP + STRIP
        if rows and columns < 30
        else STRIP
    )


def transform(
    batch: Batch, shift: np.ndarray, M: np.ndarray, triangular: bool = False, out: np.ndarray | None = None
) -> np.ndarray:
    """M [1, X - shift]', with one column for each row. If `out` is given, write to the batch's place in it."""
    p, at = batch.schema.p, 0 if out is None else batch.start
    if out is None:
        out = np.empty((len(M), batch.rows))
    height = _height(batch.rows, p)
    work, lines = np.zeros((p + SPARE_COLUMNS) * (height + 8)), line_list(batch.rows, height, p)
    kernels.transform(id(batch.X), batch.rows, height, shift, M, triangular, work, lines, out, at)
    return out[:, at : at + batch.rows]


def sum_residuals(blocks: tuple[np.ndarray, ...], rows: int, theta: np.ndarray, gradient: bool) -> np.ndarray:
    """For each row of theta, the residuals' products with [1, X] if `gradient`, and last their sum of squares."""
    k, q = theta.shape
    height = _height(rows, q + k)
    work, out = np.zeros((q + k + SPARE_COLUMNS) * (height + 9)), np.zeros((k, q + 1 + HELD))
    kernels.sum_residuals(
        id(blocks), rows, height, theta, gradient, work, line_list(rows, height, q + k), out
    )
    return out
