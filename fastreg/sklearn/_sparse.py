"""Lasso and ElasticNet, and their cross-validated forms."""

from __future__ import annotations

from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import linear_model

from fastreg.estimators import lasso
from fastreg.estimators.validation import for_each_fold, path_errors
from fastreg.results.fit import Fit
from fastreg.results.model import Model
from fastreg.sklearn._base import ByMoments, require_rows, result_dtype
from fastreg.sources.array_encoder import ArrayEncoder
from fastreg.sums.precision import measure
from fastreg.sums.sums import Sums


def _net(intercept: Any, alpha: float | None, l1_ratio: float) -> lasso.ElasticNet:
    return lasso.ElasticNet(bool(intercept), lasso.Lasso(alpha, l1_ratio=l1_ratio, standardize=False))


class _Net(ByMoments):
    def _adopt(self, sums: Sums, alpha: float, l1_ratio: float, X: Any) -> None:
        net, dtype = _net(self.fit_intercept, alpha, l1_ratio), result_dtype(X)
        problem = lasso.Standardised(sums, net.penalty, intercept=net.intercept)
        slopes = problem.path(np.array([alpha]))[0]
        estimate = net.with_slopes(sums, slopes)
        self.fit_ = Fit(Model(ArrayEncoder(sums.schema), net, estimate))
        self.coef_, self.intercept_ = slopes.astype(dtype), dtype(estimate.solution.params[0, 0])
        self.n_iter_, self.dual_gap_ = problem.steps, dtype(problem.gap(slopes, alpha))


class _Fixed(_Net):
    alpha: float
    l1_ratio: float
    precompute: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, check_input: bool = True) -> _Fixed:
        """Fit the model. Wide data, several outputs and `positive=True` go to scikit-learn."""
        source = self._open(X, y, sample_weight, one_output=True)
        if source is None or not self.alpha or hasattr(self.precompute, "shape"):
            return self._hand_over(X, y, sample_weight, check_input=check_input)
        with self._threads():
            self._adopt(require_rows(measure(source)), self.alpha, self.l1_ratio, X)
        if not source.schema.vector:
            self.intercept_ = np.array([self.intercept_]) if self.fit_intercept else self.intercept_
        return self


class _Validated(_Net):
    alphas: Any
    eps: float

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> _Validated:
        """Fit the model. What `Lasso` hands over goes to scikit-learn, as do splits that are not folds."""
        ratios = np.atleast_1d(getattr(self, "l1_ratio", 1.0)).astype(float)
        is_plain = (
            not params
            and np.asarray(y).ndim == 1
            and ratios.size
            and (ratios > 0).all()
            and (ratios <= 1).all()
        )
        source = self._open(X, y, sample_weight, one_output=True) if is_plain else None
        given = (
            None
            if self.alphas is None or isinstance(self.alphas, Integral | str)
            else np.asarray(self.alphas, float)
        )
        with self._threads():
            is_sound = given is None or (
                given.ndim == 1 and given.size and (given > 0).all() and np.isfinite(given).all()
            )
            sums = self._fold_sums(source, X, y, refits=False) if source and is_sound else None
            if sums is None:
                return self._hand_over(X, y, sample_weight, **params)
            nets = [_net(self.fit_intercept, None, ratio) for ratio in ratios]
            grids = [self._grid(net, sums.total) if given is None else np.sort(given)[::-1] for net in nets]
            errors = np.array(
                [for_each_fold(sums, partial(path_errors, *pair)) for pair in zip(nets, grids, strict=True)]
            )
            ratio, step = np.unravel_index(errors.mean(axis=1).argmin(), errors[:, 0].shape)
            self._adopt(sums.total, grids[ratio][step], ratios[ratio], X)
        self.alpha_, self.mse_path_ = grids[ratio][step], np.squeeze(errors.swapaxes(1, 2))
        self.alphas_ = np.array(grids) if given is None and len(grids) > 1 else grids[0]
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = ratios[ratio]
        return self

    def _grid(self, net: lasso.ElasticNet, sums: Sums) -> np.ndarray:
        """Before 1.9, scikit-learn could take the grid's length as `n_alphas`."""
        lengths = self.alphas, getattr(self, "n_alphas", None), lasso.PATH_LENGTH
        length = next(int(each) for each in lengths if isinstance(each, Integral))
        return lasso.Standardised(sums, net.penalty, intercept=net.intercept).grid(length, self.eps)


class Lasso(_Fixed, linear_model.Lasso):
    """scikit-learn's Lasso, solved exactly, with the full `Fit` as `fit_`."""


class ElasticNet(_Fixed, linear_model.ElasticNet):
    """scikit-learn's ElasticNet, solved exactly, with the full `Fit` as `fit_`."""


class LassoCV(_Validated, linear_model.LassoCV):
    """scikit-learn's LassoCV, from one pass over the rows."""


class ElasticNetCV(_Validated, linear_model.ElasticNetCV):
    """scikit-learn's ElasticNetCV, from one pass over the rows."""
