"""An estimate's statistics, each derived from the small factor on first use. They mean what they do in R."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastreg.data.schema import Schema
from fastreg.estimators.estimate import Estimate
from fastreg.inference.covariance import Covariance
from fastreg.inference.distributions import f_tail, t_tail
from fastreg.support.linear import norm

INTERCEPT = "(Intercept)"


def parameter_names(schema: Schema, *, intercept: bool) -> tuple[str, ...]:
    names = schema.predictor_names
    return (
        (INTERCEPT, *(f"`{name}`" if name == INTERCEPT else name for name in names)) if intercept else names
    )


class Statistics:
    """Arrays have a last axis of responses. Read them with NumPy's warnings off, since 0/0 is a fair NaN.

    centred : whether R^2 and F compare with the mean.
    """

    def __init__(self, estimate: Estimate, covariance: Covariance, centred: bool) -> None:
        self.estimate, self.covariance, self.centred = estimate, covariance, centred
        self.factor, self.solution = estimate.factor, estimate.solution
        # Where the parameters start, in arrays that always have a place for the intercept.
        self.first = 0 if self.factor.intercept else 1

    @property
    def names(self) -> tuple[str, ...]:
        return parameter_names(self.estimate.sums.schema, intercept=self.factor.intercept)

    @property
    def aliased(self) -> np.ndarray:
        return np.concatenate(([False], self.factor.aliased))[self.first :]

    @property
    def rank(self) -> int:
        return self.estimate.used if self.estimate.is_sparse else self.factor.kept + self.factor.intercept

    @cached_property
    def condition(self) -> float:
        if self.estimate.is_sparse:
            return np.nan
        kept = np.flatnonzero(~self.factor.aliased)
        R = self.factor.R[np.ix_(kept, kept)]
        return float(np.linalg.cond(R / norm(R, 0))) if len(kept) else 1.0

    @property
    def df_model(self) -> int:
        return self.rank - self.centred

    @property
    def df_tests(self) -> int:
        return self.covariance.df or self.estimate.df_residual

    @property
    def rss(self) -> np.ndarray:
        return self.solution.residual_norm**2

    @property
    def sigma(self) -> np.ndarray:
        return self.estimate.sigma

    @property
    def error_scale(self) -> np.ndarray:
        """Sigma, or NaN if there are no standard errors."""
        return np.full_like(self.sigma, np.nan) if self.estimate.obstacle else self.sigma

    @property
    def _total_norm(self) -> np.ndarray:
        return (self.estimate.sums.norms if self.centred else self.factor.norms)[self.factor.p :]

    @property
    def r2(self) -> np.ndarray:
        total = self.estimate.total_norm
        if total is None:
            return self._explained_share
        return np.where(total > 0, 1 - (self.solution.residual_norm / total) ** 2, np.nan)

    @property
    def within_r2(self) -> np.ndarray:
        """What the regressors explain of what the absorbed effects leave. NaN if none were absorbed."""
        return np.full_like(self.sigma, np.nan) if self.estimate.total_norm is None else self._explained_share

    @property
    def r2_is_centred(self) -> bool:
        return self.centred or self.estimate.total_norm is not None

    @property
    def _explained_share(self) -> np.ndarray:
        residual, total = self.solution.residual_norm, self._total_norm
        if self.estimate.obstacle or self.estimate.indirect or self.centred != self.factor.intercept:
            r2 = 1 - (residual / total) ** 2
        else:
            explained = norm(self.factor.effects, 0)  # keeps the digits of a tiny R^2
            r2 = (explained / np.hypot(explained, residual)) ** 2
        return np.where(total > 0, r2, np.nan)

    @property
    def adj_r2(self) -> np.ndarray:
        return 1 - (1 - self.r2) * (self.estimate.sums.nobs - self.r2_is_centred) / (
            self.estimate.df_residual or np.nan
        )

    @property
    def basis(self) -> np.ndarray:
        """The parameters as combinations of the whitened coordinates."""
        return self.estimate.maps.basis[self.first :]

    @cached_property
    def stderr(self) -> np.ndarray:
        return np.where(self.aliased[:, None], np.nan, self.covariance.errors(self.basis) * self.error_scale)

    @cached_property
    def cov(self) -> np.ndarray:
        roots = self.covariance.roots
        spread = self.error_scale[:, None, None] * (self.basis if roots is None else self.basis @ roots)
        cov, untold = (spread @ spread.swapaxes(1, 2)).transpose(1, 2, 0), np.isnan(self.stderr)
        cov[untold[:, None] | untold] = np.nan
        return cov

    @property
    def tvalues(self) -> np.ndarray:
        return self.estimate.params / self.stderr

    @property
    def pvalues(self) -> np.ndarray:
        return t_tail(self.tvalues, self.df_tests)

    @cached_property
    def fvalue(self) -> np.ndarray:
        """Wald's test that only the constant matters. With classical errors it is the usual F."""
        factor, covariance = self.factor, self.covariance
        if self.estimate.obstacle or not self.df_model:
            return np.full_like(self.sigma, np.nan)
        effects = self._tested(factor.effects / self.sigma)
        if covariance.roots is not None:
            unseen = None if covariance.blind is None else self._tested(covariance.blind[1:])
            effects = np.column_stack(
                [
                    covariance.standardised(effect, self._tested(root[1:]), unseen)
                    for effect, root in zip(effects.T, covariance.roots, strict=True)
                ]
            )
        return np.where(self._total_norm > 0, (effects**2).sum(axis=0) / self.df_model, np.nan)

    def _tested(self, rows: np.ndarray) -> np.ndarray:
        """From a row for each predictor's whitened coordinate, to one for each direction that F tests."""
        kept = ~self.factor.aliased
        if not self.centred or self.factor.intercept:
            return rows[kept]
        beside_the_constant = np.linalg.qr(self.factor.whitened_means[kept, None], mode="complete")[0][:, 1:]
        return beside_the_constant.T @ rows[kept]

    @property
    def f_pvalue(self) -> np.ndarray:
        return f_tail(self.fvalue, self.df_model, self.df_tests)

    @property
    def loglik(self) -> np.ndarray:
        if self.estimate.indirect == "instruments":  # two stages maximise no likelihood
            return np.full_like(self.sigma, np.nan)
        tally, log_rss = self.estimate.sums.tally, 2 * np.log(self.solution.residual_norm)
        return (tally.log_weights - tally.nobs * (np.log(2 * np.pi / tally.nobs) + 1 + log_rss)) / 2

    def _criterion(self, price: float) -> np.ndarray:
        parameters = (
            np.nan if self.factor.ridge or self.estimate.is_sparse else self.estimate.used + 1
        )  # and sigma
        return -2 * self.loglik + price * parameters

    @property
    def aic(self) -> np.ndarray:
        return self._criterion(2)

    @property
    def bic(self) -> np.ndarray:
        return self._criterion(np.log(self.estimate.sums.nobs))
