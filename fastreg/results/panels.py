"""From a formula's rows to a Model with absorbed effects, instruments or both."""

from __future__ import annotations

from dataclasses import replace
from itertools import count

from fastreg.absorb.absorbing import Absorbed, absorb
from fastreg.data.source import Source
from fastreg.estimators.estimate import Estimate
from fastreg.estimators.least_squares import LeastSquares
from fastreg.estimators.two_stages import TwoStages
from fastreg.formula.design import Design
from fastreg.inference.blind_spots import with_blind_spots
from fastreg.inference.clustered import Clustered
from fastreg.inference.covariance import CovarianceEstimator
from fastreg.inference.first_stage import FirstStage
from fastreg.inference.statistics import Statistics
from fastreg.results.assembly import covariance_of, model_from, require_rows
from fastreg.results.model import Model
from fastreg.results.plan import Plan
from fastreg.sources.encoders import AbsorbedEncoder, FormulaEncoder
from fastreg.sums.precision import measure
from fastreg.sums.sums import Sums


def fit_panel(design: Design, source: Source, plan: Plan) -> Model:
    estimator, errors = plan.estimator, plan.errors
    assert isinstance(estimator, LeastSquares)
    absorbed = _absorbed(design, source, errors, estimator.solver.rank_tol) if design.terms.absorbed else None
    source, sums = (source, measure(source)) if absorbed is None else (absorbed.source, absorbed.sums)
    require_rows(sums)
    if design.terms.is_instrumented:
        model = _in_two_stages(design, source, sums, absorbed, estimator, errors)
    else:
        assert absorbed is not None
        estimate = _with_effects(absorbed, estimator.estimate(sums))
        model = model_from(AbsorbedEncoder(design, absorbed.effects), estimator, estimate, errors, source)
    if errors is None or absorbed is None or not absorbed.has_ties or model.estimate.obstacle:
        return model
    covariance = with_blind_spots(model.covariance, model.estimate, errors, absorbed.raw)
    return Model(model.encoder, estimator, model.estimate, covariance, model.first_stage)


def _absorbed(design: Design, source: Source, errors: CovarianceEstimator | None, tol: float) -> Absorbed:
    places = count(len(design.keys))
    keys = {name: tuple(next(places) for _ in columns) for name, columns in design.terms.absorbed.items()}
    by_columns = {tuple(columns): keys[name] for name, columns in design.terms.absorbed.items()}
    clustered = design.keys if isinstance(errors, Clustered) else []
    return absorb(
        source, keys, [by_columns.get((name,), (place,)) for place, name in enumerate(clustered)], tol
    )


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


def _in_two_stages(
    design: Design,
    source: Source,
    sums: Sums,
    absorbed: Absorbed | None,
    estimator: LeastSquares,
    errors: CovarianceEstimator | None,
) -> Model:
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
    model = model_from(encoder, estimator, _with_effects(absorbed, second.estimate), errors, second.source)
    estimate = _counting(absorbed, first.estimate)
    statistics = Statistics(estimate, covariance_of(estimate, errors, first.source), estimator.intercept)
    return Model(encoder, estimator, model.estimate, model.covariance, FirstStage.of(statistics, exogenous))
