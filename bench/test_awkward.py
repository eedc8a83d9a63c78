"""Inputs and interfaces that the kernels were not tuned on."""

import io
from functools import lru_cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from sklearn import linear_model

import fastreg
from bench import peers
from fastreg.demo import known_problem

each = pytest.mark.parametrize
pytestmark = pytest.mark.filterwarnings("ignore")
KINDS = ["correlated", "full set of dummies", "exact fit", "integers", "reversed", "strided", "sorted rows"]
KINDS += ["60 responses", "3,000 responses", "missing values", "1,300 columns"]


@lru_cache(1)
def awkward(kind, large):
    rng = np.random.default_rng(1)
    p = {"3,000 responses": 5, "1,300 columns": 1300}.get(kind, 13)
    k = {"60 responses": 60, "3,000 responses": 3000}.get(kind, 1)
    n = 30_000_000 // (p + k) if large else max(300, 2 * p)
    X = rng.normal(size=(n, p * (1 + (kind == "strided"))))
    if kind == "correlated":
        X += 4 * rng.normal(size=(n, 1))
    elif kind == "full set of dummies":
        X[:, :8] = np.eye(8)[rng.integers(0, 8, n)]
    elif kind == "integers":
        X = (1000 * X).astype(np.int64)
    elif kind == "sorted rows":
        X = X[np.argsort(X[:, 0])]
    X = X[::-1, ::-1] if kind == "reversed" else X[:, ::2] if kind == "strided" else X
    y = X @ rng.normal(size=(p, k)) + (kind != "exact fit") * X.std() * rng.normal(size=(n, k))
    if kind == "missing values":
        X[rng.random(X.shape) < 0.005] = np.nan
    return X, y[:, 0].copy() if k == 1 else y


def after_dropping(fit, X, y):
    def run():
        complete = ~np.isnan(X).any(axis=1)
        return fit(X[complete], y[complete])()

    return run


def run_arrays(race, kind, large, name):
    X, y = awkward(kind, large)
    if kind != "missing values":
        run = peers.FAST[name](X, y)
    else:
        run = (
            (lambda: fastreg.fit(X, y, missing="drop"))
            if name == "fastreg"
            else after_dropping(peers.FAST[name], X, y)
        )
    try:
        run()
    except np.linalg.LinAlgError:
        pytest.skip("it gives no answer")
    race(f"{kind}, {peers.shape(X)}", name, run)


@each("name", peers.FAST)
@each("kind", KINDS)
def test_large_arrays(race, kind, name):
    """`fit` on 240 MB"""
    run_arrays(race, kind, True, name)


@each("name", ["fastreg", "numpy.linalg.lstsq"])
@each("kind", KINDS)
def test_small_arrays(race, kind, name):
    """`fit` on few rows"""
    run_arrays(race, kind, False, name)


