from functools import lru_cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastreg

each = pytest.mark.parametrize
COLUMNS = [f"x{j}" for j in range(10)]
FORMULA = f"y ~ {' + '.join(COLUMNS)}"
# The formula's extra terms, then the options, for fastreg, statsmodels and pyfixest.
MODELS = {
    "numeric": (("", {}), ("", {}), ("", {"vcov": "iid"})),
    "30-level factor": ((" + g", {}), (" + g", {}), (" | g", {"vcov": "iid"})),
    "HC3": (("", {"se": "HC3"}), ("", {"cov_type": "HC3"}), ("", {"vcov": "HC3"})),
    "1,000 clusters": (
        ("", {"cluster": "site"}),
        ("", {"cov_type": "cluster"}),
        ("", {"vcov": {"CRV1": "site"}}),
    ),
}


@lru_cache(1)
def table(rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.normal(size=rows) for name in COLUMNS})
    labels = pd.Series([f"group {j}" for j in range(min(30, rows // 8))])
    groups = labels.take(rng.integers(0, len(labels), rows)).array
    return frame.assign(
        y=frame.sum(axis=1) + rng.normal(size=rows), g=groups, site=rng.integers(0, 1000, rows)
    )


def contender(name, model, frame, formula=FORMULA):
    extra, options = MODELS[model][{"statsmodels": 1, "pyfixest": 2}.get(name, 0)]
    if name == "statsmodels":
        smf = pytest.importorskip("statsmodels.formula.api")
        groups = {"cov_kwds": {"groups": frame.site}} if "clusters" in model else {}
        return lambda: smf.ols(formula + extra, frame).fit(**options, **groups).bse
    if name == "pyfixest":
        pf = pytest.importorskip("pyfixest")
        return lambda: pf.feols(formula + extra, frame, **options).se()
    data = pl.from_pandas(frame) if "Polars" in name else pa.table(frame) if "Arrow" in name else frame
    return lambda: fastreg.lm(formula + extra, data, **options).stderr


@each("name", ["fastreg", "fastreg on Polars", "fastreg on Arrow", "statsmodels", "pyfixest"])
@each("model", MODELS)
def test_lm(race, model, name):
    """A pandas frame of 1,000,000 x 10, through to the standard errors"""
    race(model, name, contender(name, model, table(1_000_000)))


@each("name", ["fastreg", "statsmodels"])
@each("model", MODELS)
def test_small_lm(race, model, name):
    """The same on 32 rows"""
    race(model, name, contender(name, model, table(32)))


@each("model", MODELS)
def test_large_lm(race, model):
    """The same on 10,000,000 rows"""
    race(model, "fastreg", contender("fastreg", model, table(10_000_000)))


@each("name", ["fastreg", "fastreg on the frame", "NumPy X @ b + c", "frame[names] @ coef"])
@each("rows", [10_000_000, 1_000_000, 100])
def test_predict(race, rows, name):
    """Predictions from 10 columns"""
    frame = table(rows)
    X = np.ascontiguousarray(frame[COLUMNS])
    fit, new = (fastreg.lm(FORMULA, frame), frame) if "frame" in name else (fastreg.fit(X, frame.y), X)
    b, c = fit.coef, fit.intercept
    peers = {"NumPy X @ b + c": lambda: X @ b + c, "frame[names] @ coef": lambda: frame[COLUMNS] @ b}
    race(f"{rows:,} rows", name, peers.get(name, lambda: fit.predict(new)))
