"""The sums of sparse columns: with the dense ones, with themselves and with each other, in one pass.

entries : (starts, index, values), as in data/sparse.py. Empty values stand for ones.
totals : (2, sparse columns + 1, width), high and low parts. A row has a column's weighted sum, its products
    with the m dense columns, and its square. The last row is for a column of ones.
pairs : (2, cells), high and low parts. Column j's product with an earlier column i is at bases[j] + i.
"""

import numpy as np
from numba import types

from fastreg.kernels.gram import FAILED, Span, State, add_panel, open_panel
from fastreg.kernels.simd.double_double import (
    PAIR,
    Pair,
    Run,
    dd_add_scaled,
    dd_multiply,
    two_product,
    two_sum,
)
from fastreg.kernels.simd.policy import LANES, helper, kernel
from fastreg.kernels.simd.prefetch import Ahead, fetch_line, list_lines, next_panel, prefetcher
from fastreg.kernels.simd.vector import Code, Pointer, Value, Values, Variable, emitted, fused, transposed

Entries = tuple[np.ndarray, np.ndarray, np.ndarray]
COMPENSATED, ONES = 1, 2  # extras: to keep the low parts of the pairs, and to fill the last row of the totals
RUN = 64  # rows that are transposed together, and stay in L1
_CACHED_PAIRS, _ROWS_AHEAD = 1 << 17, 2  # a larger table is prefetched (bench/test_sparse.py)


@emitted()
def _to_rows(code: Code, panel: Pointer, shape: Values, rows: Pointer) -> None:
    """Transpose the panel. shape: (pitch, length, the rows' width)."""
    pitch, length, width = shape
    with code.loop(0, length, LANES) as r, code.loop(0, width, LANES) as j:
        for i, row in enumerate(
            transposed([(panel + (j + c) * pitch + r).load(LANES) for c in range(LANES)])
        ):
            (rows + (r + i) * width + j).store(row)


def _plus_product(total: Pair, factor: Pair, x: Value) -> Pair:
    product, error = two_product(x, x.like(factor[0]))
    high, lost = two_sum(total[0], product)
    return high, total[1] + (lost + fused(x, factor[1], error))


@emitted()
def _add_row(
    code: Code,
    target: Run,
    factor: Pair,
    row: tuple[Pointer, Value],
    own: tuple[Pointer, Value],
    width: Value,
) -> None:
    """target += factor * row, with own[1] in the row's place that own[0] marks."""
    (totals, plane, at), (rows, start), (marks, value) = target, row, own
    with code.loop(0, width, LANES) as j:
        x = ((marks + j).load(LANES) > 0.0).choose(value.splat(LANES), (rows + start + j).load(LANES))
        high, low = totals + at + j, totals + at + j + plane
        total = _plus_product((high.load(LANES), low.load(LANES)), factor, x)
        high.store(total[0])
        low.store(total[1])


@emitted(PAIR)
def _exact_product(_: Code, a: Value, b: Value) -> Pair:
    return two_product(a, b)


@emitted(types.int64)
def _fetch_next_panel(code: Code, ahead: Ahead) -> Value:
    cursor, fetch = prefetcher(code, ahead)
    fetch(1)
    return cursor.value


@emitted()
def _add_all_rows(code: Code, target: Run, weights: Pointer, rows: Pointer, shape: Values) -> None:
    """target += the weighted sum of the rows. shape: (count, width)."""
    (totals, plane, at), (count, width) = target, shape
    with code.loop(0, width, LANES) as j:
        high, low = Variable((totals + at + j).load(LANES)), Variable((totals + at + j + plane).load(LANES))
        with code.loop(0, count) as r:
            factor = (weights + r).load(), code.floats(0)
            high.value, low.value = _plus_product(
                (high.value, low.value), factor, (rows + r * width + j).load(LANES)
            )
        total = two_sum(high.value, low.value)
        (totals + at + j).store(total[0])
        (totals + at + j + plane).store(total[1])


@emitted()
def _add_exactly(_: Code, target: Run, factor: Pair, x: Value) -> None:
    array, plane, at = target
    high, low = _plus_product(((array + at).load(), (array + at + plane).load()), factor, x)
    (array + at).store(high)
    (array + at + plane).store(low)


@emitted()
def _add_roughly(_: Code, array: Pointer, at: Value, product: Value) -> None:
    (array + at).store((array + at).load() + product)


@helper
def _add_totals(
    entries: Entries,
    top: int,
    weights: np.ndarray,
    rows: np.ndarray,
    marks: np.ndarray,
    totals: np.ndarray,
    counts: np.ndarray,
    ahead: tuple[np.ndarray, int, int],
) -> int:
    """Returns the prefetch cursor."""
    (starts, index, values), (lines, cursor, pace) = entries, ahead
    width, plane, ones = totals.shape[2], totals.shape[1] * totals.shape[2], len(values) == 0
    for r in range(len(weights)):
        cursor = _fetch_next_panel((lines, cursor, pace))
        # Places are unsigned, which spares the test for a negative one.
        for e in range(np.uint64(starts[np.uint64(top + r)]), np.uint64(starts[np.uint64(top + r + 1)])):
            j, value = np.int64(index[e]), 1.0 if ones else values[e]
            if j >= 0 and weights[r] != 0:
                factor = _exact_product(weights[r], value)
                _add_row((totals, plane, j * width), factor, (rows, r * width), (marks, value), width)
                counts[np.uint64(j)] += value != 0
    return cursor


