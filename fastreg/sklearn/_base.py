"""What the estimators share: checks, the way to the sums, and predictions."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from scipy.sparse import issparse
from sklearn.model_selection import KFold, check_cv
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from fastreg.data.batch import Batch
from fastreg.data.collect import collect
from fastreg.data.combine import RowMap
from fastreg.data.schema import MAX_COLUMNS
from fastreg.data.source import ONE_BATCH
from fastreg.results.fit import Fit
from fastreg.results.moments import Moments
from fastreg.sources.arrays import Arrays
from fastreg.sums.folds import MAX_FOLDS, Folds, FoldSums, measure_folds, measure_runs
from fastreg.sums.sums import Sums
from fastreg.support.optional import is_instance
from fastreg.support.threads import limited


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


def result_dtype(X: Any) -> type:
    dtypes = _dtypes(X) or [np.dtype(float)]
    return np.float32 if np.result_type(*dtypes) == np.float32 else np.float64


def require_rows(sums: Sums) -> Sums:
    if not sums.nobs:
        raise ValueError("Every sample weight is zero. Give at least one row a positive weight.")
    return sums


class ByMoments:
    """For a subclass of one of scikit-learn's linear models. What goes to scikit-learn leaves `fit_` None."""

    fit_intercept: bool
    coef_: np.ndarray
    intercept_: Any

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

    def _hand_over(self, X: Any, y: Any, sample_weight: Any, **options: Any) -> Any:
        self.fit_: Fit | None = None
        self._moments: Moments | None = None
        return super().fit(X, y, sample_weight=sample_weight, **options)  # type: ignore[misc]

    def _open(self, X: Any, y: Any, sample_weight: Any, *, one_output: bool = False) -> Arrays | None:
        """None for what does not suit moments."""
        self._validate_params()  # type: ignore[attr-defined]
        if getattr(self, "positive", False) or getattr(self, "solver", None) == "lbfgs":
            return None
        checked, response = self._validate(X, y, reset=True)
        rows, p = checked.shape
        if p >= rows or p > MAX_COLUMNS or (one_output and response.size > len(response)):
            return None
        return self._source(checked, response, sample_weight)

    def _fold_sums(self, source: Arrays, X: Any, y: Any, *, refits: bool) -> FoldSums | None:
        """None unless each row is held out once, and trains all the other splits."""
        splitter, rows = check_cv(self.cv), source.rows  # type: ignore[attr-defined]
        if (
            type(splitter) is KFold
            and not splitter.shuffle
            and (count := splitter.n_splits) <= min(rows, MAX_FOLDS)
        ):
            bounds = [fold * (rows // count) + min(fold, rows % count) for fold in range(count + 1)]
            sums = measure_runs(source, [slice(*pair) for pair in pairwise(bounds)], refits=refits)
        elif isinstance(self.cv, Iterator):  # type: ignore[attr-defined]
            return None  # it could not be handed over once it was used up
        else:
            folds, count = np.full(rows, -1, np.int32), 0
            for count, (train, test) in enumerate(splitter.split(X, y), 1):
                is_new = (folds[test] < 0).all()
                folds[test] = count
                if (
                    not is_new
                    or count > MAX_FOLDS
                    or not np.array_equal(np.sort(train), np.flatnonzero(folds != count))
                ):
                    return None
            if folds.min() < 0:
                return None
            keyed = Arrays(source.X, source.y, source.weights, {"folds": folds})
            sums = measure_folds(keyed, Folds(None), refits=refits)
        return sums if len(sums.held) == count > 1 else None

    def _validate(self, X: Any, y: Any, *, reset: bool) -> tuple[Any, np.ndarray]:
        """scikit-learn's checks, less its passes over data that the kernel checks as it reads."""
        if is_instance(y, "pandas", "Series", "DataFrame") or is_instance(y, "polars", "Series"):
            y = y.to_numpy()  # scikit-learn matches rows by position
        if _dtypes(X) and _dtypes(y, (1, 2)):
            return validate_data(self, X, y, reset=reset, skip_check_array=True)
        return validate_data(self, X, y, reset=reset, accept_sparse="csr", y_numeric=True, multi_output=True)

    def _source(self, X: Any, y: np.ndarray, sample_weight: Any) -> Arrays:
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if weights is not None and weights.ndim == 0:
            weights = np.broadcast_to(weights, len(y))
        if weights is not None and weights.shape != (len(y),):
            raise ValueError(
                f"sample_weight has shape {weights.shape}. Give one for each of the {len(y)} rows."
            )
        return Arrays(X, y, weights)

    def _threads(self) -> AbstractContextManager[None]:
        jobs = getattr(self, "n_jobs", None)
        return limited(None if jobs is None else effective_n_jobs(jobs))
