"""The public path from data to a Fit: open a source, measure its moments, factor them, and solve."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np

from fastreg.data.source import NO_ROWS, Source
from fastreg.estimators.solvers.base import Cholesky, Solver
from fastreg.formula.design import Design
from fastreg.inference import robust
from fastreg.results.fit import Fit
from fastreg.sources.dispatch import open_arrays, required
from fastreg.sources.modelled import measure_formula
from fastreg.sums.factor import Factor, factorise
from fastreg.sums.precision import measure
from fastreg.sums.sums import Moments
from fastreg.support.messages import listing, warn
from fastreg.support.threads import check_threads

_DEFAULT_SOLVER = Cholesky()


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
    solver = _checked_model(intercept, ridge, solver)
    kind = None if se is None and cluster is None else robust.choose_kind(se, cluster is not None)
    source = open_arrays(X, required(y), weights, cluster, _checked_reading(missing, threads), threads)
    result = _solve(measure(source), bool(intercept), float(ridge), solver)
    return _with_robust_errors(result, source, kind, cluster is not None) if kind else result


def moments(
    X: Any, y: Any, *, weights: Any = None, missing: str = "raise", threads: int | None = None
) -> Moments:
    """The sums that least squares needs, in one pass. The arguments are those of `fit`."""
    return measure(open_arrays(X, required(y), weights, None, _checked_reading(missing, threads), threads))


def solve(
    moments: Moments, *, intercept: bool | None = None, ridge: float = 0.0, solver: Solver | None = None
) -> Fit:
    """Fit from moments alone.

    The arguments are those of `fit`, but a formula's moments keep its intercept.
    """
    if not isinstance(moments, Moments):
        raise TypeError(f"moments is a {type(moments).__name__}. Pass moments(X, y), or a Fit's .moments.")
    design = moments._schema.design
    usual = design is None or design.terms.intercept
    intercept = usual if intercept is None else intercept
    solver = _checked_model(intercept, ridge, solver)
    if design is not None and intercept != usual:
        raise ValueError(
            f"intercept={intercept} contradicts the formula of these moments. Change that instead."
        )
    return _solve(moments, bool(intercept), float(ridge), solver)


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
    solver, drop = _checked_model(True, ridge, solver), _checked_reading(missing, threads)
    kind = robust.choose_kind(se, cluster is not None)
    for name, column in (("weights", weights), ("cluster", cluster)):
        if not isinstance(column, str | None):
            raise TypeError(
                f"{name} is a {type(column).__name__}. Add it to the data, and pass the column's name."
            )
    source, sums = measure_formula(Design(formula, [], weights, cluster), data, drop, threads)
    source.schema.design.warn_of_slips()
    result = _solve(sums, source.schema.design.terms.intercept, float(ridge), solver)
    return _with_robust_errors(result, source, kind, cluster is not None) if kind else result


def _checked_model(intercept: Any, ridge: Any, solver: Any) -> Solver:
    if intercept is not True and not isinstance(intercept, bool | np.bool_):
        raise TypeError(f"intercept is {intercept!r}. Use True or False.")
    if not (type(ridge) is float or isinstance(ridge, Real)) or not 0 <= float(ridge) < math.inf:
        raise ValueError(f"ridge is {ridge!r}. Use a finite number, 0 or more.")
    if solver is None:
        return _DEFAULT_SOLVER
    if not isinstance(solver, Solver):
        raise TypeError(
            f"solver is {solver!r}. Pass Cholesky(), GradientDescent() or Optim(), with the parentheses."
        )
    return solver


def _checked_reading(missing: Any, threads: Any) -> bool:
    """Whether to drop incomplete rows."""
    if missing not in ("raise", "drop"):
        raise ValueError(f'missing is {missing!r}. Use "raise" or "drop".')
    if threads is not None:
        check_threads(threads)
    return missing == "drop"


def _solve(sums: Moments, intercept: bool, ridge: float, solver: Solver) -> Fit:
    if not sums.nobs:
        raise ValueError(_no_rows(sums))
    factor = factorise(sums, intercept, ridge, solver.rank_tol)
    if factor.kept < factor.p:
        warn(_aliasing(factor))
    return Fit(factor, solver.run(factor), solver)


def _no_rows(sums: Moments) -> str:
    if sums._weighted:
        return "The weights are all zero in the complete rows. Give at least one row a positive weight."
    if sums.dropped:
        return (
            f"All {sums.dropped:,} rows have a missing value. Leave out the columns that are mostly missing."
        )
    return NO_ROWS


def _aliasing(factor: Factor) -> str:
    sums, aliased = factor.moments, np.flatnonzero(factor.aliased)
    names = sums.names
    message = (
        f"Aliased, as collinear with earlier columns, and held at 0: {listing(names[j] for j in aliased)}."
    )
    if factor.intercept and sums._schema.design is None and sums._constant.any():
        message += " If you added a column of ones yourself, pass intercept=False."
    return message


def _with_robust_errors(result: Fit, source: Source, kind: str, clustered: bool) -> Fit:
    if result._obstacle:
        return result
    errors = robust.estimate(
        source, result._model, result._sigma, kind, clustered, result.nobs, result.df_residual
    )
    return Fit(result._factor, result._solution, result.solver, errors)
