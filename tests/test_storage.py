import hashlib
import json
import os
import pickle
import re
import warnings
from contextlib import nullcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg
from fastreg.results.versions import VERSION
from fastreg.sklearn import LinearRegression, Ridge
from tests.exact import problem
from tests.samples import BY_VERSION, GROUPS, SAMPLES, TABLE, file_of, results_of

SAMPLE = file_of(VERSION, "clustered")
DOUBTFUL = ["leverage 1", "far row", "nested"]  # 0.1 got their robust errors wrong
X, Y = problem(30_000, 9, responses=2)


def rich_fit():
    formula = "y ~ poly(x, 2) + scale(t) * g + offset(x)"
    return fastreg.lm(formula, TABLE, weights="w", cluster="site", solver=fastreg.GradientDescent())


FITS = {
    "formula": (rich_fit, TABLE),
    "mean only": (lambda: fastreg.lm("y ~ 1", TABLE), TABLE),
    "arrays": (lambda: fastreg.fit(X, Y, se="HC2"), X),
    "ridge": (
        lambda: fastreg.fit(X, Y[:, 0], ridge=3, intercept=False, solver=fastreg.Optim("BFGS", start=X[0])),
        X,
    ),
    "huge": (lambda: fastreg.fit(X, Y * 1e200, solver=fastreg.GradientDescent(0.01, np.int64(5))), X),
}


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("route", ["file", "pickle"])
def test_a_fit_comes_back_bit_for_bit(name, route, tmp_path):
    fit, new = FITS[name][0](), FITS[name][1]
    fit.save(tmp_path / "model.json")
    back = fastreg.load(tmp_path / "model.json") if route == "file" else pickle.loads(pickle.dumps(fit))
    assert (back.summary(), back.solver, back.precision) == (fit.summary(), fit.solver, fit.precision)
    for read in (
        lambda f: f.params,
        lambda f: f.cov,
        lambda f: f.predict_interval(new, weights=2),
        lambda f: f.history and f.history.cost,
    ):
        assert_array_equal(read(back), read(fit))
    assert_array_equal(fastreg.solve(back.moments).params, fastreg.solve(fit.moments).params)


@pytest.mark.parametrize(
    ("version", "name"),
    [(version, name) for version in range(1, VERSION + 1) for name in BY_VERSION[version]],
)
def test_every_kind_of_saved_model_opens_whole(version, name, tmp_path):
    doubtful = version == 1 and name in DOUBTFUL
    with pytest.warns(fastreg.FitWarning, match="Fit again") if doubtful else nullcontext():
        saved = fastreg.load(file_of(version, name))
    saved.save(tmp_path / "again.json")
    make, new = BY_VERSION[version][name]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fresh, again, results = make(), fastreg.load(tmp_path / "again.json"), results_of(saved, new)
        if name in SAMPLES:
            assert_allclose(fastreg.solve(saved.moments + saved.moments).nobs, 2 * fresh.nobs)
    for result, values in json.loads(file_of(version, "results").read_text())[name].items():
        if not (doubtful and result in ("limits", "stderr", "fvalue")):
            assert_allclose(results[result], values, rtol=1e-11, err_msg=result)
    assert (saved.solver, saved.ridge, saved.converged) == (fresh.solver, fresh.ridge, fresh.converged)
    assert len(saved.by_name) == len(fresh.names)
    assert again.summary() == saved.summary() and ("Fit again" in saved.summary()) == doubtful


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
@pytest.mark.parametrize("version", range(3, VERSION + 1))
@pytest.mark.parametrize("name", GROUPS)
def test_saved_groups_open_whole(version, name):
    results = results_of(fastreg.load(file_of(version, name)), GROUPS[name][1])
    for result, values in json.loads(file_of(version, "results").read_text())[name].items():
        assert_allclose(results[result], values, rtol=1e-11, err_msg=result)


def test_an_old_model_knows_what_it_cannot_predict():
    saved = fastreg.load(file_of(1, "empty cells"))
    with pytest.warns(fastreg.FitWarning, match="does not determine"):
        assert np.isnan(saved.predict({"rare": ["c", "c"], "g": ["é", "a"]})).tolist() == [False, True]


