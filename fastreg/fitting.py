"""The public path from data to a Fit: open a source, measure its moments, factor them, and solve."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastreg.data.passes import repeatable
from fastreg.estimators.least_squares import PLAIN, LeastSquares
from fastreg.estimators.solvers.cholesky import Solver
from fastreg.formula.design import Design
from fastreg.inference.choice import Errors, choose_covariance
from fastreg.readers.frames import Frame, is_frame
from fastreg.results import assembly
from fastreg.results.fit import Fit
from fastreg.results.fits import Fits
from fastreg.results.many import key_roles
from fastreg.results.moments import Moments, parts_of
from fastreg.results.plan import Plan
from fastreg.sources.dispatch import open_arrays, required, separate_keys
from fastreg.sources.encoders import ArrayEncoder
from fastreg.sources.matrices import series_name
from fastreg.sums.precision import measure
from fastreg.sums.windows import Window
from fastreg.support.checks import check_count, check_number
from fastreg.support.threads import limited


def fit(
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    intercept: bool = True,
    ridge: float = 0.0,
    solver: Solver | None = None,
    missing: str = "raise",
    se: Errors = None,
    cluster: Any = None,
    by: Any = None,
    window: int | Window | None = None,
    threads: int | None = None,
) -> Any:
    """Fit y to the columns of X by least squares. Returns a Fit or, with `by` or `window`, Fits.

    X : (n, p), or (n,) for one column: an array, list, data frame, Dask array or CPU tensor of real numbers.
    y : (n,), or (n, k) for several responses.
    weights : (n,) precision weights. A row of weight 0 is not an observation.
    intercept : whether to fit one. Pass False if X has its own column of ones.
    ridge : adds ridge * |coef|^2 to the RSS. The intercept is spared.
    solver : Cholesky(), GradientDescent() or Optim().
    missing : "raise", or "drop" to leave out rows with a NaN.
    se : "HC0" to "HC3" for heteroskedasticity-consistent standard errors, NeweyWest or DriscollKraay.
    cluster : (n,) labels for clustered standard errors, or up to three columns of them.
    by : (n,) labels, or several columns of them, for a fit to each group.
    window : a number of rows or a Window, for a fit to the window that ends at each row, within its group.
    threads : the most threads to use. The result does not depend on it.
    """
    estimator = _least_squares(intercept, ridge, solver)
    errors = choose_covariance(se, None if cluster is None else separate_keys(cluster))
    if by is not None or window is not None:
        keys = [] if by is None else separate_keys(by)
        plan = Plan(estimator, errors, _key_names(by, keys), _window(window))
        plan.check()
        source = open_arrays(
            X, required(y), weights, dict(zip(key_roles(len(keys)), keys, strict=True)), _drops(missing)
        )
        with limited(threads):
            return Fits(
                assembly.many_from_source(
                    ArrayEncoder(source.schema), repeatable(source) if errors else source, plan
                )
            )
    source = open_arrays(X, required(y), weights, None if errors is None else errors.keys, _drops(missing))
    if errors is not None:
        source = repeatable(source)
    with limited(threads):
        return Fit(
            assembly.from_sums(ArrayEncoder(source.schema), measure(source), estimator, errors, source)
        )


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
    encoder.require_plain_sums()
    estimator = _least_squares(
        encoder.intercept is not False if intercept is None else intercept, ridge, solver
    )
    if encoder.intercept not in (None, estimator.intercept):
        raise ValueError(
            f"intercept={intercept} contradicts the formula of these moments. Change that instead."
        )
    return Fit(assembly.from_sums(encoder, sums, estimator))


def lm(
    formula: str,
    data: Any,
    *,
    weights: str | None = None,
    ridge: float = 0.0,
    solver: Solver | None = None,
    missing: str = "drop",
    se: Errors = None,
    cluster: str | Sequence[str] | None = None,
    by: str | Sequence[str] | None = None,
    window: int | Window | None = None,
    threads: int | None = None,
) -> Any:
    """Fit an R formula, such as "y ~ x + factor(g)".

    "y ~ x | firm + industry^year" absorbs effects, and "y ~ x | firm | price ~ cost" adds instruments.

    data : a pandas, Polars, Arrow or Dask table, a dict of columns, a Polars LazyFrame, or the path of
        CSV, TSV or Parquet files (one, a glob, a folder or a list).
    weights, cluster, by : column names. `by` may be a list, and `cluster` a list of up to three.

    The other arguments are those of `fit`.
    """
    errors, drop = choose_covariance(se, _column_names(cluster)), _drops(missing)
    keys: dict[str, Any] = {} if errors is None else dict(errors.keys)
    groups = _column_names(by) or []
    if by is not None and not groups:
        raise ValueError("by is empty. Name one column or more, or leave it out.")
    for name, column in (("weights", weights), *keys.items(), *(("by", each) for each in groups)):
        if not isinstance(column, str | None):
            raise TypeError(
                f"{name} is a {type(column).__name__}. Add it to the data, and pass the column's name."
            )
    draft = Design(formula, [], weights, list(keys.values()), with_instruments=True, by=groups)
    estimator = _least_squares(draft.terms.intercept and not draft.terms.absorbed, ridge, solver)
    plan = Plan(estimator, errors, tuple(groups), _window(window))
    plan.check(draft.terms)
    with limited(threads):
        if plan.is_many:
            return Fits(assembly.many_from_table(draft, data, plan, drop=drop))
        return Fit(assembly.from_table(draft, data, estimator, errors, drop=drop))


def _least_squares(intercept: Any, ridge: Any, solver: Any) -> LeastSquares:
    if intercept is True and solver is None and type(ridge) is float and ridge == 0:
        return PLAIN  # spares small fits the checks
    if not isinstance(intercept, bool | np.bool_):
        raise TypeError(f"intercept is {intercept!r}. Use True or False.")
    ridge = check_number("ridge", ridge, _is_a_penalty, "a finite number, 0 or more")
    if solver is not None and not isinstance(solver, Solver):
        raise TypeError(
            f"solver is {solver!r}. Pass Cholesky(), GradientDescent() or Optim(), with the parentheses."
        )
    return LeastSquares(bool(intercept), ridge, solver or PLAIN.solver)


def _window(window: Any) -> Window | None:
    return window if window is None or isinstance(window, Window) else Window(check_count("window", window))


def _key_names(by: Any, keys: list[Any]) -> tuple[str, ...]:
    """Their own, if they have distinct ones."""
    names = tuple(name for key in keys for name in series_name(key) or ())
    if is_frame(by):
        names = tuple(Frame(by).names)
    if len(set(names)) == len(keys):
        return names
    return ("group",) if len(keys) == 1 else tuple(f"group{place + 1}" for place in range(len(keys)))


def _is_a_penalty(number: float) -> bool:
    return 0 <= number < math.inf


def _column_names(cluster: Any) -> list[Any] | None:
    if cluster is None:
        return None
    is_a_list = isinstance(cluster, list | tuple) and all(isinstance(name, str) for name in cluster)
    return list(dict.fromkeys(cluster)) if is_a_list else [cluster]


def _drops(missing: Any) -> bool:
    if missing not in ("raise", "drop"):
        raise ValueError(f'missing is {missing!r}. Use "raise" or "drop".')
    return missing == "drop"
