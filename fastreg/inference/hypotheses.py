"""Tests: of parameters, of contrasts, and the analysis of variance."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastreg.estimators.estimate import Estimate
from fastreg.inference.distributions import f_tail, t_quantile, t_tail
from fastreg.inference.rowwise import UNTOLD, aliasing_hint
from fastreg.inference.statistics import INTERCEPT, Statistics
from fastreg.sums.sums import Sums
from fastreg.support.checks import check_number
from fastreg.support.linear import norm
from fastreg.support.messages import suggestion, warn

Columns = dict[str, np.ndarray]  # each (terms, k) or (terms, 1)


class Contrast(NamedTuple):
    """A linear combination of the parameters, its t test, and its confidence interval."""

    estimate: np.ndarray
    stderr: np.ndarray
    t: np.ndarray
    p: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class Wald(NamedTuple):
    """An F test of `df` independent restrictions."""

    f: np.ndarray
    df: int
    p: np.ndarray


def _tested(
    fit: Statistics, estimate: np.ndarray, stderr: np.ndarray, level: float, value: float = 0
) -> Contrast:
    t, margin = (estimate - value) / stderr, t_quantile(level, fit.df_tests) * stderr
    return Contrast(estimate, stderr, t, t_tail(t, fit.df_tests), estimate - margin, estimate + margin)


@np.errstate(all="ignore")
def parameters(fit: Statistics, level: float) -> Contrast:
    return _tested(fit, np.where(fit.aliased[:, None], np.nan, fit.estimate.params), fit.stderr, level)


def place_of(fit: Statistics, name: str) -> int:
    names = fit.names
    if name not in names:
        raise ValueError(
            f"There is no parameter {name!r}. {suggestion(name, names)} "
            "A factor's reference level has none: its effect is 0, so leave it out."
        )
    return names.index(name)


def _combination(fit: Statistics, weights: Mapping[str, float]) -> np.ndarray:
    if not isinstance(weights, Mapping) or not weights:
        raise TypeError('A contrast is a dict of names and weights, such as {"armB": 1, "armC": -1}.')
    vector = np.zeros(fit.factor.p + fit.factor.intercept)
    for name, weight in weights.items():
        vector[place_of(fit, name)] = check_number(
            f"The weight of {name!r}", weight, math.isfinite, "a finite number"
        )
    return vector


def _is_determined(fit: Statistics, vector: np.ndarray) -> bool:
    return not fit.aliased.any() or fit.estimate.maps.determines(
        np.pad(vector, (fit.first, 0)), vector @ fit.basis
    )


@np.errstate(all="ignore")
def contrast(fit: Statistics, weights: Mapping[str, float], value: float, level: float) -> Contrast:
    vector, value = _combination(fit, weights), check_number("value", value, math.isfinite, "a finite number")
    estimate, error = vector @ fit.estimate.params, fit.covariance.errors((vector @ fit.basis)[None])[0]
    if not _is_determined(fit, vector):
        warn(f"The contrast is NaN, as the data does not determine it. {aliasing_hint(fit.estimate)}")
        estimate, error = np.full_like(estimate, np.nan), np.full_like(error, np.nan)
    elif np.isnan(error).any():
        warn(f"The contrast has no {fit.covariance.kind} error, because {UNTOLD}.")
    return _tested(fit, estimate, error * fit.error_scale, level, value)


def wald(fit: Statistics, restrictions: Sequence[str | Mapping[str, float]]) -> Wald:
    """A term stands for those of its columns that are not aliased."""
    if not restrictions:
        raise TypeError('wald needs a restriction: a parameter, a term, or a dict such as {"a": 1, "b": -1}.')
    terms = np.array([INTERCEPT, *(fit.estimate.sums.schema.terms or [""] * fit.factor.p)], object)[
        fit.first :
    ]
    vectors, determined = [], True
    for restriction in restrictions:
        if (
            isinstance(restriction, str)
            and restriction not in fit.names
            and restriction
            and restriction in terms
        ):
            vectors += list(_unit_rows((terms == restriction) & ~fit.aliased))
            determined &= bool((~fit.aliased[terms == restriction]).any())
        else:
            vectors.append(
                _combination(fit, {restriction: 1} if isinstance(restriction, str) else restriction)
            )
            determined &= _is_determined(fit, vectors[-1])
    if not determined:
        warn(f"The test is NaN, as the data does not determine it. {aliasing_hint(fit.estimate)}")
        return Wald(np.full_like(fit.sigma, np.nan), len(vectors), np.full_like(fit.sigma, np.nan))
    test = joint_test(fit, np.array(vectors))
    if np.isnan(test.f[fit.error_scale > 0]).any():
        warn(
            f"The test is NaN, as the restrictions' {fit.covariance.kind} covariance is singular or unknown."
        )
    return test


def _unit_rows(mask: np.ndarray) -> np.ndarray:
    return (np.flatnonzero(mask)[:, None] == np.arange(len(mask))).astype(float)


def instruments_test(first: Statistics, exogenous: int) -> Wald:
    """Of the columns after the exogenous ones, in a first stage."""
    return joint_test(
        first, _unit_rows((np.arange(first.factor.p + 1) > exogenous)[first.first :] & ~first.aliased)
    )


@np.errstate(all="ignore")
def joint_test(fit: Statistics, vectors: np.ndarray) -> Wald:
    """That these weighted sums of the parameters are all 0. One that the others imply does not count."""
    whitened, covariance = vectors @ fit.basis, fit.covariance
    lengths = norm(whitened, 1)[:, None]
    lengths[lengths == 0] = 1
    turns, sizes, directions = np.linalg.svd(whitened / lengths, full_matrices=False)
    df = int(np.count_nonzero(sizes > 1e-12))
    effects = turns[:, :df].T @ (vectors @ fit.estimate.params / lengths) / sizes[:df, None] / fit.error_scale
    if covariance.roots is not None and df:
        unseen = None if covariance.blind is None else directions[:df] @ covariance.blind
        pairs = zip(effects.T, directions[:df] @ covariance.roots, strict=True)
        effects = np.column_stack([covariance.standardised(effect, root, unseen) for effect, root in pairs])
    f = (effects**2).sum(axis=0) / np.float64(df)
    return Wald(f, df, f_tail(f, df, fit.df_tests))


def _require_least_squares(fit: Statistics) -> None:
    if fit.estimate.indirect == "instruments":
        raise ValueError("anova needs a least-squares fit, and this one has instruments. Use wald.")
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


def _responses_of(sums: Sums) -> Sums:
    return sums.select([], list(range(sums.schema.p, sums.schema.p + sums.schema.k)))


def _spreads(estimate: Estimate) -> np.ndarray:
    """Of the responses, before any effects were absorbed."""
    return estimate.sums.norms[estimate.factor.p :] if estimate.total_norm is None else estimate.total_norm


def _require_same_responses(fit: Statistics, smaller: Statistics, *, same_offsets: bool) -> None:
    a, b = fit.estimate.sums, smaller.estimate.sums
    if a.nobs != b.nobs:
        raise ValueError(
            f"The fits use {a.nobs} and {b.nobs} rows. Remove incomplete rows first, then fit both again."
        )
    same = a.schema.k == b.schema.k and math.isclose(a.root_weight, b.root_weight)
    if same and same_offsets and (fit.estimate.indirect or smaller.estimate.indirect):
        same = np.allclose(_spreads(fit.estimate), _spreads(smaller.estimate), rtol=1e-7, atol=0)
    elif same and same_offsets:
        same = _responses_of(a).describes(_responses_of(b))
    elif same:  # the sums differ, so only the names can be compared
        same = a.schema.responses == b.schema.responses
    if not same:
        raise ValueError("The fits have different responses, weights or rows. Fit both to the same ones.")
