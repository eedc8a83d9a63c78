"""Least squares compressed to one row a parameter, for the iterative solvers."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastreg.estimators.estimate import History, Solution
from fastreg.sums.factor import Factor
from fastreg.support.linear import norm

_ROUNDING = 1e-13  # of an intercept, relative to the terms that cancel in it


def as_start(start: Any) -> tuple[float, ...] | tuple[tuple[float, ...], ...]:
    """Nested tuples, so that a solver stays frozen and can be saved."""
    try:
        values = np.asarray(start, float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    if not 0 < values.ndim < 3 or not np.isfinite(values).all():
        raise ValueError(
            f"start is {start!r}. Give finite numbers, one for each parameter, the intercept first."
        )
    return tuple(map(tuple, values.tolist())) if values.ndim == 2 else tuple(values.tolist())


class Problem:
    """The cost is (|A u - b|^2 + least) / 2 for each response, in units of `unit`. A is upper triangular.

    Raw, u is the parameters that are not aliased. Standardised, it is the parameters for columns that are
    centred on the intercept (or on a constant column) and have unit spread.
    """

    def __init__(self, factor: Factor, *, standardise: bool) -> None:
        self.factor, sums, p = factor, factor.sums, factor.p
        root, kept, means = sums.root_weight, ~factor.aliased, sums.means
        self.first = 0 if factor.intercept else 1  # where the parameters start
        self.free = np.append(factor.intercept, kept)
        A = np.zeros((p + 1, p + 1))
        A[0, 0], A[0, 1:], A[1:, 1:] = 1.0, means[:p], factor.R / root
        A = A[np.ix_(self.free, self.free)]
        b = np.vstack([means[p:], factor.effects / root])[self.free]
        self.exact = factor.params[self.free]

        spreads = sums.norms / root
        self.means = np.append(1.0, means[:p])[self.free]
        self.constant = np.flatnonzero(np.array([True, *sums.constant])[self.free])[:1]
        self.standardised = standardise
        self.centring = centring = np.eye(len(A))
        self.origin = np.zeros_like(b)
        for c in self.constant:
            centring[c] = -self.means / self.means[c]
            centring[c, c], self.origin[c] = 1.0, means[p:] / self.means[c]
        centred = A + A[:, self.constant] @ (centring - np.eye(len(A)))[self.constant]
        sizes = norm(centred, 0)
        self.unit = np.where(spreads[p:] > 0, spreads[p:], np.where(means[p:] != 0, abs(means[p:]), 1.0))
        self.scales = self.unit / sizes[:, None]  # what counts as a large value of each parameter
        if standardise:
            self.divisors = sizes
            A, b = centred / sizes, (b - A @ self.origin) / self.unit
            if np.tril(A, -1).any():  # a constant column that is not the first
                Q, A = np.linalg.qr(A)
                b = Q.T @ b
        else:
            self.divisors, self.unit = np.ones(len(A)), np.ones_like(self.unit)
        self.A, self.b = np.ascontiguousarray(A), np.ascontiguousarray(b.T)
        penalty = np.sqrt(factor.ridge) * norm(factor.params[1:], 0)
        self.least_norm = np.hypot(factor.residual_norm, penalty) / root

    def start(self, start: Any) -> np.ndarray:
        """(k, r): the coordinates of `start`, which is ordered as Fit.params, or else zeros."""
        if start is None:
            return np.zeros_like(self.b)
        values, count = np.array(start, float), self.factor.p + self.factor.intercept
        values = values.reshape(len(values), -1 if len(values) else 1)
        if len(values) != count or values.shape[1] not in (1, len(self.b)):
            raise ValueError(
                f"start has shape {np.shape(start)}, but the fit has {count} parameters. Give one for each."
            )
        free = values[self.free[self.first :]]
        if self.standardised:
            free = np.linalg.solve(self.centring, free - self.origin)
        return np.ascontiguousarray((free * self.divisors[:, None] / self.unit).T)

    def parameters(self, u: np.ndarray) -> np.ndarray:
        """From (..., k, r) to the free parameters, (..., r, k)."""
        theta = u.swapaxes(-1, -2) / self.divisors[:, None] * self.unit
        for c in self.constant if self.standardised else ():
            theta[..., c, :] = self.origin[c] + np.einsum("j,...jk->...k", self.centring[c], theta)
        return theta

    def is_right(self, u: np.ndarray, tol: float) -> np.ndarray:
        """Whether every parameter is within `tol` of the exact one, relative to its size or its scale."""
        allowed = tol * np.maximum(abs(self.exact), self.scales)
        for c in self.constant:
            allowed[c] += _ROUNDING * abs(self.means / self.means[c]) @ abs(self.exact)
        return (abs(self.parameters(u) - self.exact) <= allowed).all(axis=(-1, -2))

    def _excess(self, u: np.ndarray) -> np.ndarray:
        return norm(np.einsum("ij,...j->...i", self.A, u) - self.b, -1) * self.unit

    def solution(
        self,
        u: np.ndarray,
        converged: bool,
        iterations: int,
        path: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> Solution:
        """`path` is the iterations recorded and their coordinates."""
        factor, root = self.factor, self.factor.sums.root_weight
        params = self._padded(u)
        lift = factor.lift + self.means @ (params[self.free] - self.exact)
        residual_norm = np.hypot(factor.residual_norm, self._excess(u) * root)
        if factor.ridge:  # the excess includes the change in the penalty
            unit = np.where(residual_norm > 0, residual_norm, 1.0) / np.sqrt(factor.ridge)
            change = ((params - factor.params) / unit * ((params + factor.params) / unit))[1:].sum(axis=0)
            residual_norm *= np.sqrt(np.maximum(1 - change, 0))
        history = None
        if path is not None:
            with np.errstate(over="ignore"):
                cost = np.hypot(self._excess(path[1]), self.least_norm) ** 2 / 2
            history = History(path[0], cost, self._padded(path[1])[:, self.first :])
        return Solution(params, lift, residual_norm, converged, iterations, history)

    def _padded(self, u: np.ndarray) -> np.ndarray:
        params = np.zeros((*u.shape[:-2], *self.factor.params.shape))
        params[..., self.free, :] = self.parameters(u)
        return params
