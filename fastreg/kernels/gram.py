"""The pass over the data: the Gram matrix of Z = [1, X - shift, Y - shift], and from it the moments.

A panel holds Z's q = m + 1 columns, then the weights, padding up to a whole group, and room for one
weighted group. `cells[g, i]` is column i's products with the four columns of group g. Responses need only
their own squares, so the groups that hold nothing else share the last slab of cells.
"""

import math

import numpy as np

from fastreg.kernels.moments import MEAN, SCALE, SPREAD, add_outer
from fastreg.kernels.packing import first_line
from fastreg.kernels.panels import (
    COUNT,
    DROPPED,
    LEAST,
    LIGHTEST,
    MOST,
    NORM,
    RANGE,
    SHIFT,
    Panel,
    begin,
    choose_origin,
    count_weights,
    fill,
    note_rounding,
    rescale,
    survey,
)
from fastreg.kernels.scans import extent, weigh, weighted_dot
from fastreg.kernels.simd.double_double import dd_add, dd_divide
from fastreg.kernels.simd.policy import helper, kernel, spliced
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

Span = tuple[int, int, int, int]  # the rows to start and stop at, the batch's rows, and a panel's
# work, lines, notes, cells, columns and tally. All but the lines start as zeros.
State = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]

WEIGHTED, DROP_MISSING, EXTENDED = 1, 2, 4  # options
FAILED = -1
SPARE_COLUMNS = 4 * HELD  # in a panel and in `notes`, beyond m
PADDING = 8  # rows beyond a panel's height, which keep its columns out of each other's cache sets

_BLOCK = 96  # streamed columns that stay in L2 together (bench/test_fit.py, 500 columns)
_BAND = 32  # rows of the moments that are filled together
_FEW_COLUMNS = 24  # the square of this many fits in the smallest panel
_NEARLY_COLLINEAR = 1e-3  # the share of its square that the earlier columns leave
_NEARLY_CONSTANT = 1e-11  # a variance over the squared mean, below which rounding may be all that varies


