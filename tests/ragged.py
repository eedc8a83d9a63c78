"""Runs the kernels over ragged shapes with every buffer fenced. test_kernels.py runs it under each build."""

import ctypes
import inspect
import itertools
import mmap
import sys

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse
from numpy.testing import assert_allclose

import fastreg
from fastreg.data.columns import Labels, Texts
from fastreg.data.key import Key, tokens_of
from fastreg.kernels import (
    buffers,
    by_key,
    cholesky,
    digest,
    effects,
    folds,
    gather,
    gram,
    groups,
    keys,
    levels,
    misfit,
    rows,
    sparse,
    sparse_rows,
    splines,
    stack_solve,
    windows,
)
from fastreg.kernels.simd import policy, prefetch
from fastreg.sums import precision
from tests.panels import Textbook, panel

GUARD, MARGIN = 0x7FF8DEADBEEF, 64
NO_LINES = prefetch.line_list(0, 0, 0)  # it is never written
# The kernels that write where Numba checks no bounds, and their parameters that they write.
UNCHECKED = [
    (gram, "accumulate", "state"),
    (gram, "centre", "cross columns"),
    (cholesky, "factorise", "A facts params scratch"),
    (rows, "transform", "work lines"),
    (rows, "sum_residuals", "work lines"),
    (sparse, "accumulate", "keyed state"),
    (sparse_rows, "add_quadratic", "work"),
    (by_key, "add_by_key", "work lines totals"),
    (misfit, "subtract_products", "B"),
    (keys, "number_texts", "codes"),
    (keys, "text_tokens", "tokens"),
    (digest, "add_digest", "work sums"),
    (splines, "evaluate", "work out"),
    (levels, "add_levels", "work lines table"),
    (levels, "subtract_levels", "work lines out"),
    (effects, "subtract_through", "out"),
    (effects, "mix", "target"),
    (effects, "dot_columns", "out"),
    (folds, "take_rows", ""),
    (gather, "gather", "work rows"),
    (groups, "add_rows", "rows table"),
    (groups, "add_runs", "rows table"),
    (stack_solve, "solve_groups", "table output"),
    (windows, "advance", ""),
]


class Guards:
    """Makes the kernels' buffers, with guard values around each."""

    def __init__(self):
        self.buffers, self.unused = [], set()

    def empty(self, shape, dtype=float):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        # The guards are NaNs, so that a stray read shows too.
        whole = np.full(size // 8 + 2 * MARGIN + 1, GUARD << 16).view(np.uint8)
        margins = whole[: 8 * MARGIN], whole[8 * MARGIN + size :]
        self.buffers.append((whole, [(margin, margin.tobytes()) for margin in margins]))
        return whole[8 * MARGIN :][:size].view(dtype).reshape(shape)

    def zeros(self, shape, dtype=float):
        buffer = self.empty(shape, dtype)
        buffer[...] = 0
        return buffer

    def check(self):
        while self.buffers:
            assert all(margin.tobytes() == before for margin, before in self.buffers.pop()[1])

    def watch(self, module, name, written):
        """Make the kernel refuse a buffer with no guards, or else moving an allocation would hide it."""
        kernel = getattr(module, name)
        parameters = inspect.signature(kernel.py_func)

        def watched(*arguments):
            self.unused.discard((module, name))
            given = parameters.bind(*arguments).arguments
            for parameter in written.split():
                for array in given[parameter] if isinstance(given[parameter], tuple) else [given[parameter]]:
                    is_guarded = any(array.base is whole.base for whole, _ in reversed(self.buffers))
                    assert is_guarded or not array.size or array is NO_LINES, (
                        f"{name}: {parameter} has no guards"
                    )
            return kernel(*arguments)

        self.unused.add((module, name))
        setattr(module, name, watched)


def fenced(values, order, at_end):
    """A copy that touches a page which cannot be read, so that reading past it crashes."""
    size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for start in (0, size + mmap.PAGESIZE) if sys.platform != "win32" else ():
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), mmap.PAGESIZE, 0)
    start = mmap.PAGESIZE + (size - values.nbytes) * at_end
    copy = memory[start : start + values.nbytes].view(values.dtype).reshape(values.shape, order=order)
    copy[...] = values
    return copy