@helper
def _add_pairs(
    entries: Entries, top: int, weights: np.ndarray, bases: np.ndarray, pairs: np.ndarray, compensated: bool
) -> None:
    starts, index, values = entries
    ones, last = len(values) == 0, len(starts) - 2
    for r in range(len(weights)):
        if pairs.shape[1] > _CACHED_PAIRS:
            later = min(top + r + _ROWS_AHEAD, last)
            first = np.uint64(starts[later])
            for e in range(first, np.uint64(starts[later + 1])):
                base = bases[index[e]]
                for earlier in range(first, e):
                    fetch_line(pairs, 8 * (base + index[earlier]))
        if weights[r] == 0:
            continue
        first = np.uint64(starts[top + r])
        for e in range(first + np.uint64(1), np.uint64(starts[top + r + 1])):
            if index[e] < 0:
                continue
            base, factor = bases[np.uint64(index[e])], _exact_product(weights[r], 1.0 if ones else values[e])
            for earlier in range(first, e):
                i, other = np.int64(index[earlier]), 1.0 if ones else values[earlier]
                if i >= 0 and compensated:
                    _add_exactly((pairs, pairs.shape[1], base + i), factor, other)
                elif i >= 0:
                    _add_roughly(pairs, base + i, factor[0] * other)


@kernel
def accumulate(
    entries: Entries,
    bases: np.ndarray,
    keyed: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    extras: int,
    blocks: int,
    span: Span,
    options: int,
    state: State,
) -> bool:
    """As the Gram kernel for the dense columns, whose panels then serve the sparse ones too.

    keyed : the totals, the pairs, each column's count of entries other than 0, and room for RUN + 1 rows.
    """
    (start, stop, _, height), lines, (totals, pairs, counts, room) = span, state[1], keyed
    listed, cursor, pace = list_lines(blocks, start, height, lines), 0, 0
    panel, sound = open_panel(blocks, span, options, state)
    (values, pitch, m, weights), width = panel, totals.shape[2]
    marks, rows, plane = room[0], room[1:], totals.shape[1] * width
    marks[m + 1] = 1.0
    for top in range(start, stop if sound else start, height):
        pace, count = next_panel(lines, listed, cursor, pace), min(height, stop - top)
        cursor = add_panel(panel, blocks, top, count, options, state, pace)
        if cursor == FAILED:
            return False
        for first in range(0, count, RUN):
            run = min(RUN, count - first)
            row_weights = values[weights + first : weights + first + run]
            _to_rows(values[first:], (pitch, run, width), rows)
            if extras & ONES:
                _add_all_rows((totals, plane, plane - width), row_weights, rows, (run, width))
            cursor = _add_totals(
                entries, top + first, row_weights, rows, marks, totals, counts, (lines, cursor, pace)
            )
            if pairs.size:
                _add_pairs(entries, top + first, row_weights, bases, pairs, extras & COMPENSATED != 0)
    return sound


@kernel
def interleave(entries: Entries, first: int, place: int, index: np.ndarray, values: np.ndarray) -> None:
    """Put a regular block's entries in each row from `place` on, with its columns numbered from `first`."""
    _, own_index, own_values = entries
    per_row = len(own_index) // max(len(index), 1)
    for e in range(per_row):
        for r in range(len(index)):
            j = own_index[np.uint64(r * per_row + e)]
            index[r, np.uint64(place + e)] = j if j < 0 else j + first
        for r in range(len(values)):
            values[r, np.uint64(place + e)] = (
                own_values[np.uint64(r * per_row + e)] if len(own_values) else 1.0
            )


@kernel
def add_all(target: np.ndarray, source: np.ndarray) -> None:
    """Both are (2, any), high and low parts."""
    plane = target.shape[1]
    dd_add_scaled((target, plane, 0), (1.0, 0.0), (source, plane, 0), plane)


@kernel
def move_centre(totals: np.ndarray, gap: np.ndarray) -> None:
    """Make the products with the dense columns about a centre that is lower by `gap`, which is (2, m)."""
    width, plane, m = totals.shape[2], totals.shape[1] * totals.shape[2], gap.shape[1]
    for j in range(totals.shape[1]):
        total = dd_multiply((totals[0, j, 0], totals[1, j, 0]), (1.0, 0.0))
        dd_add_scaled((totals, plane, j * width + 1), total, (gap, m, 0), m)


@kernel
def spread_pairs(pairs: np.ndarray, bases: np.ndarray, places: np.ndarray, cross: np.ndarray) -> None:
    """Copy the pairs to the cross-products, where sparse column j is column places[j]."""
    for part in range(2):
        for j in range(len(places)):
            row = cross[part, places[j]]
            for i in range(bases[j + 1] - bases[j]):
                row[places[i]] = pairs[part, bases[j] + i]


@kernel
def sample_columns(entries: Entries, samples: np.ndarray, counts: np.ndarray) -> None:
    """Fill each column of `samples` with that sparse column's first values other than 0."""
    _, index, values = entries
    for e in range(len(values)):
        j = index[e]
        if j >= 0 and values[e] != 0 and counts[j] < len(samples):
            samples[counts[j], j] = values[e]
            counts[j] += 1
