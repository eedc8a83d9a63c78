"""From rows to a Model: measure them, estimate, and find the covariance."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from fastreg.absorb.absorbing import Absorbed, absorb
from fastreg.data.batch import Batch
from fastreg.data.encoder import Encoder
from fastreg.data.source import NO_ROWS, Source, mapped
from fastreg.estimators.estimate import Estimate, Estimator
from fastreg.estimators.least_squares import LeastSquares
from fastreg.estimators.two_stages import TwoStages
from fastreg.estimators.validation import validate
from fastreg.formula.design import Design
from fastreg.inference.blind_spots import with_blind_spots
from fastreg.inference.clustered import Clustered
from fastreg.inference.covariance import CLASSICAL, Covariance, CovarianceEstimator
from fastreg.inference.first_stage import FirstStage
from fastreg.inference.heteroskedastic import Heteroskedastic
from fastreg.inference.statistics import Statistics
from fastreg.results.collinearity import warn_of_collinearity
from fastreg.results.many import Many, fit_groups, fit_windows, min_rows_of
from fastreg.results.model import Model
from fastreg.results.plan import Plan
from fastreg.sources.encoders import AbsorbedEncoder, FormulaEncoder
from fastreg.sources.modelled import with_design
from fastreg.sums.folds import FoldSums, measure_folds
from fastreg.sums.precision import measure
from fastreg.sums.sums import Sums
from fastreg.support.blas import quietly


class _Measured(NamedTuple):
    design: Design
    source: Source
    sums: Sums
    absorbed: Absorbed | None = None


def from_sums(
    encoder: Encoder,
    sums: Sums,
    estimator: Estimator,
    errors: CovarianceEstimator | None = None,
    source: Source | None = None,
) -> Model:
    _require_rows(sums)
    return _model(encoder, estimator, estimator.estimate(sums), errors, source)


def from_table(
    draft: Design, data: Any, estimator: Estimator, errors: CovarianceEstimator | None, *, drop: bool
) -> Model:
    terms = draft.terms
    use: Callable[[Design, Source], _Measured] = _measured
    if terms.absorbed and estimator.solver is not None:
        use = partial(_absorbed, errors, estimator.solver.rank_tol)
    measured = with_design(draft, data, use, drop=drop, again=errors is not None or bool(terms.absorbed))
    design, source, sums, absorbed = measured
    design.warn_of_slips()
    _require_rows(sums)
    if terms.is_instrumented and isinstance(estimator, LeastSquares):
        model = _in_two_stages(measured, estimator, errors)
    else:
        encoder = FormulaEncoder(design) if absorbed is None else AbsorbedEncoder(design, absorbed.effects)
        model = _model(encoder, estimator, _with_effects(absorbed, estimator.estimate(sums)), errors, source)
    if errors is None or absorbed is None or not absorbed.has_ties or model.estimate.obstacle:
        return model
    covariance = with_blind_spots(model.covariance, model.estimate, errors, absorbed.raw)
    return Model(model.encoder, estimator, model.estimate, covariance, model.first_stage)


def _fold_sums(source: Source, plan: Plan) -> FoldSums:
    assert plan.folds is not None
    return measure_folds(source, plan.folds, refits=isinstance(plan.estimator, LeastSquares))


def _validated(encoder: Encoder, source: Source, sums: FoldSums, plan: Plan) -> Model:
    _require_rows(sums.total)
    estimator, estimate, validation = validate(plan.estimator, sums)
    if plan.errors is not None and plan.folds is not None and plan.folds.number is None:
        source = mapped(source, _without_folds, source.schema)
    covariance = _model(encoder, estimator, estimate, plan.errors, source).covariance
    return Model(encoder, estimator, estimate, covariance, validation=validation)


def _without_folds(batch: Batch) -> Batch:
    return batch._replace(keys=batch.keys[:-1])


def validated_from_source(encoder: Encoder, source: Source, plan: Plan) -> Model:
    return _validated(encoder, source, _fold_sums(source, plan), plan)


def validated_from_table(draft: Design, data: Any, plan: Plan, *, drop: bool) -> Model:
    design, source, sums = with_design(
        draft,
        data,
        lambda design, source: (design, source, _fold_sums(source, plan)),
        drop=drop,
        again=plan.errors is not None,
    )
    design.warn_of_slips()
    return _validated(FormulaEncoder(design), source, sums, plan)


def many_from_source(encoder: Encoder, source: Source, plan: Plan) -> Many:
    assert isinstance(plan.estimator, LeastSquares)
    if plan.window is not None:
        fits = fit_windows(encoder, source, plan.estimator, list(plan.by), plan.window)
        fits.warn_of_gaps("windows", min_rows_of(plan.window, plan.estimator, source.schema))
        return fits
    se = plan.errors.kind if isinstance(plan.errors, Heteroskedastic) else None
    groups = fit_groups(encoder, source, plan.estimator, list(plan.by), se)
    groups.warn_of_gaps("groups", 0)
    return groups


def many_from_table(draft: Design, data: Any, plan: Plan, *, drop: bool) -> Many:
    def use(design: Design, source: Source) -> Many:
        fits = many_from_source(FormulaEncoder(design), source, plan)
        design.warn_of_slips()
        return fits

    return with_design(draft, data, use, drop=drop, again=plan.errors is not None)


def _measured(design: Design, source: Source) -> _Measured:
    return _Measured(design, source, measure(source))


def _absorbed(errors: CovarianceEstimator | None, tol: float, design: Design, source: Source) -> _Measured:
    places = count(len(design.keys))
    keys = {name: tuple(next(places) for _ in columns) for name, columns in design.terms.absorbed.items()}
    by_columns = {tuple(columns): keys[name] for name, columns in design.terms.absorbed.items()}
    clustered = design.keys if isinstance(errors, Clustered) else []
    absorbed = absorb(
        source, keys, [by_columns.get((name,), (place,)) for place, name in enumerate(clustered)], tol
    )
    return _Measured(design, absorbed.source, absorbed.sums, absorbed)


def _counting(absorbed: Absorbed | None, estimate: Estimate) -> Estimate:
    """With the effects among its degrees of freedom."""
    if absorbed is None:
        return estimate
    return replace(
        estimate,
        used=estimate.used + absorbed.effects.rank,
        indirect=estimate.indirect or "absorbed effects",
        nested=absorbed.nested_rank,
    )


def _with_effects(absorbed: Absorbed | None, estimate: Estimate) -> Estimate:
    """For an estimate of the model's own responses. A residual that is only the solver's error is 0."""
    if absorbed is None:
        return estimate
    solution, p = estimate.solution, absorbed.sums.schema.p
    noise = absorbed.errors[p:] + absorbed.errors[: estimate.factor.p] @ abs(solution.params[1:])
    solution = solution._replace(residual_norm=solution.residual_norm * (solution.residual_norm > noise))
    return replace(_counting(absorbed, estimate), solution=solution, total_norm=absorbed.spreads[p:])


def _in_two_stages(measured: _Measured, estimator: LeastSquares, errors: CovarianceEstimator | None) -> Model:
    design, source, sums, absorbed = measured
    exogenous, regressors = (
        sum(design.coding.widths[:terms]) for terms in (design.terms.exogenous, design.terms.regressors)
    )
    first, second = TwoStages(estimator, exogenous, regressors).estimate(sums, source)
    encoder = FormulaEncoder(design.without_instruments())
    if absorbed is not None:
        p, k = sums.schema[:2]
        encoder = AbsorbedEncoder(
            encoder.design, absorbed.effects.of_columns([*range(regressors), *range(p, p + k)])
        )
    model = _model(encoder, estimator, _with_effects(absorbed, second.estimate), errors, second.source)
    estimate = _counting(absorbed, first.estimate)
    statistics = Statistics(estimate, _covariance(estimate, errors, first.source), estimator.intercept)
    return Model(encoder, estimator, model.estimate, model.covariance, FirstStage.of(statistics, exogenous))


def _model(
    encoder: Encoder,
    estimator: Estimator,
    estimate: Estimate,
    errors: CovarianceEstimator | None,
    source: Source | None,
) -> Model:
    warn_of_collinearity(encoder, estimate.factor)
    return Model(encoder, estimator, estimate, _covariance(estimate, errors, source))


def _covariance(estimate: Estimate, errors: CovarianceEstimator | None, source: Source | None) -> Covariance:
    if errors is None or source is None or estimate.obstacle:
        return CLASSICAL
    with quietly(estimate.factor.p):
        return errors.compute(source, estimate)


def _require_rows(sums: Sums) -> None:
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