def check(n, p, k, dtype, order, weighted, extended, rng):
    values, Y = rng.integers(0, 100, (n, p)).astype(float), rng.normal(size=(n, k))
    w = rng.uniform(0.5, 2, n) if weighted else np.ones(n)
    at_end = rng.integers(2)
    X, y = fenced(values.astype(dtype), order, at_end), fenced(Y, order, at_end)
    precision.SMALL_PRODUCTS = np.inf if extended else 0
    moments = fastreg.moments(
        X, y, weights=fenced(w, "C", at_end) if weighted else None, missing=["raise", "drop"][at_end]
    )
    centred = np.c_[values, Y] - np.average(np.c_[values, Y], axis=0, weights=w)
    assert_allclose(moments.cross_products, (centred.T * w) @ centred[:, :p], atol=1e-10 * n)
    A, theta = np.c_[np.ones(n), values], rng.normal(size=(p + 1, k))
    assert_allclose(fastreg.gradient(theta, X, y), A.T @ (A @ theta - Y) / n, rtol=1e-9, atol=1e-9)
    assert_allclose(fastreg.cost(theta, X, y), ((A @ theta - Y) ** 2).mean(axis=0) / 2, rtol=1e-11)
    if n > 2 * p + 4:
        root = np.sqrt(w)[:, None]
        params, rss = np.linalg.lstsq(A * root, Y * root, rcond=None)[:2]
        fit = fastreg.solve(moments, solver=fastreg.GradientDescent() if p < 4 else None)
        assert_allclose(fit.rss, rss, rtol=1e-9)
        assert_allclose(fit.predict(X), A @ params, atol=1e-8)
        leverage = (np.linalg.qr(A * root)[0] ** 2).sum(axis=1)
        assert_allclose(fit.influence(X, y, weights=w).leverage, leverage, rtol=1e-9)


