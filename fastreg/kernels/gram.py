"""The pass over the data: the Gram matrix of Z = [1, X - shift, Y - shift], and from it the moments.

A panel holds Z's q = m + 1 columns, then the weights, padding up to a whole group, and room for one
weighted group. `cells[g, i]` is column i's products with the four columns of group g. Responses need only
their own squares, so the groups that hold nothing else share the last slab of cells.
"""

import math

import numpy as np

from fastreg.kernels.blocks import FLOAT, count_blocks, describe
from fastreg.kernels.moments import (
    COUNT,
    DROPPED,
    HEAVIEST,
    LOG_WEIGHTS,
    MEAN,
    ROUNDING,
    SCALE,
    SPREAD,
    add_outer,
)
from fastreg.kernels.packing import first_line, pack
from fastreg.kernels.scans import TINY, extent, mark_nonfinite, summarise_weights, weigh, weighted_dot
from fastreg.kernels.simd.double_double import dd_add, dd_divide
from fastreg.kernels.simd.policy import helper, kernel
from fastreg.kernels.simd.prefetch import list_lines, next_panel
from fastreg.kernels.tiles import (
    CELL,
    EXTENDED_HEIGHT,
    HEIGHT,
    HELD,
    multiply,
    multiply_diagonal,
    multiply_extended,
)

WEIGHTED, DROP_MISSING, EXTENDED, FIRST = 1, 2, 4, 8  # options
SHIFT, LEAST, MOST, BOUND = range(4)  # rows of `notes`
NOTES = 4
SPARE_COLUMNS = 4 * HELD  # in a panel and in `notes`, beyond m

_BLOCK = 96  # streamed columns that stay in L2 together (bench/test_fit.py, 500 columns)
_RANGE = 1e60  # within this and its inverse, w * x * x and its low part neither overflow nor underflow
FLOAT64_ROUNDING, FLOAT32_ROUNDING = 2.0**-49, 2.0**-24


@helper
def _drop_missing(panel: np.ndarray, pitch: int, columns: int, rows: int) -> int:
    """Zero the marked rows and count them. An infinity stays, so that it is found and reported."""
    dropped = 0
    for r in range(rows):
        if panel[r] != 1.0:
            dropped += 1
            for j in range(columns + 1):
                if abs(panel[j * pitch + r]) != math.inf:
                    panel[j * pitch + r] = 0.0
    return dropped


@helper
def _choose_origin(blocks: int, m: int, extended: bool, notes: np.ndarray, columns: np.ndarray) -> None:
    """Turn a survey into each column's shift and scale."""
    for j in range(m + 1):
        least, most, shift, scale = notes[LEAST, j], notes[MOST, j], 0.0, 1.0
        size = max(abs(least), abs(most))
        if j < m and least <= most:
            if not extended:
                shift = min(most, max(least, notes[BOUND, j]))  # the mean, exactly so for a constant
            elif most / 2 <= least or least / 2 >= most:
                shift = least  # within a factor of two, subtraction is exact
        if extended and 0 < size < math.inf and not 1 / _RANGE < size < _RANGE:
            scale = math.ldexp(1.0, min(1000, max(-1000, -math.frexp(size)[1])))
        notes[SHIFT, j], columns[SCALE, j] = shift, scale
    j = 0
    for index in range(count_blocks(blocks)):
        _, _, _, width, kind, size_of_item = describe(blocks, index)
        for _ in range(width):
            if kind == FLOAT and j < m:
                columns[ROUNDING, j] = FLOAT64_ROUNDING if size_of_item == 8 else FLOAT32_ROUNDING
            j += 1


