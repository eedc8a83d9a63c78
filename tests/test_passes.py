"""A later pass that meets other rows is an error."""

import itertools

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import fastreg
from fastreg.estimators.least_squares import LeastSquares

rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.normal(size=400), "y": rng.normal(size=400), "g": list("abcde") * 80})
CHANGES = {
    "cut short": lambda frame: frame[:300],
    "one value": lambda frame: frame.assign(y=frame.y.where(frame.index != 7, 0.5)),
    "one column reordered": lambda frame: frame.assign(y=frame.y.to_numpy()[::-1]),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("options", [{"se": "HC1"}, {"cluster": "g"}], ids=str)
def test_a_file_that_changes_between_the_passes(change, options, tmp_path, monkeypatch):
    path, estimate = tmp_path / "data.csv", LeastSquares.estimate

    def estimate_and_rewrite(*arguments):
        CHANGES[change](DATA).to_csv(path, index=False)
        return estimate(*arguments)

    DATA.to_csv(path, index=False)
    monkeypatch.setattr(LeastSquares, "estimate", estimate_and_rewrite)
    with pytest.raises(ValueError, match="changed while it was fitted"):
        fastreg.lm("y ~ x", path, **options)


@pytest.mark.parametrize(
    ("formula", "options"), [("y ~ x", {"se": "HC1"}), ("y ~ scale(x)", {}), ("y ~ poly(x, 2)", {})]
)
def test_a_random_query(formula, options):
    query = pl.from_pandas(DATA).lazy().select(pl.all().sample(200, seed=None))
    with pytest.raises(ValueError, match="collect a query first"):
        fastreg.lm(formula, query, **options)


def test_random_dask_partitions():
    draws = itertools.count()
    frame = dd.from_pandas(DATA, npartitions=3).map_partitions(
        lambda part: part.assign(y=part.y + next(draws))
    )
    X = da.from_array(DATA.x.to_numpy(), 100).map_blocks(lambda block: block + next(draws))
    with pytest.raises(ValueError, match="other values in 'y'"):
        fastreg.lm("y ~ x", frame, se="HC1")
    with pytest.raises(ValueError, match="other values in 'x1'"):
        fastreg.fit(X, DATA.y.to_numpy(), se="HC1")


def test_the_same_rows_in_another_order_are_no_change():
    query = pl.from_pandas(DATA).lazy().sort(pl.int_range(pl.len()).shuffle())
    assert_allclose(fastreg.lm("y ~ x", query, cluster="g").cov, fastreg.lm("y ~ x", DATA, cluster="g").cov)
