"""A fit's estimates and statistics, each derived from the small factor on first use.

Private values keep a last axis of responses. Public ones lose it when y was one vector.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any

import numpy as np

from fastreg.estimators.model import has_constant
from fastreg.estimators.solvers.base import History, Solution, Solver
from fastreg.inference.robust import Robust
from fastreg.sums.factor import Factor
from fastreg.sums.sums import Moments
from fastreg.support.linear import frozen, norm

INTERCEPT = "(Intercept)"


def statistic(method: Callable[[Any], np.ndarray]) -> Any:
    """A read-only attribute with one value for each response. 0/0 is a quiet NaN."""

    @wraps(method)
    def compute(self: Statistics) -> Any:
        with np.errstate(all="ignore"):
            return frozen(self._shaped(method(self)))

    return property(compute)


def t_tail(t: np.ndarray, df: int) -> np.ndarray:
    """Two-sided p-values."""
    from scipy.special import stdtr

    return 2 * stdtr(df, -np.abs(t))


def t_quantile(level: float, df: int) -> float:
    from scipy.special import stdtrit

    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise ValueError(f"level is {level!r}. Use a share between 0 and 1, such as 0.95.")
    return -float(stdtrit(df, (1 - level) / 2))


def f_tail(f: np.ndarray, numerator: Any, denominator: int) -> np.ndarray:
    from scipy.special import fdtrc

    return fdtrc(numerator, denominator, f)


class Statistics:
    """They mean what they mean in R's `lm`."""

    _factor: Factor
    _solution: Solution
    _robust: Robust | None
    solver: Solver

    def __init__(
        self, factor: Factor, solution: Solution, solver: Solver, robust: Robust | None = None
    ) -> None:
        self.__dict__.update(_factor=factor, _solution=solution, solver=solver, _robust=robust)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A Fit is frozen, so {name} cannot be set.")

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"A Fit is frozen, so {name} cannot be deleted.")

    def _shaped(self, values: np.ndarray) -> Any:
        if not self._factor.moments._schema.vector:
            return values
        return float(values[0]) if values.ndim == 1 else values[..., 0]

    @property
    def moments(self) -> Moments:
        """The sums that the fit was made from. Add more to them, and `solve` again."""
        return self._factor.moments

    @property
    def precision(self) -> str:
        """ "extended" if the rows were summed and solved in double-double, else "float64"."""
        return self.moments.precision

    @property
    def ridge(self) -> float:
        return self._factor.ridge

    @property
    def converged(self) -> bool:
        return self._solution.converged

    @property
    def iterations(self) -> int | None:
        """Steps of GradientDescent, or evaluations by Optim."""
        return self._solution.iterations

    @property
    def history(self) -> History | None:
        """The path of GradientDescent."""
        path = self._solution.history
        if path is None:
            return None
        return History(
            frozen(path.iteration), frozen(self._shaped(path.cost)), frozen(self._shaped(path.params))
        )

    @property
    def _first(self) -> int:
        """Where the parameters start in arrays that always have a place for the intercept."""
        return 0 if self._factor.intercept else 1

    @property
    def names(self) -> tuple[str, ...]:
        return (INTERCEPT, *self.moments.names)[self._first :]

    @property
    def _params(self) -> np.ndarray:
        return self._solution.params[self._first :]

    @statistic
    def params(self) -> np.ndarray:
        """The intercept, if there is one, then the slopes. An aliased one is 0."""
        return self._params

    @statistic
    def coef(self) -> np.ndarray:
        """The slopes."""
        return self._solution.params[1:]

    @statistic
    def intercept(self) -> np.ndarray:
        return self._solution.params[0]

    @property
    def by_name(self) -> dict[str, Any]:
        return dict(
            zip(self.names, self.params.tolist() if self.params.ndim == 1 else self.params, strict=True)
        )

    @property
    def aliased(self) -> np.ndarray:
        """For each parameter, whether its column adds nothing to the earlier ones."""
        return frozen(np.append(False, self._factor.aliased)[self._first :])

    @property
    def rank(self) -> int:
        return self._factor.kept + self._factor.intercept

    @cached_property
    def condition(self) -> float:
        """The condition number of the standardised columns that are not aliased."""
        kept = np.flatnonzero(~self._factor.aliased)
        R = self._factor.R[np.ix_(kept, kept)]
        return float(np.linalg.cond(R / norm(R, 0))) if len(kept) else 1.0

    @property
    def nobs(self) -> int:
        return self.moments.nobs

    @property
    def df_residual(self) -> int:
        return max(0, self.nobs - self.rank)

    @property
    def _df_tests(self) -> int:
        return self._robust.clusters - 1 if self._robust and self._robust.clusters else self.df_residual

    @property
    def _obstacle(self) -> str | None:
        """Why least-squares inference does not hold, if it does not."""
        if self.ridge:
            return "ridge estimates are biased"
        if not self.converged:
            return "the solver stopped short of the least-squares solution"
        return None if self.df_residual else "no residual degrees of freedom are left"

    @statistic
    def rss(self) -> np.ndarray:
        return self._solution.residual_norm**2

    @property
    def _sigma(self) -> np.ndarray:
        return self._solution.residual_norm / np.sqrt(self.df_residual or np.nan)

    @property
    def _error_scale(self) -> np.ndarray:
        return self._sigma * (np.nan if self._obstacle else 1)

    @statistic
    def sigma(self) -> np.ndarray:
        return self._sigma

    @property
    def _centred(self) -> bool:
        """Whether R^2 and F compare with the mean. In a formula, as in R, only the intercept makes them."""
        return self._factor.intercept if self.moments._schema.design else has_constant(self._factor)

    @property
    def _total_norm(self) -> np.ndarray:
        norms = self.moments._norms(self.moments._squares) if self._centred else self._factor.norms
        return np.where(norms > 0, norms, np.nan)[self._factor.p :]

    @property
    def _r2(self) -> np.ndarray:
        if self._obstacle or self._centred != self._factor.intercept:
            return 1 - (self._solution.residual_norm / self._total_norm) ** 2
        explained = norm(self._factor.effects, 0)  # keeps the digits of a tiny R^2
        return (explained / np.hypot(explained, self._solution.residual_norm)) ** 2 + 0 * self._total_norm

    @statistic
    def r2(self) -> np.ndarray:
        return self._r2

    @statistic
    def adj_r2(self) -> np.ndarray:
        return 1 - (1 - self._r2) * (self.nobs - self._centred) / (self.df_residual or np.nan)

    @cached_property
    def _basis(self) -> np.ndarray:
        """The parameters as combinations of the whitened coordinates."""
        factor = self._factor
        basis = np.zeros((factor.p + 1, factor.p + 1))
        basis[0, 0], basis[0, 1:], basis[1:, 1:] = (
            1 / self.moments._root_weight,
            -factor.whitened_means,
            factor.U,
        )
        return basis[self._first :]

    def _errors(self, combinations: np.ndarray) -> np.ndarray:
        """(rows, k): the standard errors of combinations of the whitened coordinates."""
        spread = combinations[None] if self._robust is None else combinations @ self._robust.roots
        return norm(spread, -1).T * self._error_scale

    @cached_property
    def _stderr(self) -> np.ndarray:
        return np.where(self.aliased[:, None], np.nan, self._errors(self._basis))

    @statistic
    def stderr(self) -> np.ndarray:
        return self._stderr

    @cached_property
    def _cov(self) -> np.ndarray:
        basis = np.where(self.aliased[:, None], np.nan, self._basis)
        spread = self._error_scale[:, None, None] * (
            basis if self._robust is None else basis @ self._robust.roots
        )
        return (spread @ spread.swapaxes(1, 2)).transpose(1, 2, 0)

    @statistic
    def cov(self) -> np.ndarray:
        return self._cov

    @property
    def _tvalues(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._params / self._stderr

    @statistic
    def tvalues(self) -> np.ndarray:
        return self._tvalues

    @statistic
    def pvalues(self) -> np.ndarray:
        return t_tail(self._tvalues, self._df_tests)

    @property
    def _df_model(self) -> int:
        return self.rank - self._centred

    @cached_property
    def _fvalue(self) -> np.ndarray:
        """Wald's test that only the constant matters. With classical errors it is the usual F."""
        factor, kept = self._factor, ~self._factor.aliased
        roots = None if self._robust is None else self._robust.roots[:, 1:][:, kept]
        if self._obstacle or not self._df_model or (roots is not None and self._df_tests < self._df_model):
            return np.full_like(self._sigma, np.nan)
        effects = factor.effects[kept] / self._sigma
        if self._centred and not factor.intercept:
            others = np.linalg.qr(factor.whitened_means[kept, None], mode="complete")[0][:, 1:].T
            effects = others @ factor.effects[kept] / self._sigma
            roots = None if roots is None else others @ roots
        if roots is not None:
            vectors, values, _ = np.linalg.svd(roots, full_matrices=False)
            values[values < 1e-7 * values[:, :1]] = np.nan  # a singular covariance allows no test
            effects = np.einsum("kij,ik->jk", vectors, effects) / values.T
        return (effects**2).sum(axis=0) / self._df_model + 0 * self._total_norm

    @statistic
    def fvalue(self) -> np.ndarray:
        return self._fvalue

    @statistic
    def f_pvalue(self) -> np.ndarray:
        return f_tail(self._fvalue, self._df_model, self._df_tests)

    @property
    def _loglik(self) -> np.ndarray:
        n, log_rss = self.nobs, 2 * np.log(self._solution.residual_norm)
        return (self.moments._log_weights - n * (np.log(2 * np.pi / n) + 1 + log_rss)) / 2

    @statistic
    def loglik(self) -> np.ndarray:
        return self._loglik

    def _criterion(self, price: float) -> np.ndarray:
        return -2 * self._loglik + price * (np.nan if self.ridge else self.rank + 1)  # sigma counts too

    @statistic
    def aic(self) -> np.ndarray:
        return self._criterion(2)

    @statistic
    def bic(self) -> np.ndarray:
        return self._criterion(np.log(self.nobs))
