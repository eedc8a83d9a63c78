"""Tests: of parameters, of contrasts, and the analysis of variance."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from fastreg.inference.distributions import f_tail, t_quantile, t_tail
from fastreg.inference.rowwise import UNTOLD, aliasing_hint
from fastreg.inference.statistics import Statistics
from fastreg.support.checks import check_number
from fastreg.support.linear import norm
from fastreg.support.messages import suggestion, warn

Columns = dict[str, np.ndarray]  # each (terms, k) or (terms, 1)


class Contrast(NamedTuple):
    """A linear combination of the parameters, its t test against zero, and its confidence interval."""

    estimate: np.ndarray
    stderr: np.ndarray
    t: np.ndarray
    p: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def _tested(fit: Statistics, estimate: np.ndarray, stderr: np.ndarray, level: float) -> Contrast:
    t, margin = estimate / stderr, t_quantile(level, fit.df_tests) * stderr
    return Contrast(estimate, stderr, t, t_tail(t, fit.df_tests), estimate - margin, estimate + margin)


@np.errstate(all="ignore")
def parameters(fit: Statistics, level: float) -> Contrast:
    return _tested(fit, np.where(fit.aliased[:, None], np.nan, fit.estimate.params), fit.stderr, level)


@np.errstate(all="ignore")
def contrast(fit: Statistics, weights: Mapping[str, float], level: float) -> Contrast:
    if not isinstance(weights, Mapping) or not weights:
        raise TypeError('contrast takes a dict of names and weights, such as {"armB": 1, "armC": -1}.')
    padded, names = np.zeros(fit.factor.p + 1), fit.names
    vector = padded[fit.first :]
    for name, weight in weights.items():
        if name not in names:
            raise ValueError(
                f"There is no parameter {name!r}. {suggestion(name, names)} "
                "A factor's reference level has none: its effect is 0, so leave it out."
            )
        vector[names.index(name)] = check_number(
            f"The weight of {name!r}", weight, math.isfinite, "a finite number"
        )
    whitened = vector @ fit.basis
    estimate, error = vector @ fit.estimate.params, fit.covariance.errors(whitened[None])[0]
    if fit.aliased.any() and not fit.estimate.maps.determines(padded, whitened):
        warn(f"The contrast is NaN, as the data does not determine it. {aliasing_hint(fit.estimate)}")
        estimate, error = np.full_like(estimate, np.nan), np.full_like(error, np.nan)
    elif np.isnan(error).any():
        warn(f"The contrast has no {fit.covariance.label} error, because {UNTOLD}.")
    return _tested(fit, estimate, error * fit.error_scale, level)


def _require_least_squares(fit: Statistics) -> None:
    if fit.estimate.bias:
        raise ValueError(
            f"anova needs a least-squares fit, but {fit.estimate.bias}. Fit with the default options."
        )


def _f_test(fit: Statistics, norms: np.ndarray, df: np.ndarray) -> Columns:
    f = (norms / fit.error_scale) ** 2 / df
    return {"f": f, "p": f_tail(f, df, fit.estimate.df_residual)}


@np.errstate(all="ignore")
def sequential(fit: Statistics) -> tuple[list[str], Columns]:
    """What each term explains beyond those before it."""
    _require_least_squares(fit)
    factor, schema = fit.factor, fit.estimate.sums.schema
    labels, terms = schema.terms or schema.predictor_names, dict[str, list[int]]()
    for column in np.flatnonzero(~factor.aliased).tolist():
        terms.setdefault(labels[column], []).append(column)
    norms = np.array(
        [*(norm(factor.effects[columns], 0) for columns in terms.values()), factor.residual_norm]
    )
    df = np.array([*map(len, terms.values()), fit.estimate.df_residual])[:, None]
    test = _f_test(fit, norms, df)
    test["f"][-1] = test["p"][-1] = np.nan
    return [*terms, "Residuals"], {"df": df, "sum_sq": norms**2, "mean_sq": norms**2 / df, **test}


@np.errstate(all="ignore")
def nested(fit: Statistics, smaller: Statistics, *, same_offsets: bool) -> tuple[list[str], Columns]:
    """The F test of what `fit` explains beyond `smaller`."""
    _require_least_squares(fit)
    _require_least_squares(smaller)
    _require_same_responses(fit, smaller, same_offsets=same_offsets)
    ours, theirs = fit.factor.residual_norm, smaller.factor.residual_norm
    added = fit.estimate.used - smaller.estimate.used
    if added <= 0 or (theirs < ours * (1 - 1e-9)).any():
        raise ValueError("smaller is not nested within this fit. Call larger.anova(smaller).")
    gain = np.array(
        [np.full_like(ours, np.nan), np.sqrt(np.maximum(theirs - ours, 0)) * np.sqrt(theirs + ours)]
    )
    df = np.array([[np.nan], [added]])
    return ["smaller", "larger"], {
        "df_residual": np.array([[smaller.estimate.df_residual], [fit.estimate.df_residual]]),
        "rss": np.array([theirs, ours]) ** 2,
        "df": df,
        "sum_sq": gain**2,
        **_f_test(fit, gain, df),
    }


def _require_same_responses(fit: Statistics, smaller: Statistics, *, same_offsets: bool) -> None:
    a, b = fit.estimate.sums, smaller.estimate.sums
    if a.nobs != b.nobs:
        raise ValueError(
            f"The fits use {a.nobs} and {b.nobs} rows. Remove incomplete rows first, then fit both again."
        )
    same = a.schema.k == b.schema.k and math.isclose(a.root_weight, b.root_weight)
    if same and same_offsets:
        same = a.select([], list(range(a.schema.k))).describes(b.select([], list(range(b.schema.k))))
    elif same:  # the sums differ, so only the names can be compared
        same = a.schema.responses == b.schema.responses
    if not same:
        raise ValueError("The fits have different responses, weights or rows. Fit both to the same ones.")
