"""Cholesky factorisation of the moments with its triangular solves, in float64 or double-double.

One elimination does it all. The stacked matrix [X'X; Y'X; mean'; I] becomes [L; Y'Q; mean'U; U], where
LL' = X'X, U is the inverse of L', and Q = XU is orthonormal. The slopes are then U Q'Y.
"""

import math

import numpy as np

from fastreg.kernels.moments import COARSE, GRAIN, MEAN, ROUNDING, SCALE, add_outer
from fastreg.kernels.simd.double_double import dd_add, dd_divide, dd_dot, dd_multiply, dd_sqrt, dd_subtract
from fastreg.kernels.simd.policy import helper, kernel
from fastreg.kernels.tiles import CELL, HEIGHT, HELD, multiply

BLOCK = 8  # columns eliminated between tile updates: whole vectors at every width
# Rows of `facts`, with a column for each predictor and response. Norms stay squared until the last step.
NORM = 0  # about the mean if there is an intercept
RESIDUAL = 1  # the norm of what the earlier predictors leave, or 0 if the column is aliased
LIFT = 2  # the fitted value at the means, less the response's mean
TOLERANCE = 3  # the residual norm at or under which a predictor is aliased
SUSPECT = 4  # a kept predictor's residual norm is only rounding if it is under this
NOISE, PENALTY = 5, 6  # the norm of a predictor's rounding errors, and the ridge on its scale
FACTS = 7
SQUARED_FACTS = (NORM, RESIDUAL, TOLERANCE, SUSPECT)
SCRATCH = HEIGHT * CELL
KEEP_ALL = -1.0  # a tol that keeps every column with a positive pivot
ARITHMETIC = 2.0**-49  # the square root of the extended Gram matrix's relative error, with room to spare
# A total of up to 26 rounded parts is left with under this many steps; a square has more on five values.
_ROUNDING_STEPS = 1.5
_SUSPECT_SHARE = 0.01  # of its spread; a column that keeps more is not collinear, however it was rounded

Rule = tuple[float, float]  # the shares of its spread, and if it was rounded of its norm, that alias a column


@helper
def _note_columns(
    cross: np.ndarray, columns: np.ndarray, intercept: bool, ridge: float, rule: Rule, facts: np.ndarray
) -> None:
    """The facts known before elimination, which then raises TOLERANCE to the earlier columns' noise."""
    m, p = cross.shape[1], cross.shape[2] - 1
    tol, rounded_tol = rule
    for i in range(m):
        centred = max(cross[0, i, min(i, p)], 0.0)
        uncentred = centred + columns[MEAN, m] * columns[MEAN, i] ** 2
        facts[NORM, i] = centred if intercept else uncentred
        if i >= p:
            continue
        facts[NOISE, i] = columns[ROUNDING, i] * math.sqrt(uncentred) + 4 * ARITHMETIC * math.sqrt(
            facts[NORM, i]
        )
        facts[PENALTY, i] = ridge * columns[SCALE, i] * columns[SCALE, m] * columns[SCALE, i]
        facts[TOLERANCE, i] = tol * tol * centred
        if columns[COARSE, i] > 0:
            facts[TOLERANCE, i] = max(facts[TOLERANCE, i], rounded_tol * rounded_tol * uncentred)
            steps = (_ROUNDING_STEPS * columns[GRAIN, i] * columns[SCALE, i]) ** 2 * columns[MEAN, m]
            facts[SUSPECT, i] = min(steps, _SUSPECT_SHARE**2 * centred)


@kernel
def note_columns(
    cross: np.ndarray, columns: np.ndarray, intercept: bool, ridge: float, rule: Rule, facts: np.ndarray
) -> None:
    _note_columns(cross, columns, intercept, ridge, rule, facts)


