"""Drop-ins for scikit-learn's LinearRegression and Ridge."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from fastreg.data.batch import Batch
from fastreg.data.collect import collect
from fastreg.data.combine import RowMap
from fastreg.data.schema import MAX_COLUMNS
from fastreg.data.source import ONE_BATCH
from fastreg.estimators.least_squares import LeastSquares
from fastreg.estimators.solvers.cholesky import Cholesky
from fastreg.results.fit import Fit
from fastreg.results.model import Model
from fastreg.results.moments import Moments, parts_of
from fastreg.sources.arrays import Arrays
from fastreg.sources.encoders import ArrayEncoder
from fastreg.sums.eliminate import ROUNDED_TOL
from fastreg.sums.factor import Factor
from fastreg.sums.precision import measure
from fastreg.support.blas import singular_values
from fastreg.support.optional import is_instance, require
from fastreg.support.threads import limited

require("sklearn", "fastreg.sklearn", "scikit-learn")

from joblib import effective_n_jobs  # noqa: E402
from scipy.sparse import issparse  # noqa: E402
from sklearn import linear_model  # noqa: E402
from sklearn.utils import Tags  # noqa: E402
from sklearn.utils.metaestimators import available_if  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["LinearRegression", "Ridge"]


def _dtypes(data: Any, dimensions: tuple[int, ...] = (2,)) -> list[np.dtype] | None:
    """The NumPy dtypes of data that is all numbers, and so can be read in place. Otherwise None."""
    if type(data) is np.ndarray or isinstance(data, np.memmap) or (issparse(data) and dimensions == (2,)):
        dtypes = [data.dtype]
    elif is_instance(data, "pandas", "DataFrame") and data.columns.is_unique:
        dtypes = list(data.dtypes)
    elif is_instance(data, "polars", "DataFrame") and all(dtype.is_numeric() for dtype in data.dtypes):
        dtypes = [data.head(0).to_numpy().dtype]
    else:
        return None
    numeric = all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes)
    return dtypes if numeric and len(data.shape) in dimensions and all(data.shape) else None


def _not_positive(estimator: _ByMoments) -> bool:
    return not estimator.positive


class _ByMoments:
    """Fitting and predicting, for a subclass of one of scikit-learn's linear models."""

    fit_intercept: bool
    positive: bool

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> _ByMoments:
        """Fit the model.

        Wide data and `positive=True` go to scikit-learn, and leave `fit_` None.
        """
        self._validate_params()  # type: ignore[attr-defined]
        if self.positive or getattr(self, "solver", None) == "lbfgs":
            return self._hand_over(X, y, sample_weight)
        checked, response = self._validate(X, y, reset=True)
        if checked.shape[1] >= checked.shape[0] or checked.shape[1] > MAX_COLUMNS:
            return self._hand_over(X, y, sample_weight)
        return self._adopt(self._measure(checked, response, sample_weight), checked)

    @available_if(_not_positive)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> _ByMoments:
        """Add rows. The result is that of one `fit` on all the rows so far."""
        self._validate_params()  # type: ignore[attr-defined]
        first = not hasattr(self, "coef_")
        if not first and self._moments is None:
            raise ValueError("partial_fit cannot follow a fit on wide data. Use partial_fit from the start.")
        checked, response = self._validate(X, y, reset=first)
        added = self._measure(checked, response, sample_weight)
        return self._adopt(added if first or self._moments is None else self._moments + added, checked)

    def predict(self, X: Any) -> np.ndarray:
        """Predict from `coef_` and `intercept_`."""
        check_is_fitted(self)
        dtypes = _dtypes(X)
        if (
            dtypes
            and (X.nnz if issparse(X) else X.shape[0] * X.shape[1]) >= ONE_BATCH
            and (fitted := self._predict_large(X)) is not None
        ):
            return fitted.astype(np.result_type(*dtypes, self.coef_), copy=False)
        return super().predict(X)  # type: ignore[misc]

    def _predict_large(self, X: Any) -> np.ndarray | None:
        """None where scikit-learn is as fast, or has an error to raise."""
        slopes = np.atleast_2d(self.coef_)
        # The kernel trusts the width, and callers may have replaced coef_.
        if slopes.shape[1] != X.shape[1] or len(slopes) > 8:
            return None
        validate_data(self, X, reset=False, skip_check_array=True)
        linear = RowMap(
            np.column_stack([np.broadcast_to(self.intercept_, len(slopes)), slopes]), np.zeros(X.shape[1])
        )
        finite = []

        def fill(batch: Batch, out: np.ndarray) -> np.ndarray:
            finite.append(np.isfinite(linear(batch, out)).all())
            return out

        with self._threads():
            fitted = collect(Arrays(X), fill, len(slopes), in_place=True)
        if not all(finite):
            return None
        return fitted[0] if self.coef_.ndim == 1 else fitted.T

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.array_api_support = False
        return tags

    def _hand_over(self, X: Any, y: Any, sample_weight: Any) -> _ByMoments:
        self.fit_: Fit | None = None
        self._moments: Moments | None = None
        return super().fit(X, y, sample_weight)  # type: ignore[misc]

    def _validate(self, X: Any, y: Any, *, reset: bool) -> tuple[Any, np.ndarray]:
        """scikit-learn's checks, less its passes over data that the kernel checks as it reads."""
        if is_instance(y, "pandas", "Series", "DataFrame") or is_instance(y, "polars", "Series"):
            y = y.to_numpy()  # scikit-learn matches rows by position
        if _dtypes(X) and _dtypes(y, (1, 2)):
            return validate_data(self, X, y, reset=reset, skip_check_array=True)
        return validate_data(self, X, y, reset=reset, accept_sparse="csr", y_numeric=True, multi_output=True)

    def _measure(self, X: Any, y: np.ndarray, sample_weight: Any) -> Moments:
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if weights is not None and weights.ndim == 0:
            weights = np.broadcast_to(weights, len(y))
        if weights is not None and weights.shape != (len(y),):
            raise ValueError(
                f"sample_weight has shape {weights.shape}. Give one for each of the {len(y)} rows."
            )
        source = Arrays(X, y, weights)
        with self._threads():
            return Moments(ArrayEncoder(source.schema), measure(source))

    def _threads(self) -> AbstractContextManager[None]:
        jobs = getattr(self, "n_jobs", None)
        return limited(None if jobs is None else effective_n_jobs(jobs))

    def _adopt(self, moments: Moments, X: Any) -> _ByMoments:
        encoder, sums = parts_of(moments)
        if not sums.nobs:
            raise ValueError("Every sample weight is zero. Give at least one row a positive weight.")
        p, k, vector = sums.schema[:3]
        params, penalties = np.empty((p + 1, k)), self._penalties(k)
        for ridge in set(penalties):
            estimator = LeastSquares(bool(self.fit_intercept), ridge, Cholesky(), self._rounded_tol())
            with self._threads():
                estimate = estimator.estimate(sums)
            np.copyto(params, estimate.factor.minimum_norm(), where=np.equal(penalties, ridge))
        dtype = np.float32 if np.result_type(*_dtypes(X) or [np.dtype(float)]) == np.float32 else np.float64
        params, self._moments = params.astype(dtype), moments
        self.fit_ = Fit(Model(encoder, estimator, estimate)) if len(set(penalties)) == 1 else None
        self.coef_: np.ndarray = params[1:, 0] if vector else np.ascontiguousarray(params[1:].T)
        self.intercept_: Any = 0.0 if not self.fit_intercept else params[0, 0] if vector else params[0]
        self._describe(estimate.factor, dtype, X)
        return self

    def _penalties(self, responses: int) -> list[float]:
        return [0.0]

    def _rounded_tol(self) -> float:
        return ROUNDED_TOL

    def _describe(self, factor: Factor, dtype: type, X: Any) -> None:
        """Set the attributes that are the estimator's own."""


class LinearRegression(_ByMoments, linear_model.LinearRegression):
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


class Ridge(_ByMoments, linear_model.Ridge):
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
        if self.coef_.ndim == 2 and len(self.coef_) == 1:
            self.coef_ = self.coef_[0]  # unlike LinearRegression, Ridge flattens a single output
