"""The Cholesky factor of the moments, from which every solver and statistic starts."""

from __future__ import annotations

import numpy as np

from fastreg.kernels import cholesky
from fastreg.kernels.cholesky import KEEP_ALL, LIFT, NORM, RESIDUAL
from fastreg.kernels.moments import MEAN, SCALE, SPREAD
from fastreg.sums.sums import Moments

RANK_TOL = 1e-9
LEAST_EIGENVALUE = 5e-4  # with the next, keeps 11 digits in float64 even if rounding errors repeat
_LEAST_RESIDUAL = 1e-6
_CALL_PRODUCTS = 1 << 27  # about 0.1 s in double-double, which is how long Ctrl-C waits


class Factor:
    """R'R = X'X + ridge I, for weighted X, centred if there is an intercept. All is in the data's units.

    An aliased column has a zero row in R, and a zero row and column in U.
    """

    __slots__ = ("facts", "intercept", "kept", "moments", "p", "params", "ridge", "stacked")

    def __init__(
        self,
        moments: Moments,
        intercept: bool,
        ridge: float,
        kept: int,
        stacked: np.ndarray,
        facts: np.ndarray,
        params: np.ndarray,
    ) -> None:
        self.moments, self.intercept, self.ridge = moments, intercept, ridge
        self.p, self.kept = moments._schema.p, kept
        self.stacked, self.facts = stacked, facts  # laid out as kernels/cholesky.py says
        self.params = params  # (1 + p, k): the least-squares intercepts (or zeros), then the slopes

    @property
    def R(self) -> np.ndarray:
        return self.stacked[: self.p, : self.p].T

    @property
    def U(self) -> np.ndarray:
        """The inverse of R."""
        return self.stacked[len(self.stacked) - self.p :, : self.p]

    @property
    def effects(self) -> np.ndarray:
        """(p, k): the responses along the orthonormal columns XU."""
        return self.stacked[self.p : -self.p - 1, : self.p].T

    @property
    def whitened_means(self) -> np.ndarray:
        return self.stacked[-self.p - 1, : self.p]

    @property
    def norms(self) -> np.ndarray:
        """Of the predictors, then of the responses."""
        return self.facts[NORM]

    @property
    def pivots(self) -> np.ndarray:
        """The norm of what the earlier predictors leave of each."""
        return self.facts[RESIDUAL, : self.p]

    @property
    def aliased(self) -> np.ndarray:
        return self.pivots == 0

    @property
    def residual_norm(self) -> np.ndarray:
        return self.facts[RESIDUAL, self.p :]

    @property
    def lift(self) -> np.ndarray:
        """The fitted values at the means, less the responses' means."""
        return self.facts[LIFT, self.p :]


def eliminate(moments: Moments, intercept: bool, ridge: float, tol: float, extended: bool) -> Factor:
    """Factor in the given precision."""
    p, k = moments._schema.p, moments._schema.k
    scaled = _within_range(moments, ridge) if ridge else moments
    A = np.zeros((2, 2 * p + k + 1, p + 8 & -8 | 8))  # an odd number of cache lines a row
    facts, params, scratch = (
        np.zeros((cholesky.FACTS, p + k)),
        np.zeros((p + 1, k)),
        np.empty(cholesky.SCRATCH),
    )
    most = p if ridge else moments.nobs - intercept
    kept, step = 0, _CALL_PRODUCTS // ((p + k + 1) * (p + 1)) + 1
    for first in range(0, p or 1, step):
        kept += cholesky.factorise(
            scaled._cross, scaled._columns, intercept, ridge, tol, most - kept, extended,
            first, min(first + step, p), A, facts, params, scratch,
        )  # fmt: skip
    return Factor(moments, intercept, ridge, kept, A[0], facts, params)


def _within_range(moments: Moments, ridge: float) -> Moments:
    """Scaled down where the penalty on a tiny column would overflow."""
    scales = moments._columns[SCALE].copy()
    limit = 2.0 ** min(1000, 400 - np.frexp(np.sqrt(ridge) * np.sqrt(scales[-1]))[1])
    predictors = scales[: moments._schema.p]
    if (predictors <= limit).all():
        return moments
    np.minimum(predictors, limit, out=predictors)
    return moments._rescaled(scales)