def test_pickles_name_only_public_modules():
    X, y = problem(30, 2)
    things = [
        rich_fit(),
        rich_fit().moments,
        fastreg.moments(X[:0], y[:0]),
        LinearRegression().fit(X, y),
        Ridge().fit(X, y),
    ]
    content = pickle.dumps([*things, fastreg.Optim()], protocol=2)
    assert set(re.findall(rb"fastreg[\w.]*", content)) == {b"fastreg", b"fastreg.sklearn"}
    back = pickle.loads(content)
    assert fastreg.solve(back[1]).names == things[0].names and back[2].nobs == 0
    assert back[3].partial_fit(X, y).fit_.nobs == 60


def test_an_old_model_matches_a_new_fit():
    with pytest.warns(fastreg.FitWarning, match="Fit again"):
        saved, fresh = fastreg.load(file_of(1, "few clusters")), rich_fit()
    assert (saved.names, saved.solver, saved.nobs) == (fresh.names, fresh.solver, 40)
    assert_allclose(saved.cov, fresh.cov, rtol=1e-8)
    assert_allclose(
        saved.predict_interval(TABLE, weights=2), fresh.predict_interval(TABLE, weights=2), rtol=1e-8
    )
    assert_allclose(saved.history.cost[:5], fresh.history.cost[:5])
    assert_allclose(
        fastreg.solve(saved.moments + fresh.moments).params, fastreg.solve(fresh.moments).params, rtol=1e-10
    )


def test_a_new_days_rows_add_to_a_saved_fit(tmp_path):
    fastreg.fit(X[:9000], Y[:9000]).save(tmp_path / "model.json")
    updated = fastreg.solve(
        fastreg.load(tmp_path / "model.json").moments + fastreg.moments(X[9000:], Y[9000:])
    )
    assert_allclose(updated.stderr, fastreg.fit(X, Y).stderr, rtol=1e-12)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("no space")

    (tmp_path / "model.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        rich_fit().save(tmp_path / "model.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "not valid JSON"),
        (lambda text: "[" * 100_000, "not valid JSON"),
        (lambda text: "[1]", "not a saved model"),
        (lambda text: text.replace(f'"version":{VERSION}', '"version":99'), "format 99.*Upgrade"),
        (lambda text: text.replace('"count":40', '"count":41'), "damaged.*checksum"),
    ],
)
def test_damaged_files(damage, message, tmp_path):
    (tmp_path / "model.json").write_text(damage(SAMPLE.read_text()))
    with pytest.raises(ValueError, match=message):
        fastreg.load(tmp_path / "model.json")


def test_reformatting_is_not_damage(tmp_path):
    (tmp_path / "model.json").write_text(
        json.dumps(json.loads(SAMPLE.read_text()), indent=1, sort_keys=True), newline="\r\n"
    )
    assert fastreg.load(tmp_path / "model.json").summary() == fastreg.load(SAMPLE).summary()


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=400)
@given(
    st.data(),
    st.integers(1, VERSION),
    st.sampled_from([None, True, -1, 0, 10**30, 0.5, "nan", "x", [], [[]], [1.0], {}, "y ~ t"]),
)
def test_any_edit_gives_a_fit_or_a_clear_error(tmp_path_factory, data, version, value):
    document = json.loads(file_of(version, data.draw(st.sampled_from(["learned", "nested"]))).read_text())
    holder, key = document, "model"
    while holder[key] and isinstance(holder[key], dict | list) and data.draw(st.integers(0, 5)):
        holder = holder[key]
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
    holder[key] = value
    canonical = json.dumps(document["model"], sort_keys=True, separators=(",", ":"))
    path = tmp_path_factory.getbasetemp() / "edited.json"
    path.write_text(json.dumps(document | {"sha256": hashlib.sha256(canonical.encode()).hexdigest()}))
    try:
        fit = fastreg.load(path)
    except ValueError as error:
        assert "is damaged" in str(error)
        return
    assert "Coefficients" in fit.summary()
    try:
        assert fit.predict_interval(TABLE, weights=2).fit.shape == (40,)
    except ValueError as error:
        assert "never saw" in str(error) or "no column" in str(error)
