"""BLAS and LAPACK on blocks of row-major matrices, in place and without the GIL.

Each call runs on one thread, and callers share the blocks out. Results then do not depend on the thread
count, and no BLAS thread spins afterwards to slow the next pass over the data.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING

import numpy as np

from fastreg.support.threads import for_each

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

_QUIET_SIZES = range(40, 1200)
_THREADED_PRODUCTS, _RUN = 1 << 18, 192


class _Limiter:
    """The limit is for the whole process, so the first to need it sets it, and the last restores it."""

    def __init__(self) -> None:
        self.lock, self.users, self.limit = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if not self.users:
                self.limit.enter_context(_libraries().limit(limits=1))
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.limit.close()


one_thread = _Limiter()


@functools.cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _routine(name: str, arguments: int) -> Callable[..., None]:
    from numba.extending import get_cython_function_address

    module = "scipy.linalg.cython_lapack" if name == "dpotrf" else "scipy.linalg.cython_blas"
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(get_cython_function_address(module, name))


def _call(name: str, *arguments: bytes | int | float | np.ndarray) -> None:
    """Fortran takes all by address, and sees a row-major block as its transpose, followed by its pitch."""
    passed: list[object] = []
    for value in arguments:
        if isinstance(value, np.ndarray):
            passed.append(value.ctypes.data)
            if value.ndim == 2:
                passed.append(ctypes.byref(ctypes.c_int(max(value.strides[0] // 8, value.shape[1], 1))))
        elif isinstance(value, bytes):
            passed.append(value)
        else:
            passed.append(
                ctypes.byref(ctypes.c_double(value) if isinstance(value, float) else ctypes.c_int(value))
            )
    _routine(name, len(passed))(*passed)


def subtract_products(C: np.ndarray, A: np.ndarray, B: np.ndarray) -> None:
    """C -= A B'."""
    _call("dgemm", b"T", b"N", len(B), len(A), A.shape[1], -1.0, B, A, 1.0, C)


def subtract_squares(C: np.ndarray, A: np.ndarray) -> None:
    """C -= A A', in the lower triangle."""
    _call("dsyrk", b"U", b"T", len(A), A.shape[1], -1.0, A, 1.0, C)


def solve_rows(L: np.ndarray, B: np.ndarray, *, transposed: bool = False) -> None:
    """Replace each row b of B with the x that has L x = b, or L' x = b. L is a lower triangle."""
    if len(B) == 1:
        _call("dtrsv", b"U", b"N" if transposed else b"T", b"N", len(L), L, B[0], 1)
    else:
        _call("dtrsm", b"L", b"U", b"N" if transposed else b"T", b"N", len(L), len(B), 1.0, L, B)


def cholesky(A: np.ndarray) -> bool:
    """Replace the lower triangle with its factor. False if it is not positive definite."""
    info = np.zeros(1, np.intc)
    _call("dpotrf", b"U", len(A), A, info)
    return not info[0]


def product(A: np.ndarray, B: np.ndarray) -> np.ndarray:
    """A @ B, by runs of A's rows. Runs skip the columns where they are all zeros, as in a triangle."""
    if A.size * B.shape[1] <= _THREADED_PRODUCTS:
        return A @ B
    out = np.zeros((len(A), B.shape[1]))

    def multiply(top: int) -> None:
        rows = slice(top, top + _RUN)
        if len(used := np.flatnonzero(A[rows].any(axis=0))):
            inner = slice(used[0], used[-1] + 1)
            np.matmul(A[rows, inner], B[inner], out=out[rows])

    with one_thread():
        for_each(range(0, len(A), _RUN), multiply)
    return out


def quietly(size: int) -> AbstractContextManager[None]:
    """For LAPACK on a matrix of this order: on one thread, where that costs little."""
    return one_thread() if size in _QUIET_SIZES else nullcontext()


def singular_values(matrix: np.ndarray) -> np.ndarray:
    with quietly(len(matrix)):
        return np.linalg.svd(matrix, compute_uv=False)
