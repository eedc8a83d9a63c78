"""Rows and the effects of their levels. A table of effects has a row for each level, padded to whole QUADs.

codes : (keys, rows). A key's levels start at firsts[key] in a table. A row whose first code is negative
    is left out.
"""

import numpy as np
from numba import types

from fastreg.kernels.packing import first_line, pack
from fastreg.kernels.simd.policy import inlined, kernel
from fastreg.kernels.simd.prefetch import list_lines, next_panel
from fastreg.kernels.simd.vector import (
    I32,
    I64,
    Code,
    Pointer,
    Value,
    Values,
    Variable,
    emitted,
    multiply_add,
    transposed,
)

QUAD = 4
_ROWS_AHEAD = 24  # a table of many levels misses the cache
SPARE_ROWS = _ROWS_AHEAD + 8  # in `places`, beyond a panel's


def _row_of(table: Pointer, places: Pointer, at: Value, width: Value) -> Pointer:
    return table + places.skip(at * 4).load(element=I32).convert("sext", I64) * width


@emitted()
def _add_rows(
    code: Code, panel: Pointer, shape: Values, places: Pointer, weights: Pointer, table: Pointer
) -> None:
    """table[places[r]] += weights[r] * the panel's row r. shape: (pitch, count, the table's width)."""
    pitch, count, width = shape
    with code.loop(0, count, QUAD) as r, code.loop(0, width, QUAD) as j:
        for i, row in enumerate(transposed([(panel + (j + c) * pitch + r).load(QUAD) for c in range(QUAD)])):
            (_row_of(table, places, r + (i + _ROWS_AHEAD), width) + j).prefetch(near=True)
            target = _row_of(table, places, r + i, width) + j
            target.store(multiply_add(row, (weights + r + i).load(), target.load(QUAD)))


@emitted()
def _subtract_rows(code: Code, panel: Pointer, shape: Values, places: Pointer, table: Pointer) -> None:
    """The panel's row r -= table[places[r]]."""
    pitch, count, width = shape
    with code.loop(0, count, QUAD) as r, code.loop(0, width, QUAD) as j:
        for i in range(QUAD):
            (_row_of(table, places, r + (i + _ROWS_AHEAD), width) + j).prefetch(near=True)
        rows = [(_row_of(table, places, r + i, width) + j).load(QUAD) for i in range(QUAD)]
        for c, column in enumerate(transposed(rows)):
            target = panel + (j + c) * pitch + r
            target.store(target.load(QUAD) - column)


@inlined
def _find_places(
    codes: np.ndarray, key: int, first: int, top: int, count: int, waste: int, places: np.ndarray
) -> None:
    """Rows that are left out, and the padding, get the table's row `waste`."""
    usable, own = codes[0, top:], codes[key, top:]
    known = min(len(own), count + _ROWS_AHEAD)
    for r in range(known):
        places[r] = own[r] + first if usable[r] >= 0 else waste
    for r in range(known, count + SPARE_ROWS):
        places[r] = waste


@emitted(types.float64)
def _scale_and_square(code: Code, column: Pointer, weights: Pointer, length: Value, scale: Value) -> Value:
    """Scale a column, zero it where the weight is 0, and return its weighted sum of squares."""
    total = Variable(code.floats(0, QUAD))
    with code.loop(0, length, QUAD) as r:
        weight = (weights + r).load(QUAD)
        x = (weight > 0.0).choose((column + r).load(QUAD) * scale, 0.0)
        (column + r).store(x)
        total.value = multiply_add(x * weight, x, total.value)
    return total.value.reduce()


@kernel
def add_levels(
    blocks: int,
    span: tuple[int, int, int],
    origin: np.ndarray,
    codes: np.ndarray,
    firsts: np.ndarray,
    weights: np.ndarray,
    work: np.ndarray,
    places: np.ndarray,
    lines: np.ndarray,
    table: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Add weight * (row - origin[0]) * origin[1] to each of its levels, and its square to `squares`.

    span : (the rows, where their codes start, a panel's rows). Empty weights stand for ones.
    table : its last row is waste.
    """
    rows, at, height = span
    pitch, width, panel = height + 8, table.shape[1], work[first_line(work, 0) :]
    listed, cursor, pace = list_lines(blocks, 0, height, lines), 0, 0
    for top in range(0, rows, height):
        count, pace = min(height, rows - top), next_panel(lines, listed, cursor, pace)
        _, cursor = pack(blocks, top, count, origin[0], panel, pitch, (lines, pace))
        usable = codes[0, at + top :]
        for r in range(count):  # column 0 holds the weights
            panel[r] = (weights[top + r] if len(weights) else 1.0) if usable[r] >= 0 else 0.0
        for r in range(count, pitch):
            panel[r] = 0.0
        for j in range(len(squares)):
            squares[j] += _scale_and_square(panel[(j + 1) * pitch :], panel, count, origin[1, j])
        for key in range(len(codes)):
            _find_places(codes, key, firsts[key], at + top, count, len(table) - 1, places)
            _add_rows(panel[pitch:], (pitch, count, width), places, panel, table)


@kernel
def subtract_levels(
    blocks: int,
    span: tuple[int, int, int],
    shift: np.ndarray,
    codes: np.ndarray,
    firsts: np.ndarray,
    table: np.ndarray,
    work: np.ndarray,
    places: np.ndarray,
    lines: np.ndarray,
    out: np.ndarray,
) -> None:
    """Column r of `out` = row r - shift - its levels' effects. The table's last row is NaN."""
    rows, at, height = span
    pitch, width, panel = height + 8, table.shape[1], work[first_line(work, 0) :]
    listed, cursor, pace = list_lines(blocks, 0, height, lines), 0, 0
    for top in range(0, rows, height):
        count, pace = min(height, rows - top), next_panel(lines, listed, cursor, pace)
        _, cursor = pack(blocks, top, count, shift, panel, pitch, (lines, pace))
        for key in range(len(codes)):
            _find_places(codes, key, firsts[key], at + top, count, len(table) - 1, places)
            _subtract_rows(panel[pitch:], (pitch, count, width), places, table)
        for j in range(len(out)):
            source, target = panel[(j + 1) * pitch :], out[j, top:]
            for r in range(count):
                target[r] = source[r]
