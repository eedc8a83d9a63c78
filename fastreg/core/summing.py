"""From one batch to its moments, in a given precision."""

import numpy as np

from fastreg.core.batch import Batch, dense, raise_on_bad_value
from fastreg.core.moments import Moments
from fastreg.core.threads import checkpoint
from fastreg.kernels import gram
from fastreg.kernels.packing import line_list
from fastreg.kernels.sums import COLUMN_FACTS, COUNT, HEAVIEST, MEAN, ROUNDING, SCALE, TALLIES
from fastreg.kernels.tiles import CELL, HELD

_HEIGHT = 256  # rows in a panel (bench/test_fit.py)
_PANEL_VALUES = 1 << 19  # many responses get shorter panels, to stay in cache
_CALL_PRODUCTS = 1 << 29  # about 0.1 s of the extended kernel, which is how long Ctrl-C waits
_DOMINANT = 1e6


def sum_batch(batch: Batch, extended: bool) -> Moments:
    """The batch's moments. They are extended if asked, or if float64 lacks the range."""
    p, k, rows = batch.schema.p, batch.schema.k, batch.rows
    m, blocks = p + k, batch.blocks
    options = gram.FIRST + gram.EXTENDED * extended + gram.DROP_MISSING * batch.drop
    if batch.weights is not None:
        options += gram.WEIGHTED
    height = _HEIGHT if k * _HEIGHT <= _PANEL_VALUES else 64
    if rows < height:
        height = rows + 8 & -8
    room = m + gram.SPARE_COLUMNS
    work, notes, lines = (
        np.zeros(room * (height + 8)),
        np.zeros((gram.NOTES, room)),
        line_list(rows, height, m),
    )
    cells = np.zeros((p // HELD + 2, m + 1, CELL))
    cross, columns, tally = np.zeros((2, m, p + 1)), np.zeros((COLUMN_FACTS, m + 1)), np.zeros(TALLIES)
    step = (_CALL_PRODUCTS // ((m + 1) * (p + 4) * height) + 1) * height
    for start in range(0, rows or 1, step):
        stop = start + step
        if stop >= rows:
            stop, options = rows, options + gram.LAST
        if not gram.accumulate(
            id(blocks), start, stop, rows, height, options, work, notes, lines, cells, cross, columns, tally
        ):
            raise_on_bad_value(batch)
            if extended:
                raise ValueError("The values are too far apart to be summed in float64. Rescale the columns.")
            return sum_batch(batch, True)
        if stop < rows:
            options &= ~gram.FIRST
            checkpoint()
    if batch.rounding is not None:
        np.maximum(columns[ROUNDING, :p], batch.rounding, out=columns[ROUNDING, :p])
    if extended and batch.weights is not None and tally[COUNT] > 1:
        heaviest = tally[HEAVIEST] * columns[SCALE, m]
        if heaviest > _DOMINANT * (columns[MEAN, m] - heaviest):
            return _around_heaviest(batch, tally[HEAVIEST])
    return Moments(batch.schema, cross, columns, tally, extended)


def _around_heaviest(batch: Batch, weight: float) -> Moments:
    """Sum a dominant row alone. With the others, centring would cancel their digits; merging does not."""
    assert batch.weights is not None
    row = int(np.argmax(dense((batch.weights,)) == weight))
    before, own, after = (
        sum_batch(batch.part(*span), True) for span in ((0, row), (row, row + 1), (row + 1, batch.rows))
    )
    return before._absorb(after)._absorb(own)
