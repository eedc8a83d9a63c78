from functools import lru_cache

import numpy as np
import polars as pl
import pytest

import fastreg

pds = pytest.importorskip("polars_ds")
pls = pytest.importorskip("polars_ols")
each = pytest.mark.parametrize
PEERS = ["fastreg", "polars-ds", "polars-ols"]
# Rows, columns, groups and order.
GROUPS = [
    (5_000_000, p, groups, order)
    for p in (1, 3)
    for groups in (100, 100_000)
    for order in ("shuffled", "sorted")
]
GROUPS += [(5_000_000, 3, 2, "sorted"), (4_000_000, 4, 500_000, "shuffled")]
GROUPS += [
    (2_000_000, 10, 10, "shuffled"),
    (2_000_000, 10, 5_000, "shuffled"),
    (2_000_000, 10, 5_000, "sorted"),
]
WINDOWS = [
    (2_000_000, 1, 252),
    (2_000_000, 3, 20),
    (2_000_000, 3, 252),
    (2_000_000, 3, 50_000),
    (1_000_000, 10, 252),
]


@lru_cache(1)
def table(rows, p, groups=1, order="sorted"):
    rng = np.random.default_rng(0)
    X, g = rng.normal(size=(p, rows)), np.arange(rows) * groups // rows
    columns = {f"x{j}": column for j, column in enumerate(X)}
    y = X.sum(axis=0) + rng.normal(size=rows)
    return pl.DataFrame(columns | {"y": y, "g": g if order == "sorted" else rng.permutation(g)}), list(
        columns
    )


def by_group(name, data, xs):
    if name == "fastreg":
        return fastreg.lm(f"y ~ {' + '.join(xs)}", data, by="g").stderr
    if name == "polars-ds":
        return data.group_by("g").agg(pds.lin_reg_report(*xs, target="y", add_bias=True))
    return data.group_by("g").agg(pl.col("y").least_squares.ols(*xs, add_intercept=True, mode="statistics"))


def rolling(name, data, xs, size):
    """The last window's first slope."""
    if name == "fastreg":
        return fastreg.lm(f"y ~ {' + '.join(xs)}", data, window=size).params[-1, 1]
    if name == "polars-ds":
        fits = pds.rolling_lin_reg(*xs, target="y", window_size=size, add_bias=True)
        return data.select(fits.alias("fit"))["fit"][-1]["coeffs"][0]
    if name == "polars-ols":
        fits = pl.col("y").least_squares.rolling_ols(
            *xs, window_size=size, add_intercept=True, mode="coefficients"
        )
        return data.select(fits.alias("fit"))["fit"][-1]["x0"]
    return data.select(pl.rolling_cov("x0", "y", window_size=size) / pl.col("x0").rolling_var(size))[-1, 0]


def runnable(run):
    try:
        run()
    except pl.exceptions.PolarsError as error:  # a plugin that was built for another Polars
        pytest.skip(str(error))


@each("name", PEERS)
@each(("rows", "p", "groups", "order"), GROUPS)
def test_groups(race, rows, p, groups, order, name):
    """A fit for each group of a Polars frame, through to the standard errors"""
    data, xs = table(rows, p, groups, order)
    runnable(lambda: by_group(name, table.__wrapped__(50, p)[0], xs))
    race(f"{rows:,} x {p}, {groups:,} groups, {order}", name, lambda: by_group(name, data, xs))


@each("name", ["fastreg", "statsmodels"])
def test_a_loop(race, name):
    """The same beside a loop over pandas' groups"""
    import statsmodels.formula.api as smf

    data, xs = table(1_000_000, 3, 500, "shuffled")
    frame = data.to_pandas()
    runs = {
        "fastreg": lambda: by_group("fastreg", frame, xs),
        "statsmodels": lambda: [
            smf.ols("y ~ x0 + x1 + x2", part).fit().bse for _, part in frame.groupby("g")
        ],
    }
    race("1,000,000 x 3, 500 groups", name, runs[name])


@each("name", [*PEERS, "Polars"])
@each(("rows", "p", "size"), WINDOWS)
def test_windows(race, rows, p, size, name):
    """Rolling fits. The digits are the last window's, long after a value of 1e9 has left it."""
    if name == "Polars" and p > 1:
        pytest.skip("rolling_cov over rolling_var gives one slope")
    data, xs = table(rows, p)
    data = data.with_columns(data["x0"].clone().scatter(rows - 3 * size, 1e9))
    last = data.tail(size)
    exact = np.linalg.lstsq(np.c_[last[xs].to_numpy(), np.ones(size)], last["y"].to_numpy(), rcond=None)[0][
        :1
    ]
    runnable(lambda: rolling(name, data.head(50), xs, 20))
    race(
        f"{rows:,} x {p}, windows of {size:,}", name, lambda: np.array([rolling(name, data, xs, size)]), exact
    )
