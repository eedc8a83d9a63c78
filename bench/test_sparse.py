from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import fastreg
from bench.test_lm import COLUMNS, FORMULA, table

each = pytest.mark.parametrize
ROWS = 1_000_000


def with_factor(levels, rows=ROWS, rare_reference=False, declared=None):
    codes = np.random.default_rng(0).integers(int(rare_reference), levels, rows)
    codes[0] = 0
    names = [f"level {number:07}" for number in range(declared or levels)]
    return table(rows).assign(g=pd.Categorical.from_codes(codes, names))


@each("name", ["fastreg", "tabmat"])
@each("levels", [30, 300, 1000, 2000, 5000, -1000, -5000])
def test_factor(race, levels, name):
    """1,000,000 x 10 and a categorical, through to the standard errors"""
    frame = with_factor(abs(levels), rare_reference=levels < 0)
    case = f"{abs(levels):,} levels" + (", one row in the first" if levels < 0 else "")
    if name == "fastreg":
        return race(case, name, lambda: fastreg.lm(f"{FORMULA} + g", frame).stderr)
    tabmat, X, ones = pytest.importorskip("tabmat"), frame[[*COLUMNS, "g"]], np.ones(ROWS)
    race(case, name, lambda: np.linalg.inv(tabmat.from_pandas(X, drop_first=True).sandwich(ones)))


# The formula's extra terms, the options, and the levels of g.
MODELS = {
    "plain": ("", {}, 5),
    "a slope for each of 40 levels": (" + g * x0", {}, 40),
    **{kind: ("", {"se": kind}, 5) for kind in ("HC0", "HC1", "HC2", "HC3")},
    "1,000 clusters": ("", {"cluster": "number"}, 1000),
    "100,000 clusters": ("", {"cluster": "number"}, 100_000),
    "1,000 clusters, as text": ("", {"cluster": "text"}, 1000),
    "100,000 clusters, as text": ("", {"cluster": "text"}, 100_000),
    "1,000 levels, as text": (" + text", {}, 1000),
    "1,000 levels, HC1": (" + g", {"se": "HC1"}, 1000),
    "1,000 levels, 1,000 other clusters": (" + g", {"cluster": "other"}, 1000),
    "5 levels": (" + g", {}, 5),
}


def labelled(levels, rows=ROWS):
    frame = with_factor(levels, rows)
    return frame.assign(
        number=frame.g.cat.codes.astype(int), text=frame.g.astype(str), other=np.arange(rows) % 1000
    )


@each(
    "name",
    [*MODELS, "5 levels of 1,000,000 declared", "Arrow encodes 1,000 texts", "Arrow encodes 100,000 texts"],
)
def test_beside_plain(race, name):
    """The same beside the plain fit, with numbers only and classical errors"""
    case = "1,000,000 x 10"
    if name.startswith("Arrow"):
        return race(
            case, name, pa.array(labelled(int(name.split()[2].replace(",", ""))).text).dictionary_encode
        )
    terms, options, levels = MODELS.get(name, MODELS["5 levels"])
    frame = labelled(levels) if name in MODELS else with_factor(levels, declared=1_000_000)
    race(case, name, lambda: fastreg.lm(FORMULA + terms, frame, **options).stderr)


@each("rows", [ROWS, 10 * ROWS])
@each("name", ["1,000 levels, HC1", "100,000 clusters"])
def test_ten_times_the_rows(race, name, rows):
    """Time and memory by the number of rows"""
    terms, options, levels = MODELS[name]
    frame = with_factor(levels, rows)
    frame["number"] = frame.g.cat.codes.astype(int)
    race(name, f"{rows:,} rows", lambda: fastreg.lm(FORMULA + terms, frame, **options).stderr)


@lru_cache(1)
def scattered(columns=2000, per_row=10):
    rng = np.random.default_rng(0)
    places = np.repeat(np.arange(ROWS, dtype="i4"), per_row), rng.integers(0, columns, ROWS * per_row, "i4")
    A = scipy.sparse.csr_array((rng.normal(size=ROWS * per_row), places), (ROWS, columns))
    return A, A @ rng.normal(size=columns) + rng.normal(size=ROWS)


@each("name", ["fastreg", "SciPy A.T @ A and a solve"])
def test_csr(race, name):
    """A CSR matrix with ten values a row"""
    A, y = scattered()
    if name == "fastreg":
        return race("1,000,000 x 2,000", name, lambda: fastreg.fit(A, y).stderr)
    race("1,000,000 x 2,000", name, lambda: np.linalg.solve((A.T @ A).toarray(), A.T @ y))
