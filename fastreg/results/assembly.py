"""From rows to a Model: measure them, estimate, and find the covariance."""

from __future__ import annotations

from fastreg.data.batch import Batch
from fastreg.data.encoder import Encoder
from fastreg.data.source import NO_ROWS, Source, mapped
from fastreg.estimators.estimate import Estimate, Estimator
from fastreg.estimators.least_squares import LeastSquares
from fastreg.estimators.validation import validate
from fastreg.inference.covariance import CLASSICAL, Covariance, CovarianceEstimator
from fastreg.results.collinearity import warn_of_collinearity
from fastreg.results.model import Model
from fastreg.results.plan import Plan
from fastreg.sums.folds import measure_folds
from fastreg.sums.sums import Sums
from fastreg.support.blas import quietly


def from_sums(
    encoder: Encoder,
    sums: Sums,
    estimator: Estimator,
    errors: CovarianceEstimator | None = None,
    source: Source | None = None,
) -> Model:
    require_rows(sums)
    return model_from(encoder, estimator, estimator.estimate(sums), errors, source)


def cross_validated(encoder: Encoder, source: Source, plan: Plan) -> Model:
    assert plan.folds is not None
    sums = measure_folds(source, plan.folds, refits=isinstance(plan.estimator, LeastSquares))
    require_rows(sums.total)
    estimator, estimate, validation = validate(plan.estimator, sums)
    if plan.errors is not None and plan.folds.number is None:
        source = mapped(source, _without_folds, source.schema)
    covariance = model_from(encoder, estimator, estimate, plan.errors, source).covariance
    return Model(encoder, estimator, estimate, covariance, validation=validation)


def _without_folds(batch: Batch) -> Batch:
    return batch._replace(keys=batch.keys[:-1])


def model_from(
    encoder: Encoder,
    estimator: Estimator,
    estimate: Estimate,
    errors: CovarianceEstimator | None,
    source: Source | None,
) -> Model:
    warn_of_collinearity(encoder, estimate.factor)
    return Model(encoder, estimator, estimate, covariance_of(estimate, errors, source))


def covariance_of(
    estimate: Estimate, errors: CovarianceEstimator | None, source: Source | None
) -> Covariance:
    if errors is None or source is None or estimate.obstacle:
        return CLASSICAL
    with quietly(estimate.factor.p):
        return errors.compute(source, estimate)


def require_rows(sums: Sums) -> None:
    if sums.nobs:
        return
    if sums.tally.weighted:
        raise ValueError(
            "The weights are all zero in the complete rows. Give at least one row a positive weight."
        )
    if rows := sums.tally.dropped:
        raise ValueError(
            f"All {rows:,} rows have a missing value. Leave out the columns that are mostly missing."
        )
    raise ValueError(NO_ROWS)