def in_float64(
    moments: Moments,
    intercept: bool = True,
    ridge: float = 0.0,
    tol: float = RANK_TOL,
    least: float = LEAST_EIGENVALUE,
) -> Factor | None:
    """The float64 factor, if float64 is enough.

    Scale the columns by the norms that their rounding errors are relative to. Then the smallest eigenvalue
    must be at least `least`, and no response may be fitted nearly exactly. Constant columns do not count.
    """
    factor, p = eliminate(moments, intercept, ridge, tol, False), moments._schema.p
    sizes = np.maximum(factor.norms, moments._norms(moments._columns[SPREAD, :-1]))
    varying = sizes[:p] > 0
    if (factor.aliased & varying).any():
        return None
    with np.errstate(all="ignore"):
        terms = factor.params[1:] * sizes[:p, None] / sizes[p:]
        left = (factor.residual_norm / sizes[p:]) ** 2 / (1 + (terms * terms).sum(axis=0))
        # With no intercept the moments are more exact than this matrix, and a dearer factor keeps that.
        if (left < (_LEAST_RESIDUAL if intercept else _LEAST_RESIDUAL**0.5)).any():
            return None
        # The inverse's trace bounds its largest eigenvalue, which usually spares the exact test.
        if np.einsum("ij,ij->i", factor.U, factor.U) @ sizes[:p] ** 2 * least <= 1:
            return factor
    lowered = Moments(moments._schema, moments._cross.copy(), moments._columns, moments._tally, False)
    scaled_sizes = sizes[:p] * moments._columns[SCALE, :p] * np.sqrt(moments._columns[SCALE, -1])
    lowered._cross[0, range(p), range(p)] -= least * scaled_sizes**2
    return None if (eliminate(lowered, intercept, ridge, KEEP_ALL, False).aliased & varying).any() else factor


def factorise(moments: Moments, intercept: bool, ridge: float, tol: float) -> Factor:
    """Factor in float64 where that is enough, and otherwise in double-double."""
    if moments._extended:
        return eliminate(moments, intercept, ridge, tol, True)
    known = moments._factor
    if known is not None and (intercept, ridge, tol) == (True, 0.0, RANK_TOL):
        return Factor(moments, True, 0.0, *known)
    return in_float64(moments, intercept, ridge, tol) or eliminate(moments, intercept, ridge, tol, True)


def unaliased(moments: Moments) -> Factor:
    """The uncentred factor with every column kept, so that R has X's singular values.

    A ridge just above the arithmetic's noise makes the matrix definite, which spares pivoting. It moves each
    column by under 1e-14 of its norm.
    """
    p, columns = moments._schema.p, moments._columns
    raised = Moments(moments._schema, moments._cross.copy(), columns, moments._tally, moments._extended)
    squares = moments._squares[:p] + columns[MEAN, -1] * columns[MEAN, :p] ** 2
    raised._cross[1, range(p), range(p)] += 2.0**-96 * squares
    return eliminate(raised, False, 0.0, KEEP_ALL, True)


def minimum_norm(factor: Factor) -> np.ndarray:
    """Parameters that fit as `factor.params` do, with the shortest slopes."""
    if factor.kept == factor.p:
        return factor.params
    p, aliased = factor.p, factor.aliased
    null = factor.U @ factor.R[:, aliased]  # each aliased column, in terms of the kept ones
    null[abs(null) * factor.norms[:p, None] <= 1e-13 * factor.norms[:p][aliased]] = 0  # rounding noise
    null[aliased] = -np.eye(p - factor.kept)
    basis, params = np.linalg.qr(null)[0], factor.params.copy()
    step = basis @ (basis.T @ params[1:])
    params[1:] -= step
    params[0] += factor.intercept * factor.moments.means[:p] @ step
    return params
