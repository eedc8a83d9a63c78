"""Each feature through each interface, on one untidy table, beside the peers that have that feature."""

import subprocess
import sys
import tempfile
from functools import cache, lru_cache, partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from sklearn import linear_model

import fastreg
from bench.r import Fixest, has_fixest

pf = pytest.importorskip("pyfixest")
pds = pytest.importorskip("polars_ds")
each = pytest.mark.parametrize
XS = ["a", "b", "c", "d"]
PLAIN = "y ~ a + b + c + d"
MODELS = {
    "weights": (PLAIN, {"weights": "w"}),
    "factor": (f"{PLAIN} + region", {}),
    "spline": ("y ~ bs(a, 6) + b + c + d", {}),
    "effects": (f"{PLAIN} | shop + day", {}),
    "effects of huge IDs": (f"{PLAIN} | customer", {"weights": "w"}),
    "instruments": ("y ~ b + c + d | a ~ z", {}),
    "HC3": (PLAIN, {"se": "HC3"}),
    "clusters": (PLAIN, {"cluster": "shop"}),
    "two-way clusters": (PLAIN, {"cluster": ["shop", "day"]}),
    "Newey-West": (PLAIN, {"se": fastreg.NeweyWest(4)}),
    "Driscoll-Kraay": (PLAIN, {"se": fastreg.DriscollKraay(4, "day")}),
    "groups": (PLAIN, {"by": "shop"}),
    "windows": (PLAIN, {"by": "region", "window": 60}),
    "lasso": (PLAIN, {"penalty": fastreg.Lasso()}),
    "update": (f"{PLAIN} + region", {}),
    "predict": (f"{PLAIN} + region", {}),
}
IN_MEMORY = ["pandas", "Polars", "Arrow"]
INTERFACES = [*IN_MEMORY, "arrays", "Dask", "Parquet", "CSV", "the command line", "the estimators"]
FLAGS = {"effects": [], "spline": [], "clusters": ["--cluster", "shop"], "groups": ["--by", "shop"]}


