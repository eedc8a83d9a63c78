"""A fit of every kind, for the sample files in tests/models/. See docs/contributing.md."""

import json
import sys
import warnings
from pathlib import Path

import numpy as np

import fastreg

FOLDER = Path(__file__).parent / "models"
i = np.arange(40.0)
TABLE = {
    "y": np.sin(i * i) + i / 9,
    "x": np.cos(i),
    "t": i,
    "g": ["a", "b", "c", "é"] * 10,
    "w": 1 + i % 3,
    "site": i // 5,
}
MORE = TABLE | {
    "day": np.datetime64("2024-01-01") + (i * i).astype(int),
    "at": np.datetime64("2024-01-01T00:00:00") + (i**3).astype(int),
    "on": i % 3 == 0,
    "gb": np.sin(i),
    "id": 2.0**60 + 2.0**40 * (i % 3),
    "rare": ["a"] * 20 + ["b"] * 19 + ["c"],
    "gap": np.where(i == 3, np.nan, np.sin(3 * i)),
}
X, Y = np.c_[np.sin(i), np.cos(i), np.sin(i * i)], np.c_[TABLE["y"], np.cos(i**3)]
NAMED = dict(zip("abc", X.T, strict=True))
TOTAL = np.c_[X, X.sum(axis=1)].astype("f4")
LARGE = np.sin(np.outer(np.arange(60_000), [1, 2.2, 3.7]))
fit, lm, y = fastreg.fit, fastreg.lm, Y[:, 0]

# By name: how to make the fit, and rows to predict.
SAMPLES = {
    "arrays": (lambda: fit(X, y), X),
    "float64 sums": (lambda: fit(LARGE[:, :2], LARGE[:, 2]), X[:, :2]),
    "named columns": (lambda: fit(NAMED, {"u": y, "v": Y[:, 1]}, weights=TABLE["w"]), NAMED),
    "no intercept": (lambda: fit(X, y, intercept=False), X),
    "own ones": (lambda: fit(np.c_[np.ones(40), X], y, intercept=False, se="HC0"), np.c_[np.ones(40), X]),
    "aliased": (lambda: fit(TOTAL, y, weights=np.exp(i / 4), solver=fastreg.Cholesky(1e-7)), TOTAL),
    "ridge": (lambda: fit(X, Y, ridge=3.0), X),
    "exact": (lambda: fit(i, 2 * i, se="HC1"), i),
    "no freedom": (lambda: fit(X[:3], y[:3]), X[:3]),
    "huge": (lambda: fit(X * 1e-170, y * 1e100), X * 1e-170),
    "descent": (lambda: fit(X, Y, solver=fastreg.GradientDescent(0.1, 5, start=[1, 0, 0, 0])), X),
    "optim": (lambda: fit(X, y, solver=fastreg.Optim("BFGS")), X),
    "HC3": (lambda: fit(X, Y, se="HC3"), X),
    "clustered": (lambda: lm("y ~ x", TABLE, cluster="site"), TABLE),
    "mean only": (lambda: lm("y ~ 1", TABLE), TABLE),
    "dot": (lambda: lm("cbind(y, x) ~ . - 1", TABLE), TABLE),
    "kinds": (lambda: lm('y ~ day + at + on + gap + factor(w) + relevel(g, "c")', MORE), MORE),
    "learned": (lambda: lm("y ~ poly(x, 2) + scale(t) * g + offset(x)", TABLE, weights="w"), TABLE),
    "empty cells": (lambda: lm("y ~ rare * g", MORE), MORE),
    "one name twice": (lambda: lm("y ~ g + gb", MORE), MORE),
    "long levels": (lambda: lm("y ~ factor(id)", MORE), MORE),
    "merged": (lambda: fastreg.solve(fit(i, y).moments + lm("y ~ t", TABLE).moments), TABLE),
    "leverage 1": (lambda: lm("y ~ rare", MORE, se="HC2"), MORE),
    "far row": (lambda: fit(np.append(1e7, X[1:, 0]), y, se="HC3"), X[:, 0]),
    "nested": (lambda: lm("y ~ x + factor(site)", TABLE, cluster="site"), TABLE),
}
PANEL = {
    "absorbed": (lambda: lm("cbind(y, t) ~ x | g + site", TABLE, weights="w", cluster=["site", "g"]), TABLE),
    "three keys": (lambda: lm("y ~ x | g^on + site + w", MORE, se=fastreg.DriscollKraay(1, "day")), MORE),
    "instruments": (lambda: lm("y ~ x | gb ~ g + t", MORE, se=fastreg.NeweyWest(2)), MORE),
    "absorbed instruments": (lambda: lm("y ~ 1 | g | x ~ t + gb", MORE), MORE),
}
CHOSEN = {
    "lasso": (lambda: lm("y ~ x + t + g", TABLE, penalty=fastreg.Lasso(l1_ratio=0.5), weights="w"), TABLE),
    "folds": (lambda: fit(X, Y, folds=4, cluster=TABLE["site"]), X),
    "selected": (lambda: fastreg.solve(lm("y ~ 0 + x + t", TABLE).moments.select(["t"])), TABLE),
}
BY_VERSION = {1: SAMPLES, 2: SAMPLES | PANEL, 3: SAMPLES | PANEL | CHOSEN}
GROUPS = {
    "groups": (lambda: lm("cbind(y, t) ~ x + rare", MORE, weights="w", by=["g", "on"], se="HC1"), MORE),
    "huge groups": (lambda: lm("y ~ I(x * 1e200)", MORE, by="site", ridge=1.0), MORE),
}


def file_of(version, name):
    return FOLDER / f"format-{version}" / f"{name.replace(' ', '-')}.json"


def results_of(fit, new):
    """What a saved model must go on giving."""
    values = {"predict": fit.predict(new)}
    if isinstance(fit, fastreg.Fits):
        values |= {"params": fit.params, "stderr": fit.stderr, "cov": fit[fit.keys[0]].cov}
        return {name: np.ravel(value)[:24].tolist() for name, value in values.items()}
    if effects := fit.effects:
        values |= {f"effects of {key}": table["effect"] for key, table in effects.items()}
    else:
        values["limits"] = fit.predict_interval(new, weights=2.0).upper
    if cv := fit.cv:
        values |= {"folds": cv.by_fold, "path": fit.path.cv_mse if fit.path else []}
    if first_stage := fit.first_stage:
        values["first stage"] = first_stage["f"]
    values |= {
        name: getattr(fit, name) for name in ("params", "stderr", "r2", "fvalue", "aic", "nobs", "rank")
    }
    return {name: np.ravel(value).astype(float)[:12].tolist() for name, value in values.items()}


if __name__ == "__main__":
    version, results = int(sys.argv[1]), {}
    file_of(version, "results").parent.mkdir()  # samples are made once, by the release that they stand for
    warnings.simplefilter("ignore")
    for name, (make, new) in (BY_VERSION[version] | GROUPS).items():
        (made := make()).save(file_of(version, name))
        results[name] = results_of(made, new)
    file_of(version, "results").write_text(json.dumps(results))
