"""Inputs of kinds that trip regression libraries. Each runs small, and repeated to take the large path."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg
from fastreg import FitWarning

i = np.arange(50.0)
s, c, e = np.sin(i), np.cos(i), np.sin(i * i)
x20, grid, t = 20 * i, np.linspace(3, 9, 50), 2020 + i % 5
UNIFORM = np.random.default_rng(0).uniform(size=(500, 40))
CASES = {
    "large offset": (1.7e9 + i, 3 + i / 2, [3 - 8.5e8, 0.5], 1e-14),
    "mixed units": (np.c_[1e6 * i, i % 2], 1 + 0.2 * i + 3 * (i % 2), [1, 2e-7, 3], 1e-13),
    "tiny units": (1e-8 * s, 1 + 2 * s, [1, 2e8], 1e-14),
    "cubic": (
        np.c_[x20, x20**2, x20**3],
        1 + 1e-3 * x20 + 1e-6 * x20**2 + 1e-9 * x20**3,
        [1, 1e-3, 1e-6, 1e-9],
        1e-13,
    ),
    "degree 10": (
        grid[:, None] ** np.arange(1, 11),
        sum((grid / 6) ** k for k in range(11)),
        6.0 ** -np.arange(11),
        1e-5,
    ),
    "float32 years": (np.c_[t, t**2].astype("f4"), (t - 2022) ** 2, [2022**2, -4044, 1], 1e-14),
    "nanoseconds": (1_700_000_000_000_000_000 + np.arange(50), i / 2, [-8.5e17, 0.5], 1e-14),
    "unsigned nanoseconds": (
        np.uint64(2**64 - 99) + np.arange(50, dtype="u8"),
        i / 2,
        [-(2.0**63), 0.5],
        1e-14,
    ),
    "huge units": (1e160 * s, 1 + 2 * s, [1, 2e-160], 1e-14),
    "minute units": (1e-170 * s, 1 + 2 * s, [1, 2e170], 1e-14),
}


@pytest.fixture(params=[1, 4000], ids=["small", "large"])
def fit(request):
    def repeated(values):
        return np.concatenate([np.asarray(values)] * request.param)

    return lambda X, y, **options: fastreg.fit(repeated(X), repeated(y), **options)


@pytest.mark.parametrize("name", CASES)
def test_known_parameters(name, fit):
    X, y, params, tolerance = CASES[name]
    result = fit(X, y)
    assert_allclose(result.params, params, rtol=tolerance)
    assert result.rank == len(params)


def test_nanoseconds_with_noise_stay_in_float64():
    steps = np.arange(200_000)
    y = steps / 2 + 1e4 * np.sin(steps * steps)
    fit = fastreg.fit(1_700_000_000_000_000_000 + steps, y)
    assert fit.precision == "float64"
    assert_allclose(fit.coef, fastreg.fit(steps, y).coef, rtol=1e-13)


def test_no_t_value_depends_on_units(fit):
    assert_allclose(fit(1e-8 * s, 1 + 2 * s + e).tvalues, fit(s, 1 + 2 * s + e).tvalues, rtol=1e-12)


def test_integer_response(fit):
    y = (2000 * i + 1000 * (i % 3)).astype("i4")
    assert fit(i, y, intercept=False).r2 == pytest.approx(0.999731, abs=5e-7)


def test_all_dummies(fit):
    X = np.eye(3)[np.arange(50) % 3]
    with pytest.warns(FitWarning, match="'x3'") as caught:
        result = fit(X, X @ [1, 2, 4])
    assert len(caught) == 1
    assert_allclose(result.params, [4, -3, -2, 0], rtol=1e-14)
    assert result.aliased.tolist() == [False, False, False, True]
    assert np.isnan(result.stderr[3])


@pytest.mark.parametrize("rounded", [np.vectorize(lambda v: float(f"{v:.11g}")), np.float32, np.float16])
def test_rounded_total(rounded, fit):
    with pytest.warns(FitWarning):
        assert fit(rounded(np.c_[s, c, s + c]), e).aliased.tolist() == [False, False, False, True]


def test_ones_by_hand(fit):
    y = 100 + s + e
    by_hand, plain = fit(np.c_[np.ones(50), s], y, intercept=False), fit(s, y)
    for name in ("params", "stderr", "r2", "adj_r2", "fvalue", "aic"):
        assert_allclose(getattr(by_hand, name), getattr(plain, name), rtol=1e-11, err_msg=name)
    with pytest.warns(FitWarning, match="intercept=False"):
        fit(np.c_[np.ones(50), s], y)


def test_many_sound_columns():
    result = fastreg.fit(UNIFORM, UNIFORM.sum(axis=1))
    assert_allclose(result.params, [0] + [1] * 40, atol=1e-13)
    assert not result.aliased.any()


def test_more_columns_than_rows():
    X = np.sin(np.outer([1, 2, 3], [1, 2, 3, 4, 5]))
    with pytest.warns(FitWarning):
        result = fastreg.fit(X, [1, 2, 4])
    assert result.rank == 3
    assert_allclose(result.predict(X), [1, 2, 4])
    assert np.isnan(result.stderr).all()


def test_no_residual_freedom():
    result = fastreg.fit([1, 4], [2, 8.5])
    assert_allclose(result.params, [-1 / 6, 13 / 6], rtol=1e-15)
    assert np.isnan(result.stderr).all()
    assert "no residual degrees of freedom" in result.summary()


def test_zero_weights():
    result = fastreg.fit(s, 1 + 2 * s + e, weights=i < 10)
    assert result.df_residual == 8
    assert_allclose(result.stderr, [0.238805, 0.348130], atol=5e-7)


def test_constant_response(fit):
    result = fit(s, np.full(50, 0.1))
    assert result.params.tolist() == [0.1, 0]
    assert np.isnan([result.r2, result.fvalue, result.pvalues[1]]).all()


def test_r2_with_no_intercept():
    result = fastreg.fit([1, 2, 3, 4], [10, 11, 10, 11], intercept=False)
    assert result.r2 == pytest.approx(0.847360, abs=5e-7)
    assert "uncentred" in result.summary()
    assert result.predict([0])[0] == 0


def test_nan_or_inf_in_y():
    y = np.where(i == 3, np.nan, e)
    with pytest.raises(ValueError, match=r'y\[3\] is missing.*row 3.*missing="drop"'):
        fastreg.fit(s, y)
    assert fastreg.fit(s, y, missing="drop").nobs == 49
    with pytest.raises(ValueError, match="inf in row 3"):
        fastreg.fit(np.where(i == 3, np.inf, s), y, missing="drop")


def test_the_callers_arrays_do_not_change():
    given = [np.c_[s, c], np.where(i == 3, np.nan, e), 1 + i]
    X, y, w = (values.copy() for values in given)
    fastreg.fit(X, y, weights=w, missing="drop", se="HC3").residuals(X, y)
    for used, original in zip((X, y, w), given, strict=True):
        assert np.array_equal(used.tolist(), original, equal_nan=True)
