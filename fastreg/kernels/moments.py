"""Moments as arrays, and how two sets add. There are p predictors and k responses, and m = p + k.

cross : (2, m, p + 1), the high and low parts of the centred cross-products. Row i holds its products
    with predictors 0 to min(i, p) - 1, and then its own square, at column min(i, p).
columns : (7, m + 1), one row for each name below. The last column describes the weights.

Means and products are of the values times their SCALE, a power of two that is 1 on ordinary data.
"""

import numpy as np

from fastreg.kernels.simd.double_double import dd_add, dd_add_scaled, dd_divide, dd_multiply
from fastreg.kernels.simd.policy import helper, kernel

MEAN = 0  # and the low part in the next row; for the weights, their total
SCALE = 2
SPREAD = 3  # the sum of squares that float64 rounding errors are relative to
ROUNDING = 4  # the relative rounding of the column's storage
COARSE = 5  # positive if nearly all the values had been rounded to a few digits; see rounding.py
GRAIN = 6  # the step that they were rounded to, in the data's units
COLUMN_FACTS = 7


@helper
def add_outer(cross: np.ndarray, weight: tuple[float, float], offsets: np.ndarray, m: int, p: int) -> None:
    """cross += weight * d d', where d is rows 0 (high) and 1 (low) of `offsets`. Moves a centre by d."""
    plane, pitch, gap = cross.shape[1] * cross.shape[2], cross.shape[2], offsets.shape[1]
    for i in range(m):
        factor = dd_multiply(weight, (offsets[0, i], offsets[1, i]))
        own = min(i, p)
        dd_add_scaled((cross, plane, i * pitch), factor, (offsets, gap, 0), own)
        dd_add_scaled((cross, plane, i * pitch + own), factor, (offsets, gap, i), 1)


@helper
def _merge_storage(columns: np.ndarray, other: np.ndarray, count: int) -> None:
    for i in range(count):
        columns[SPREAD, i] += other[SPREAD, i]
        columns[ROUNDING, i] = max(columns[ROUNDING, i], other[ROUNDING, i])
        if other[COARSE, i] > 0 and (other[COARSE, i] > columns[COARSE, i] or not columns[GRAIN, i]):
            columns[GRAIN, i] = other[GRAIN, i]
        columns[COARSE, i] += other[COARSE, i]


@kernel
def merge_storage(columns: np.ndarray, other: np.ndarray) -> None:
    """Only the facts about rounding."""
    _merge_storage(columns, other, columns.shape[1])


@kernel
def merge(cross: np.ndarray, columns: np.ndarray, other_cross: np.ndarray, other: np.ndarray) -> None:
    """Add other moments, on the same scales, to (cross, columns). Both must have some weight."""
    m, p = cross.shape[1], cross.shape[2] - 1
    plane = m * (p + 1)
    for i in range(m):
        row = i * (p + 1)
        dd_add_scaled((cross, plane, row), (1.0, 0.0), (other_cross, plane, row), min(i, p) + 1)
        gap = dd_add((columns[MEAN, i], columns[MEAN + 1, i]), (-other[MEAN, i], -other[MEAN + 1, i]))
        columns[MEAN, i], columns[MEAN + 1, i] = gap
    _merge_storage(columns, other, m)
    own, added = (columns[MEAN, m], columns[MEAN + 1, m]), (other[MEAN, m], other[MEAN + 1, m])
    total = dd_add(own, added)
    share = dd_divide(own, total)
    add_outer(cross, dd_multiply(share, added), columns, m, p)
    for i in range(m):
        step = dd_multiply(share, (columns[MEAN, i], columns[MEAN + 1, i]))
        columns[MEAN, i], columns[MEAN + 1, i] = dd_add((other[MEAN, i], other[MEAN + 1, i]), step)
    columns[MEAN, m], columns[MEAN + 1, m] = total


@kernel
def move_to_origin(cross: np.ndarray, columns: np.ndarray) -> None:
    """Turn centred products into products about zero."""
    m, p = cross.shape[1], cross.shape[2] - 1
    add_outer(cross, (columns[MEAN, m], columns[MEAN + 1, m]), columns, m, p)


@kernel
def centre_columns(cross: np.ndarray, columns: np.ndarray, start: int, stop: int) -> None:
    """Turn the products among these predictors from about zero to centred."""
    m, pitch = cross.shape[1], cross.shape[2]
    weight = (-columns[MEAN, m], -columns[MEAN + 1, m])
    for i in range(start, stop):
        factor = dd_multiply(weight, (columns[MEAN, i], columns[MEAN + 1, i]))
        dd_add_scaled((cross, m * pitch, i * pitch + start), factor, (columns, m + 1, start), i + 1 - start)
        # A constant's square must be 0, and not what rounding leaves.
        if cross[0, i, i] < 2.0**-100 * abs(factor[0] * columns[MEAN, i]):
            cross[0, i, i] = cross[1, i, i] = 0.0


@kernel
def divide(values: np.ndarray, divisor: tuple[float, float]) -> None:
    """`values` is (2, any), high and low parts."""
    for i in range(values.shape[1]):
        values[0, i], values[1, i] = dd_divide((values[0, i], values[1, i]), divisor)