@helper
def _multiply_panel(
    panel: np.ndarray,
    pitch: int,
    length: int,
    options: int,
    cells: np.ndarray,
    bounds: np.ndarray,
    lines: np.ndarray,
    cursor: int,
    pace: int,
) -> int:
    """Add the panel's products to the cells, prefetching `lines`. Returns where the prefetch cursor ends."""
    slabs, q = cells.shape[0], cells.shape[1]
    weighted, extended = options & WEIGHTED != 0, options & EXTENDED != 0
    for block in range(0, q, _BLOCK):
        end = min(block + _BLOCK, q)
        for group in range((end + HELD - 1) // HELD):
            first, slab = group * HELD, min(group, slabs - 1)
            i, stop = max(first, block), end if slab < slabs - 1 else min(end, first + HELD)
            held = (q + HELD if weighted else first) * pitch
            if i == first and not extended:
                height = min(HELD, stop - i)
                at, tile = (slab * q + i) * CELL, (held, i * pitch, pitch, length, height)
                cursor = multiply_diagonal(
                    cells, at, panel, tile, (lines, cursor, pace), weighted * q * pitch
                )
                i += height
            elif weighted and i < stop:
                weigh(panel, first * pitch, q * pitch, held, pitch, length, extended)
            while i < stop:
                height = min(EXTENDED_HEIGHT if extended else HEIGHT, stop - i)
                at, ahead = (slab * q + i) * CELL, (lines, cursor, pace)
                if extended:
                    wide_tile = (held, i * pitch, pitch, length, height, weighted)
                    cursor = multiply_extended(cells, at, panel, wide_tile, ahead, (bounds, first, i))
                else:
                    cursor = multiply(cells, at, panel, (held, i * pitch, pitch, length, height), ahead)
                i += height
    return cursor


@kernel
def centre(cells: np.ndarray, shift: np.ndarray, cross: np.ndarray, columns: np.ndarray) -> None:
    """Turn the sums about the shift into means and centred products."""
    m, p = cross.shape[1], cross.shape[2] - 1
    weight = dd_add((cells[0, 0, 0], cells[0, 0, HELD]), (0.0, 0.0))
    columns[MEAN, m], columns[MEAN + 1, m] = weight
    if weight[0] == 0:
        return
    for i in range(m):
        own = min(i, p)
        for j in range(own):
            slab, lane = (j + 1) // HELD, (j + 1) % HELD
            cross[0, i, j], cross[1, i, j] = cells[slab, i + 1, lane], cells[slab, i + 1, HELD + lane]
        slab, lane = min((i + 1) // HELD, cells.shape[0] - 1), (i + 1) % HELD
        cross[0, i, own], cross[1, i, own] = cells[slab, i + 1, lane], cells[slab, i + 1, HELD + lane]
        columns[SPREAD, i] = cross[0, i, own]
        total = (cells[0, i + 1, 0], cells[0, i + 1, HELD])
        columns[MEAN, i], columns[MEAN + 1, i] = dd_divide(total, weight)
    add_outer(cross, (-weight[0], -weight[1]), columns, m, p)
    for i in range(m):
        mean = dd_add((columns[MEAN, i], columns[MEAN + 1, i]), (shift[i] * columns[SCALE, i], 0.0))
        columns[MEAN, i], columns[MEAN + 1, i] = mean


@kernel
def accumulate(
    blocks: int,
    start: int,
    stop: int,
    end: int,
    height: int,
    options: int,
    work: np.ndarray,
    notes: np.ndarray,
    lines: np.ndarray,
    cells: np.ndarray,
    columns: np.ndarray,
    tally: np.ndarray,
) -> bool:
    """Add rows start..stop of a batch that ends at `end`, in panels of `height` rows.

    All arrays start as zeros. The FIRST call surveys the batch to choose shifts and scales. Returns False
    on a value that is not finite, a negative weight, or (in float64) a magnitude that needs scaling.
    """
    m = cells.shape[1] - 1
    weighted, extended = options & WEIGHTED != 0, options & EXTENDED != 0
    pitch = height + 8  # keeps the columns out of each other's cache sets
    panel = work[first_line(work, 0) :]
    weights = (m + 1) * pitch if weighted else 0
    bounds = notes[BOUND]
    surveying = options & FIRST != 0
    for j in range(m + 1 if surveying else 0):
        notes[LEAST, j], notes[MOST, j] = math.inf, -math.inf
    listed = list_lines(blocks, start, height, lines)
    top, cursor, pace, fresh = start, 0, 0, True
    while top < stop or surveying:
        rows = min(height, (end if surveying else stop) - top)
        if fresh:
            for r in range(height):
                panel[r] = 1.0
        if not surveying:
            pace = next_panel(lines, listed, cursor, pace)
        length, cursor = pack(blocks, top, rows, notes[SHIFT], panel, pitch, (lines, pace))
        top, dropped, fresh = top + rows, 0, rows < height
        if options & DROP_MISSING:
            if mark_nonfinite(panel, pitch, m + weighted, length):
                dropped = _drop_missing(panel, pitch, m + weighted, rows)
            for r in range(rows, length):
                panel[r] = 0.0

        if surveying:
            total = weighted_dot(panel, 0, 0, weights, length)
            for j in range(m + weighted):
                least, most = extent(panel, (j + 1) * pitch, weights, length)
                notes[LEAST, j], notes[MOST, j] = min(least, notes[LEAST, j]), max(most, notes[MOST, j])
                if not extended:
                    bounds[j] = weighted_dot(panel, 0, (j + 1) * pitch, weights, length) / total
            # Extended shifts must be exact for every row. For float64 one panel is guide enough.
            if top == end or (total > 0 and not extended):
                _choose_origin(blocks, m, extended, notes, columns)
                surveying, top = False, start
            continue

        tally[DROPPED] += dropped
        if weighted:
            least, count, mantissa, exponent = summarise_weights(panel, weights, length)
            if least < 0:
                return False
            logarithm = math.log(mantissa) + exponent * math.log(2.0)
            if least < TINY:
                logarithm = 0.0
                for r in range(rows):
                    logarithm += math.log(panel[weights + r]) if panel[weights + r] > 0 else 0.0
            tally[COUNT] += count
            tally[LOG_WEIGHTS] += logarithm
            tally[HEAVIEST] = max(notes[MOST, m], 5e-324 if dropped < rows else tally[HEAVIEST])
        else:
            tally[COUNT] += rows - dropped
        if extended:
            for j in range(m + weighted):
                scale = columns[SCALE, j]
                for r in range(rows if scale != 1.0 else 0):
                    panel[(j + 1) * pitch + r] *= scale if panel[weights + r] != 0 else 0.0
            for j in range(m + 1):
                bounds[j] = 2 * math.sqrt(weighted_dot(panel, j * pitch, j * pitch, weights, length))

        cursor = _multiply_panel(panel, pitch, length, options, cells, bounds, lines, cursor, pace)

        for j in range(m + 1):
            square = cells[min(j // HELD, cells.shape[0] - 1), j, j % HELD]
            if not square < (math.inf if extended else _RANGE**3):
                return False
            if square < _RANGE**-3 and not extended:
                least, most = extent(panel, j * pitch, weights, length)
                if least < 0 or most > 0:
                    return False

    for j in range(m):
        if not extended and abs(notes[SHIFT, j]) > 0 and not 1 / _RANGE < abs(notes[SHIFT, j]) < _RANGE:
            return False
    return True
