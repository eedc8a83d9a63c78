import gzip
import io
import os
import sys
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import fastreg
from fastreg.readers.files import records
from tests.exact import problem

FORMULA = "y ~ poly(a, 2) + b * g + factor(n)"
OPTIONS = [{}, {"weights": "w", "se": "HC3"}, {"cluster": "site"}]


@pytest.fixture(scope="module")
def data():
    rng, rows = np.random.default_rng(0), 30_000
    columns = {name: rng.uniform(1, 2, rows) for name in ("y", "a", "b", "w")}
    frame = pd.DataFrame(
        columns | {"g": rng.choice(["m", "n"], rows), "n": rng.choice([2, 10, 100_000], rows)}
    )
    frame["site"] = [f"s{number}" for number in rng.integers(0, 40, rows)]
    frame.loc[rows - 9 :, "g"] = "a late one"
    frame.loc[::101, "b"] = np.nan
    return frame


@pytest.fixture(scope="module")
def folder(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    data.to_csv(folder / "plain.csv", index=False)
    data.to_csv(folder / "tabs.tsv", index=False, sep="\t", na_rep="NA")
    data.to_parquet(folder / "plain.parquet", row_group_size=7000)
    (folder / "plain.csv.gz").write_bytes(gzip.compress((folder / "plain.csv").read_bytes(), 1))
    saved = data.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n", na_rep="#N/A")
    (folder / "excel.csv").write_bytes(
        ("\ufeffSurvey\r\n;;;\r\n" + saved.replace(";", " ; ") + "\r\n").encode()
    )
    (folder / "parts").mkdir()
    for index, start in enumerate(range(0, len(data), 11_000)):
        data[start:][:11_000].iloc[:, :: (-1) ** index].to_csv(folder / "parts" / f"{index}.csv", index=False)
    return folder


def assert_same(fit, expected):
    assert (fit.names, fit.nobs, fit.moments.dropped) == (
        expected.names,
        expected.nobs,
        expected.moments.dropped,
    )
    assert_allclose(fit.params, expected.params, rtol=1e-9)
    assert_allclose(fit.stderr, expected.stderr, rtol=1e-9)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize(
    "name",
    ["plain.csv", "tabs.tsv", "plain.csv.gz", "excel.csv", "plain.parquet", "parts", "parts/*.csv", "lazy"],
)
def test_files_give_the_fit_in_memory(name, options, data, folder, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_BYTES", 1 << 19)
    source = pl.scan_csv(folder / "plain.csv") if name == "lazy" else folder / name
    fit, expected = fastreg.lm(FORMULA, source, **options), fastreg.lm(FORMULA, data, **options)
    assert_same(fit, expected)
    assert_allclose(fit.residuals(source), expected.residuals(data), atol=1e-10)


def test_a_stray_word_is_an_error_unless_the_column_is_a_factor(tmp_path):
    path = tmp_path / "stray.csv"
    path.write_text("y,x\n" + "1,1\n2,2\n4,1\n" * 50_000 + "3,two\n")
    with pytest.raises(ValueError, match=r"stray.csv, line 150002, column 'x': 'two'"):
        fastreg.lm("y ~ x", path)
    fit = fastreg.lm("y ~ factor(x)", path)
    assert fit.by_name == pytest.approx({"(Intercept)": 2.5, "factor(x)2": -0.5, "factor(x)two": 0.5})
    assert fit.predict(path)[-1] == pytest.approx(3)


@pytest.mark.parametrize(("formula", "names"), [("y ~ .", ("x", "site")), ("y ~ . - site", ("x",))])
def test_a_numeric_cluster_column_under_a_dot_stays_numeric(formula, names, tmp_path):
    (tmp_path / "data.csv").write_text("y,x,site\n1,1,1\n3,2,1\n2,5,2\n7,3,2\n4,4,3\n9,8,3\n")
    assert fastreg.lm(formula, tmp_path / "data.csv", cluster="site").names[1:] == names


def test_errors_name_the_line(tmp_path):
    path = tmp_path / "bad.csv"
    path.write_text("y,x,w\n1,1,1\n\n2,3,1\n3,4,-2\n")
    with pytest.raises(ValueError, match=r"'w' is -2 in .*bad.csv, line 5"):
        fastreg.lm("y ~ x", path, weights="w")
    path.write_text("name,x,y\na,1,2\nb,2,5\nc,3,5\nTotal,6,12\n")
    with pytest.raises(ValueError, match=r"line 5: .* total"):
        fastreg.lm("y ~ x", path)
    path.write_text("y,x\n")
    with pytest.raises(ValueError, match="no rows"):
        fastreg.lm("y ~ x", path)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(terminal, folder, monkeypatch):
    import tqdm

    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(
        tqdm, "tqdm", partial(lambda bar, **options: bar(**options | {"delay": 0}), tqdm.tqdm)
    )
    fastreg.lm("y ~ a", folder / "plain.csv")
    assert ("%|" in screen.getvalue()) == terminal


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_dask_frames(options, data, client):
    frame = dd.from_pandas(data, npartitions=11)
    fit, expected = fastreg.lm(FORMULA, frame, **options), fastreg.lm(FORMULA, data, **options)
    assert_same(fit, expected)
    assert_allclose(fit.predict(frame), expected.predict(data))
    columns = frame[["a", "w"]]
    assert_same(fastreg.fit(columns, frame.y), fastreg.fit(data[["a", "w"]], data.y))


@pytest.mark.parametrize("scramble", ["shuffle", "merge"])
def test_a_frame_shuffled_between_workers(scramble, data, client):
    plain = data.dropna().assign(id=lambda frame: frame.index)
    frame = dd.from_pandas(plain, npartitions=4)
    frame = frame.shuffle("id") if scramble == "shuffle" else frame.merge(frame[["id"]], on="id")
    fit = fastreg.fit(frame[["a", "b"]], frame.y, cluster=frame.site)
    assert_same(fit, fastreg.fit(plain[["a", "b"]], plain.y, cluster=plain.site))
    with pytest.raises(ValueError, match="Collect the whole frame first"):
        fit.predict(frame)
    with pytest.raises(ValueError, match="Collect the whole frame first"):
        fastreg.fit(frame[["a", "b"]].values, frame.y.values)
    kept = frame.persist()
    assert_allclose(fit.predict(kept), fit.predict(kept.compute()))
    assert_allclose(fastreg.fit(kept[["a", "b"]].values, kept.y.values).params, fit.params)


def test_dask_arrays_with_unlike_chunks(client):
    X, Y = problem(50_000, 5, responses=2)
    w, groups = np.linspace(1, 2, len(X)), np.arange(len(X)) % 30
    lazy = da.from_array(X, (4000, 2)), da.from_array(Y, (7000, 1))
    fit = fastreg.fit(*lazy, weights=w, cluster=da.from_array(groups, 9000))
    assert_same(fit, fastreg.fit(X, Y, weights=w, cluster=groups))
    assert_allclose(fit.predict(lazy[0]), fit.predict(X))
    assert_allclose(fastreg.cost(fit.params, *lazy), fastreg.cost(fit.params, X, Y))
    kept = lazy[0][:, 0] > 0
    assert fastreg.fit(lazy[0][kept], lazy[1][kept]).nobs == (X[:, 0] > 0).sum()
    X[43_210, 2] = np.nan
    with pytest.raises(ValueError, match=r"X\[43210, 2\]"):
        fastreg.fit(da.from_array(X, 4000), Y)


def die_once(block, marker, block_id=None):
    if block_id[0] == 17 and not marker.exists():
        marker.touch()
        os._exit(1)
    return block


def test_losing_a_worker_changes_nothing(client, tmp_path):
    X, y = problem(100_000, 4)
    lazy = da.from_array(X, (4000, 4)).map_blocks(die_once, tmp_path / "died", meta=X[:0])
    interrupted = fastreg.fit(lazy, y)
    assert (tmp_path / "died").exists()
    assert_array_equal(interrupted.cov, fastreg.fit(lazy, y).cov)
    assert_same(interrupted, fastreg.fit(X, y))
