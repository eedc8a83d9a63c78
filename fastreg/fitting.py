"""The public path from data to a Fit: open a source, measure its moments, factor them, and solve."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastreg.data.encoder import Encoder
from fastreg.data.passes import repeatable
from fastreg.data.source import NO_ROWS, Source
from fastreg.estimators.least_squares import LeastSquares
from fastreg.estimators.solvers.cholesky import Cholesky, Solver
from fastreg.formula.design import Design
from fastreg.inference.clustered import Clustered
from fastreg.inference.covariance import CovarianceEstimator
from fastreg.inference.heteroskedastic import HC_KINDS, Heteroskedastic
from fastreg.results.fit import Fit
from fastreg.results.model import Model
from fastreg.results.moments import Moments, parts_of
from fastreg.sources.dispatch import open_arrays, required
from fastreg.sources.encoders import ArrayEncoder, FormulaEncoder
from fastreg.sources.modelled import measure_formula
from fastreg.sums.factor import Factor
from fastreg.sums.precision import measure
from fastreg.sums.sums import Sums
from fastreg.support.blas import quietly
from fastreg.support.checks import check_number
from fastreg.support.messages import listing, warn
from fastreg.support.threads import limited

_PLAIN = LeastSquares(intercept=True, ridge=0.0, solver=Cholesky())


def fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    intercept: bool = True,
    ridge: float = 0.0,
    solver: Solver | None = None,
    missing: str = "raise",
    se: str | None = None,
    cluster: Any = None,
    threads: int | None = None,
) -> Fit:
    """Fit y to the columns of X by least squares.

    X : (n, p), or (n,) for one column: an array, list, data frame, Dask array or CPU tensor of real numbers.
    y : (n,), or (n, k) for several responses.
    weights : (n,) precision weights. A row of weight 0 is not an observation.
    intercept : whether to fit one. Pass False if X has its own column of ones.
    ridge : adds ridge * |coef|^2 to the RSS. The intercept is spared.
    solver : Cholesky(), GradientDescent() or Optim().
    missing : "raise", or "drop" to leave out rows with a NaN.
    se : "HC0" to "HC3" for heteroskedasticity-consistent standard errors.
    cluster : (n,) labels, for clustered standard errors.
    threads : the most threads to use. The result does not depend on it.
    """
    estimator, errors = _least_squares(intercept, ridge, solver), _covariance(se, cluster)
    source = open_arrays(X, required(y), weights, cluster, _drops(missing))
    if errors is not None:
        source = repeatable(source)
    with limited(threads):
        return _fitted(ArrayEncoder(source.schema), measure(source), estimator, errors, source)


def moments(
    X: Any, y: Any, *, weights: Any = None, missing: str = "raise", threads: int | None = None
) -> Moments:
    """The sums that least squares needs, in one pass. The arguments are those of `fit`."""
    source = open_arrays(X, required(y), weights, None, _drops(missing))
    with limited(threads):
        return Moments(ArrayEncoder(source.schema), measure(source))


def solve(
    moments: Moments, *, intercept: bool | None = None, ridge: float = 0.0, solver: Solver | None = None
) -> Fit:
    """Fit from moments alone.

    The arguments are those of `fit`, but a formula's moments keep its intercept.
    """
    if not isinstance(moments, Moments):
        raise TypeError(f"moments is a {type(moments).__name__}. Pass moments(X, y), or a Fit's .moments.")
    encoder, sums = parts_of(moments)
    estimator = _least_squares(
        encoder.intercept is not False if intercept is None else intercept, ridge, solver
    )
    if encoder.intercept not in (None, estimator.intercept):
        raise ValueError(
            f"intercept={intercept} contradicts the formula of these moments. Change that instead."
        )
    return _fitted(encoder, sums, estimator)


def lm(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    ridge: float = 0.0,
    solver: Solver | None = None,
    missing: str = "drop",
    se: str | None = None,
    cluster: str | None = None,
    threads: int | None = None,
) -> Fit:
    """Fit an R formula, such as "y ~ x + factor(g)".

    data : a pandas, Polars, Arrow or Dask table, a dict of columns, a Polars LazyFrame, or the path of
        CSV, TSV or Parquet files (one, a glob, a folder or a list).
    weights, cluster : column names.

    The other arguments are those of `fit`.
    """
    errors, drop = _covariance(se, cluster), _drops(missing)
    for name, column in (("weights", weights), ("cluster", cluster)):
        if not isinstance(column, str | None):
            raise TypeError(
                f"{name} is a {type(column).__name__}. Add it to the data, and pass the column's name."
            )
    draft = Design(formula, [], weights, cluster)
    estimator = _least_squares(draft.terms.intercept, ridge, solver)
    with limited(threads):
        design, source, sums = measure_formula(draft, data, drop=drop, again=errors is not None)
        design.warn_of_slips()
        return _fitted(FormulaEncoder(design), sums, estimator, errors, source)


def _least_squares(intercept: Any, ridge: Any, solver: Any) -> LeastSquares:
    if intercept is True and solver is None and type(ridge) is float and ridge == 0:
        return _PLAIN  # spares small fits the checks
    if not isinstance(intercept, bool | np.bool_):
        raise TypeError(f"intercept is {intercept!r}. Use True or False.")
    ridge = check_number("ridge", ridge, _is_a_penalty, "a finite number, 0 or more")
    if solver is not None and not isinstance(solver, Solver):
        raise TypeError(
            f"solver is {solver!r}. Pass Cholesky(), GradientDescent() or Optim(), with the parentheses."
        )
    return LeastSquares(bool(intercept), ridge, solver or _PLAIN.solver)


def _is_a_penalty(number: float) -> bool:
    return 0 <= number < math.inf


def _covariance(se: Any, cluster: Any) -> CovarianceEstimator | None:
    """None for classical errors, which need no rows."""
    if se is not None and se not in HC_KINDS:
        raise ValueError(f"se is {se!r}. Use None for classical errors, or one of {listing(HC_KINDS)}.")
    if cluster is None:
        return None if se is None else Heteroskedastic(se)
    if se in ("HC2", "HC3"):
        raise ValueError(f'se="{se}" cannot be clustered. Leave se out, or use "HC0" or "HC1".')
    return Clustered(se or "HC1")


def _drops(missing: Any) -> bool:
    if missing not in ("raise", "drop"):
        raise ValueError(f'missing is {missing!r}. Use "raise" or "drop".')
    return missing == "drop"


def _fitted(
    encoder: Encoder,
    sums: Sums,
    estimator: LeastSquares,
    errors: CovarianceEstimator | None = None,
    source: Source | None = None,
) -> Fit:
    if not sums.nobs:
        raise ValueError(_no_rows(sums))
    estimate = estimator.estimate(sums)
    _warn_of_collinearity(encoder, estimate.factor)
    if errors is None or source is None or estimate.obstacle:
        return Fit(Model(encoder, estimator, estimate))
    with quietly(sums.schema.p):
        return Fit(Model(encoder, estimator, estimate, errors.compute(source, estimate)))


def _no_rows(sums: Sums) -> str:
    if sums.tally.weighted:
        return "The weights are all zero in the complete rows. Give at least one row a positive weight."
    if sums.tally.dropped:
        rows = sums.tally.dropped
        return f"All {rows:,} rows have a missing value. Leave out the columns that are mostly missing."
    return NO_ROWS


def _warn_of_collinearity(encoder: Encoder, factor: Factor) -> None:
    sums = factor.sums
    if factor.kept < factor.p:
        aliased = listing(np.array(sums.schema.predictor_names, object)[factor.aliased])
        message = f"Aliased, as collinear with earlier columns, and held at 0: {aliased}."
        if factor.intercept and encoder.intercept is None and sums.constant.any():
            message += " If you added a column of ones yourself, pass intercept=False."
        warn(message)
    if suspect := factor.suspect:
        warn(
            "Collinear with earlier columns but for rounding, which their coefficients then fit: "
            f"{listing(np.array(sums.schema.predictor_names, object)[suspect])}. Leave such a column out."
        )
