"""The public path from data to a Fit: open a source, measure its moments, factor them, and solve."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from numbers import Number
from typing import Any

import numpy as np

from fastreg.data.encoder import Encoder
from fastreg.data.passes import repeatable
from fastreg.data.source import Source
from fastreg.estimators.estimate import Estimator
from fastreg.estimators.lasso import ElasticNet, Lasso
from fastreg.estimators.least_squares import PLAIN, LeastSquares
from fastreg.estimators.solvers.cholesky import Solver
from fastreg.formula.design import Design
from fastreg.inference.choice import Errors, choose_covariance
from fastreg.inference.clustered import Clustered
from fastreg.inference.covariance import CovarianceEstimator
from fastreg.readers.frames import Frame, is_frame
from fastreg.results import assembly
from fastreg.results.fit import Fit
from fastreg.results.fits import Fits
from fastreg.results.many import fit_many, key_roles
from fastreg.results.moments import Moments, parts_of
from fastreg.results.panels import fit_panel
from fastreg.results.plan import Plan
from fastreg.sources.array_encoder import ArrayEncoder
from fastreg.sources.dispatch import open_arrays, required, separate_keys
from fastreg.sources.encoders import FormulaEncoder
from fastreg.sources.matrices import series_name
from fastreg.sources.modelled import with_design
from fastreg.sums.folds import MAX_FOLDS, Folds
from fastreg.sums.precision import measure
from fastreg.sums.windows import Window
from fastreg.support.checks import check_count, check_missing, check_number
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
    penalty: Lasso | None = None,
    folds: Any = None,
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
    penalty : Lasso(...), for the lasso or the elastic net.
    folds : a number of folds, or each row's fold, for cross-validation. A lasso with no alpha has ten.
    threads : the most threads to use. The result does not depend on it.
    """
    estimator = _estimator(intercept, ridge, solver, penalty)
    errors = choose_covariance(se, None if cluster is None else separate_keys(cluster))
    keys, plan = {} if errors is None else dict(errors.keys), Plan(estimator, errors)
    if not (by is None and window is None and penalty is None and folds is None):
        groups = [] if by is None else separate_keys(by)
        plan = Plan(
            estimator, errors, _key_names(by, groups), _window(window), _folds(folds, penalty, errors)
        )
        plan.check()
        keys |= dict(zip(key_roles(len(groups)), groups, strict=True))
        if plan.folds is not None and plan.folds.number is None:
            keys["folds"] = folds
    source = open_arrays(X, required(y), weights, keys, check_missing(missing))
    encoder = ArrayEncoder(source.schema)
    if errors is not None:
        source = repeatable(source)
    with limited(threads):
        return _fitted(encoder, source, plan)


def moments(
    X: Any, y: Any, *, weights: Any = None, missing: str = "raise", threads: int | None = None
) -> Moments:
    """The sums that least squares needs, in one pass. The arguments are those of `fit`."""
    source = open_arrays(X, required(y), weights, None, check_missing(missing))
    with limited(threads):
        return Moments(ArrayEncoder(source.schema), measure(source))


