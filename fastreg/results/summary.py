"""The summary that R users expect, and the short form that `repr` gives."""

from __future__ import annotations

import numpy as np

from fastreg.inference.rowwise import UNTOLD
from fastreg.inference.statistics import Statistics
from fastreg.results.display import (
    SIGNIFICANCE,
    Section,
    Summary,
    as_text,
    number,
    numbers,
    p_value,
    stars,
    summary_of,
)
from fastreg.results.model import DOUBT, Model
from fastreg.support.messages import listing

_MOST_SHOWN = 12


@np.errstate(all="ignore")
def summarise(model: Model) -> Summary:
    schema, formula, sections = model.schema, model.encoder.formula, list[Section]()
    if formula is not None:
        weights = f", weights = {schema.weights}" if schema.weights else ""
        subset = f", subset = {model.encoder.subset}" if model.encoder.subset else ""
        sections += ["Call:", f"lm(formula = {' '.join(formula.split())}{subset}{weights})", ""]
    for response, name in enumerate(schema.response_names):
        if response:
            sections.append("")
        if not schema.vector:
            sections += [f"Response {name}:", ""]
        sections += [*_coefficients(model.statistics, response), "", *_overall(model.statistics, response)]
    return summary_of([*sections, *_notes(model)])


def _coefficients(fit: Statistics, response: int) -> list[Section]:
    estimates, errors, t, p = (
        values[:, response] for values in (fit.estimate.params, fit.stderr, fit.tvalues, fit.pvalues)
    )
    shown = numbers([*estimates, *errors])
    grid = [["", "Estimate", "Std. Error", "t value", "Pr(>|t|)", ""]]
    for j, (name, aliased) in enumerate(zip(fit.names, fit.aliased, strict=True)):
        cells = [
            shown[j],
            shown[len(t) + j],
            number(t[j], ".3f" if abs(t[j]) < 1e6 else ".3e"),
            p_value(p[j]),
        ]
        grid.append([name, *(["NA"] * 4 if aliased else cells), stars(p[j])])
    undefined = int(fit.aliased.sum())
    heading = "Coefficients:" + (f" ({undefined} not defined because of singularities)" if undefined else "")
    return [heading, grid, *(["---", SIGNIFICANCE] if (p < 0.1).any() else [])]


def _overall(fit: Statistics, response: int) -> list[Section]:
    sigma, r2, adjusted, f, p = (
        value[response] for value in (fit.sigma, fit.r2, fit.adj_r2, fit.fvalue, fit.f_pvalue)
    )
    lines: list[Section] = [
        f"Residual standard error: {number(sigma)} on {fit.estimate.df_residual} degrees of freedom"
    ]
    if dropped := fit.estimate.sums.tally.dropped:
        lines.append(f"  ({dropped} observation{'s' if dropped > 1 else ''} deleted due to missingness)")
    is_absorbed = fit.estimate.total_norm is not None
    if fit.df_model or is_absorbed:
        kind = "" if fit.r2_is_centred else " (uncentred)"
        within = f",  Within R-squared: {number(fit.within_r2[response])}" if is_absorbed else ""
        lines.append(
            f"Multiple R-squared{kind}: {number(r2)},  Adjusted R-squared: {number(adjusted)}{within}"
        )
    if fit.df_model:
        is_classical = fit.covariance.roots is None and fit.estimate.indirect != "instruments"
        test = "F-statistic" if is_classical else "Wald F-statistic"
        shown = p_value(p, "< 2.2e-16", 4)
        lines.append(f"{test}: {number(f)} on {fit.df_model} and {fit.df_tests} DF,  p-value: {shown}")
    return lines


def _notes(model: Model) -> list[str]:
    estimate, notes = model.estimate, [*_absorbed_notes(model), *_instrument_notes(model)]
    if model.covariance.roots is not None:
        notes += [f"Standard errors: {model.covariance.label}", *_robust_notes(model.statistics)]
    notes += model.estimator.notes(estimate)
    if model.validation is not None:
        cv = model.validation.cv
        errors = ", ".join(
            f"{number(mse)} (s.e. {number(error)})" for mse, error in zip(cv.mse, cv.stderr, strict=True)
        )
        notes.append(f"Cross-validated mean squared error over {len(cv.by_fold)} folds: {errors}")
    if estimate.obstacle:
        notes.append(f"There are no standard errors or tests, because {estimate.obstacle}.")
    elif not estimate.solution.residual_norm.all():
        notes.append("The fit is exact, so its tests say nothing.")
    return notes


def _absorbed_notes(model: Model) -> list[str]:
    effects = model.encoder.effects
    if effects is None:
        return []
    keys = zip(effects.names, effects.level_counts(), strict=True)
    notes = [
        "Absorbed effects: "
        + ", ".join(f"{name} ({count:,} level{'s' * (count > 1)})" for name, count in keys)
    ]
    if count := effects.singletons:
        notes.append(f"  ({count} singleton{'s' * (count > 1)} dropped)")
    if len(effects.names) > 2:
        notes.append("With more than two keys, the degrees of freedom that they take are an upper bound.")
    return notes


def _instrument_notes(model: Model) -> list[str]:
    first = model.first_stage
    if first is None:
        return []
    return [
        f"First stage of {term}: F = {number(f)} on {first.df} instrument{'s' * (first.df > 1)},  "
        f"p-value: {p_value(p, '< 2.2e-16', 4)}"
        for term, f, p in zip(first.terms, first.f, first.p, strict=True)
    ]


def _robust_notes(fit: Statistics) -> list[str]:
    covariance, notes = fit.covariance, []
    if covariance.clipped:
        notes.append("The covariance had a negative eigenvalue, which was set to 0.")
    untold = np.isnan(fit.stderr).any(axis=1) & ~fit.aliased
    if untold.any():
        cause = "a level that lies within one cluster" if covariance.clusters else "a row of leverage 1"
        names = listing(fit.names[j] for j in np.flatnonzero(untold))
        notes.append(f"Some are NaN ({names}), because {UNTOLD}, as with {cause}.")
    if fit.df_model and np.isnan(fit.fvalue[fit.sigma > 0]).any():
        few = covariance.df and fit.df_tests < fit.df_model
        cause = (
            f"there are too few {'clusters' if covariance.clusters else 'periods'} for so many parameters"
            if few
            else "its covariance is singular or in part unknown"
        )
        notes.append(f"The Wald F is NaN, because {cause}.")
    return [*notes, DOUBT] if covariance.doubtful else notes


@np.errstate(all="ignore")
def brief(model: Model) -> str:
    fit, schema = model.statistics, model.schema
    facts = [f"nobs={model.estimate.sums.nobs}", f"rank={fit.rank}"]
    facts.append(f"r2={number(fit.r2[0])}" if schema.vector else f"responses={schema.k}")
    if model.estimator.ridge:
        facts.append(f"ridge={model.estimator.ridge:g}")
    if not fit.solution.converged:
        facts.append("converged=False")
    grid = [["", *(("estimate",) if schema.vector else schema.response_names[:6])]]
    for name, aliased, row in zip(fit.names[:_MOST_SHOWN], fit.aliased, fit.estimate.params, strict=False):
        grid.append([name, *("NA" if aliased else number(value, ".6g") for value in row[:6])])
    more = len(fit.names) - _MOST_SHOWN
    return as_text([f"Fit({', '.join(facts)})", grid, *([f"... and {more} more"] if more > 0 else [])])