@each("name", ["fastreg", "peer"])
@each("interface", ["lstsq", "LinearRegression", "lm", "HC1", "predict", "intervals"])
@each(
    "kind", ["full set of dummies", "integers", "strided", "60 responses", "3,000 responses", "1,300 columns"]
)
def test_interfaces(race, kind, interface, name):
    """Other interfaces on the same 240 MB, beside NumPy, scikit-learn or statsmodels"""
    X, y = awkward(kind, True)
    if interface in ("lm", "HC1", "intervals") and y.ndim > 1:
        pytest.skip("the peer takes one response")
    ours, peer = name == "fastreg", "statsmodels"
    if interface == "lstsq":
        peer, run = "NumPy", lambda: (fastreg if ours else np.linalg).lstsq(X, y, None)
    elif interface == "LinearRegression":
        peer, run = (
            "scikit-learn",
            lambda: (fastreg.sklearn if ours else linear_model).LinearRegression().fit(X, y),
        )
    elif interface == "lm":
        frame = pd.DataFrame(X).add_prefix("x").assign(y=y)
        formula = f"y ~ {' + '.join(frame.columns[:-1])}"
        if X.shape[1] > 1000 and not ours:  # its formula parser runs out of stack
            run = lambda: sm.OLS(frame.y, sm.add_constant(frame.iloc[:, :-1])).fit().bse  # noqa: E731
        else:
            run = lambda: fastreg.lm(formula, frame).stderr if ours else smf.ols(formula, frame).fit().bse  # noqa: E731
    elif interface == "HC1":
        A = peers.with_ones(X)
        run = lambda: fastreg.fit(X, y, se="HC1").stderr if ours else sm.OLS(y, A).fit(cov_type="HC1").bse  # noqa: E731
    elif interface == "predict":
        fit = fastreg.fit(X, y)
        b, c = np.ascontiguousarray(fit.coef), fit.intercept
        peer, run = "NumPy", lambda: fit.predict(X) if ours else X @ b + c
    else:
        A = peers.with_ones(X)
        fit = fastreg.fit(X, y) if ours else sm.OLS(y[:5000], A[:5000]).fit()
        run = lambda: fit.predict_interval(X) if ours else fit.get_prediction(A).conf_int(obs=True)  # noqa: E731
    race(f"{interface}, {kind}", name if ours else peer, run)


@each("name", ["fastreg", "statsmodels"])
@each("call", ["HC3", "intervals", "influence", "summary"])
def test_small_inference(race, call, name):
    """Inference on 200 x 4"""
    X, y, _ = known_problem(200, 4)
    A = peers.with_ones(X)
    ours, theirs = fastreg.fit(X, y), sm.OLS(y, A).fit()
    calls = {
        "HC3": (lambda: fastreg.fit(X, y, se="HC3").stderr, lambda: sm.OLS(y, A).fit(cov_type="HC3").bse),
        "intervals": (lambda: ours.predict_interval(X), lambda: theirs.get_prediction(A).conf_int(obs=True)),
        "influence": (lambda: ours.influence(X, y), lambda: theirs.get_influence().cooks_distance),
        "summary": (lambda: fastreg.fit(X, y).summary(), lambda: str(sm.OLS(y, A).fit().summary())),
    }
    race(call, name, calls[call][name != "fastreg"])


@each("name", ["fastreg", "numpy.linalg.lstsq"])
def test_many_small_fits(race, name):
    """10,000 fits in a loop"""
    rng = np.random.default_rng(0)
    calls = [peers.FAST[name](rng.normal(size=(50, 3)), rng.normal(size=50)) for _ in range(10_000)]
    race("50 x 3", name, lambda: [call()[0] for call in calls])


@each("name", ["line", "diagnostics", "Matplotlib, one panel of points"])
@each("rows", [100, 10_000_000])
def test_plots(race, rows, name):
    """Plots, through to a PNG"""
    X, y, _ = known_problem(rows, 1)
    fit = fastreg.fit(X, y)

    def run():
        plt.plot(X, y, ".") if "Matplotlib" in name else getattr(fastreg.plot, name)(fit, X, y)
        plt.savefig(io.BytesIO())
        plt.close()

    race(f"{rows:,} rows", name, run)


@each("times", [1, 10])
@each("call", ["fit", "exact fit", "HC3", "a cluster for every ten rows", "cost"])
def test_growth(race, call, times):
    """Ten times the rows"""
    rng, rows = np.random.default_rng(0), 3_600_000 * times
    X, y, groups = rng.random((rows, 10)), rng.random(rows), np.arange(rows) // 10
    calls = {
        "fit": lambda: fastreg.fit(X, y),
        "exact fit": lambda: fastreg.fit(X, X[:, 0]),
        "HC3": lambda: fastreg.fit(X, y, se="HC3"),
        "a cluster for every ten rows": lambda: fastreg.fit(X, y, cluster=groups),
        "cost": lambda: fastreg.cost(np.ones(11), X, y),
    }
    race(call, peers.shape(X), calls[call])
