"""LinearRegression, Ridge and RidgeCV."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import __version__, linear_model
from sklearn.utils.fixes import parse_version
from sklearn.utils.metaestimators import available_if

from fastreg.estimators.least_squares import LeastSquares
from fastreg.estimators.solvers.cholesky import Cholesky
from fastreg.estimators.validation import estimate_errors, for_each_fold
from fastreg.results.fit import Fit
from fastreg.results.model import Model
from fastreg.results.moments import Moments, parts_of
from fastreg.sklearn._base import ByMoments, require_rows, result_dtype
from fastreg.sources.array_encoder import ArrayEncoder
from fastreg.sources.arrays import Arrays
from fastreg.sums.eliminate import ROUNDED_TOL
from fastreg.sums.factor import Factor
from fastreg.sums.precision import measure
from fastreg.sums.sums import Sums
from fastreg.support.blas import singular_values

_SCORES_WEIGHTS = parse_version(__version__) >= parse_version("1.7")  # before, only fits had them


def _not_positive(estimator: _Incremental) -> bool:
    return not estimator.positive


class _LeastSquares(ByMoments):
    def _adopt(self, moments: Moments, X: Any) -> Any:
        encoder, sums = parts_of(moments)
        p, k, vector = require_rows(sums).schema[:3]
        params, penalties = np.empty((p + 1, k)), self._penalties(k)
        for ridge in set(penalties):
            estimator = LeastSquares(bool(self.fit_intercept), ridge, Cholesky(), self._rounded_tol())
            with self._threads():
                estimate = estimator.estimate(sums)
            np.copyto(params, estimate.factor.minimum_norm(), where=np.equal(penalties, ridge))
        dtype = result_dtype(X)
        params, self._moments = params.astype(dtype), moments
        self.fit_ = Fit(Model(encoder, estimator, estimate)) if len(set(penalties)) == 1 else None
        self.coef_ = params[1:, 0] if vector else np.ascontiguousarray(params[1:].T)
        self.intercept_ = 0.0 if not self.fit_intercept else params[0, 0] if vector else params[0]
        self._describe(estimate.factor, dtype, X)
        return self

    def _penalties(self, responses: int) -> list[float]:
        return [0.0]

    def _rounded_tol(self) -> float:
        return ROUNDED_TOL

    def _describe(self, factor: Factor, dtype: type, X: Any) -> None:
        """Set the attributes that are the estimator's own."""


class _Incremental(_LeastSquares):
    positive: bool

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> _Incremental:
        """Fit the model. Wide data and `positive=True` go to scikit-learn, and leave `fit_` None."""
        source = self._open(X, y, sample_weight)
        return (
            self._hand_over(X, y, sample_weight) if source is None else self._adopt(self._measure(source), X)
        )

    @available_if(_not_positive)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> _Incremental:
        """Add rows. The result is that of one `fit` on all the rows so far."""
        self._validate_params()  # type: ignore[attr-defined]
        first = not hasattr(self, "coef_")
        if not first and self._moments is None:
            raise ValueError("partial_fit cannot follow a fit on wide data. Use partial_fit from the start.")
        checked, response = self._validate(X, y, reset=first)
        added = self._measure(self._source(checked, response, sample_weight))
        return self._adopt(added if first or self._moments is None else self._moments + added, checked)

    def _measure(self, source: Arrays) -> Moments:
        with self._threads():
            return Moments(ArrayEncoder(source.schema), measure(source))


class LinearRegression(_Incremental, linear_model.LinearRegression):
    """scikit-learn's LinearRegression, with `partial_fit`, and the full `Fit` as `fit_`."""

    def _rounded_tol(self) -> float:
        return float(getattr(self, "tol", 1e-6))  # its default, for versions that lack it

    def _describe(self, factor: Factor, dtype: type, X: Any) -> None:
        self.rank_ = factor.kept
        if type(X) is not np.ndarray and issparse(
            X
        ):  # scikit-learn has no singular values then, and they would cost more than the fit
            self.__dict__.pop("singular_", None)
        else:
            self.singular_: np.ndarray = singular_values(factor.R).astype(dtype)


class Ridge(_Incremental, linear_model.Ridge):
    """scikit-learn's Ridge, with `partial_fit`, and the full `Fit` as `fit_`.

    Every solver's answer is exact.
    """

    def _penalties(self, responses: int) -> list[float]:
        alphas = np.ravel(self.alpha).astype(float)
        if len(alphas) not in (1, responses):
            raise ValueError(
                f"alpha has {len(alphas)} values for {responses} targets. Give one, or one each."
            )
        if not (np.isfinite(alphas) & (alphas >= 0)).all():
            raise ValueError(f"alpha is {self.alpha!r}. Use finite numbers, 0 or more.")
        return alphas.tolist()

    def _describe(self, factor: Factor, dtype: type, X: Any) -> None:
        self.solver_, self.n_iter_ = "cholesky", 1
        self.coef_ = _flattened(self.coef_)


class RidgeCV(_LeastSquares, linear_model.RidgeCV):
    """scikit-learn's RidgeCV, from one pass over the rows if `cv` is given."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> RidgeCV:
        """Fit the model. Leave-one-out, and scores other than R^2 and squared error, go to scikit-learn."""
        is_plain = self.cv is not None and not (params or self.store_cv_results or self.alpha_per_target)
        is_plain &= self.scoring in (None, "r2", "neg_mean_squared_error") and (
            sample_weight is None or _SCORES_WEIGHTS
        )
        source = self._open(X, y, sample_weight) if is_plain else None
        alphas = np.ravel(self.alphas).astype(float) if source else np.empty(0)
        with self._threads():
            is_sound = alphas.size and np.isfinite(alphas).all() and (alphas >= 0).all()
            sums = self._fold_sums(source, X, y, refits=True) if source and is_sound else None
            if sums is None or not all(held.norms[held.schema.p :].all() for held in sums.held):
                return self._hand_over(X, y, sample_weight, **params)
            scores = np.mean(for_each_fold(sums, partial(self._scores, alphas)), axis=0)
        self.alpha_, self.best_score_ = alphas[scores.argmax()], scores.max()
        return self._adopt(Moments(ArrayEncoder(sums.total.schema), sums.total), X)

    def _scores(self, alphas: np.ndarray, training: Sums, held: Sums) -> np.ndarray:
        estimators = (LeastSquares(bool(self.fit_intercept), alpha, Cholesky()) for alpha in alphas.tolist())
        errors = np.array([estimate_errors(estimator.estimate(training), held) for estimator in estimators])
        if self.scoring == "neg_mean_squared_error":
            return -errors.mean(axis=1)
        return (1 - errors / (held.norms[held.schema.p :] / held.root_weight) ** 2).mean(axis=1)

    def _penalties(self, responses: int) -> list[float]:
        return [float(self.alpha_)]

    def _describe(self, factor: Factor, dtype: type, X: Any) -> None:
        self.coef_ = _flattened(self.coef_)


def _flattened(coef: np.ndarray) -> np.ndarray:
    """Unlike LinearRegression, ridge flattens a single output."""
    return coef[0] if coef.ndim == 2 and len(coef) == 1 else coef
