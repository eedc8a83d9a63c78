from functools import lru_cache, partial

import numpy as np
import pandas as pd
import pytest

import fastreg
from bench.limited import time_limited
from bench.r import Fixest, has_fixest

pyfixest = pytest.importorskip("pyfixest")
each = pytest.mark.parametrize
YEARS = 10
MODELS = [("worker", "random"), ("worker + year", "random")]
MODELS += [("worker + firm + year", moves) for moves in ("random", "ring", "10% move", "1% move")]
# Rows, slopes and order. Each pair of their values occurs.
SHAPES = [(10**6, 2, "sorted"), (10**6, 10, "shuffled"), (10**7, 2, "shuffled"), (10**7, 10, "sorted")]


def employers(moves, workers, rng):
    if moves in ("random", "ring"):
        jobs = np.arange(workers * YEARS)
        return (rng.permutation(jobs) if moves == "random" else jobs) % (workers // 23)
    # Firms of very unequal sizes lie round a circle, and a worker who moves goes to one nearby.
    edges = (1 + rng.pareto(1.2, workers // 4)).cumsum()
    jumps = rng.normal(0, 0.02, (workers, YEARS)) * rng.binomial(
        1, int(moves.split("%")[0]) / 100, (workers, YEARS)
    )
    jumps[:, 0] += rng.random(workers)
    return (edges / edges[-1]).searchsorted(jumps.cumsum(axis=1).ravel() % 1)


@lru_cache(1)
def panel(moves, rows, slopes, order):
    rng = np.random.default_rng(0)
    worker, year = np.divmod(np.arange(rows), YEARS)
    keys = np.array([worker, year, employers(moves, rows // YEARS, rng)])
    keys = keys if order == "sorted" else keys[:, rng.permutation(rows)]
    columns = dict(zip(("worker", "year", "firm"), map(np.ascontiguousarray, keys), strict=True))
    for name in ["y", *(f"x{j}" for j in range(slopes))]:
        columns[name] = rng.normal(size=rows) + sum(rng.normal(size=key.max() + 1)[key] for key in keys)
        columns["y"] += columns[name] * (name != "y")
    return pd.DataFrame(columns)


def formula_of(slopes, keys):
    return f"y ~ {' + '.join(f'x{j}' for j in range(slopes))} | {keys}"


def fixest(frame, formula, path):
    r = Fixest(frame, path)
    return lambda: r(f"se(feols({formula}, data, vcov = 'iid'))[1]"), r.process


def pyfixest_with(demeaner, frame, formula):
    def run(data=frame, formula=formula):
        lean = {"lean": True, "copy_data": False, "store_data": False}
        return pyfixest.feols(formula, data, vcov="iid", demeaner=demeaner, **lean).se()

    run(frame[:5000].copy(), "y ~ x0 | year")
    return run, "self"


@each(("keys", "moves"), MODELS)
@each(("rows", "slopes", "order"), SHAPES)
def test_absorbed(race, record, tmp_path, rows, slopes, order, keys, moves):
    """Absorbed effects, through to the standard errors"""
    frame, formula = panel(moves, rows, slopes, order), formula_of(slopes, keys)
    case = f"{rows:,} x {slopes}, {order}: {keys}" + f", {moves}" * ("firm" in keys)
    limit = max(6.0, 5 * race(case, "fastreg", lambda: fastreg.lm(formula, frame).stderr))
    peers = {
        "pyfixest": partial(pyfixest_with, pyfixest.MapDemeaner(), frame, formula),
        "pyfixest, LSMR": partial(pyfixest_with, pyfixest.LsmrDemeaner(), frame, formula),
    }
    if has_fixest():
        peers["fixest"] = partial(fixest, frame, formula, tmp_path / "panel")
    for name, prepare in peers.items():
        try:
            times, peak = time_limited(prepare, limit)
        except EOFError:  # it gave no answer
            continue
        low, median, high = np.percentile(times or limit, [25, 50, 75])
        record(
            case, name if times else f"{name}, stopped unfinished", median, (high - low) / median, None, peak
        )


@each("name", ["no instruments", "instruments"])
@each("cluster", [None, "worker"])
@each("keys", ["0", "worker + year"])
def test_instruments(race, keys, cluster, name):
    """1,000,000 rows: the same ten columns as regressors, and with two of them instrumenting a third"""
    frame = panel("random", 10**6, 10, "sorted")
    formula = formula_of(10, keys) if name == "no instruments" else f"{formula_of(7, keys)} | x7 ~ x8 + x9"
    case = ("no effects" if keys == "0" else keys) + ", clustered" * bool(cluster)
    race(case, name, lambda: fastreg.lm(formula, frame, cluster=cluster).stderr)


@each("name", ["classical", "by worker", "by worker and year", "Newey-West", "Driscoll-Kraay"])
def test_errors(race, name):
    """Each kind of error, with worker and year absorbed"""
    options = {
        "by worker": {"cluster": "worker"},
        "by worker and year": {"cluster": ["worker", "year"]},
        "Newey-West": {"se": fastreg.NeweyWest(2, "year", "worker")},
        "Driscoll-Kraay": {"se": fastreg.DriscollKraay(2, "year")},
    }.get(name, {})
    frame = panel("random", 10**6, 2, "sorted")
    race("1,000,000 x 2", name, lambda: fastreg.lm(formula_of(2, "worker + year"), frame, **options).stderr)
