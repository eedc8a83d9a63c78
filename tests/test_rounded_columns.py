"""A column that is collinear but for its rounding is aliased where R drops it. Exact powers are kept."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastreg
from fastreg import FitWarning
from fastreg.sklearn import LinearRegression
from tests.reference import DATA, needs_data

i = np.arange(50.0)
s, c, e = np.sin(i), np.cos(i), np.sin(i * i)
SHARES = np.random.default_rng(0).dirichlet([3, 3, 3], 50).astype("f4")
ROUNDED = {
    "total": np.c_[s, c, s + c].round(7),
    "finer total": np.c_[s, c, s + c].round(8),
    "shares": SHARES.astype(float),
}


@pytest.mark.parametrize("name", ROUNDED)
@pytest.mark.parametrize("unit", [1, 1000, 1e-3, 100, 2.54, 1 / 3])
@pytest.mark.parametrize("copies", [1, 4000])
def test_arrays_in_any_units(name, unit, copies):
    X, y = np.tile(ROUNDED[name] * unit, (copies, 1)), np.tile(e, copies)
    with pytest.warns(FitWarning, match="Aliased.*'x3'"):
        fit = fastreg.fit(X, y)
    assert_allclose(fit.predict(X), fastreg.fit(X[:, :2], y).predict(X[:, :2]), atol=1e-12)


@pytest.mark.parametrize("values", [ROUNDED["total"], SHARES], ids=["total", "shares"])
@pytest.mark.parametrize("terms", ["a + b + c", "a + b + I(c * 2.54)", "a + b + I(c / 7)", "g / (a + b + c)"])
@pytest.mark.parametrize("source", ["frame", "csv", "parquet"])
def test_formulas_and_files(values, terms, source, tmp_path):
    data = pd.DataFrame(values, columns=list("abc")).assign(y=e, g=list("uv") * 25)
    if source != "frame":
        data.to_csv(tmp_path / "d.csv", index=False), data.to_parquet(tmp_path / "d.parquet")
        data = tmp_path / f"d.{source}"
    with pytest.warns(FitWarning, match="Aliased"):
        fit = fastreg.lm(f"y ~ {terms}", data)
    assert fit.aliased.tolist() == [name.endswith(("c", "2.54)", "7)")) for name in fit.names]


def test_merged_and_saved_moments_remember(tmp_path):
    X = ROUNDED["total"]
    fastreg.fit(X[:3], e[:3], ridge=1).save(tmp_path / "model.json")
    parts = [
        fastreg.load(tmp_path / "model.json").moments,
        *(fastreg.moments(X[[r]], e[[r]]) for r in range(3, 50)),
    ]
    with pytest.warns(FitWarning, match="Aliased.*'x3'"):
        fastreg.solve(sum(parts))


@pytest.mark.parametrize("copies", [1, 4000])
def test_a_sum_of_shares_is_a_constant(copies):
    total = SHARES.sum(axis=1, dtype="f4").astype(float)
    with pytest.warns(FitWarning, match="Aliased.*'x2'"):
        fastreg.fit(np.tile(np.c_[s, total], (copies, 1)), np.tile(e, copies))


@pytest.mark.parametrize("digits", [3, 4, 6])
def test_a_coarser_total_gets_rs_answer_and_a_warning(digits):
    X = np.c_[s, c, s + c].round(digits)
    with pytest.warns(FitWarning, match="but for rounding.*'x3'"):
        fit = fastreg.fit(X, e)
    assert_allclose(fit.params, np.linalg.lstsq(np.c_[np.ones(50), X], e, rcond=None)[0], rtol=1e-7)
    assert "Nearly collinear with earlier columns: x3" in fit.summary()


def test_a_tolerance_of_zero_takes_values_as_they_are():
    with pytest.warns(FitWarning, match="but for rounding"):
        assert fastreg.fit(ROUNDED["total"], e, solver=fastreg.Cholesky(0)).rank == 4


def test_the_estimator_uses_its_own_tolerance():
    assert abs(LinearRegression().fit(np.c_[s, c, s + c].round(6), e).coef_).max() < 1


def assert_every_power_is_kept(x, degree):
    X, y = x[:, None] ** np.arange(1, degree + 1), np.sin(np.arange(len(x)) ** 2)
    powers = " + ".join(f"I(x^{power})" for power in range(1, degree + 1))
    for terms in (powers, f"poly(x, {degree}, raw = TRUE)"):
        assert fastreg.lm(f"y ~ {terms}", {"x": x, "y": y}).rank == degree + 1
    assert fastreg.fit(X, y).rank == degree + 1
    assert LinearRegression().fit(X, y).rank_ == degree


@pytest.mark.parametrize(
    ("x", "degree"),
    [
        (2000 + np.arange(80) / 4, 3),
        (2020 + np.arange(24) / 12, 2),
        (2020 + i % 5, 3),
        (1.7e9 + i, 1),
        (1.7e9 + i / 4, 1),
        ((1.7e9 + 10 * i) / 86400, 1),
        (1e8 + i % 7, 1),
    ],
)
def test_exact_values_keep_their_terms(x, degree):
    assert_every_power_is_kept(x, degree)


@needs_data
def test_filip_with_rounded_x():
    assert_every_power_is_kept(
        np.loadtxt(DATA / "nist" / "Filip.csv", delimiter=",", skiprows=1)[:, 1].round(3), 10
    )