@helper
def _multiply_panel(
    panel: Panel,
    length: int,
    extended: bool,
    cells: np.ndarray,
    norms: np.ndarray,
    ahead: tuple[np.ndarray, int, int],
) -> int:
    """Add the panel's products to the cells, while prefetching. Returns where the prefetch cursor ends."""
    (values, pitch, _, weights), (lines, cursor, pace) = panel, ahead
    slabs, q, weighted = cells.shape[0], cells.shape[1], weights != 0
    for j in range(q if extended else 0):
        norms[j] = 2 * math.sqrt(weighted_dot(values, j * pitch, j * pitch, weights, length))
    for block in range(0, q, _BLOCK):
        end = min(block + _BLOCK, q)
        for group in range((end + HELD - 1) // HELD):
            first, slab = group * HELD, min(group, slabs - 1)
            i, stop = max(first, block), end if slab < slabs - 1 else min(end, first + HELD)
            held = (q + HELD if weighted else first) * pitch
            if i == first and not extended:
                height = min(HELD, stop - i)
                at, tile = (slab * q + i) * CELL, (held, i * pitch, pitch, length, height)
                cursor = multiply_diagonal(cells, at, values, tile, (lines, cursor, pace), weights)
                i += height
            elif weighted and i < stop:
                weigh(values, first * pitch, weights, held, pitch, length, extended)
            while i < stop:
                height = min(EXTENDED_HEIGHT if extended else HEIGHT, stop - i)
                at, ahead = (slab * q + i) * CELL, (lines, cursor, pace)
                if extended:
                    wide_tile = (held, i * pitch, pitch, length, height, weighted)
                    cursor = multiply_extended(cells, at, values, wide_tile, ahead, (norms, first, i))
                else:
                    cursor = multiply(cells, at, values, (held, i * pitch, pitch, length, height), ahead)
                i += height
    return cursor


@helper
def _may_be_collinear(cross: np.ndarray, columns: np.ndarray, extended: bool, L: np.ndarray) -> bool:
    """With the intercept or, if `extended`, with each other. Float64 sums are kept only if they are not.

    L : room for a rough factor, which for a few columns is cheaper than judging their rounding.
    """
    m, p = cross.shape[1], cross.shape[2] - 1
    if extended and p > _FEW_COLUMNS:
        return True
    for i in range(p):
        square, mean = cross[0, i, i], columns[MEAN, i]
        if square < _NEARLY_CONSTANT * columns[MEAN, m] * mean * mean and (extended or square > 0):
            return True
        for j in range(i + 1 if extended else 0):
            left = cross[0, i, j]
            for earlier in range(j):
                left -= L[i * p + earlier] * L[j * p + earlier]
            if j == i and not left > _NEARLY_COLLINEAR * square:
                return True
            L[i * p + j] = left / L[j * p + j] if j < i else math.sqrt(left)
    return False


@kernel
def centre(
    cells: np.ndarray,
    shift: np.ndarray,
    cross: np.ndarray,
    columns: np.ndarray,
    extended: bool,
    work: np.ndarray,
) -> bool:
    """Turn the sums about the shift into means and centred products. True if predictors may be collinear."""
    m, p = cross.shape[1], cross.shape[2] - 1
    weight = dd_add((cells[0, 0, 0], cells[0, 0, HELD]), (0.0, 0.0))
    columns[MEAN, m], columns[MEAN + 1, m] = weight
    if weight[0] == 0:
        return False
    for top in range(0, m, _BAND):  # a slab runs down the rows, and `cross` along them
        for j in range(min(top + _BAND, p)):
            slab, lane = (j + 1) // HELD, (j + 1) % HELD
            for i in range(max(top, j + 1), min(top + _BAND, m)):
                cross[0, i, j], cross[1, i, j] = cells[slab, i + 1, lane], cells[slab, i + 1, HELD + lane]
    for i in range(m):
        own = min(i, p)
        slab, lane = min((i + 1) // HELD, cells.shape[0] - 1), (i + 1) % HELD
        cross[0, i, own], cross[1, i, own] = cells[slab, i + 1, lane], cells[slab, i + 1, HELD + lane]
        columns[SPREAD, i] = cross[0, i, own]
        total = (cells[0, i + 1, 0], cells[0, i + 1, HELD])
        columns[MEAN, i], columns[MEAN + 1, i] = dd_divide(total, weight)
    add_outer(cross, (-weight[0], -weight[1]), columns, m, p)
    for i in range(m):
        mean = dd_add((columns[MEAN, i], columns[MEAN + 1, i]), (shift[i] * columns[SCALE, i], 0.0))
        columns[MEAN, i], columns[MEAN + 1, i] = mean
    return _may_be_collinear(cross, columns, extended, work)


@spliced
def _find_origin(
    panel: Panel,
    blocks: int,
    rows: int,
    options: int,
    lines: np.ndarray,
    notes: np.ndarray,
    columns: np.ndarray,
) -> bool:
    """Survey the batch to choose shifts and scales. False if float64 lacks the range for them."""
    height, m, extended = panel[1] - PADDING, panel[2], options & EXTENDED != 0
    for j in range(m + 1):
        notes[LEAST, j], notes[MOST, j] = math.inf, -math.inf
    begin(panel)
    for top in range(0, rows, height):
        count, unpaced = min(height, rows - top), (lines, np.int64(0))
        length, _, _ = fill(panel, blocks, top, count, notes[SHIFT], unpaced, options & DROP_MISSING != 0)
        # Extended shifts must be exact for every row. For float64 one panel is guide enough.
        if survey(panel, length, extended, notes) and not extended:
            break
    choose_origin(m, extended, notes, columns)
    note_rounding(blocks, m, columns)
    for j in range(0 if extended else m):
        if abs(notes[SHIFT, j]) > 0 and not 1 / RANGE < abs(notes[SHIFT, j]) < RANGE:
            return False
    return True


@helper
def _in_range(panel: Panel, length: int, extended: bool, cells: np.ndarray) -> bool:
    """Whether the squares so far are finite and, in float64, far from overflow and underflow."""
    values, pitch, m, weights = panel
    for j in range(m + 1):
        square = cells[min(j // HELD, cells.shape[0] - 1), j, j % HELD]
        if not square < (math.inf if extended else RANGE**3):
            return False
        if square < RANGE**-3 and not extended:
            least, most = extent(values, j * pitch, weights, length)
            if least < 0 or most > 0:
                return False
    return True


@spliced
def open_panel(blocks: int, span: Span, options: int, state: State) -> tuple[Panel, bool]:
    """A panel that is ready for a pass. The call that starts at row 0 surveys the batch, which may fail."""
    (start, _, rows, height), (work, lines, notes, cells, columns, tally) = span, state
    m, pitch, sound = cells.shape[1] - 1, height + PADDING, True
    panel = (work[first_line(work, 0) :], pitch, m, (m + 1) * pitch if options & WEIGHTED else 0)
    if start == 0:
        tally[LIGHTEST] = math.inf if options & WEIGHTED else 1.0
        sound = _find_origin(panel, blocks, rows, options, lines, notes, columns)
    begin(panel)
    return panel, sound


@spliced
def add_panel(panel: Panel, blocks: int, top: int, count: int, options: int, state: State, pace: int) -> int:
    """Add `count` rows, which stay in the panel. Returns the prefetch cursor, or FAILED."""
    (_, lines, notes, cells, columns, tally), extended = state, options & EXTENDED != 0
    length, cursor, dropped = fill(
        panel, blocks, top, count, notes[SHIFT], (lines, pace), options & DROP_MISSING != 0
    )
    tally[DROPPED] += dropped
    if not options & WEIGHTED:
        tally[COUNT] += count - dropped
    elif not count_weights(panel, length, tally):
        return FAILED
    if extended:
        rescale(panel, length, columns)
    cursor = _multiply_panel(panel, length, extended, cells, notes[NORM], (lines, cursor, pace))
    return cursor if _in_range(panel, length, extended, cells) else FAILED


@kernel
def accumulate(blocks: int, span: Span, options: int, state: State) -> bool:
    """Add some of a batch's rows to the cells and the tally.

    Returns False on a value that is not finite, a negative weight, or (in float64) a magnitude that needs
    scaling.
    """
    (start, stop, _, height), lines = span, state[1]
    listed, cursor, pace = list_lines(blocks, start, height, lines), 0, 0
    panel, sound = open_panel(blocks, span, options, state)
    for top in range(start, stop if sound else start, height):
        pace = next_panel(lines, listed, cursor, pace)
        cursor = add_panel(panel, blocks, top, min(height, stop - top), options, state, pace)
        if cursor == FAILED:
            return False
    return sound