def solve(
    moments: Moments,
    *,
    intercept: bool | None = None,
    ridge: float = 0.0,
    solver: Solver | None = None,
    penalty: Lasso | None = None,
) -> Fit:
    """Fit from moments alone.

    The arguments are those of `fit`, but a formula's moments keep its intercept.
    """
    if not isinstance(moments, Moments):
        raise TypeError(f"moments is a {type(moments).__name__}. Pass moments(X, y), or a Fit's .moments.")
    encoder, sums = parts_of(moments)
    encoder.require_plain_sums()
    estimator = _estimator(
        encoder.intercept is not False if intercept is None else intercept, ridge, solver, penalty
    )
    if penalty is not None and penalty.alpha is None:
        raise ValueError("Moments have no folds to choose alpha by. Give Lasso(alpha), or use fit or lm.")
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
    subset: str | None = None,
    ridge: float = 0.0,
    solver: Solver | None = None,
    missing: str = "drop",
    se: Errors = None,
    cluster: str | Sequence[str] | None = None,
    by: str | Sequence[str] | None = None,
    window: int | Window | None = None,
    penalty: Lasso | None = None,
    folds: Any = None,
    threads: int | None = None,
) -> Any:
    """Fit an R formula, such as "y ~ x + factor(g)".

    "y ~ x | firm + industry^year" absorbs effects, and "y ~ x | firm | price ~ cost" adds instruments.

    data : a pandas, Polars, Arrow or Dask table, a dict of columns, a Polars LazyFrame, or the path of
        CSV, TSV or Parquet files (one, a glob, a folder or a list), a Csv, or any Arrow stream.
    weights, subset : expressions, such as "1/hours" and "year >= 2000". A column of that very name wins.
    cluster, by : column names. `by` may be a list, and `cluster` a list of up to three.

    The other arguments are those of `fit`.
    """
    errors, drop = choose_covariance(se, _column_names(cluster)), check_missing(missing)
    keys: dict[str, Any] = {} if errors is None else dict(errors.keys)
    groups, dealt = _column_names(by) or [], _folds(folds, penalty, errors)
    if dealt is not None and dealt.number is None:
        keys["folds"] = folds
    if by is not None and not groups:
        raise ValueError("by is empty. Name one column or more, or leave it out.")
    for name, column in (
        ("weights", weights),
        ("subset", subset),
        *keys.items(),
        *(("by", each) for each in groups),
    ):
        if not isinstance(column, str | None):
            raise TypeError(
                f"{name} is a {type(column).__name__}. Add it to the data, and pass the column's name."
            )
    draft = Design(
        formula,
        [],
        weights,
        list(keys.values()),
        with_instruments=True,
        by=groups,
        subset=subset,
        folds=keys.get("folds"),
    )
    estimator = _estimator(draft.terms.intercept and not draft.terms.absorbed, ridge, solver, penalty)
    plan = Plan(estimator, errors, tuple(groups), _window(window), dealt)
    plan.check(draft.terms)
    again = errors is not None or bool(draft.terms.absorbed)
    with limited(threads):
        return with_design(draft, data, partial(_formula_fitted, plan), drop=drop, again=again)


def _formula_fitted(plan: Plan, design: Design, source: Source) -> Fit | Fits:
    is_panel = design.terms.absorbed or design.terms.is_instrumented
    result = (
        Fit(fit_panel(design, source, plan)) if is_panel else _fitted(FormulaEncoder(design), source, plan)
    )
    design.warn_of_slips()
    return result


def _fitted(encoder: Encoder, source: Source, plan: Plan) -> Fit | Fits:
    if plan.by or plan.window:
        return Fits(fit_many(encoder, source, plan))
    if plan.folds is not None:
        return Fit(assembly.cross_validated(encoder, source, plan))
    return Fit(assembly.from_sums(encoder, measure(source), plan.estimator, plan.errors, source))


def _estimator(intercept: Any, ridge: Any, solver: Any, penalty: Any) -> Estimator:
    if intercept is True and solver is penalty is None and type(ridge) is float and ridge == 0:
        return PLAIN  # spares small fits the checks
    if not isinstance(intercept, bool | np.bool_):
        raise TypeError(f"intercept is {intercept!r}. Use True or False.")
    ridge = check_number("ridge", ridge, _is_a_penalty, "a finite number, 0 or more")
    if solver is not None and not isinstance(solver, Solver):
        raise TypeError(
            f"solver is {solver!r}. Pass Cholesky(), GradientDescent() or Optim(), with the parentheses."
        )
    if penalty is None:
        return LeastSquares(bool(intercept), ridge, solver or PLAIN.solver)
    if not isinstance(penalty, Lasso):
        raise TypeError(f"penalty is {penalty!r}. Pass fastreg.Lasso(), with the parentheses, or use ridge=.")
    if ridge or solver:
        option = "ridge" if ridge else "solver"
        raise ValueError(f"{option} cannot be used with penalty. Leave it out; l1_ratio mixes in a ridge.")
    return ElasticNet(bool(intercept), penalty)


def _folds(folds: Any, penalty: Any, errors: CovarianceEstimator | None) -> Folds | None:
    if folds is None and not (isinstance(penalty, Lasso) and penalty.alpha is None):
        return None
    if hasattr(folds, "get_n_splits"):
        raise TypeError("folds is a splitter. Give a number, or each row's fold, or use fastreg.sklearn.")
    if folds is not None and not isinstance(folds, Number):
        return Folds(None)
    wanted = f"a whole number from 2 to {MAX_FOLDS:,}, or each row's fold"
    count = check_number(
        "folds", 10 if folds is None else folds, lambda n: 2 <= n <= MAX_FOLDS and n % 1 == 0, wanted
    )
    return Folds(int(count), isinstance(errors, Clustered))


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
