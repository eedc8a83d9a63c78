"""A fit as a linear map on rows: fitted values, residuals and whitened coordinates, from centred values."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastreg.data.batch import Batch, dense
from fastreg.data.combine import transform
from fastreg.estimators.solvers.base import Solution
from fastreg.sums.factor import Factor


class Model:
    """Results have one column for each row of the batch."""

    def __init__(self, factor: Factor, solution: Solution) -> None:
        moments, p = factor.moments, factor.p
        self.p, self.intercept, self.U = p, factor.intercept, factor.U
        self.root_weight, self.whitened_means = moments._root_weight, factor.whitened_means
        means, low, lift = moments.means, moments._low_means, solution.lift
        if not has_constant(factor):  # so that a line through the origin meets it exactly
            means, low, lift = 0 * means, 0 * low, 0 * lift
            self.whitened_means = 0 * self.whitened_means
        self.shift, self.low, self.level = means[:p], low[:p], means[p:]
        slopes = solution.params[1:]
        self.centred = np.ascontiguousarray(np.vstack([lift + low[p:] - self.low @ slopes, slopes]).T)
        self.coefficients = self.centred.copy()
        self.coefficients[:, 0] += self.level

    def predict(self, batch: Batch, out: np.ndarray | None = None) -> np.ndarray:
        fitted = transform(batch, self.shift, self.coefficients, out=out)
        if batch.offset is not None:
            fitted += batch.offset
        return fitted

    def residuals(self, batch: Batch) -> np.ndarray:
        """NaN in every response of an incomplete row."""
        residuals = dense(batch.Y).T
        residuals -= self.level[:, None]
        residuals -= transform(batch, self.shift, self.centred)
        if len(residuals) > 1 or batch.weights is not None:
            incomplete = np.isnan(residuals).any(axis=0) | np.isnan(weights_of(batch))
            residuals[:, incomplete] = np.nan
        return residuals

    @cached_property
    def _whitening(self) -> np.ndarray:
        M = np.zeros((self.p + 1, self.p + 1))
        M[0, 0] = self.intercept / self.root_weight
        M[1:, 0] = (0 if self.intercept else self.whitened_means) - self.low @ self.U
        M[1:, 1:] = self.U.T
        return M

    def whiten(self, batch: Batch) -> np.ndarray:
        """(1 + p, rows): coordinates in which the fitted rows are orthonormal.

        The first is the intercept's.
        """
        return transform(batch, self.shift, self._whitening, triangular=True)


def weights_of(batch: Batch) -> np.ndarray:
    return np.ones(batch.rows) if batch.weights is None else dense((batch.weights,))[:, 0]


def squares(q: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->j", q, q)


def has_constant(factor: Factor) -> bool:
    """Whether there is an intercept, or a column of ones added by hand that serves as one."""
    return factor.intercept or bool((factor.moments._constant & ~factor.aliased).any())
