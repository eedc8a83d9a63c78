"""An estimate as maps on rows: fitted values, residuals and whitened coordinates, all from centred values."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastreg.data.batch import Batch, dense
from fastreg.data.combine import RowMap
from fastreg.sums.factor import Factor

_PROBES = 4  # random combinations that stand for any more aliased columns
_PROBE_SIZE = 20  # then they understate one row in a million
_MOST_UNEVEN = 1e-8  # a lighter row than this share of the mean weight adds nothing that a fit can resolve
_SLACK = 4  # for rows that were rounded as the fitted ones were, but lie further out


class Maps:
    """Results have one column for each row of the batch.

    In whitened coordinates the fitted rows are orthonormal. The first is the intercept's.
    """

    def __init__(self, factor: Factor, params: np.ndarray, lift: np.ndarray) -> None:
        self.factor, sums, p = factor, factor.sums, factor.p
        means, low = sums.means, sums.low_means
        self.centred = factor.has_constant  # otherwise a line through the origin must meet it exactly
        if not self.centred:
            means, low, lift = np.zeros_like(means), np.zeros_like(low), np.zeros_like(lift)
        self.shift, self._low, self._level = means[:p], low[:p], means[p:]
        self._slopes = np.vstack([lift + low[p:] - self._low @ params[1:], params[1:]]).T

    @cached_property
    def fitted(self) -> RowMap:
        """Without the offset, and whether the data determines them or not."""
        M = self._slopes.copy()
        M[:, 0] += self._level
        return RowMap(M, self.shift)

    @cached_property
    def whitening(self) -> np.ndarray:
        """The lower triangle that takes [1, x - shift] to whitened coordinates."""
        factor = self.factor
        M = np.zeros((factor.p + 1, factor.p + 1))
        M[1:, 0], M[1:, 1:] = -self._low @ factor.U, factor.U.T
        if factor.intercept:
            M[0, 0] = 1 / factor.sums.root_weight
        elif self.centred:
            M[1:, 0] += factor.whitened_means
        return M

    @cached_property
    def basis(self) -> np.ndarray:
        """The intercept and the slopes as combinations of the whitened coordinates."""
        factor = self.factor
        basis = np.zeros((factor.p + 1, factor.p + 1))
        basis[0, 0], basis[0, 1:], basis[1:, 1:] = (
            1 / factor.sums.root_weight,
            -factor.whitened_means,
            factor.U,
        )
        return basis

    @cached_property
    def distance(self) -> RowMap:
        """A whitened row's squared length. Times its weight, that is its leverage."""
        return RowMap(self.whitening, self.shift, squared=len(self.whitening))

    def predict(self, batch: Batch, out: np.ndarray | None = None) -> np.ndarray:
        fitted = self.fitted(batch, out)
        if batch.offset is not None:
            fitted += batch.offset
        return fitted

    def residuals(self, batch: Batch) -> np.ndarray:
        """NaN in every response of an incomplete row."""
        return self._subtracted(batch, self._about_level(batch))

    def leverage_and_residuals(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """Both from one pass over the predictors."""
        values = self._distance_and_fit(batch)
        if batch.weights is not None:
            with np.errstate(all="ignore"):  # a row of weight 0 may hold a huge placeholder
                values[0] *= batch.dense_weights()
        return values[0], self._subtracted(batch, values[1:])

    def undetermined(self, batch: Batch) -> np.ndarray:
        """The rows whose fitted values depend on which of some collinear columns were aliased."""
        (sieve, deviation), limit = self._deviation, self.factor.p - self.factor.kept
        rows = np.flatnonzero(~(sieve(batch)[0] <= limit / self._lightest))
        if not len(rows):
            return rows
        suspects = batch.take(rows)
        found, distance = deviation(suspects)[0], self.distance(suspects)[0]
        with np.errstate(over="ignore"):
            most = limit * np.fmax(1 / self._lightest, _SLACK**2 * distance)
        return rows[~np.isnan(distance) & ~(found <= most)]

    def determines(self, weights: np.ndarray, whitened: np.ndarray) -> bool:
        """Whether the data determines this weighted sum of [intercept, slopes], also given whitened."""
        null, bounds = self.factor.null_space()
        centred = weights[1:] - weights[0] * self.shift - weights[0] * self._low
        reach = max(_SLACK * np.linalg.norm(whitened), abs(weights[0]) / np.sqrt(self._lightest))
        return bool((abs(centred @ null) <= bounds * reach).all())

    @cached_property
    def _about_level(self) -> RowMap:
        return RowMap(self._slopes, self.shift)

    @cached_property
    def _distance_and_fit(self) -> RowMap:
        return RowMap(np.vstack([self.whitening, self._slopes]), self.shift, squared=len(self.whitening))

    def _subtracted(self, batch: Batch, fitted: np.ndarray) -> np.ndarray:
        responses = batch.Y[0].reshape(batch.rows, len(fitted)) if len(batch.Y) == 1 else dense(batch.Y)
        residuals = np.subtract(responses.T - self._level[:, None], fitted, out=fitted)
        if len(residuals) > 1 or batch.weights is not None:
            residuals[:, np.isnan(residuals).any(axis=0) | np.isnan(batch.dense_weights())] = np.nan
        return residuals

    @property
    def _lightest(self) -> float:
        sums = self.factor.sums
        return max(sums.tally.lightest, _MOST_UNEVEN * (sums.root_weight / sums.nobs**0.5) ** 2)

    @cached_property
    def _deviation(self) -> tuple[RowMap, RowMap]:
        """How far a row breaks the relations among the columns, squared: a quick overestimate, and exactly.

        The units are the bounds on the relations' norms, so each adds at most 1 in a fitted row of weight 1.
        """
        null, bounds = self.factor.null_space()
        at_shift = -self._low @ null if self.factor.intercept else self.shift @ null
        M = np.column_stack([at_shift, null.T]) / np.maximum(bounds, 1e-300)[:, None]
        exact = RowMap(M, self.shift, squared=len(M))
        if len(M) <= _PROBES:
            return exact, exact
        probes = np.random.default_rng(0).normal(0, _PROBE_SIZE, (_PROBES, len(M)))
        return RowMap(probes @ M, self.shift, squared=_PROBES), exact
