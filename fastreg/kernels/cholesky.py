"""Cholesky factorisation of the moments with its triangular solves, in float64 or double-double.

One elimination does it all. The stacked matrix [X'X; Y'X; mean'; I] becomes [L; Y'Q; mean'U; U], where
LL' = X'X, U is the inverse of L', and Q = XU is orthonormal. The slopes are then U Q'Y.
"""

import math

import numpy as np

from fastreg.kernels.moments import MEAN, ROUNDING, SCALE, add_outer
from fastreg.kernels.simd.double_double import dd_add, dd_divide, dd_dot, dd_multiply, dd_sqrt, dd_subtract
from fastreg.kernels.simd.policy import helper, kernel
from fastreg.kernels.tiles import CELL, HEIGHT, HELD, multiply

BLOCK = 8  # columns eliminated between tile updates: whole vectors at every width
# Rows of `facts`, with a column for each predictor and response. Norms stay squared until the last step.
NORM = 0  # about the mean if there is an intercept
RESIDUAL = 1  # the norm of what the earlier predictors leave, or 0 if the column is aliased
LIFT = 2  # the fitted value at the means, less the response's mean
_NOISE, _PENALTY = 3, 4
FACTS = 5
SCRATCH = HEIGHT * CELL
KEEP_ALL = -1.0  # a tol that keeps every column with a positive pivot
_ARITHMETIC = 2.0**-49  # the square root of the extended Gram matrix's relative error, with room to spare


@helper
def _load(
    cross: np.ndarray,
    columns: np.ndarray,
    intercept: bool,
    ridge: float,
    extended: bool,
    A: np.ndarray,
    facts: np.ndarray,
) -> None:
    m, p = cross.shape[1], cross.shape[2] - 1
    for part in range(2 if extended or not intercept else 1):
        for i in range(m):
            for j in range(min(i, p) + 1):
                A[part, i, j] = cross[part, i, j]
    if not intercept:
        add_outer(A, (columns[MEAN, m], columns[MEAN + 1, m]), columns, m, p)
    for i in range(m):
        square = facts[NORM, i] = max(A[0, i, min(i, p)], 0.0)
        if i < p:
            uncentred = math.sqrt(max(cross[0, i, i], 0.0) + columns[MEAN, m] * columns[MEAN, i] ** 2)
            facts[_NOISE, i] = columns[ROUNDING, i] * uncentred + 4 * _ARITHMETIC * math.sqrt(square)
            facts[_PENALTY, i] = ridge * columns[SCALE, i] * columns[SCALE, m] * columns[SCALE, i]
            A[0, i, i], A[1, i, i] = dd_add((A[0, i, i], A[1, i, i]), (facts[_PENALTY, i], 0.0))
            A[0, m, i], A[1, m, i] = columns[MEAN, i], columns[MEAN + 1, i]
            A[0, m + 1 + i, i] = 1.0


@helper
def _update_block(A: np.ndarray, first: int, top: int, p: int, scratch: np.ndarray) -> None:
    """Subtract all earlier columns' share from the BLOCK columns that start at `first`. U is at row `top`."""
    pitch = A.shape[2]
    for i in range(first, top + first, HEIGHT):
        height = min(HEIGHT, top + first - i)
        skip = max(0, i - top) & -BLOCK  # U is zero left of its diagonal
        for j in range(first, min(first + BLOCK, p), HELD):
            for at in range(SCRATCH):
                scratch[at] = 0.0
            tile = (j * pitch + skip, i * pitch + skip, pitch, first - skip, height)
            multiply(scratch, 0, A, tile, ())
            for row in range(height):
                for lane in range(min(HELD, p - j, i + row - j + 1)):
                    A[0, i + row, j + lane] -= scratch[row * CELL + lane]


