"""Splines, from the recurrence that defines the B-splines (de Boor, 1972)."""

import numpy as np

from fastreg.kernels.simd.policy import kernel

RUN = 256  # rows that go through the recurrence together, so that it runs on vectors


@kernel
def evaluate(
    x: np.ndarray, knots: np.ndarray, C: np.ndarray, piece: np.ndarray, work: np.ndarray, out: np.ndarray
) -> None:
    """out[j, r] = the sum over i of C[j, i] B_i(x[r]). The first and last pieces go on past the boundary.

    piece, work : room, (RUN,) and (3 * degree + 2, RUN).
    """
    degree = len(knots) - C.shape[1] - 1
    bases, below, above, carried = work, work[degree + 1 :], work[2 * degree + 1 :], work[3 * degree + 1]
    for top in range(0, len(x), RUN):
        own, count = x[top:], np.uint64(min(RUN, len(x) - top))
        for r in range(count):
            bases[0, r] = 1.0 if own[r] == own[r] else np.nan
            piece[r] = degree
        for knot in knots[degree + 1 : C.shape[1]]:
            for r in range(count):
                piece[r] += own[r] >= knot
        for order in range(degree):
            for r in range(count):
                below[order, r] = own[r] - knots[np.uint64(piece[r] - order)]
                above[order, r] = knots[np.uint64(piece[r] + order + 1)] - own[r]
                carried[r] = 0.0
            for i in range(order + 1):
                basis, left, right = bases[i], below[order - i], above[i]
                for r in range(count):
                    share = basis[r] / (
                        knots[np.uint64(piece[r] + i + 1)] - knots[np.uint64(piece[r] + i - order)]
                    )
                    basis[r], carried[r] = carried[r] + right[r] * share, left[r] * share
            for r in range(count):
                bases[order + 1, r] = carried[r]
        for j in range(len(C)):
            column, factors = out[j, top:], C[j]
            for r in range(count):
                column[r] = 0.0
            for i in range(degree + 1):
                basis = bases[i]
                for r in range(count):
                    column[r] += basis[r] * factors[np.uint64(piece[r] - degree + i)]
