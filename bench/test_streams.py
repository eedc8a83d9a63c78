import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf

import fastreg
from bench.measure import process_memory
from bench.peers import shape, standard
from bench.test_lm import COLUMNS, FORMULA, table

each = pytest.mark.parametrize
ROWS = 1_400_000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A 300 MB CSV, the same rows as Parquet, both ten times over, and the CSV as R would write it."""
    folder = tmp_path_factory.mktemp("files")
    frame = pl.from_pandas(table(ROWS))
    frame.write_csv(folder / "labelled.csv", quote_style="non_numeric")
    frame = frame.select("y", *COLUMNS)
    frame.write_csv(folder / "data.csv")
    frame.write_parquet(folder / "data.parquet")
    pl.concat([frame] * 10, rechunk=False).write_csv(folder / "tenfold.csv")
    pl.concat([frame] * 10, rechunk=False).write_parquet(folder / "tenfold.parquet")
    frame.head(100).write_csv(folder / "small.csv")
    yield folder
    for path in folder.iterdir():
        path.unlink()


def described(path):
    return f"{path.name}, {path.stat().st_size / 1e6:,.2f} MB"


@each("name", ["fastreg", "Polars, only reading", "pandas and statsmodels"])
@each("file", ["data.csv", "labelled.csv", "data.parquet", "small.csv", "tenfold.csv", "tenfold.parquet"])
def test_files(race, folder, file, name):
    """Files, through to the standard errors (peak MB is a whole process for fastreg)"""
    path, kind = folder / file, file.partition(".")[2]
    formula = FORMULA + " + g" * ("labelled" in file)
    if name == "fastreg":
        script = f"import fastreg; fastreg.lm({formula!r}, {str(path)!r}).stderr"
        race(
            described(path),
            name,
            lambda: fastreg.lm(formula, path).stderr,
            memory=lambda: process_memory(script),
        )
    elif "Polars" in name:
        race(described(path), name, lambda: getattr(pl, f"read_{kind}")(path).height)
    elif "tenfold" not in file:
        race(described(path), name, lambda: smf.ols(formula, getattr(pd, f"read_{kind}")(path)).fit().bse)


@each("name", ["fastreg", "pandas and statsmodels"])
@each("command", ["fit", "predict"])
@each("file", ["data.csv", "small.csv"])
def test_command_line(race, folder, file, command, name):
    """The command line, beside a script"""
    path, saved = str(folder / file), str(folder / "model")
    script = f"import pandas as pd, statsmodels.api as sm\ndata = pd.read_csv({path!r})\n"
    if name == "fastreg":
        fastreg.lm(FORMULA, table(100)).save(saved)
        arguments = ["-m", "fastreg", command, *((path, FORMULA) if command == "fit" else (saved, path))]
    elif command == "fit":
        arguments = ["-c", f"{script}print(sm.OLS.from_formula({FORMULA!r}, data).fit().summary())"]
    else:
        script += f"fit = sm.OLS.from_formula({FORMULA!r}, data[:100]).fit()\n"
        arguments = ["-c", f"{script}print(fit.predict(data).to_csv(index=False))"]
    run = lambda: subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)  # noqa: E731
    race(f"{command}, {file}", name, run, memory=lambda: None)


@each("name", ["fastreg", "fastreg, without Dask", "dask.array.linalg.lstsq"])
@each(("columns", "parts", "rows"), [(10, 8, None), (10, 40, None), (100, 8, None), (10, 2, 1000)])
def test_dask(race, columns, parts, rows, name):
    """Dask arrays in memory, on its threaded scheduler"""
    X, y, exact = standard(columns)
    X, y, exact = X[:rows], y[:rows], None if rows else exact
    if "without" in name:
        race(f"{shape(X)} in {parts} parts", name, lambda: fastreg.fit(X, y).params, exact)
        return
    A = X if name == "fastreg" else np.column_stack([np.ones(len(X)), X])
    height = -(-len(X) // parts)
    A, b = (
        da.from_array(A, (height, -1), name=False).persist(),
        da.from_array(y, height, name=False).persist(),
    )
    run = (
        (lambda: fastreg.fit(A, b).params)
        if name == "fastreg"
        else lambda: da.linalg.lstsq(A, b)[0].compute()
    )
    race(f"{shape(X)} in {parts} parts", name, run, exact)


@each("name", ["fastreg", "compute, then statsmodels"])
def test_dask_frame(race, name):
    """A Dask frame of 1,400,000 x 10 with a factor"""
    frame, formula = dd.from_pandas(table(ROWS), npartitions=8).persist(), f"{FORMULA} + g"
    ours, theirs = (
        lambda: fastreg.lm(formula, frame).stderr,
        lambda: smf.ols(formula, frame.compute()).fit().bse,
    )
    race("8 parts", name, ours if name == "fastreg" else theirs)


@each("name", ["fastreg", "Polars, only reading"])
def test_tiny_files(race, tmp_path, name):
    """3,000 CSV files of 20 rows"""
    data = pl.DataFrame(np.random.default_rng(0).normal(size=(60_000, 3)), schema=["a", "b", "y"])
    for number, part in enumerate(data.iter_slices(20)):
        part.write_csv(tmp_path / f"{number}.csv")
    runs = {
        "fastreg": lambda: fastreg.lm("y ~ .", tmp_path),
        "Polars, only reading": lambda: pl.read_csv(tmp_path / "*.csv"),
    }
    race("3,000 x 20 rows", name, runs[name])
