"""Runs the kernels over ragged shapes with every buffer fenced. test_kernels.py runs it under each build."""

import ctypes
import itertools
import mmap
import sys

import numpy as np
from numpy.testing import assert_allclose

import fastreg
from fastreg.kernels import buffers
from fastreg.kernels.simd import policy
from fastreg.sums import precision

GUARD, MARGIN = 0x7FF8DEADBEEF, 64


class GuardedNumpy:
    """Stands in for NumPy where the kernels' buffers are made, and puts guard values around each."""

    def __init__(self):
        self.buffers = []

    def __getattr__(self, name):
        return getattr(np, name)

    def empty(self, shape, dtype=float):
        whole = np.full(np.prod(shape) + 2 * MARGIN, GUARD << 16)  # NaNs, so that a stray read shows too
        self.buffers.append(whole)
        return whole[MARGIN:-MARGIN].view(dtype).reshape(shape)

    def zeros(self, shape, dtype=float):
        buffer = self.empty(shape, dtype)
        buffer[...] = 0
        return buffer

    def check(self):
        while self.buffers:
            whole = self.buffers.pop()
            assert (whole[:MARGIN] == GUARD << 16).all() and (whole[-MARGIN:] == GUARD << 16).all()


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


def main():
    guarded, rng = GuardedNumpy(), np.random.default_rng(0)
    buffers.empty, buffers.zeros = guarded.empty, guarded.zeros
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
    print(f"{count} shapes on {policy.LANES} lanes")


if __name__ == "__main__":
    main()
