"""The row pass: linear combinations of each row, for predictions, whitening, the cost and its gradient."""

from typing import Any

import numpy as np
from numba import types

from fastreg.kernels.packing import first_line, list_lines, pack
from fastreg.kernels.policy import LANES, kernel
from fastreg.kernels.tiles import FETCH_UNIT, HELD, prefetcher, totals
from fastreg.kernels.vector import Code, Pointer, Value, Variable, emitted, multiply_add

STRIP = 64  # a panel's height is a multiple of this
_VECTORS = 8  # independent sums, enough to hide an FMA's latency
SPARE_COLUMNS = 2 + HELD  # the ones, the result, and padding to a whole group


@emitted(types.int64)
def _combine(
    code: Code, panel: Pointer, shape: Any, M: Pointer, at: Value, target: Value, ahead: Any
) -> Value:
    """Column `target` = M[at] + the sum of M[at + j] * column j, for j in 1..columns.

    shape: (pitch, length, columns). It may run on past `length`, to the end of a strip.
    """
    pitch, length, columns = shape
    cursor, fetch = prefetcher(code, ahead)
    with code.loop(0, length, _VECTORS * LANES) as r:
        sums = [Variable(code.floats(0, LANES)) for _ in range(_VECTORS)]
        with code.loop(1, columns + 1) as j:
            fetch(LANES)
            for v, total in enumerate(sums):
                x = (panel + j * pitch + r + v * LANES).load(LANES)
                total.value = multiply_add(x, (M + at + j).load(), total.value)
        for v, total in enumerate(sums):
            (panel + target + r + v * LANES).store(total.value + (M + at).load())
    return cursor.value


@emitted()
def _subtract(code: Code, panel: Pointer, target: Value, column: Value, length: Value) -> None:
    with code.loop(0, length, LANES) as r:
        (panel + target + r).store((panel + target + r).load(LANES) - (panel + column + r).load(LANES))


@emitted(types.float64)
def _square(code: Code, panel: Pointer, column: Value, length: Value) -> Value:
    """The sum of squares of whole strips."""
    sums = [Variable(code.floats(0, LANES)) for _ in range(HELD)]
    with code.loop(0, length, HELD * LANES) as r:
        for v, total in enumerate(sums):
            x = (panel + column + r + v * LANES).load(LANES)
            total.value = multiply_add(x, x, total.value)
    return totals([total.value for total in sums]).reduce()


@emitted()
def _project(code: Code, panel: Pointer, shape: Any, column: Value, out: Pointer, at: Value) -> None:
    """out[at + j] += column j . `column`, for j in 0..columns, rounded up to whole groups."""
    pitch, length, columns = shape
    with code.loop(0, columns + 1, HELD) as first:
        sums = [[Variable(code.floats(0, LANES)) for _ in range(2)] for _ in range(HELD)]
        with code.loop(0, length, 2 * LANES) as r:
            for v in range(2):
                residual = (panel + column + r + v * LANES).load(LANES)
                for j, pair in enumerate(sums):
                    x = (panel + (first + j) * pitch + r + v * LANES).load(LANES)
                    pair[v].value = multiply_add(x, residual, pair[v].value)
        (out + at + first).store((out + at + first).load(HELD) + totals([a.value + b.value for a, b in sums]))


@kernel
def transform(
    blocks: int,
    rows: int,
    height: int,
    shift: np.ndarray,
    M: np.ndarray,
    triangular: bool,
    work: np.ndarray,
    lines: np.ndarray,
    out: np.ndarray,
    at: int,
) -> None:
    """out[o, at + r] = M[o, 0] + (row r - shift) . M[o, 1:]. If `triangular`, M[o] ends at entry o."""
    p, pitch, panel = M.shape[1] - 1, height + 8, work[first_line(work, 0) :]
    result = (p + 1) * pitch
    listed = list_lines(blocks, 0, height, lines) if lines.shape[1] > 1 else 0
    pace = 0
    for top in range(0, rows, height):
        count = min(height, rows - top)
        length = pack(blocks, top, count, shift, panel, pitch)
        for line in range(listed):
            lines[0, line] += lines[1, line]
        cursor = 0
        for o in range(M.shape[0]):
            ahead = (lines, cursor, pace or min(1, listed))
            cursor = _combine(panel, (pitch, length, o if triangular else p), M, o * (p + 1), result, ahead)
            source, target = panel[result:], out[o, at + top :]
            for r in range(count):
                target[r] = source[r]
        pace = pace or listed * FETCH_UNIT // max(cursor, 1)


@kernel
def sum_residuals(
    blocks: int,
    rows: int,
    height: int,
    theta: np.ndarray,
    gradient: bool,
    work: np.ndarray,
    lines: np.ndarray,
    out: np.ndarray,
) -> None:
    """With r = [1, X] theta[o] - Y[:, o], add r'r to out[o, -1] and, if `gradient`, r'[1, X] to out[o].

    out : (k, p + 2 + HELD). `work` holds zeros, of which the first p + k serve as the shift.
    """
    k, p = theta.shape[0], theta.shape[1] - 1
    pitch, panel = height + 8, work[first_line(work, p + k) :]
    result = (p + k + 1) * pitch
    listed = list_lines(blocks, 0, height, lines) if lines.shape[1] > 1 else 0
    pace = 0
    for r in range(height):
        panel[r] = 1.0
    for top in range(0, rows, height):
        count = min(height, rows - top)
        length = pack(blocks, top, count, work, panel, pitch)
        strips = (count + STRIP - 1) & -STRIP
        for r in range(length, strips):
            for j in range(p + k + 1):
                panel[j * pitch + r] = 0.0
        for line in range(listed):
            lines[0, line] += lines[1, line]
        cursor, shape = 0, (pitch, strips, p)
        for o in range(k):
            cursor = _combine(
                panel, shape, theta, o * (p + 1), result, (lines, cursor, pace or min(1, listed))
            )
            _subtract(panel, result, (p + 1 + o) * pitch, length)
            for r in range(count, strips):
                panel[result + r] = 0.0
            if gradient:
                _project(panel, shape, result, out, o * out.shape[1])
            out[o, out.shape[1] - 1] += _square(panel, result, strips)
        pace = pace or listed * FETCH_UNIT // max(cursor, 1)