@lru_cache(1)
def table(rows):
    """Text keys of very unequal sizes, 19-digit IDs, four numeric types, weights, and 2% of b missing."""
    rng = np.random.default_rng(1)

    def skewed(levels):
        return (levels * rng.random(rows) ** 3).astype(int)

    def text(stem, codes):
        return pd.Series([f"{stem} {code:x}" for code in range(codes.max() + 1)]).take(codes).array

    shop, z = skewed(max(12, rows // 100)), rng.normal(size=rows)
    frame = pd.DataFrame(
        {
            "a": z + rng.normal(size=rows),
            "b": rng.lognormal(3, 1, rows),
            "c": rng.integers(0, 500, rows, np.int32),
            "d": rng.normal(size=rows).astype(np.float32),
            "z": z,
            "w": rng.uniform(0.2, 5, rows),
            "region": text("the region", skewed(min(40, rows // 100))),
            "shop": text("shop", shop),
            "customer": rng.integers(10**18, 2 * 10**18, rows // 8)[rng.integers(0, rows // 8, rows)],
            "day": np.arange(rows) * min(700, rows // 20) // rows,
        }
    )
    frame["y"] = frame[XS] @ [1, 0.1, 0.01, 0] + np.sin(shop) + rng.normal(size=rows)
    frame.loc[rng.random(rows) < 0.02, "b"] = np.nan
    return frame


@pytest.fixture(scope="module")
def data_as(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crossed")

    @cache
    def data_as(interface, rows):
        interface = "Parquet" if interface == "the command line" else interface
        frame, path = table(rows), folder / f"{rows}.{interface.lower()}"
        if interface in ("Parquet", "CSV"):
            getattr(pl.from_pandas(frame), f"write_{interface.lower()}")(path)
            return path
        if interface == "Dask":
            return dd.from_pandas(frame, npartitions=8 if rows > 10_000 else 2).persist()
        return {"Polars": pl.from_pandas, "Arrow": pa.table}.get(interface, pd.DataFrame)(frame)

    yield data_as
    for path in folder.iterdir():
        path.unlink()


def on_arrays(model, frame):
    formula, options = MODELS[model]
    if formula != PLAIN:
        return None
    X, y, options = frame[XS].to_numpy(float), frame["y"].to_numpy(), dict(options)
    for name in options.keys() & {"weights", "cluster", "by"}:
        is_pair = isinstance(options[name], list)
        options[name] = (
            [frame[key].to_numpy() for key in options[name]] if is_pair else frame[options[name]].to_numpy()
        )
    if model == "Driscoll-Kraay":
        options["se"] = fastreg.DriscollKraay(4, frame["day"].to_numpy())
    return lambda: fastreg.fit(X, y, missing="drop", **options).stderr


def ours(model, interface, data, frame):
    formula, options = MODELS[model]
    if interface == "arrays":
        return on_arrays(model, frame)
    if interface == "the estimators":
        return on_estimators(fastreg.sklearn, model, frame)
    if interface == "the command line":
        command = [sys.executable, "-m", "fastreg", "fit", data, formula, *FLAGS.get(model, ())]
        return partial(subprocess.run, command, capture_output=True, check=True) if model in FLAGS else None
    if model == "windows" and interface not in IN_MEMORY:
        return None
    if model in ("update", "predict"):
        fit = fastreg.lm(formula, frame)
        return lambda: getattr(fit, model)(data)
    return lambda: fastreg.lm(formula, data, **options).stderr


def pyfixest(model, frame):
    formula, options = MODELS[model]
    lean = {"lean": True, "copy_data": False, "store_data": False}
    vcov = {"HC3": "HC3", "clusters": {"CRV1": "shop"}, "two-way clusters": {"CRV1": "shop + day"}}
    if model in ("groups", "windows", "lasso", "predict", "Newey-West", "Driscoll-Kraay", "spline", "update"):
        return None
    errors = vcov.get(model, "iid")
    return lambda: pf.feols(
        formula, frame.copy(deep=False), errors, weights=options.get("weights"), **lean
    ).se()


def statsmodels(model, frame):
    formula = MODELS[model][0]
    if model == "predict":
        fit = smf.ols(formula, frame.head(20_000)).fit()
        return lambda: fit.predict(frame)
    if model == "weights":
        return lambda: smf.wls(formula, frame, weights=frame["w"]).fit().bse
    errors = {"Newey-West": ("HAC", {"maxlags": 4}), "HC3": ("HC3", {})}.get(model, ("nonrobust", None))
    if model not in ("factor", "spline", "HC3", "Newey-West", "update"):
        return None
    return lambda: smf.ols(formula, frame).fit(cov_type=errors[0], cov_kwds=errors[1]).bse


def polars_ds(model, frame):
    data, options = pl.from_pandas(frame), {"target": "y", "add_bias": True}
    return {
        "HC3": lambda: data.drop_nulls("b").select(pds.lin_reg_report(*XS, std_err="hc3", **options)),
        "groups": lambda: (
            data.drop_nulls("b")
            .filter(pl.len().over("shop") > 5)
            .group_by("shop")
            .agg(pds.lin_reg_report(*XS, **options))
        ),
        "windows": lambda: (
            data.drop_nulls("b")
            .filter(pl.len().over("region") > 60)
            .select(pds.rolling_lin_reg(*XS, window_size=60, **options).over("region"))
        ),
    }.get(model)


def on_estimators(module, model, frame):
    complete = frame.dropna(subset="b")
    X, y, w = complete[XS], complete["y"], complete["w"]
    return {
        "weights": lambda: module.LinearRegression().fit(X, y, w),
        "lasso": lambda: module.LassoCV(cv=10).fit(X, y),
    }.get(model)


@lru_cache(1)
def r_with(rows):
    r = Fixest(table(rows), Path(tempfile.mkdtemp()) / "column")
    r("library(splines); data$row <- seq_len(nrow(data)); 0")
    r(f"fit <- feols({MODELS['predict'][0]}, head(data, 20000)); 0")
    return r


def fixest(model, frame):
    formula, options = MODELS[model]
    errors = {
        "HC3": "'hc3'",
        "clusters": "~shop",
        "two-way clusters": "~shop + day",
        "Newey-West": "NW(4) ~ row",
        "Driscoll-Kraay": "DK(4) ~ day",
    }.get(model, "'iid'")
    if model in ("groups", "windows", "lasso") or not has_fixest():
        return None
    weights = "~w" if "weights" in options else "NULL"
    line = f"se(feols({formula}, data, {errors}, weights = {weights}))[1]"
    return partial(r_with(len(frame)), "length(predict(fit, data))" if model == "predict" else line)


PEERS = {
    "fixest": fixest,
    "pyfixest": pyfixest,
    "statsmodels": statsmodels,
    "polars-ds": polars_ds,
    "scikit-learn": partial(on_estimators, linear_model),
}


def cross(race, data_as, rows, model, name):
    frame = table(rows)
    run = PEERS[name](model, frame) if name in PEERS else ours(model, name, data_as(name, rows), frame)
    if run is None:
        pytest.skip("it does not have this feature")
    elsewhere = name in ("fixest", "the command line")
    race(
        model,
        name if name in PEERS else f"fastreg on {name}",
        run,
        memory=(lambda: None) if elsewhere else None,
    )


@pytest.mark.filterwarnings("ignore")
@each("name", [*INTERFACES, *PEERS])
@each("model", MODELS)
def test_large(race, data_as, model, name):
    """2,000,000 untidy rows. Peers have the table in memory, and for `update` they fit only the new rows."""
    cross(race, data_as, 2_000_000, model, name)


@pytest.mark.filterwarnings("ignore")
@each("name", [*INTERFACES, *PEERS])
@each("model", MODELS)
def test_small(race, data_as, model, name):
    """The same on 500 rows"""
    cross(race, data_as, 500, model, name)


@pytest.mark.filterwarnings("ignore")
@each("model", MODELS)
def test_ten_times_the_rows(race, model):
    """The same on 20,000,000 rows"""
    frame = table(20_000_000)
    race(model, "fastreg on pandas", ours(model, "pandas", frame, frame))
