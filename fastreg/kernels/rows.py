"""The row pass: linear combinations of each row, for predictions, whitening, the cost and its gradient."""

from itertools import product

import numpy as np
from numba import types

from fastreg.kernels.blocks import describe
from fastreg.kernels.packing import first_line, pack
from fastreg.kernels.row_major import add_rows, dot_rows
from fastreg.kernels.scans import weighted_dot
from fastreg.kernels.simd.policy import LANES, helper, kernel
from fastreg.kernels.simd.prefetch import Ahead, list_lines, next_panel, prefetcher
from fastreg.kernels.simd.vector import Code, Pointer, Value, Values, Variable, emitted, multiply_add
from fastreg.kernels.tiles import HELD, totals

STRIP = 64  # a panel's height is a multiple of this
_VECTORS = 8  # independent sums, enough to hide an FMA's latency
SUMS = 2 + HELD  # beyond p, for each response: the intercept's, padding to a whole group, and the RSS
SPARE_COLUMNS = 3 + HELD  # the ones, alignment, the results, and padding to a whole group


@emitted(types.int64)
def _combine(
    code: Code, panel: Pointer, shape: Values, M: Pointer, at: Value, target: Value, ahead: Ahead
) -> Value:
    """Column `target` = M[at] + the sum of M[at + j] * column j, for j in 1..columns.

    shape: (pitch, length, columns). It may run on past `length`, to the end of a strip.
    """
    pitch, length, columns = shape
    cursor, fetch = prefetcher(code, ahead)
    with code.loop(0, length, _VECTORS * LANES) as r:
        sums = [Variable(code.floats(0, LANES)) for _ in range(_VECTORS)]
        with code.loop(1, columns + 1) as j:
            fetch(2)
            for v, total in enumerate(sums):
                x = (panel + j * pitch + r + v * LANES).load(LANES)
                total.value = multiply_add(x, (M + at + j).load(), total.value)
        for v, total in enumerate(sums):
            (panel + target + r + v * LANES).store(total.value + (M + at).load())
    return cursor.value


@emitted(types.int64)
def _combine_three(
    code: Code,
    panel: Pointer,
    shape: Values,
    M: Pointer,
    at: Value,
    width: Value,
    target: Value,
    ahead: Ahead,
) -> Value:
    """As `_combine`, for three rows of M that are `width` apart. Each value is loaded once for all three."""
    pitch, length, columns = shape
    cursor, fetch = prefetcher(code, ahead)
    with code.loop(0, length, HELD * LANES) as r:
        sums = [[Variable(code.floats(0, LANES)) for _ in range(HELD)] for _ in range(3)]
        with code.loop(1, columns + 1) as j:
            fetch(1)
            factors = [(M + at + width * o + j).load().splat(LANES) for o in range(3)]
            for v in range(HELD):
                x = (panel + j * pitch + r + v * LANES).load(LANES)
                for row, factor in zip(sums, factors, strict=True):
                    row[v].value = multiply_add(x, factor, row[v].value)
        for o, v in product(range(3), range(HELD)):
            (panel + target + pitch * o + r + v * LANES).store(sums[o][v].value + (M + at + width * o).load())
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
def _project(code: Code, panel: Pointer, shape: Values, column: Value, out: Pointer, at: Value) -> None:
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


@emitted()
def _add_squares(code: Code, panel: Pointer, target: Value, column: Value, length: Value) -> None:
    with code.loop(0, length, LANES) as r:
        x = (panel + column + r).load(LANES)
        (panel + target + r).store(multiply_add(x, x, (panel + target + r).load(LANES)))


@helper
def _copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for r in range(count):
        target[r] = source[r]