@helper
def _solve(
    A: np.ndarray, columns: np.ndarray, intercept: bool, facts: np.ndarray, params: np.ndarray
) -> None:
    """Write each response's intercept and slopes to `params`, in the data's units, and its RSS to `facts`."""
    p, m = params.shape[0] - 1, facts.shape[1]
    plane, pitch = A.shape[1] * A.shape[2], A.shape[2]
    for y in range(p, m):
        rss = dd_subtract((A[0, y, p], A[1, y, p]), dd_dot(A, plane, y * pitch, y * pitch, p))
        level = (columns[MEAN, y], columns[MEAN + 1, y])
        size = math.sqrt(facts[NORM, y])
        for j in range(p):
            slope = dd_dot(A, plane, (m + 1 + j) * pitch + j, y * pitch + j, p - j)
            level = dd_subtract(level, dd_multiply(slope, (columns[MEAN, j], columns[MEAN + 1, j])))
            rss = dd_subtract(rss, dd_multiply(slope, dd_multiply(slope, (facts[_PENALTY, j], 0.0))))
            size += abs(slope[0]) * math.sqrt(facts[NORM, j])
            steps = math.frexp(columns[SCALE, j])[1] - math.frexp(columns[SCALE, y])[1]
            params[j + 1, y - p] = math.ldexp(slope[0], steps)
        if intercept:
            params[0, y - p] = level[0] / columns[SCALE, y]
        else:
            facts[LIFT, y] = -level[0] / columns[SCALE, y]
        facts[RESIDUAL, y] = rss[0] if rss[0] > (_ARITHMETIC / 4 * size) ** 2 else 0.0


@helper
def _unscale(A: np.ndarray, columns: np.ndarray, p: int, facts: np.ndarray) -> None:
    """Return to the data's units. No square is left, so even 1e160 stays in range."""
    m = facts.shape[1]
    root = math.sqrt(columns[SCALE, m])
    for i in range(m):
        scale = columns[SCALE, i] * root
        facts[NORM, i] = math.sqrt(facts[NORM, i]) / scale
        facts[RESIDUAL, i] = math.sqrt(facts[RESIDUAL, i]) / scale
        for j in range(p if scale != 1.0 else 0):
            A[0, i, j] /= scale
            if i < p:
                A[0, m + 1 + i, j] *= scale
    for j in range(p):
        A[0, m, j] *= root


@kernel
def factorise(
    cross: np.ndarray,
    columns: np.ndarray,
    intercept: bool,
    ridge: float,
    tol: float,
    most: int,
    extended: bool,
    first: int,
    last: int,
    A: np.ndarray,
    facts: np.ndarray,
    params: np.ndarray,
    scratch: np.ndarray,
) -> int:
    """Eliminate columns first..last, keeping at most `most` of them. Returns how many were kept.

    A : (2, m + 1 + p, pitch > p), zeros at first; the high and low parts of the stacked matrix.
    params : (1 + p, k), written once `last` is p.

    There is no pivoting, so of two collinear columns the later one is aliased: it becomes zeros.
    That happens when its residual is within `tol` of its spread, or within the columns' rounding.
    """
    m, p = cross.shape[1], cross.shape[2] - 1
    plane, pitch = A.shape[1] * A.shape[2], A.shape[2]
    if first == 0:
        _load(cross, columns, intercept, ridge, extended, A, facts)
    kept, top, reach = 0, m + 1, first  # columns from `reach` on are zeros so far
    while reach and not facts[RESIDUAL, reach - 1]:
        reach -= 1
    for j in range(first, last):
        if j % BLOCK == 0 and j > 0 and not extended:
            _update_block(A, j, top, p, scratch)
        for i in range(j, top + j):
            if extended:
                skip = max(0, i - top)
                share = dd_dot(A, plane, i * pitch + skip, j * pitch + skip, max(0, reach - skip))
                A[0, i, j], A[1, i, j] = dd_subtract((A[0, i, j], A[1, i, j]), share)
            else:
                value = A[0, i, j]
                for earlier in range(j & -BLOCK, j):
                    value -= A[0, i, earlier] * A[0, j, earlier]
                A[0, i, j] = value
        noise = 0.0
        for earlier in range(j + 1):  # U's unfinished column holds this column's regression on those
            noise += abs(A[0, top + earlier, j]) * facts[_NOISE, earlier]
        square, inverse = A[0, j, j], (0.0, 0.0)
        least = 0.0 if tol == KEEP_ALL else max(noise * noise, tol * tol * cross[0, j, j])
        if kept < most and square > least:
            inverse = dd_divide((1.0, 0.0), dd_sqrt((square, A[1, j, j])))
            facts[RESIDUAL, j] = square
            kept, reach = kept + 1, j + 1
        for i in range(j, top + j + 1):
            if extended:
                A[0, i, j], A[1, i, j] = dd_multiply((A[0, i, j], A[1, i, j]), inverse)
            else:
                A[0, i, j] *= inverse[0]
    if last == p:
        _solve(A, columns, intercept, facts, params)
        _unscale(A, columns, p, facts)
    return kept
