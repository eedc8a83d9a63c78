"""Drop-ins for scikit-learn's LinearRegression and Ridge."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastreg.data.batch import MAX_COLUMNS
from fastreg.data.combine import transform
from fastreg.data.source import ONE_BATCH
from fastreg.estimators.solvers.base import Cholesky
from fastreg.results.fit import Fit
from fastreg.results.rowwise import collect
from fastreg.sources.arrays import Arrays
from fastreg.sums.factor import RANK_TOL, factorise, minimum_norm
from fastreg.sums.precision import measure
from fastreg.sums.sums import Moments
from fastreg.support.linear import singular_values
from fastreg.support.optional import is_instance, require

require("sklearn", "fastreg.sklearn", "scikit-learn")

from scipy.sparse import issparse  # noqa: E402
from sklearn import linear_model  # noqa: E402
from sklearn.utils.metaestimators import available_if  # noqa: E402
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

__all__ = ["LinearRegression", "Ridge"]


def _dtypes(data: Any, dimensions: tuple[int, ...] = (2,)) -> list[Any] | None:
    """The NumPy dtypes of data that is all numbers, and so can be read in place. Otherwise None."""
    if type(data) is np.ndarray or isinstance(data, np.memmap):
        dtypes = [data.dtype]
    elif is_instance(data, "pandas", "DataFrame") and data.columns.is_unique:
        dtypes = list(data.dtypes)
    elif is_instance(data, "polars", "DataFrame") and all(dtype.is_numeric() for dtype in data.dtypes):
        dtypes = [data.head(0).to_numpy().dtype]
    else:
        return None
    numeric = all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in dtypes)
    return dtypes if numeric and len(data.shape) in dimensions and all(data.shape) else None


def _not_positive(estimator: Any) -> bool:
    return not estimator.positive


class _ByMoments:
    """Fitting and predicting, for a subclass of one of scikit-learn's linear models."""

    fit_intercept: bool
    positive: bool

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Fit the model.

        Sparse or wide data and `positive=True` go to scikit-learn, and leave `fit_` None.
        """
        self._validate_params()  # type: ignore[attr-defined]
        if self.positive or issparse(X) or getattr(self, "solver", None) == "lbfgs":
            return self._hand_over(X, y, sample_weight)
        checked, response = self._validate(X, y, reset=True)
        if not checked.shape[1] < min(len(checked), MAX_COLUMNS):
            return self._hand_over(X, y, sample_weight)
        return self._adopt(self._measure(checked, response, sample_weight), checked)

    @available_if(_not_positive)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Add rows. The result is that of one `fit` on all the rows so far."""
        self._validate_params()  # type: ignore[attr-defined]
        first = not hasattr(self, "coef_")
        if not first and self._moments is None:
            raise ValueError(
                "partial_fit cannot follow a fit on sparse or wide data. Use partial_fit from the start."
            )
        checked, response = self._validate(X.toarray() if issparse(X) else X, y, reset=first)
        added = self._measure(checked, response, sample_weight)
        return self._adopt(added if first else self._moments + added, checked)

    def predict(self, X: Any) -> np.ndarray:
        """Predict from `coef_` and `intercept_`."""
        check_is_fitted(self)
        dtypes = _dtypes(X)
        large = bool(dtypes) and X.shape[0] * X.shape[1] >= ONE_BATCH
        # The kernel trusts the width, and callers may have replaced coef_.
        if (
            dtypes
            and large
            and (slopes := np.atleast_2d(self.coef_)).shape[1] == X.shape[1]
            and len(slopes) <= 8
        ):
            validate_data(self, X, reset=False, skip_check_array=True)
            M = np.column_stack([np.broadcast_to(self.intercept_, len(slopes)), slopes]).astype(
                float, order="C"
            )
            shift, finite = np.zeros(X.shape[1]), []

            def fill(batch: Any, out: np.ndarray) -> None:
                finite.append(np.isfinite(transform(batch, shift, M, out=out)).all())

            fitted = collect(Arrays(X), fill, len(M), in_place=True)
            if all(finite):
                return (fitted[0] if self.coef_.ndim == 1 else fitted.T).astype(
                    np.result_type(*dtypes, self.coef_), copy=False
                )
        return super().predict(X)  # type: ignore[misc]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.array_api_support = False
        return tags

    def _hand_over(self, X: Any, y: Any, sample_weight: Any) -> Any:
        self.fit_: Fit | None = None
        self._moments: Any = None
        return super().fit(X, y, sample_weight)  # type: ignore[misc]

    def _validate(self, X: Any, y: Any, reset: bool) -> tuple[Any, np.ndarray]:
        """scikit-learn's checks, less its passes over data that the kernel checks as it reads."""
        if is_instance(y, "pandas", "Series", "DataFrame") or is_instance(y, "polars", "Series"):
            y = y.to_numpy()  # scikit-learn matches rows by position
        if _dtypes(X) and _dtypes(y, (1, 2)):
            return validate_data(self, X, y, reset=reset, skip_check_array=True)
        return validate_data(self, X, y, reset=reset, y_numeric=True, multi_output=True)

    def _measure(self, X: Any, y: np.ndarray, sample_weight: Any) -> Moments:
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if weights is not None and weights.ndim == 0:
            weights = np.broadcast_to(weights, len(y))
        if weights is not None and weights.shape != (len(y),):
            raise ValueError(
                f"sample_weight has shape {weights.shape}. Give one for each of the {len(y)} rows."
            )
        return measure(Arrays(X, y, weights))

    def _adopt(self, moments: Moments, X: Any) -> Any:
        if not moments.nobs:
            raise ValueError("Every sample weight is zero. Give at least one row a positive weight.")
        penalties = self._penalties(moments._schema.k)
        params, distinct = np.empty((moments._schema.p + 1, moments._schema.k)), set(penalties)
        for ridge in distinct:
            factor = factorise(moments, bool(self.fit_intercept), ridge, RANK_TOL)
            np.copyto(params, minimum_norm(factor), where=np.equal(penalties, ridge))
        dtype = np.float32 if np.result_type(*_dtypes(X) or [float]) == np.float32 else np.float64
        params, vector = params.astype(dtype), moments._schema.vector
        self._moments = moments
        self.fit_ = Fit(factor, Cholesky().run(factor), Cholesky()) if len(distinct) == 1 else None
        self.coef_: np.ndarray = params[1:, 0] if vector else np.ascontiguousarray(params[1:].T)
        self.intercept_: Any = 0.0 if not self.fit_intercept else params[0, 0] if vector else params[0]
        self._describe(factor, dtype)
        return self

    def _penalties(self, responses: int) -> list[float]:
        return [0.0]

    def _describe(self, factor: Any, dtype: Any) -> None:
        """Set the attributes that are the estimator's own."""


class LinearRegression(_ByMoments, linear_model.LinearRegression):
    """scikit-learn's LinearRegression, with `partial_fit`, and the full `Fit` as `fit_`."""

    def _describe(self, factor: Any, dtype: Any) -> None:
        self.rank_ = factor.kept
        self.singular_ = singular_values(factor.R).astype(dtype)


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

    def _describe(self, factor: Any, dtype: Any) -> None:
        self.solver_, self.n_iter_ = "cholesky", 1
        if self.coef_.ndim == 2 and len(self.coef_) == 1:
            self.coef_ = self.coef_[0]  # unlike LinearRegression, Ridge flattens a single output
