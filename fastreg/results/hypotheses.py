"""Tables of estimates and tests: coefficients, contrasts and the analysis of variance."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from fastreg.results.display import Table
from fastreg.results.statistics import Statistics, f_tail, t_quantile, t_tail
from fastreg.sums.sums import Moments
from fastreg.support.linear import norm
from fastreg.support.messages import suggestion


class Contrast(NamedTuple):
    """A linear combination of the parameters, its t test against zero, and its confidence interval."""

    estimate: Any
    stderr: Any
    t: Any
    p: Any
    lower: Any
    upper: Any


def _tested(fit: Statistics, estimate: np.ndarray, stderr: np.ndarray, level: float) -> Contrast:
    with np.errstate(all="ignore"):
        t, margin = estimate / stderr, t_quantile(level, fit._df_tests) * stderr
    return Contrast(estimate, stderr, t, t_tail(t, fit._df_tests), estimate - margin, estimate + margin)


def parameters(fit: Statistics, level: float) -> Contrast:
    return _tested(fit, np.where(fit.aliased[:, None], np.nan, fit._params), fit._stderr, level)


def contrast(fit: Statistics, weights: Mapping[str, float], level: float) -> Contrast:
    if not isinstance(weights, Mapping) or not weights:
        raise TypeError('contrast takes a dict of names and weights, such as {"armB": 1, "armC": -1}.')
    vector, names = np.zeros(len(fit.names)), fit.names
    for name, weight in weights.items():
        if name not in names:
            raise ValueError(
                f"There is no parameter {name!r}. "
                f"{suggestion(name, names)} A factor's reference level has none: "
                "its effect is 0, so leave it out."
            )
        if not isinstance(weight, Real) or not np.isfinite(float(weight)):
            raise ValueError(f"The weight of {name!r} is {weight!r}. Use a finite number.")
        if weight and fit.aliased[names.index(name)]:
            raise ValueError(f"{name!r} is aliased, so it has no estimate. Leave it out of the contrast.")
        vector[names.index(name)] = weight
    result = _tested(fit, vector @ fit._params, fit._errors((vector @ fit._basis)[None])[0], level)
    return Contrast(*map(fit._shaped, result))


def long_table(
    fit: Statistics, terms: Sequence[str], columns: Mapping[str, np.ndarray], title: str = ""
) -> Table:
    """Columns of shape (terms, k) or (terms, 1), stacked one response after another."""
    schema = fit.moments._schema
    table = Table(term=list(terms) * schema.k)
    if not schema.vector:
        table["response"] = [name for name in schema.response_names for _ in terms]
    for name, values in columns.items():
        table[name] = np.broadcast_to(values, (len(terms), schema.k)).T.flatten()
    table.title = title
    return table


def _require_least_squares(fit: Statistics) -> None:
    if fit.ridge or not fit.converged:
        raise ValueError(
            f"anova needs a least-squares fit, but {fit._obstacle}. Fit with the default options."
        )


def _f_test(fit: Statistics, norms: np.ndarray, df: np.ndarray) -> dict[str, np.ndarray]:
    f = (norms / fit._error_scale) ** 2 / df
    return {"f": f, "p": f_tail(f, df, fit.df_residual)}


def _title(fit: Statistics) -> str:
    return "Analysis of Variance Table" + (" (classical F tests)" if fit._robust else "")


@np.errstate(all="ignore")
def sequential(fit: Statistics) -> Table:
    """What each term explains beyond those before it."""
    _require_least_squares(fit)
    factor, design = fit._factor, fit.moments._schema.design
    terms: dict[str, list[int]] = {}
    for column in np.flatnonzero(~factor.aliased).tolist():
        terms.setdefault(fit.moments.names[column] if design is None else design.term_of(column), []).append(
            column
        )
    norms = np.array(
        [*(norm(factor.effects[columns], 0) for columns in terms.values()), factor.residual_norm]
    )
    df = np.array([*map(len, terms.values()), fit.df_residual])[:, None]
    test = _f_test(fit, norms, df)
    test["f"][-1] = test["p"][-1] = np.nan
    columns = {"df": df, "sum_sq": norms**2, "mean_sq": norms**2 / df, **test}
    return long_table(fit, [*terms, "Residuals"], columns, _title(fit))


@np.errstate(all="ignore")
def nested(fit: Statistics, smaller: Statistics) -> Table:
    """The F test of what `fit` explains beyond `smaller`."""
    if not isinstance(smaller, Statistics):
        raise TypeError(f"smaller is a {type(smaller).__name__}. Pass the Fit of the smaller model.")
    _require_least_squares(fit)
    _require_least_squares(smaller)
    if fit.nobs != smaller.nobs:
        raise ValueError(
            f"The fits use {fit.nobs} and {smaller.nobs} rows. "
            "Remove incomplete rows first, then fit both again."
        )
    if not _same_responses(fit.moments, smaller.moments):
        raise ValueError("The fits have different responses, weights or rows. Fit both to the same ones.")
    ours, theirs = fit._factor.residual_norm, smaller._factor.residual_norm
    if smaller.rank >= fit.rank or (theirs < ours * (1 - 1e-9)).any():
        raise ValueError("smaller is not nested within this fit. Call larger.anova(smaller).")
    blank = np.full_like(ours, np.nan)
    gain = np.array([blank, np.sqrt(np.maximum(theirs - ours, 0)) * np.sqrt(theirs + ours)])
    df = np.array([[np.nan], [fit.rank - smaller.rank]])
    residual = {
        "df_residual": np.array([[smaller.df_residual], [fit.df_residual]]),
        "rss": np.array([theirs, ours]) ** 2,
    }
    return long_table(
        fit,
        ["smaller", "larger"],
        residual | {"df": df, "sum_sq": gain**2} | _f_test(fit, gain, df),
        _title(fit),
    )


def _same_responses(a: Moments, b: Moments) -> bool:
    if a._schema.k != b._schema.k or not np.isclose(a.weight, b.weight, rtol=1e-9, atol=0):
        return False
    if a._schema.offsets != b._schema.offsets:  # then the sums differ, and only the names can be compared
        return a._schema.responses == b._schema.responses
    ours, theirs = (
        np.stack([m.means, m._norms(m._squares) / m._root_weight])[:, m._schema.p :] for m in (a, b)
    )
    return np.allclose(ours, theirs, rtol=1e-14, atol=1e-9 * ours[1])
