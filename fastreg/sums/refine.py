"""Solving with a float64 factor to the precision of the double-double sums, at O(p^2) a step."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction

import numpy as np

from fastreg.kernels import buffers, misfit
from fastreg.kernels.cholesky import ARITHMETIC
from fastreg.kernels.moments import MEAN, ROUNDING, SCALE
from fastreg.kernels.simd.double_double import subtract
from fastreg.sums.factor import Factor
from fastreg.sums.sums import Sums
from fastreg.support.threads import checkpoint

SQUARE, LEVEL = -2, -1  # the last two entries of a problem
_MOST_STEPS = 8
_NEGLIGIBLE = 1e-8  # of a step's largest entry; leaving these to the next step keeps a sparse solution cheap
_CALL_PRODUCTS = 1 << 27


def refine(
    sums: Sums,
    means: np.ndarray,
    solve: Callable[[np.ndarray], np.ndarray],
    problems: np.ndarray,
    digits: int,
) -> np.ndarray:
    """Regress new columns on the predictors, and return the slopes. All is on the scales of the sums.

    means : of the columns, high and low parts.
    solve : from rows b to rows z, where X'X z is roughly b.
    problems : (2, count, rows + 2), high and low parts. Each is a column's products with the first `rows`
        columns of the sums, its square, and its mean. They become those of its residual.
    """
    p, (count, width) = sums.schema.p, problems.shape[1:]
    norms, means = np.sqrt(sums.scaled_squares[:p]), means[:, None].copy()
    slopes, steps, goal = np.zeros((count, p)), buffers.zeros((2, count, p)), None
    for _ in range(_MOST_STEPS):
        step = solve(problems[0, :, :p])
        gain = np.einsum("ij,ij->i", step, problems[0, :, :p])
        goal = gain * 0.01**digits if goal is None else goal
        if (gain <= goal).all():
            break
        sizes = abs(step) * norms
        used = (sizes > _NEGLIGIBLE * sizes.max(axis=1, keepdims=True)) & (gain > goal)[:, None]
        steps[0] = np.where(used, step, 0.0)
        spans = np.column_stack(
            [used.argmax(axis=1), np.where(used.any(axis=1), p - used[:, ::-1].argmax(axis=1), 0)]
        )
        misfit.subtract_dots(steps, problems, problems, width + SQUARE)
        rows_a_call = _CALL_PRODUCTS // (int((spans[:, 1] - spans[:, 0]).sum()) + count) + 1
        for start in range(0, width - 2, rows_a_call):
            checkpoint()
            misfit.subtract_products(
                sums.cross, start, min(start + rows_a_call, width - 2), steps, spans, problems
            )
        misfit.subtract_dots(steps, problems, problems, width + SQUARE)
        misfit.subtract_dots(steps, means, problems, width + LEVEL)
        slopes += steps[0]
    return slopes


def exact_influence(
    factor: Factor, sums: Sums, values: tuple[np.ndarray, np.ndarray], weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For fitted rows whose leverage is too near 1 for float64: 1 - leverage, residuals, and (x - mean) U.

    sums : the factor's rows, in double-double.
    values : the high and low parts of the rows of [X Y].

    The first result is 0 for a row that the fit passes through, whatever its response. A column that is 1
    in that row alone has products x - mean, and its regression leaves 1 - leverage and the residuals.
    """
    about = sums if factor.intercept else sums.about_origin()
    (p, k), columns, scales = sums.schema[:2], about.columns, sums.scales[: sums.schema.p]
    problems, scaled_weights = buffers.zeros((2, len(weights), p + k + 2)), weights * columns[SCALE, -1]
    scaled = values[0] * columns[SCALE, :-1], values[1] * columns[SCALE, :-1]
    problems[:, :, : p + k] = subtract(scaled, (columns[MEAN, :-1], columns[MEAN + 1, :-1]))
    total = Fraction(columns[MEAN, -1]) + Fraction(columns[MEAN + 1, -1])
    for row, weight in enumerate(scaled_weights):
        square = 1 / Fraction(weight) - (1 / total if factor.intercept else 0)
        problems[:, row, SQUARE] = float(square), float(square - Fraction(float(square)))

    U = factor.U / scales[:, None]
    slopes = refine(about, columns[MEAN : MEAN + 2], lambda b: b @ U @ U.T, problems, digits=26)
    uncentred = np.sqrt(sums.scaled_squares + sums.columns[MEAN, -1] * sums.columns[MEAN, :-1] ** 2)
    stored = np.minimum(sums.columns[ROUNDING, :-1], ARITHMETIC) * uncentred
    noise = abs(slopes) @ (stored + 4 * ARITHMETIC * np.sqrt(about.scaled_squares))[:p]
    left = problems[0, :, SQUARE]
    room = np.where(left > noise**2 + ARITHMETIC**2 / scaled_weights, left * scaled_weights, 0.0)
    residuals = np.where(room[:, None] > 0, problems[0, :, p : p + k] / columns[SCALE, p:-1], 0.0)
    whitened = slopes @ (factor.R * scales).T * np.sqrt(columns[SCALE, -1])
    return room, residuals.T, whitened
