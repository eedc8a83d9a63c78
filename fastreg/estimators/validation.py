"""Cross-validation. A fold's error is a quadratic form in its own sums, so no row is read again."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastreg.estimators.estimate import Estimate, Estimator
from fastreg.estimators.lasso import ElasticNet, Standardised
from fastreg.sums.combinations import mean_residuals, residual_norms
from fastreg.sums.folds import FoldSums
from fastreg.sums.sums import Sums
from fastreg.support import blas, threads
from fastreg.support.linear import norm
from fastreg.support.messages import listing, warn
from fastreg.support.records import Record, read_array, require

Result = TypeVar("Result")
_FEW_COLUMNS = 24  # their folds are too quick to share among threads


class CrossValidation(NamedTuple):
    """The weighted mean squared error of the held-out rows, its standard error, and each fold's own."""

    mse: Any
    stderr: Any
    by_fold: np.ndarray


class Path(NamedTuple):
    """For each penalty, from the largest down: the slopes on all the rows, and the cross-validated error."""

    alpha: np.ndarray
    coef: np.ndarray
    cv_mse: np.ndarray
    cv_stderr: np.ndarray


class Validation(NamedTuple):
    cv: CrossValidation  # with a last axis of responses
    path: Path | None = None

    def to_record(self) -> Record:
        return {"cv": self.cv._asdict(), "path": self.path and self.path._asdict()}

    @classmethod
    def from_record(cls, record: Record, p: int, k: int) -> Validation:
        cv, path = record["cv"], record["path"]
        by_fold = read_array(cv, "by_fold", len(cv["by_fold"]), k)
        if path is not None:
            count = len(path["alpha"])
            require(count, "path")
            path = Path(*(read_array(path, name, count, *(p,) * (name == "coef")) for name in Path._fields))
        return cls(CrossValidation(read_array(cv, "mse", k), read_array(cv, "stderr", k), by_fold), path)


def for_each_fold(sums: FoldSums, fn: Callable[[Sums, Sums], Result]) -> list[Result]:
    """fn(training, held out)."""
    if len(sums.held) < 2:
        raise ValueError(
            "All the complete rows lie in one fold, and cross-validation needs two. Give more folds or rows."
        )
    workers = threads.allowed() if sums.total.schema.p > _FEW_COLUMNS else 1
    pairs = zip(sums.training(), sums.held, strict=True)
    with blas.one_thread():
        return threads.fold(pairs, lambda pair: [fn(*pair)], list.__iadd__, workers)


def _bias(training: Sums, held: Sums, slopes: np.ndarray, *, intercept: bool) -> np.ndarray:
    """The held-out rows' mean residual."""
    return mean_residuals(held, slopes, training if intercept else None)


def estimate_errors(estimate: Estimate, held: Sums) -> np.ndarray:
    """(k,): the mean squared errors of other rows."""
    slopes, intercept = estimate.solution.params[1:], estimate.factor.intercept
    bias = _bias(estimate.sums, held, slopes, intercept=intercept) - estimate.solution.lift * intercept
    return (residual_norms(held, slopes, intercept=True) / held.root_weight) ** 2 + bias**2


def path_errors(net: ElasticNet, alphas: np.ndarray, training: Sums, held: Sums) -> np.ndarray:
    """(alphas,). A penalised fit is far from exact, so float64 is enough."""
    slopes = Standardised(training, net.penalty, intercept=net.intercept).path(alphas)
    correlations, spreads = held.correlations(), held.norms / held.root_weight
    steps = slopes * spreads[:-1]
    explained = np.einsum("aj,aj->a", 2 * spreads[-1] * correlations[-1] - steps @ correlations[:-1], steps)
    return (
        np.maximum(spreads[-1] ** 2 - explained, 0)
        + _bias(training, held, slopes.T, intercept=net.intercept) ** 2
    )


def _pooled(sums: FoldSums, by_fold: np.ndarray) -> CrossValidation:
    shares = np.array([(held.root_weight / sums.total.root_weight) ** 2 for held in sums.held])
    mse = shares @ by_fold
    return CrossValidation(
        mse, norm((by_fold - mse) * np.sqrt(shares / (len(shares) - 1))[:, None], 0), by_fold
    )


def _untold(sums: Sums, *, intercept: bool) -> np.ndarray:
    """The predictors that are constant or, with no intercept, all 0."""
    return (sums.scaled_squares[: sums.schema.p] == 0) & (intercept | ~sums.constant)


@np.errstate(over="ignore", invalid="ignore")
def validate(estimator: Estimator, sums: FoldSums) -> tuple[Estimator, Estimate, Validation]:
    """Fit all the rows, and cross-validate. A lasso with no alpha comes back with the best one."""
    total, intercept = sums.total, estimator.intercept
    lost = np.zeros(total.schema.p, bool)

    def errors(training: Sums, held: Sums) -> np.ndarray:
        lost[_untold(training, intercept=intercept)] = True
        if alphas is not None and isinstance(estimator, ElasticNet):
            return path_errors(estimator, alphas, training, held)
        fitted = estimator.estimate(training)
        lost[fitted.factor.aliased] = True
        return estimate_errors(fitted, held)

    if isinstance(estimator, ElasticNet) and estimator.penalty.alpha is None:
        problem = Standardised(total, estimator.penalty, intercept=intercept)
        alphas = problem.grid()
        cv, slopes = _pooled(sums, np.array(for_each_fold(sums, errors))), problem.path(alphas)
        if not np.isfinite(cv.mse).all():
            raise ValueError(
                "The squared errors are too large for float64, so they cannot choose alpha. Rescale y."
            )
        best = int(cv.mse.argmin())
        estimator = estimator._replace(penalty=replace(estimator.penalty, alpha=float(alphas[best])))
        estimate, path = estimator.with_slopes(total, slopes[best]), Path(alphas, slopes, cv.mse, cv.stderr)
        found = Validation(CrossValidation(*(values[..., [best]] for values in cv)), path)
    else:
        alphas, estimate = None, estimator.estimate(total)
        found = Validation(_pooled(sums, np.array(for_each_fold(sums, errors))))
    if (lost := lost & ~estimate.factor.aliased & ~_untold(total, intercept=intercept)).any():
        names = listing(np.array(total.schema.predictor_names, object)[lost])
        warn(
            f"Constant or collinear in some training folds, and so held at 0 there: {names}. "
            "The held-out rows still count."
        )
    return estimator, estimate, found