@kernel
def transform(
    blocks: int,
    rows: int,
    height: int,
    direct: bool,
    shift: np.ndarray,
    M: np.ndarray,
    reach: np.ndarray,
    squared: int,
    work: np.ndarray,
    lines: np.ndarray,
    out: np.ndarray,
    at: int,
) -> None:
    """Column at + r of `out` gets M [1, row r - shift].

    direct : read the one block in place, as row_major.py can.
    reach : for each row of M, the last entry that it or an earlier row uses.
    squared : this many leading results are replaced by one, the sum of their squares.
    """
    p, pitch, panel = M.shape[1] - 1, height + 8, work[first_line(work, 0) :]
    listed = list_lines(blocks, 0, height, lines)
    length, cursor, pace, result = 0, 0, 0, 0 if direct else (p + 1) * pitch
    squares, merged = result + 3 * pitch, max(0, squared - 1)
    for top in range(0, rows, height):
        count = min(height, rows - top)
        if not direct:
            pace = next_panel(lines, listed, cursor, pace)
            length, cursor = pack(blocks, top, count, shift, panel, pitch, (lines, pace))
        for r in range(height if squared else 0):
            panel[squares + r] = 0.0
        o = 0
        while o < len(M):
            made = 3 if o + 3 <= len(M) and not direct else 1
            shape = (pitch, length, reach[o + made - 1])
            if direct:
                dot_rows(describe(blocks, 0), (top, count), shift, M, o * (p + 1), panel, result)
            elif made == 3:
                cursor = _combine_three(panel, shape, M, o * (p + 1), p + 1, result, (lines, cursor, pace))
            else:
                cursor = _combine(panel, shape, M, o * (p + 1), result, (lines, cursor, pace))
            for i in range(made):
                if o + i < squared:
                    _add_squares(panel, squares, result + i * pitch, count)
                else:
                    _copy(panel[result + i * pitch :], out[o + i - merged, at + top :], count)
            o += made
        if squared:
            _copy(panel[squares:], out[0, at + top :], count)


@kernel
def sum_residuals(
    blocks: int,
    X: int,
    direct: bool,
    rows: int,
    height: int,
    theta: np.ndarray,
    k: int,
    gradient: bool,
    work: np.ndarray,
    lines: np.ndarray,
) -> float:
    """For r = [1, X] theta[o] - Y[:, o], sum r'r and, if `gradient`, r'[1, X]. Returns the total of r'r.

    blocks : X and Y. Or only Y, if `direct`, and then X is read in place.
    theta : (k, 1 + p), flat.
    work : zeros. It starts with the results, (k, p + SUMS): first r'[1, X], and last r'r.
    """
    p = len(theta) // k - 1
    packed, width, total = 0 if direct else p, p + SUMS, 0.0
    pitch, shift = height + 8, work[k * width :]
    panel, result = shift[first_line(shift, p + k) :], (packed + k + 1) * pitch
    listed = list_lines(blocks, 0, height, lines)
    cursor, pace = 0, 0
    for r in range(height):
        panel[r] = 1.0
    for top in range(0, rows, height):
        count = min(height, rows - top)
        pace = next_panel(lines, listed, cursor, pace)
        length, cursor = pack(blocks, top, count, shift, panel, pitch, (lines, pace))
        strips = (count + STRIP - 1) & -STRIP
        for o in range(k):
            if direct:
                dot_rows(describe(X, 0), (top, count), (), theta, o * (p + 1), panel, result)
            else:
                cursor = _combine(
                    panel, (pitch, length, p), theta, o * (p + 1), result, (lines, cursor, pace)
                )
            _subtract(panel, result, (packed + 1 + o) * pitch, length)
            for r in range(count, strips):
                panel[result + r] = 0.0  # which also cancels what an earlier panel left in those rows
            square = _square(panel, result, strips)
            work[(o + 1) * width - 1] += square
            total += square
            if gradient and direct:
                work[o * width] += weighted_dot(panel, 0, result, 0, length)
                add_rows(describe(X, 0), (top, count), panel, result, work, o * width + 1)
            elif gradient:
                _project(panel, (pitch, strips, p), result, work, o * width)
    return total
