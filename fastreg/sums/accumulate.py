"""From one batch to its moments, in a given precision."""

import numpy as np

from fastreg.data.batch import Batch, Schema, dense, raise_on_bad_value
from fastreg.kernels import gram
from fastreg.kernels.moments import COLUMN_FACTS, DROPPED, HEAVIEST, ROUNDING, SPREAD, TALLIES
from fastreg.kernels.simd.policy import LANES
from fastreg.kernels.simd.prefetch import line_list
from fastreg.kernels.tiles import CELL, HELD
from fastreg.sums.sums import Moments
from fastreg.support.threads import checkpoint

# Rows in a panel (bench/test_fit.py). Accuracy needs each lane's chain of additions to stay short.
_HEIGHT = min(384, 96 * LANES)
_GROUP = 128  # responses summed together, where there are very many (bench/test_awkward.py)
_CALL_PRODUCTS = 1 << 29  # about 0.1 s of the extended kernel, which is how long Ctrl-C waits
_UNEVEN = 1e6  # a ratio of weights, or of squares before and after centring


def sum_batch(batch: Batch, extended: bool) -> Moments:
    """The batch's moments. They are extended if asked, or if float64 lacks the range."""
    p, k, rows = batch.schema.p, batch.schema.k, batch.rows
    if k > 4 * _GROUP and not extended and (grouped := _by_groups(batch)):
        return grouped
    m, blocks = p + k, batch.blocks
    options = gram.FIRST + gram.EXTENDED * extended + gram.DROP_MISSING * batch.drop
    if batch.weights is not None:
        options += gram.WEIGHTED
    height = _HEIGHT if k < _GROUP else 128
    if rows < height:
        height = rows + 8 & -8
    room = m + gram.SPARE_COLUMNS
    work, notes = np.zeros(room * (height + 8)), np.zeros((gram.NOTES, room))
    lines, cells = line_list(rows, height, m), np.zeros((p // HELD + 2, m + 1, CELL))
    columns, tally = np.zeros((COLUMN_FACTS, m + 1)), np.zeros(TALLIES)
    step = (_CALL_PRODUCTS // ((m + 1) * (p + 4) * height) + 1) * height
    for start in range(0, rows or 1, step):
        if start:
            options &= ~gram.FIRST
            checkpoint()
        span = start, min(start + step, rows), rows
        if not gram.accumulate(id(blocks), *span, height, options, work, notes, lines, cells, columns, tally):
            raise_on_bad_value(batch)
            if extended:
                raise ValueError("The values are too far apart to be summed in float64. Rescale the columns.")
            return sum_batch(batch, True)
    cross = np.zeros((2, m, p + 1))
    gram.centre(cells, notes[gram.SHIFT], cross, columns)
    if batch.rounding is not None:
        np.maximum(columns[ROUNDING, :p], batch.rounding, out=columns[ROUNDING, :p])
    moments = Moments(batch.schema, cross, columns, tally, extended)
    if extended and batch.weights is not None and (columns[SPREAD, :m] > _UNEVEN * moments._squares).any():
        return _heavy_and_light(batch, tally[HEAVIEST] / _UNEVEN) or moments
    return moments


def _by_groups(batch: Batch) -> Moments | None:
    """Float64 moments from a few responses at a time, which keeps panels in cache.

    None if they must go together.
    """
    schema, parts = batch.schema, []
    if len(batch.Y) > 1 or schema.p > _GROUP // 4:
        return None
    for start in range(0, schema.k, _GROUP):
        Y = batch.Y[0][:, start : start + _GROUP]
        part = batch._replace(schema=Schema(schema.p, Y.shape[1]), Y=(Y,), drop=False)
        try:
            parts.append(sum_batch(part, False))
        except ValueError:  # a row that one response misses must be dropped for all, or reported
            return None
        if parts[-1]._extended:
            return None
    first, p = parts[0], schema.p
    cross = np.hstack([first._cross[:, :p], *(part._cross[:, p:] for part in parts)])
    columns = np.hstack(
        [first._columns[:, :p], *(part._columns[:, p:-1] for part in parts), first._columns[:, -1:]]
    )
    return Moments(schema, cross, columns, first._tally, False)


def _heavy_and_light(batch: Batch, border: float) -> Moments | None:
    """Sum far heavier rows apart.

    Centring them with the others cancels those rows' digits; merging does not.
    """
    assert batch.weights is not None
    weights, parts = dense((batch.weights,))[:, 0], []
    if not ((weights > 0) & (weights <= border)).any():
        return None
    for left_out in (weights <= border, weights > border):
        part = batch._replace(weights=np.where(left_out, 0.0, weights))
        parts.append(sum_batch(part, True))
    parts[1]._tally[DROPPED] = 0  # counted already
    return parts[0]._absorb(parts[1])
