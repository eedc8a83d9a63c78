"""From sums to their factor, in the cheapest precision that keeps its digits."""

from __future__ import annotations

import numpy as np

from fastreg.kernels import buffers, cholesky
from fastreg.kernels.cholesky import KEEP_ALL, Rule
from fastreg.kernels.moments import SCALE
from fastreg.sums.factor import Elimination, Factor
from fastreg.sums.sums import Sums
from fastreg.sums.wide import WIDE, wide_factor

RANK_TOL = 1e-9
ROUNDED_TOL = 1e-7  # R's tolerance, which holds here for columns that were rounded to a few digits
DEFAULT_RULE: Rule = RANK_TOL, ROUNDED_TOL
EXACT_VALUES_RULE: Rule = RANK_TOL, 0.0
LEAST_EIGENVALUE = 5e-4  # with the next, keeps 11 digits in float64 even if rounding errors repeat
LEAST_RESIDUAL = 1e-6
_KEEP_ALL_RULE: Rule = KEEP_ALL, 0.0
_CALL_PRODUCTS = 1 << 27  # about 0.1 s in double-double, which is how long Ctrl-C waits


def factorise(sums: Sums, *, intercept: bool = True, ridge: float = 0.0, rule: Rule = DEFAULT_RULE) -> Factor:
    """Factor in float64 where that is enough, and otherwise in double-double."""
    if sums.known is not None and intercept and not ridge and rule == DEFAULT_RULE:
        return Factor(sums, intercept, ridge, sums.known)
    if sums.schema.p >= WIDE:
        quick = _wide(sums, intercept, ridge, rule, LEAST_EIGENVALUE, trusted=True)
    else:
        quick = None if sums.extended else in_float64(sums, intercept=intercept, ridge=ridge, rule=rule)
    return quick or _eliminate(sums, intercept, ridge, rule, extended=True)


def in_float64(
    sums: Sums,
    *,
    intercept: bool = True,
    ridge: float = 0.0,
    rule: Rule = DEFAULT_RULE,
    least: float = LEAST_EIGENVALUE,
) -> Factor | None:
    """The float64 factor, if float64 is enough.

    Scale the columns by the norms that their rounding errors are relative to. Then the smallest eigenvalue
    must be at least `least`, and no response may be fitted nearly exactly. Constant columns do not count.
    """
    if sums.schema.p >= WIDE:
        return _wide(sums, intercept, ridge, rule, least, trusted=sums.extended)
    factor, p = _eliminate(sums, intercept, ridge, rule, extended=False), sums.schema.p
    sizes = np.maximum(factor.norms, sums.error_norms)
    varying = sizes[:p] > 0
    if (factor.aliased & varying).any():
        return None
    with np.errstate(all="ignore"):
        terms = factor.params[1:] * sizes[:p, None] / sizes[p:]
        left = (factor.residual_norm / sizes[p:]) ** 2 / (1 + (terms * terms).sum(axis=0))
        # With no intercept the sums are more exact than this matrix, and a dearer factor keeps that.
        if (left < (LEAST_RESIDUAL if intercept else LEAST_RESIDUAL**0.5)).any():
            return None
        # The inverse's trace bounds its largest eigenvalue, which usually spares the exact test.
        if np.einsum("ij,ij->i", factor.U, factor.U) @ sizes[:p] ** 2 * least <= 1:
            return factor
    lowered = sums.with_diagonal_raised(-least * (sizes * sums.scales)[:p] ** 2)
    indefinite = _eliminate(lowered, intercept, ridge, _KEEP_ALL_RULE, extended=False).aliased & varying
    return None if indefinite.any() else factor


def unaliased(sums: Sums, *, intercept: bool) -> Factor:
    """The factor with every column kept, so that R'R is the whole matrix, however singular.

    A ridge just above the arithmetic's noise makes the matrix definite, which spares pivoting. It moves each
    column by under 1e-14 of its norm.
    """
    squares = (sums if intercept else sums.about_origin()).scaled_squares
    raised = sums.with_diagonal_raised(2.0**-96 * squares[: sums.schema.p])
    return _eliminate(raised, intercept, 0.0, _KEEP_ALL_RULE, extended=True)


def diagonal_factor(sums: Sums, *, intercept: bool) -> Factor:
    """As if the columns were orthogonal, for an estimator that needs their norms, and no factor."""
    (p, k), norms = sums.schema[:2], (sums if intercept else sums.about_origin()).norms
    facts, stacked = np.zeros((cholesky.FACTS, p + k)), np.zeros((p + k + 1, p))
    facts[cholesky.NORM], facts[cholesky.RESIDUAL] = norms, np.where(norms > 0, norms, 1.0)
    np.fill_diagonal(stacked[:p], facts[cholesky.RESIDUAL, :p])
    return Factor(sums, intercept, 0.0, Elimination(stacked, facts, np.zeros((p + 1, k)), p, 0))


def _wide(
    sums: Sums, intercept: bool, ridge: float, rule: Rule, least: float, *, trusted: bool
) -> Factor | None:
    scaled = _within_range(sums, ridge) if ridge else sums
    return wide_factor(sums, scaled, intercept, ridge, rule, least, LEAST_RESIDUAL, trusted=trusted)


def _eliminate(sums: Sums, intercept: bool, ridge: float, rule: Rule, *, extended: bool) -> Factor:
    p, k, zeros = sums.schema.p, sums.schema.k, buffers.zeros
    scaled = _within_range(sums, ridge) if ridge else sums
    A, facts = zeros((2, 2 * p + k + 1, _odd_cache_lines(p + 1))), zeros((cholesky.FACTS, p + k))
    params, scratch = zeros((p + 1, k)), buffers.empty(cholesky.SCRATCH)
    most = p if ridge or rule is _KEEP_ALL_RULE else sums.nobs - intercept
    kept, suspects, step = 0, 0, _CALL_PRODUCTS // ((p + k + 1) * (p + 1)) + 1
    for first in range(0, p or 1, step):
        more_kept, more_suspects = cholesky.factorise(
            scaled.cross, scaled.columns, intercept, ridge, rule, most - kept, extended,
            first, min(first + step, p), A, facts, params, scratch,
        )  # fmt: skip
        kept, suspects = kept + more_kept, suspects + more_suspects
    return Factor(sums, intercept, ridge, Elimination(A[0], facts, params, kept, suspects))


def _odd_cache_lines(values: int) -> int:
    """A row length that holds so many values, and keeps the rows out of each other's cache sets."""
    lines = -(-values // 8)
    return 8 * (lines if lines % 2 else lines + 1)


def _within_range(sums: Sums, ridge: float) -> Sums:
    """Scaled down where the penalty on a tiny column would overflow."""
    scales = sums.columns[SCALE].copy()
    limit = 2.0 ** min(1000, 400 - np.frexp(np.sqrt(ridge) * np.sqrt(scales[-1]))[1])
    predictors = scales[: sums.schema.p]
    if (predictors <= limit).all():
        return sums
    np.minimum(predictors, limit, out=predictors)
    return sums.rescaled(scales)
