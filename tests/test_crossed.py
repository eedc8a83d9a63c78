"""Each feature gives one answer from every stream and at any thread count, however the rows are cut up."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg
from fastreg.absorb import cells
from fastreg.data import source
from fastreg.readers import streams
from fastreg.readers.files import parquet_file, records
from fastreg.sources import modelled

pytestmark = pytest.mark.filterwarnings("ignore:Of .* groups")
ROWS = 6000
MODELS = {
    "plain": ("y ~ a + b", {}),
    "factors": ("y ~ a * region + b", {"se": "HC3"}),
    "splines": ("y ~ ns(a, 4) + bs(b, 5) + cut(z, 3)", {"subset": "day > 3"}),
    "few levels": ("y ~ a + b | region + day", {"cluster": "region"}),
    "many levels": ("y ~ a + b | shop + customer + day", {"se": "HC1"}),
    "instruments": ("y ~ b | shop | a ~ z", {"cluster": ["shop", "day"]}),
    "Newey-West": ("y ~ a + b", {"se": fastreg.NeweyWest(3)}),
    "Driscoll-Kraay": ("y ~ a + b | shop", {"se": fastreg.DriscollKraay(3, "day")}),
    "small groups": ("y ~ a + b", {"by": "shop"}),
    "large groups": ("y ~ a + b + I(z > 0)", {"by": "region", "se": "HC2"}),
    "late groups": ("y ~ a + b", {"by": ["day", "region"], "se": "HC1"}),
    "folds": ("y ~ a + b + region", {"folds": 5, "cluster": "shop"}),
    "lasso": ("y ~ a + b + z + region", {"penalty": fastreg.Lasso()}),
}
each_model = pytest.mark.parametrize("model", MODELS)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    shop, z = (300 * rng.random(ROWS) ** 3).astype(int), rng.normal(size=ROWS)
    frame = pd.DataFrame(
        {
            "a": z + rng.normal(size=ROWS),
            "b": rng.lognormal(size=ROWS),
            "z": z,
            "w": rng.integers(0, 20, ROWS) / 4,
            "region": rng.choice(["north", "south", "the far east"], ROWS),
            "shop": [f"shop {'x' * (code % 9)}{code}" for code in shop],
            "customer": rng.integers(10**18, 2 * 10**18, 900)[rng.integers(0, 900, ROWS)],
            "day": np.arange(ROWS) // 150,
        }
    )
    frame["y"] = frame.a + frame.b + np.sin(shop) + rng.normal(size=ROWS)
    return frame.assign(**{name: frame[name].mask(rng.random(ROWS) < 0.02) for name in ("b", "shop")})


def cut_finely(monkeypatch):
    """Into several pieces, each of several batches."""
    monkeypatch.setattr(source, "ONE_BATCH", 1)
    monkeypatch.setattr(modelled, "_batch_sizes", lambda _: (1, 1))
    monkeypatch.setattr(records, "SAMPLE_BYTES", 1 << 17)
    monkeypatch.setattr(records, "BLOCK_BYTES", 1 << 17)
    monkeypatch.setattr(parquet_file, "PIECE_BYTES", 1 << 16)
    monkeypatch.setattr(streams, "_LAZY_VALUES", 1 << 13)
    monkeypatch.setattr(cells, "_LEAST_TABLED", 500)
    monkeypatch.setattr(cells, "_LEAST_HASHED", 500)


def results(model, table, **more):
    formula, options = MODELS[model]
    fit = fastreg.lm(formula, table, weights="w", **options, **more)
    cv = getattr(fit, "cv", None)
    return np.hstack([np.ravel(part) for part in (fit.nobs, fit.params, fit.stderr, fit.r2, *(cv or ()))])


def stream(kind, data, folder):
    if kind == "dask":
        return dd.from_pandas(data, npartitions=10)
    if kind == "lazy":
        return pl.from_pandas(data).lazy()
    getattr(pl.from_pandas(data), f"write_{kind}")(path := folder / f"data.{kind}")
    return path


@pytest.mark.parametrize("kind", ["csv", "parquet", "lazy", "dask"])
@each_model
def test_streams(model, kind, data, tmp_path, monkeypatch):
    expected = results(model, data)
    cut_finely(monkeypatch)
    assert_allclose(results(model, stream(kind, data, tmp_path)), expected, rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("kind", ["memory", "parquet"])
@each_model
def test_threads(model, kind, data, tmp_path, monkeypatch):
    cut_finely(monkeypatch)
    table = data if kind == "memory" else stream(kind, data, tmp_path)
    assert_array_equal(results(model, table, threads=5), results(model, table, threads=1))
