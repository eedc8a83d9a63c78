"""The sums of sparse columns: with the dense ones, with themselves and with each other, in one pass.

entries : (starts, index, values), as in data/sparse.py. Empty values stand for ones.
totals : (2, sparse columns + 1, width), high and low parts. A row has a column's weighted sum, its products
    with the m dense columns, and its square. The last row is for a column of ones.
pairs : (2, cells), high and low parts. Column j's product with an earlier column i is at bases[j] + i.
"""

import numpy as np

from fastreg.kernels.packing import first_line
from fastreg.kernels.panels import begin, fill
from fastreg.kernels.simd.double_double import Pair, Run, dd_add_scaled, dd_multiply, two_product, two_sum
from fastreg.kernels.simd.policy import LANES, helper, kernel
from fastreg.kernels.simd.prefetch import list_lines, next_panel
from fastreg.kernels.simd.vector import Code, Pointer, Value, Values, Variable, emitted, fused, transposed

Entries = tuple[np.ndarray, np.ndarray, np.ndarray]
WEIGHTED, DROP_MISSING, COMPENSATED = 1, 2, 4  # options; the last keeps the low parts of the pairs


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


@emitted()
def _add_all_rows(
    code: Code, target: Run, weights: tuple[Pointer, Value], rows: Pointer, shape: Values
) -> None:
    """target += the weighted sum of the rows. shape: (count, width)."""
    (totals, plane, at), (panel, first), (count, width) = target, weights, shape
    with code.loop(0, width, LANES) as j:
        high, low = Variable((totals + at + j).load(LANES)), Variable((totals + at + j + plane).load(LANES))
        with code.loop(0, count) as r:
            factor = (panel + first + r).load(), code.floats(0)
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
def _add_entries(
    entries: Entries,
    top: int,
    weights: np.ndarray,
    rows: np.ndarray,
    marks: np.ndarray,
    bases: np.ndarray,
    totals: np.ndarray,
    pairs: np.ndarray,
    counts: np.ndarray,
    compensated: bool,
) -> None:
    starts, index, values = entries
    width, plane, ones = totals.shape[2], totals.shape[1] * totals.shape[2], len(values) == 0
    for r in range(len(weights)):
        if weights[r] == 0:
            continue
        first = np.uint64(starts[top + r])  # unsigned, which spares the test for a negative index
        for e in range(first, np.uint64(starts[top + r + 1])):
            j, value = np.int64(index[e]), 1.0 if ones else values[e]
            if j < 0:
                continue
            factor = dd_multiply((weights[r], 0.0), (value, 0.0))
            _add_row((totals, plane, j * width), factor, (rows, r * width), (marks, value), width)
            counts[np.uint64(j)] += value != 0
            base = bases[np.uint64(j)]
            for earlier in range(first, e):
                i, other = np.int64(index[earlier]), 1.0 if ones else values[earlier]
                if i >= 0 and compensated:
                    _add_exactly((pairs, pairs.shape[1], base + i), factor, other)
                elif i >= 0:
                    _add_roughly(pairs, base + i, factor[0] * other)


@kernel
def accumulate(
    blocks: int,
    span: tuple[int, int, int, int],
    options: int,
    shift: np.ndarray,
    entries: Entries,
    bases: np.ndarray,
    work: np.ndarray,
    lines: np.ndarray,
    totals: np.ndarray,
    pairs: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Add some rows, whose dense columns the Gram kernel has already found to be sound.

    span : (start, stop, the dense columns, a panel's rows).
    work : zeros, with room for two panels of the totals' width and a few columns more.
    counts : of each column's entries other than 0.
    """
    start, stop, m, height = span
    pitch, width, plane = height + 8, totals.shape[2], totals.shape[1] * totals.shape[2]
    marks = work[first_line(work, 0) :]
    rows, values = marks[width:], marks[width * (height + 1) :]
    weights = (m + 1) * pitch if options & WEIGHTED else 0
    panel, marks[m + 1] = (values, pitch, m, weights), 1.0
    listed, cursor, pace = list_lines(blocks, start, height, lines), 0, 0
    begin(panel)
    for top in range(start, stop, height):
        count, pace = min(height, stop - top), next_panel(lines, listed, cursor, pace)
        length, cursor, _ = fill(panel, blocks, top, count, shift, (lines, pace), options & DROP_MISSING != 0)
        _to_rows(values, (pitch, length, width), rows)
        _add_all_rows((totals, plane, plane - width), (values, weights), rows, (count, width))
        row_weights = values[weights : weights + count]
        _add_entries(
            entries, top, row_weights, rows, marks, bases, totals, pairs, counts, options & COMPENSATED != 0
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
