"""Every kind of source gives the same fit and predictions, in any order of rows and columns."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import xarray as xr
from numpy.testing import assert_allclose

import fastreg

PREDICTORS = ["a", "b", "c"]


def written(frame, path):
    if path.suffix == ".csv":
        frame.to_csv(path, index=False)
    else:
        frame.to_parquet(path, index=False, row_group_size=40)
    return path


TABLES = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.Table.from_pandas(frame, preserve_index=False),
    "dict of lists": lambda frame: frame.to_dict("list"),
    "dict of series": dict,
    "records": lambda frame: frame.to_records(index=False),
    "dataset": lambda frame: frame.to_xarray(),
    "dask dataset": lambda frame: frame.to_xarray().chunk(50),
    "dask frame": lambda frame: dd.from_pandas(frame, npartitions=3, sort=False),
}
STREAMS = {
    "lazy": lambda frame, _: pl.from_pandas(frame).lazy(),
    "csv": lambda frame, folder: written(frame, folder / "data.csv"),
    "parquet": lambda frame, folder: written(frame, folder / "data.parquet"),
    "scan_csv": lambda frame, folder: pl.scan_csv(written(frame, folder / "data.csv")),
    "scan_parquet": lambda frame, folder: pl.scan_parquet(written(frame, folder / "data.parquet")),
}
NAMED = TABLES | {
    "data array": lambda frame: xr.DataArray(frame, dims=("row", "column")),
    "transposed": lambda frame: xr.DataArray(frame, dims=("row", "column")).T,
    "dask data array": lambda frame: xr.DataArray(frame, dims=("row", "column")).chunk(row=50, column=2),
}
UNNAMED = {
    "numpy": lambda frame: frame.to_numpy(),
    "dask array": lambda frame: da.from_array(frame.to_numpy(), (50, 2)),
}
COLUMNS = [
    lambda series: series,
    lambda series: series.to_numpy(),
    lambda series: series.tolist(),
    pl.from_pandas,
    pa.array,
    lambda series: xr.DataArray(series, dims="row"),
    lambda series: da.from_array(series.to_numpy(), 37),
    lambda series: dd.from_pandas(series, npartitions=2, sort=False),
]


@pytest.fixture(params=range(3))
def case(request):
    """Data with its rows and columns permuted, statsmodels' fit to it in its first order, and a generator."""
    rng = np.random.default_rng(request.param)
    rows = rng.integers(60, 200)
    data = pd.DataFrame({"a": rng.normal(size=rows), "b": rng.integers(-9, 9, rows), "c": rng.random(rows)})
    data["y"] = data @ [1, 2, 3] + rng.normal(size=rows)
    data["w"], groups = rng.uniform(1, 3, rows), rng.integers(0, 9, rows)
    data["site"] = [f"s{group}" for group in groups]
    model = sm.WLS(data.y, sm.add_constant(data[PREDICTORS]), data.w)
    expected = model.fit(cov_type="cluster", cov_kwds={"groups": groups})
    with dask.config.set(scheduler="threads"):
        yield data.iloc[rng.permutation(rows), rng.permutation(data.shape[1])], expected, rng


def assert_matches(fit, names, expected):
    assert_allclose(fit.params, expected.params[["const", *names]], rtol=1e-9)
    assert_allclose(fit.stderr, expected.bse[["const", *names]], rtol=1e-9)


@pytest.mark.parametrize("kind", [*TABLES, *STREAMS])
def test_a_formula(kind, case, tmp_path):
    data, expected, _ = case
    source = TABLES[kind](data) if kind in TABLES else STREAMS[kind](data, tmp_path)
    fit = fastreg.lm("y ~ a + b + c", source, weights="w", cluster="site")
    assert_matches(fit, PREDICTORS, expected)
    assert_allclose(fit.predict(source), expected.fittedvalues[data.index], atol=1e-10)
    assert_allclose(fit.residuals(source), expected.resid[data.index], atol=1e-10)


@pytest.mark.parametrize("kind", [*NAMED, *UNNAMED])
def test_arrays(kind, case):
    data, expected, rng = case
    hold, names = (NAMED | UNNAMED)[kind], rng.permutation(PREDICTORS).tolist()
    y, w, site = (COLUMNS[rng.integers(len(COLUMNS))](data[name]) for name in ("y", "w", "site"))
    if kind == "transposed":
        y = xr.DataArray(data.y, dims="row")  # which tells that X has its rows second
    fit = fastreg.fit(hold(data[names]), y, weights=w, cluster=site)
    assert_matches(fit, names, expected)
    new = hold(data[names[::-1] if kind in NAMED else names])
    assert_allclose(fit.predict(new), expected.fittedvalues[data.index], atol=1e-10)
    assert_allclose(fit.residuals(new, y), expected.resid[data.index], atol=1e-10)