@helper
def _load(
    cross: np.ndarray, columns: np.ndarray, intercept: bool, extended: bool, A: np.ndarray, facts: np.ndarray
) -> None:
    m, p = cross.shape[1], cross.shape[2] - 1
    for part in range(2 if extended or not intercept else 1):
        for i in range(m):
            for j in range(min(i, p) + 1):
                A[part, i, j] = cross[part, i, j]
    if not intercept:
        add_outer(A, (columns[MEAN, m], columns[MEAN + 1, m]), columns, m, p)
    for i in range(p):
        A[0, i, i], A[1, i, i] = dd_add((A[0, i, i], A[1, i, i]), (facts[PENALTY, i], 0.0))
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
        rss = dd_subtract((A[0, y, p], A[1, y, p]), dd_dot((A, plane, y * pitch), (A, plane, y * pitch), p))
        level = (columns[MEAN, y], columns[MEAN + 1, y])
        size = math.sqrt(facts[NORM, y])
        for j in range(p):
            slope = dd_dot((A, plane, (m + 1 + j) * pitch + j), (A, plane, y * pitch + j), p - j)
            level = dd_subtract(level, dd_multiply(slope, (columns[MEAN, j], columns[MEAN + 1, j])))
            rss = dd_subtract(rss, dd_multiply(slope, dd_multiply(slope, (facts[PENALTY, j], 0.0))))
            size += abs(slope[0]) * math.sqrt(facts[NORM, j])
            steps = math.frexp(columns[SCALE, j])[1] - math.frexp(columns[SCALE, y])[1]
            params[j + 1, y - p] = math.ldexp(slope[0], steps)
        if intercept:
            params[0, y - p] = level[0] / columns[SCALE, y]
        else:
            facts[LIFT, y] = -level[0] / columns[SCALE, y]
        facts[RESIDUAL, y] = rss[0] if rss[0] > (ARITHMETIC / 4 * size) ** 2 else 0.0


@helper
def _unscale(A: np.ndarray, columns: np.ndarray, p: int, facts: np.ndarray) -> None:
    """Return to the data's units. No square is left, so even 1e160 stays in range."""
    m = facts.shape[1]
    root = math.sqrt(columns[SCALE, m])
    for i in range(m):
        scale = columns[SCALE, i] * root
        for fact in SQUARED_FACTS:
            facts[fact, i] = math.sqrt(facts[fact, i]) / scale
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
    rule: Rule,
    most: int,
    extended: bool,
    first: int,
    last: int,
    A: np.ndarray,
    facts: np.ndarray,
    params: np.ndarray,
    scratch: np.ndarray,
) -> tuple[int, int]:
    """Eliminate columns first..last, keeping at most `most`. Returns how many were kept, and are suspect.

    A : (2, m + 1 + p, pitch > p), zeros at first; the high and low parts of the stacked matrix.
    params : (1 + p, k), written once `last` is p.

    There is no pivoting, so of two collinear columns the later one is aliased: it becomes zeros.
    That happens when its residual is within what `rule` allows, or within the columns' rounding.
    """
    m, p = cross.shape[1], cross.shape[2] - 1
    plane, pitch = A.shape[1] * A.shape[2], A.shape[2]
    if first == 0:
        _note_columns(cross, columns, intercept, ridge, rule, facts)
        _load(cross, columns, intercept, extended, A, facts)
    kept, suspects, top, reach = 0, 0, m + 1, first  # columns from `reach` on are zeros so far
    while reach and not facts[RESIDUAL, reach - 1]:
        reach -= 1
    for j in range(first, last):
        if j % BLOCK == 0 and j > 0 and not extended:
            _update_block(A, j, top, p, scratch)
        for i in range(j, top + j):
            if extended:
                skip = max(0, i - top)
                share = dd_dot(
                    (A, plane, i * pitch + skip), (A, plane, j * pitch + skip), max(0, reach - skip)
                )
                A[0, i, j], A[1, i, j] = dd_subtract((A[0, i, j], A[1, i, j]), share)
            else:
                value = A[0, i, j]
                for earlier in range(j & -BLOCK, j):
                    value -= A[0, i, earlier] * A[0, j, earlier]
                A[0, i, j] = value
        noise = 0.0
        for earlier in range(j + 1):  # U's unfinished column holds this column's regression on those
            noise += abs(A[0, top + earlier, j]) * facts[NOISE, earlier]
        square, inverse = A[0, j, j], (0.0, 0.0)
        facts[TOLERANCE, j] = 0.0 if rule[0] == KEEP_ALL else max(noise * noise, facts[TOLERANCE, j])
        if kept < most and square > facts[TOLERANCE, j]:
            inverse = dd_divide((1.0, 0.0), dd_sqrt((square, A[1, j, j])))
            facts[RESIDUAL, j] = square
            kept, reach = kept + 1, j + 1
            suspects += square < facts[SUSPECT, j]
        for i in range(j, top + j + 1):
            if extended:
                A[0, i, j], A[1, i, j] = dd_multiply((A[0, i, j], A[1, i, j]), inverse)
            else:
                A[0, i, j] *= inverse[0]
    if last == p:
        _solve(A, columns, intercept, facts, params)
        _unscale(A, columns, p, facts)
    return kept, suspects
