"""Cholesky's factorisation and the inverse of its triangle, by blocks on all the allowed threads."""

from __future__ import annotations

from functools import partial

import numpy as np

from fastreg.support import blas
from fastreg.support.threads import for_each

_BLOCK, _CHUNK = 192, 384  # columns in a step, and rows in a task (bench/test_wide.py)


def factor_in_place(A: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """Replace the lower triangle that A starts with by L, and each later row b by the x that has L x = b.

    A column whose squared pivot is at or under its floor is skipped: it becomes zeros, with 1 on the
    diagonal. Returns the mask of those.
    """
    p, skipped = len(floors), np.zeros(len(floors), bool)
    with blas.one_thread():
        for first in range(0, p, _BLOCK):
            own = slice(first, min(first + _BLOCK, p))
            below = _shares(own.stop, len(A))
            if first:
                for_each([*below, own], partial(_update, A, own))
            skipped[own] = _factor_block(A[own, own], floors[own])
            for_each(below, partial(_divide, A, own, skipped[own]))
    return skipped


def inverse_transposed(L: np.ndarray) -> np.ndarray:
    """Of a lower triangle. Rows of the result do not depend on each other."""
    p = len(L)
    U = np.zeros((p, p))
    np.fill_diagonal(U, 1.0)

    def solve(first: int) -> None:
        rows = U[first : first + _BLOCK]
        for start in range(first, p, _BLOCK):  # a general product is quicker than a triangular solve
            own = slice(start, start + _BLOCK)
            if start > first:
                blas.subtract_products(rows[:, own], rows[:, first:start], L[own, first:start])
            blas.solve_rows(L[own, own], rows[:, own])

    with blas.one_thread():
        for_each(range(0, p, _BLOCK), solve)
    return U


def _shares(start: int, stop: int) -> list[slice]:
    """An even number of like runs of rows, which depends on nothing but the shape."""
    count = 2 * -(-(stop - start) // (2 * _CHUNK))
    size = max(32, -(-(stop - start) // max(count, 1)))
    return [slice(top, min(top + size, stop)) for top in range(start, stop, size)]


def _update(A: np.ndarray, own: slice, rows: slice) -> None:
    if rows is own:
        blas.subtract_squares(A[own, own], A[own, : own.start])
    else:
        blas.subtract_products(A[rows, own], A[rows, : own.start], A[own, : own.start])


def _divide(A: np.ndarray, own: slice, skipped: np.ndarray, rows: slice) -> None:
    blas.solve_rows(A[own, own], A[rows, own])
    if skipped.any():
        A[rows, own][:, skipped] = 0


def _factor_block(block: np.ndarray, floors: np.ndarray) -> np.ndarray:
    skipped, given = np.zeros(len(block), bool), block.copy()
    if blas.cholesky(block) and (block.diagonal() ** 2 > floors).all():
        return skipped
    block[:] = given
    for j, floor in enumerate(floors):
        column = block[j:, j] - block[j:, :j] @ block[j, :j]
        skipped[j] = not column[0] > floor
        block[j:, j] = 0.0 if skipped[j] else column / np.sqrt(column[0])
    block[skipped, skipped] = 1.0
    return skipped