def check_keyed(n, p, weighted, rng):
    """Sparse columns beside dense ones, with both kinds of robust error."""
    values, y = rng.normal(size=(n, p)), rng.normal(size=n)
    w = rng.uniform(0.5, 2, n) if weighted else np.ones(n)
    codes = rng.permutation(np.arange(n) % (n // 12 + 2))
    values[0, 0] *= 1e4
    data = {f"x{j}": fenced(column, "C", j % 2) for j, column in enumerate(values.T)}
    formula = f"y ~ {' + '.join(data)} + factor(g)"
    data |= {
        "y": y,
        "w": w,
        "g": codes,
        "site": np.array([f"a long label {r % (n // 2)}" for r in range(n)]),
    }
    A = np.c_[np.ones(n), values, np.eye(codes.max() + 1)[codes][:, 1:]]
    shares = np.linalg.pinv(A * np.sqrt(w)[:, None]) * np.sqrt(w)
    scores = shares * (y - A @ (shares @ y))
    options = {"weights": "w" if weighted else None, "se": "HC0"}
    assert_allclose(fastreg.lm(formula, data, **options).stderr, np.linalg.norm(scores, axis=1), rtol=1e-6)
    totals = np.array([np.bincount(np.arange(n) % (n // 2), row) for row in scores])
    errors = np.linalg.norm(totals, axis=1) * np.sqrt(n // 2 / (n // 2 - 1))
    assert_allclose(fastreg.lm(formula, data, cluster="site", **options).stderr, errors, rtol=1e-6)
    matrix = scipy.sparse.csr_array(A[:, 1:])
    matrix.data, matrix.indices = fenced(matrix.data, "C", 1), fenced(matrix.indices, "C", 1)
    assert_allclose(fastreg.fit(matrix, y, weights=w).predict(matrix), A @ (shares @ y), atol=1e-9)


def check_absorbed(n, p, key_count, rng):
    data = panel(n, n, (n // 6, n // 12, 3)[:key_count])
    data = data.join(pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x"))
    names, absorbed, weights = [f"x{j}" for j in range(p)], list("abc"[:key_count]), rng.choice([None, "w"])
    columns = {
        name: fenced(data[name].to_numpy(), "C", rng.integers(2)) for name in [*names, *absorbed, "y", "w"]
    }
    fit = fastreg.lm(f"y ~ {' + '.join(names)} | {' + '.join(absorbed)}", columns, weights=weights)
    assert_allclose(fit.params, Textbook(data, names, absorbed, weights).coef, atol=1e-9)


def check_many(n, p, k, rng):
    values, Y, w = rng.normal(size=(n, p)), rng.normal(size=(n, k)), rng.uniform(0.5, 2, n)
    w[n // 2] = 1e4  # it becomes an origin
    X, codes = fenced(values, rng.choice(["C", "F"]), rng.integers(2)), np.arange(n) * 2 // n
    codes = rng.permutation(codes) if rng.integers(2) else codes
    A, B = np.c_[np.ones(n), values] * np.sqrt(w)[:, None], Y * np.sqrt(w)[:, None]
    narrow = fenced((values * 30).astype(rng.choice(["i1", "i2", "f4", "f8"])), rng.choice(["C", "F"]), 1)
    lasso = fastreg.fit(narrow, Y[:, 0], weights=w, folds=3, penalty=fastreg.Lasso(0))
    assert_allclose(lasso.params, fastreg.fit(narrow, Y[:, 0], weights=w).params, atol=1e-9)
    by_group = fastreg.fit(X, Y, weights=w, by=codes, se="HC3").params
    for rows_used, params in [
        (codes == 1, by_group[1]),
        (slice(n // 3, None), fastreg.fit(X, Y, weights=w, window=n - n // 3).params[-1]),
    ]:
        assert_allclose(params, np.linalg.lstsq(A[rows_used], B[rows_used], rcond=None)[0], atol=1e-9)


def check_splines_and_texts(n, degree, rng):
    x, y = fenced(rng.normal(size=n), "C", 1), rng.normal(size=n)
    texts = Texts.of(["abcdefghijklmnopq"[: row % 18] for row in range(n)])
    labels = Labels(np.arange(n), Texts(fenced(texts.data, "C", rng.integers(2)), texts.offsets))
    codes = (key := Key()).number(labels)
    assert (codes == np.arange(n) % 18).all() and (tokens_of(labels) == key.tokens[codes]).all()
    # With no inner knots the splines are polynomials. A query's second pass is checked against its first.
    fit = fastreg.lm(f"y ~ bs(x, degree = {degree})", pl.LazyFrame({"x": x, "y": y}))
    assert_allclose(fit.predict({"x": x}), np.polynomial.Chebyshev.fit(x, y, degree)(x), atol=1e-8)


def main():
    guarded, rng = Guards(), np.random.default_rng(0)
    buffers.empty, buffers.zeros = guarded.empty, guarded.zeros
    for kernel in UNCHECKED:
        guarded.watch(*kernel)
    heights = [*range(1, 19), 31, 32, 33, 63, 64, 65, 127, 383, 384, 385, 391, 769, 1931]
    widths = [*range(1, 20), 31, 33, 94, 95, 96, 101]
    dtypes = itertools.cycle(["f8", "f4", "i8", "f8", "i4", "u1", "f8", "i2", "u8", "u4", "i1", "f4", "u2"])
    count = 0
    for n, p, extended in itertools.product(heights, widths, (False, True)):
        check(
            n,
            p,
            rng.choice([1, 1, 2, 3, 7]),
            next(dtypes),
            rng.choice(["C", "F"]),
            rng.integers(2),
            extended,
            rng,
        )
        guarded.check()
        count += 1
    for n, p, extended in itertools.product(
        [63, 65, 128, 385, 1931], [1, 2, 5, 6, 7, 13, 14, 23], (False, True)
    ):
        precision.SMALL_PRODUCTS = np.inf if extended else 0
        check_keyed(n, p, rng.integers(2), rng)
        guarded.check()
        count += 1
    for n, p, key_count in itertools.product([63, 65, 128, 517], [1, 2, 3, 4, 7, 8, 23], [1, 2, 3]):
        check_absorbed(n, p, key_count, rng)
        guarded.check()
        count += 1
    for n, p, k in itertools.product([63, 65, 128, 517], [1, 2, 5, 6, 7, 14, 23], [1, 3]):
        check_many(n, p, k, rng)
        guarded.check()
        count += 1
    for n, degree in itertools.product([17, 19, 255, 256, 257, 513, 1031], [1, 2, 3, 6]):
        check_splines_and_texts(n, degree, rng)
        guarded.check()
        count += 1
    assert not guarded.unused, guarded.unused
    print(f"{count} shapes on {policy.LANES} lanes")


if __name__ == "__main__":
    main()
