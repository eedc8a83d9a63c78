"""Every parameter and response has a name of its own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastreg
from fastreg import lm

RNG = np.random.default_rng(0)
ROWS = 90
DATA = {name: RNG.normal(size=ROWS) for name in ("y", "y.1", "x", "g2", "onTRUE", "(Intercept)")} | {
    "g": RNG.choice(["1", "2", "23"], ROWS),
    "h": RNG.choice(["1", "12"], ROWS),
    "h1": RNG.choice(["1", "2"], ROWS),
    "k": RNG.choice(["a", "b", "b:x"], ROWS),
    "m": RNG.choice(["_", "2", "2:h12", "[2]:h[12]"], ROWS),
    "on": RNG.random(ROWS) < 0.5,
}


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("g + g2", "g[2] g23 g2"),
        ("g2 + g", "g2 g[2] g23"),
        ("h + h1", "h[12] h1[2]"),
        ("on + onTRUE", "on[TRUE] onTRUE"),
        ("x + x:g + x:g2", "x x:g[2] x:g23 x:g2"),
        ("g + g2:x", "g2 g23 g2:x"),
        ("k*x", "kb k[b:x] x k[b]:x kb:x:x"),
        ("poly(x, 2)*(g + g2) - g - g2", "P1 P2 P[1]:g[2] P[2]:g[2] P1:g23 P2:g23 P[1]:g2 P[2]:g2"),
        ("`(Intercept)`", "`(Intercept)`"),
    ],
)
def test_only_names_that_collide_are_respelled(terms, names):
    fit = lm(f"y ~ {terms}", DATA)
    assert list(fit.by_name) == ["(Intercept)", *(name.replace("P", "poly(x, 2)") for name in names.split())]


def test_names_stay_distinct_when_levels_hold_brackets():
    fit = lm("y ~ m*h", DATA)
    assert {"m[2]:h[12]", "m[2]:h[12].1"} <= set(fit.names)
    assert len(fit.by_name) == len(fit.params)


def test_each_name_finds_its_own_parameter(tmp_path):
    lm("y ~ g + g2", DATA).save(tmp_path / "model.json")
    fit, apart = fastreg.load(tmp_path / "model.json"), lm("y ~ g + I(g2)", DATA)
    assert_allclose(fit.contrast({"g[2]": 1}).estimate, apart.by_name["g2"])
    assert_allclose(fit.contrast({"g2": 1}).estimate, apart.by_name["I(g2)"])


def test_moments_with_colliding_names_add_in_any_order():
    one, other = lm("y ~ g + g2", DATA), lm("y ~ g2 + g", DATA)
    assert_allclose(fastreg.solve(one.moments + other.moments).params, one.params)


@pytest.mark.parametrize(
    ("responses", "names"),
    [("y, y", "y y.1"), ("y, y = x, y = g2", "y y.1 y.2"), ("y, y, y.1", "y y.2 y.1"), ("y, x", "y x")],
)
def test_repeated_responses_are_numbered(responses, names):
    assert list(lm(f"cbind({responses}) ~ 1", DATA).table()["response"]) == names.split()
