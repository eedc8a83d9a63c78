"""The summary that R users expect, and the short form that `repr` gives."""

from __future__ import annotations

import numpy as np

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
from fastreg.results.statistics import Statistics, f_tail, t_tail

_R_TOLERANCE = 1e-7
_MOST_SHOWN = 12


def summarise(fit: Statistics) -> Summary:
    schema, sections = fit.moments._schema, list[Section]()
    if schema.design is not None:
        weights = f", weights = {schema.design.weights}" if schema.design.weights else ""
        sections += ["Call:", f"lm(formula = {' '.join(schema.design.formula.split())}{weights})", ""]
    for response, name in enumerate(schema.response_names):
        if not schema.vector:
            sections += [*[""] * bool(response), f"Response {name}:", ""]
        sections += [*_coefficients(fit, response), "", *_overall(fit, response)]
    return summary_of(sections + _notes(fit))


def _coefficients(fit: Statistics, response: int) -> list[Section]:
    estimates, errors, t = (values[:, response] for values in (fit._params, fit._stderr, fit._tvalues))
    p, count = t_tail(t, fit._df_tests), len(t)
    shown = numbers([*estimates, *errors])
    grid = [["", "Estimate", "Std. Error", "t value", "Pr(>|t|)", ""]]
    for j, (name, aliased) in enumerate(zip(fit.names, fit.aliased, strict=True)):
        cells = [shown[j], shown[count + j], number(t[j], ".3f" if abs(t[j]) < 1e6 else ".3e"), p_value(p[j])]
        grid.append([name, *(["NA"] * 4 if aliased else cells), stars(p[j])])
    undefined = int(fit.aliased.sum())
    heading = "Coefficients:" + (f" ({undefined} not defined because of singularities)" if undefined else "")
    return [heading, grid, *(["---", SIGNIFICANCE] if (p < 0.1).any() else [])]


def _overall(fit: Statistics, response: int) -> list[Section]:
    sigma, r2, adjusted, f = (
        np.atleast_1d(value)[response] for value in (fit.sigma, fit.r2, fit.adj_r2, fit.fvalue)
    )
    lines: list[Section] = [
        f"Residual standard error: {number(sigma)} on {fit.df_residual} degrees of freedom"
    ]
    if dropped := fit.moments.dropped:
        lines.append(f"  ({dropped} observation{'s' * (dropped > 1)} deleted due to missingness)")
    if fit._df_model:
        kind = "" if fit._centred else " (uncentred)"
        lines.append(f"Multiple R-squared{kind}: {number(r2)},  Adjusted R-squared: {number(adjusted)}")
        p = p_value(float(f_tail(f, fit._df_model, fit._df_tests)), "< 2.2e-16", 4)
        test = "F-statistic" if fit._robust is None else "Wald F-statistic"
        lines.append(f"{test}: {number(f)} on {fit._df_model} and {fit._df_tests} DF,  p-value: {p}")
    return lines


def _notes(fit: Statistics) -> list[Section]:
    factor, notes = fit._factor, list[Section]()
    if fit._robust is not None:
        clusters = f", clustered in {fit._robust.clusters} groups" if fit._robust.clusters else ""
        notes.append(f"Standard errors: {fit._robust.kind}{clusters}")
    if fit.ridge:
        notes.append(f"Ridge penalty: {fit.ridge:g}")
    if fit.iterations is not None:
        notes.append(f"Solver: {type(fit.solver).__name__}, {fit.iterations} iterations")
    if fit._obstacle:
        notes.append(f"There are no standard errors or tests, because {fit._obstacle}.")
    elif not fit._solution.residual_norm.all():
        notes.append("The fit is exact, so its tests say nothing.")
    near = ~factor.aliased & (factor.pivots < _R_TOLERANCE * factor.norms[: factor.p])
    if near.any():
        notes.append(f"Nearly collinear with earlier columns: {', '.join(np.array(fit.moments.names)[near])}")
    return notes


def brief(fit: Statistics) -> str:
    schema = fit.moments._schema
    facts = [
        f"nobs={fit.nobs}",
        f"rank={fit.rank}",
        f"r2={number(fit.r2)}" if schema.vector else f"responses={schema.k}",
    ]
    facts += [f"ridge={fit.ridge:g}"] * bool(fit.ridge) + ["converged=False"] * (not fit.converged)
    grid = [["", *(("estimate",) if schema.vector else schema.response_names[:6])]]
    for name, aliased, row in zip(fit.names[:_MOST_SHOWN], fit.aliased, fit._params, strict=False):
        grid.append([name, *("NA" if aliased else number(value, ".6g") for value in row[:6])])
    more = len(fit.names) - _MOST_SHOWN
    return as_text([f"Fit({', '.join(facts)})", grid, *([f"... and {more} more"] if more > 0 else [])])
