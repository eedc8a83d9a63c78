"""How far trial solutions are from solving the normal equations, in double-double."""

import numpy as np

from fastreg.kernels.simd.double_double import dd_add_scaled, dd_dot, dd_subtract
from fastreg.kernels.simd.policy import helper, kernel


@helper
def _lower(B: np.ndarray, v: int, i: int, amount: tuple[float, float]) -> None:
    B[0, v, i], B[1, v, i] = dd_subtract((B[0, v, i], B[1, v, i]), amount)


@kernel
def subtract_products(
    cross: np.ndarray, start: int, stop: int, Z: np.ndarray, spans: np.ndarray, B: np.ndarray
) -> None:
    """B[v] -= cross Z[v], for the share that rows start..stop of `cross` hold. See moments.py for those.

    Z : (2, count, p), the high and low parts. Z[v] is zero outside spans[v].
    B : (2, count, at least `stop`).
    """
    p, count = cross.shape[2] - 1, Z.shape[1]
    plane, z_plane, b_plane = cross.shape[1] * (p + 1), count * p, count * B.shape[2]
    for i in range(start, stop):
        row = i * (p + 1)
        for v in range(count):
            first, last = spans[v, 0], min(spans[v, 1], i + 1)
            if first < last:
                _lower(
                    B, v, i, dd_dot((cross, plane, row + first), (Z, z_plane, v * p + first), last - first)
                )
            if i < p and Z[0, v, i]:  # the upper triangle is not stored
                dd_add_scaled(
                    (B, b_plane, v * B.shape[2]), (-Z[0, v, i], -Z[1, v, i]), (cross, plane, row), i
                )


@kernel
def subtract_dots(Z: np.ndarray, A: np.ndarray, B: np.ndarray, place: int) -> None:
    """B[v, place] -= Z[v] . A[v], over the width of Z. All have low parts, and A may have one row."""
    count, p, rows, width = Z.shape[1], Z.shape[2], A.shape[1], A.shape[2]
    for v in range(count):
        _lower(B, v, place, dd_dot((Z, count * p, v * p), (A, rows * width, v % rows * width), p))
