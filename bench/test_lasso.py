import shutil
import subprocess
import time
from functools import lru_cache

import numpy as np
import pytest
from sklearn import linear_model

import fastreg

each = pytest.mark.parametrize
SHAPES = [(4_000_000, 10), (400_000, 100), (50_000, 500)]
GLMNET = """
suppressMessages(library(glmnet)); given <- commandArgs(TRUE)
n <- as.integer(given[2]); p <- as.integer(given[3])
file <- file(given[1], "rb"); X <- matrix(readBin(file, "double", n * p), n); y <- readBin(file, "double", n)
seconds <- system.time(fit <- cv.glmnet(X, y, nfolds = 10, standardize = FALSE, lambda.min.ratio = 1e-3))[3]
cat(sprintf("%.17g", c(seconds, fit$lambda.min, as.vector(coef(fit, s = "lambda.min"))[-1])))
"""


@lru_cache(1)
def problem(rows, p):
    """Columns with correlation 0.5, of which a fifth matter."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, p)) + rng.normal(size=(rows, 1))
    return X, X[:, : p // 5] @ rng.normal(size=p // 5) + 3 * rng.normal(size=rows)


def digits_of_optimality(X, y, alpha, slopes):
    """Minus the logarithm of the worst broken condition, as a share of the largest useful penalty."""
    residuals = y - X @ slopes
    gradient = (residuals - residuals.mean()) @ X / len(y)
    broken = np.where(slopes != 0, abs(gradient - alpha * np.sign(slopes)), abs(gradient) - alpha).max()
    return min(15.0, -np.log10(max(broken, 1e-300) / abs((y - y.mean()) @ X / len(y)).max()))


def glmnet(X, y, folder):
    if not shutil.which("Rscript"):
        pytest.skip("R is not installed")
    (folder / "data").write_bytes(X.T.tobytes() + y.tobytes())
    (folder / "run.R").write_text(GLMNET)
    command = ["Rscript", folder / "run.R", folder / "data", *map(str, X.shape)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        pytest.skip("glmnet is not installed")
    seconds, alpha, *slopes = map(float, done.stdout.split())
    return seconds, alpha, np.array(slopes)


def timed(run, rounds):
    """The median time, its spread, and the result."""
    times = []
    for _ in range(rounds + (rounds > 1)):
        start, result = time.perf_counter(), run()
        times.append(time.perf_counter() - start)
    low, median, high = np.percentile(times[-rounds:], [25, 50, 75])
    return median, (high - low) / median, result


@each("name", ["fastreg", "fastreg.sklearn", "LassoCV", "cv.glmnet"])
@each(("rows", "p"), SHAPES)
def test_lasso(record, tmp_path, rows, p, name):
    """Ten folds and 100 penalties. The digits are those to which the optimality conditions hold."""
    X, y = problem(rows, p)
    if name == "fastreg":
        seconds, spread, fit = timed(lambda: fastreg.fit(X, y, penalty=fastreg.Lasso(standardize=False)), 5)
        alpha, slopes = fit.alpha, fit.coef
    elif name == "cv.glmnet":
        (seconds, alpha, slopes), spread = glmnet(X, y, tmp_path), 0.0
    else:
        module, rounds = (linear_model, 1) if name == "LassoCV" else (fastreg.sklearn, 5)
        seconds, spread, model = timed(lambda: module.LassoCV(cv=10).fit(X, y), rounds)
        alpha, slopes = model.alpha_, model.coef_
    record(f"{rows:,} x {p}", name, seconds, spread, digits_of_optimality(X, y, alpha, slopes), None)


@each("name", ["fastreg.sklearn", "RidgeCV"])
@each(("rows", "p"), SHAPES)
def test_ridge(record, rows, p, name):
    """RidgeCV with ten folds and 100 penalties. scikit-learn refits for each, so 2 are scaled up."""
    (X, y), is_ours = problem(rows, p), name != "RidgeCV"
    model = (fastreg.sklearn if is_ours else linear_model).RidgeCV(
        np.geomspace(1, 1e6, 100 if is_ours else 2), cv=10
    )
    seconds, spread, _ = timed(lambda: model.fit(X, y), 3 if is_ours and p < 500 else 1)
    record(f"{rows:,} x {p}", name, seconds * (1 if is_ours else 1001 / 21), spread, None, None)


@each("folds", [None, 10])
@each(("rows", "p"), SHAPES)
def test_folds(race, rows, p, folds):
    """What `folds=10` adds to a fit"""
    X, y = problem(rows, p)
    race(f"{rows:,} x {p}", "folds=10" if folds else "plain", lambda: fastreg.fit(X, y, folds=folds))
