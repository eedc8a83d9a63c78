"""The factor of many columns: made in float64, and refined against the double-double sums where need be.

A rare reference level or a full set of dummies then costs a few steps of O(p^2), not a factor in
double-double.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from fastreg.kernels import buffers, cholesky
from fastreg.kernels.cholesky import (
    ARITHMETIC,
    LIFT,
    NOISE,
    NORM,
    PENALTY,
    RESIDUAL,
    SQUARED_FACTS,
    SUSPECT,
    TOLERANCE,
    Rule,
)
from fastreg.kernels.moments import MEAN, SCALE, SPREAD
from fastreg.sums.factor import Elimination, Factor
from fastreg.sums.refine import LEVEL, SQUARE, refine
from fastreg.sums.sums import Sums
from fastreg.sums.triangles import factor_in_place
from fastreg.support import blas
from fastreg.support.threads import for_each

WIDE = 256  # predictors; with fewer, even the double-double factor takes only milliseconds
SKIPPED_SHARE = 1e-11  # of a column's square; float64 cannot tell a smaller pivot from 0
_LEAST_REFINED = 1e-8  # the least eigenvalue at which standard errors still keep about eight digits
_SUMMING_ERROR = 2.0**-23  # the square root of the float64 sums' relative error, with room to spare
_POWER_STEPS = 4
_COPIED_ROWS = 256


class Triangle:
    """The float64 factor of sums, on their scales."""

    def __init__(self, about: Sums, means: np.ndarray, floors: np.ndarray) -> None:
        self.p, m = len(floors), about.cross.shape[1]
        self.stacked = buffers.zeros((m + 1, self.p))
        self.stacked[m] = means[: self.p]
        for_each(range(0, m, _COPIED_ROWS), partial(self._copy, about.cross[0]))
        self.skipped = factor_in_place(self.stacked, floors)
        self.L = self.stacked[: self.p]

    def _copy(self, cross: np.ndarray, top: int) -> None:
        rows, columns = (
            slice(top, min(top + _COPIED_ROWS, len(cross))),
            slice(min(top + _COPIED_ROWS, self.p)),
        )
        self.stacked[rows, columns] = cross[rows, columns]

    def back(self, rows: np.ndarray) -> np.ndarray:
        """From coordinates along the orthonormal columns to slopes."""
        slopes = np.where(self.skipped, 0.0, rows)
        blas.solve_rows(self.L, slopes, transposed=True)
        return slopes

    def solve(self, rows: np.ndarray) -> np.ndarray:
        """From products with the columns to slopes."""
        along = np.array(rows, order="C")
        blas.solve_rows(self.L, along)
        return self.back(along)

    def least_eigenvalue(self, sizes: np.ndarray) -> float:
        """With the kept columns scaled by these. Inverse iteration errs upwards, so its result is halved."""
        vector, growth = np.random.default_rng(0).normal(size=(1, self.p)), 0.0
        for _ in range(_POWER_STEPS):
            vector = self.solve(vector / np.linalg.norm(vector) * sizes) * sizes
            if not (growth := float(np.linalg.norm(vector))):
                return np.inf
        return 0.5 / growth


def wide_factor(
    sums: Sums,
    scaled: Sums,
    intercept: bool,
    ridge: float,
    rule: Rule,
    least: float,
    least_residual: float,
    *,
    trusted: bool,
) -> Factor | None:
    """None if float64 cannot settle the rank or, unless they are `trusted`, if the sums are not enough.

    scaled : the sums, on scales that keep the ridge in range.
    least, least_residual : the bounds that `in_float64` describes.
    """
    p, k = sums.schema[:2]
    facts = buffers.zeros((cholesky.FACTS, p + k))
    cholesky.note_columns(scaled.cross, scaled.columns, intercept, ridge, rule, facts)
    about = scaled if intercept else scaled.about_origin()
    if ridge:
        about = about.with_diagonal_raised(facts[PENALTY, :p])
    squares, means = about.scaled_squares, scaled.columns[MEAN : MEAN + 2, :-1]
    norms = np.sqrt(squares)
    errors = np.zeros(p + k) if trusted else np.sqrt(scaled.columns[SPREAD, :-1])
    triangle = Triangle(about, means[0], np.maximum(facts[TOLERANCE], SKIPPED_SHARE * squares)[:p])
    skipped, effects = triangle.skipped, triangle.stacked[p:-1]
    doubtful = np.flatnonzero(skipped & (squares[:p] > 0))
    with blas.one_thread(), np.errstate(all="ignore"):
        sizes = np.maximum(norms, errors)
        eigenvalue = triangle.least_eigenvalue(sizes[:p])
        # A kept column must stand clear of the rounding of the columns that make it up.
        if not eigenvalue > max(_LEAST_REFINED, np.sum((facts[NOISE, :p] / norms[:p])[~skipped] ** 2)):
            return None
        if eigenvalue < least and errors.any() and triangle.least_eigenvalue(errors[:p]) < least:
            return None
        slopes, rss = triangle.back(effects), squares[p:] - np.einsum("ij,ij->i", effects, effects)
        plain = eigenvalue >= least and intercept and not len(doubtful)
        if plain and stand_clear(rss, slopes, sizes, least_residual).all():
            levels = means[0, p:] - slopes @ means[0, :p] + (means[1, p:] - slopes @ means[1, :p])
        else:
            problems = _problems(about, means, [*range(p, p + k), *doubtful])
            found = refine(about, means, triangle.solve, problems, digits=15)
            slopes, rss, levels = found[:k], problems[0, :k, SQUARE], problems[0, :k, LEVEL]
            if not trusted and not stand_clear(rss, slopes, errors, least_residual).all():
                return None
            if not _are_aliased(doubtful, found[k:], problems[0, k:, SQUARE], errors, facts):
                return None
            effects[:] = slopes @ triangle.L
    facts[TOLERANCE, :p] = np.maximum(facts[TOLERANCE, :p], facts[NOISE, :p] ** 2)
    triangle.L[skipped, skipped] = 0.0
    rss = rss - slopes**2 @ facts[PENALTY, :p]
    noise = ARITHMETIC / 4 * (np.sqrt(facts[NORM, p:]) + abs(slopes) @ np.sqrt(facts[NORM, :p]))
    facts[RESIDUAL] = np.append(triangle.L.diagonal() ** 2, np.where(rss > noise**2, rss, 0.0))
    return Factor(
        sums, intercept, ridge, _unscaled(scaled, triangle, facts, slopes, levels, intercept=intercept)
    )


def stand_clear(rss: np.ndarray, slopes: np.ndarray, sizes: np.ndarray, least: float) -> np.ndarray:
    """Whether each RSS is well above what errors relative to these sizes could do to it."""
    p = slopes.shape[1]
    return rss >= least * (sizes[p:] ** 2 + slopes**2 @ sizes[:p] ** 2)


def _problems(about: Sums, means: np.ndarray, columns: list[int]) -> np.ndarray:
    """To regress each of these on the kept predictors. See `refine`."""
    p = about.schema.p
    problems = buffers.zeros((2, len(columns), p + 2))
    for row, j in enumerate(columns):
        own = min(j, p)
        problems[:, row, :own], problems[:, row, own:p] = about.cross[:, j, :own], about.cross[:, own:p, own]
        problems[:, row, SQUARE], problems[:, row, LEVEL] = about.cross[:, j, own], means[:, j]
    return problems


def _are_aliased(
    columns: np.ndarray, slopes: np.ndarray, left: np.ndarray, errors: np.ndarray, facts: np.ndarray
) -> bool:
    """Whether the rank rule aliases each skipped column, given its regression. Notes the tolerances."""
    p = slopes.shape[1]
    later = np.arange(p) > columns[:, None]
    noise = facts[NOISE, columns] + abs(np.where(later, 0.0, slopes)) @ facts[NOISE, :p]
    facts[TOLERANCE, columns] = np.maximum(facts[TOLERANCE, columns], noise**2)
    # The regression took in the later columns too, so whatever it used of those is added back.
    borrowed = abs(np.where(later, slopes, 0.0)) @ np.sqrt(facts[NORM, :p])
    unknown = _SUMMING_ERROR * (errors[columns] + abs(slopes) @ errors[:p])
    return bool((abs(left) + borrowed**2 + unknown**2 <= facts[TOLERANCE, columns]).all())


def _unscaled(
    scaled: Sums,
    triangle: Triangle,
    facts: np.ndarray,
    slopes: np.ndarray,
    levels: np.ndarray,
    *,
    intercept: bool,
) -> Elimination:
    p, own, scales, stacked = triangle.p, scaled.columns[SCALE, :-1], scaled.scales, triangle.stacked
    params = np.zeros((p + 1, len(slopes)))
    params[1:] = np.ldexp(slopes.T, np.frexp(own[:p])[1][:, None] - np.frexp(own[p:])[1])
    if intercept:
        params[0] = levels / own[p:]
    else:
        facts[LIFT, p:] = -levels / own[p:]
    for fact in SQUARED_FACTS:
        facts[fact] = np.sqrt(facts[fact]) / scales
    if (scales != 1).any():
        stacked[:-1] /= scales[:, None]
        stacked[-1] *= np.sqrt(scaled.columns[SCALE, -1])
    suspects = np.count_nonzero((facts[RESIDUAL] > 0) & (facts[RESIDUAL] < facts[SUSPECT]))
    return Elimination(stacked, facts, params, p - int(triangle.skipped.sum()), int(suspects))
