"""Two-stage least squares."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastreg import FitWarning, NeweyWest, lm
from tests.panels import Textbook, panel

each = pytest.mark.parametrize
DATA = panel()


@each("weights", [None, "w"])
@each("keys", ["", "a", "ab"])
def test_it_matches_the_textbook(keys, weights):
    formula = f"y ~ x | {' + '.join(keys) or 0} | price ~ z1 + z2"
    right = Textbook(DATA, ["x", "price"], list(keys), weights, ["x", "z1", "z2"])
    first = Textbook(DATA, ["x", "z1", "z2"], list(keys), weights, response="price")
    for options, cov in (
        ({}, Textbook.classical),
        ({"se": "HC1"}, lambda fit: fit.paired(np.eye(fit.n)) * fit.n / fit.df),
        ({"cluster": "site"}, lambda fit: fit.clustered(["site"])),
        ({"se": NeweyWest(3, "t")}, lambda fit: fit.bartlett(3, "t")),
    ):
        fit = lm(formula, DATA, weights=weights, **options)
        assert_allclose(fit.coef, right.coef, rtol=1e-10)
        assert_allclose(fit.cov[-2:, -2:], cov(right), rtol=1e-7)
        f = first.coef[1:] @ np.linalg.solve(cov(first)[1:, 1:], first.coef[1:]) / 2
        assert_allclose(fit.first_stage["f"], [f], rtol=1e-7)
    assert_allclose(fit.residuals(DATA), right.residuals, atol=1e-7)
    assert_allclose(fit.predict(DATA.drop(columns=["z1", "z2", "y"])), DATA.y - right.residuals, atol=1e-7)
    assert fit.first_stage["term"] == ["price"] and "First stage of price" in fit.summary()


def test_factors_several_responses_and_missing_values():
    data = DATA.assign(q=1.0 * (DATA.g == "q"), r=1.0 * (DATA.g == "r"))
    data.loc[:4, "y2"], data.loc[5:9, "z1"] = np.nan, np.nan
    for formula, columns, instruments in (
        ("1 | price + u ~ z1 + g", ["price", "u"], ["z1", "q", "r"]),
        ("g | price ~ z1", ["q", "r", "price"], ["q", "r", "z1"]),
        ("x | g ~ z1 + z2 + u", ["x", "q", "r"], ["x", "z1", "z2", "u"]),
    ):
        fit, right = (
            lm(f"cbind(y2, y) ~ {formula}", data, cluster="site"),
            Textbook(data[10:], columns, instruments=instruments),
        )
        assert_allclose(fit.coef[:, 1], right.coef, rtol=1e-9)
        assert_allclose(fit.cov[1:, 1:, 1], right.clustered(["site"]), rtol=1e-7)
        assert_allclose(fit.residuals(data[10:])[:, 1], right.residuals, atol=1e-7)


@each("keys", ["", "a + b |"])
@each("options", [{}, {"cluster": "site"}])
def test_a_redundant_instrument_changes_nothing(keys, options):
    fit, more = (
        lm(f"y ~ x | {keys} price ~ z1 + z2{extra}", DATA, **options) for extra in ("", " + I(z1 - x) + x")
    )
    assert_allclose(more["price"], fit["price"], rtol=1e-8)
    assert_allclose(
        [more.first_stage[name] for name in "fp"], [fit.first_stage[name] for name in "fp"], rtol=1e-7
    )


def test_a_collinear_regressor_is_aliased():
    with pytest.warns(FitWarning, match="Aliased"):
        fit = lm("y ~ x + I(2 * x) | price ~ z1", DATA)
    assert_allclose(fit["price"], lm("y ~ x | price ~ z1", DATA)["price"], rtol=1e-9)


@each(
    ("formula", "options", "message"),
    [
        ("y ~ x | price + u ~ z1", {}, r"instruments \('z1'\)"),
        ("y ~ x | price ~ I(2 * x)", {}, r"instruments \('I\(2 \* x\)'\)"),
        ("y ~ x | a | price ~ sin(a)", {}, r"instruments \('sin\(a\)'\)"),
        ("y ~ x | price ~ x", {}, "instruments"),
        ("y ~ price | price ~ z1", {}, "endogenous"),
        ("y ~ price ~ z1", {}, "second ~"),
        ("y ~ x | price ~ z1", {"ridge": 1}, "ridge"),
        ("y ~ x | price ~ z1", {"se": "HC2"}, "leverage"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(ValueError, match=message):
        lm(formula, DATA, **options)
