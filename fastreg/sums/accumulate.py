"""From one batch to its sums, in a given precision."""

import numpy as np

from fastreg.data.batch import Batch, raise_on_bad_value, width_of
from fastreg.data.schema import Schema
from fastreg.kernels import buffers, gram, panels, rounding
from fastreg.kernels.moments import COARSE, COLUMN_FACTS, GRAIN, ROUNDING, SPREAD
from fastreg.kernels.simd.policy import LANES
from fastreg.kernels.simd.prefetch import line_list
from fastreg.kernels.tiles import CELL, HELD
from fastreg.sums.sums import Sums, Tally
from fastreg.support.threads import checkpoint

# Rows in a panel (bench/test_fit.py). Accuracy needs each lane's chain of additions to stay short.
_HEIGHT = min(384, 96 * LANES)
_GROUP = 128  # responses summed together, where there are very many (bench/test_awkward.py)
_CALL_PRODUCTS = 1 << 29  # about 0.1 s of the extended kernel, which is how long Ctrl-C waits
_UNEVEN = 1e6  # a ratio of weights, or of squares before and after centring


def sum_batch(batch: Batch, *, extended: bool) -> Sums:
    """The batch's sums. They are extended if asked, or if float64 lacks the range."""
    p, k, rows = batch.schema.p, batch.schema.k, batch.rows
    if k > 4 * _GROUP and not extended and (grouped := _by_groups(batch)):
        return grouped
    m, blocks, weighted = p + k, batch.blocks, batch.weights is not None
    options = gram.EXTENDED * extended + gram.DROP_MISSING * batch.drop + gram.WEIGHTED * weighted
    height = _HEIGHT if k < _GROUP else 128
    if rows < height:
        height = rows // 8 * 8 + 8  # whole vectors at every width
    room, zeros = m + gram.SPARE_COLUMNS, buffers.zeros
    work, notes = zeros(room * (height + gram.PADDING)), zeros((panels.NOTES, room))
    lines, cells = line_list(rows, height, m), zeros((p // HELD + 2, m + 1, CELL))
    columns, tally = zeros((COLUMN_FACTS, m + 1)), zeros(panels.TALLIES)
    step = (_CALL_PRODUCTS // ((m + 1) * (p + 4) * height) + 1) * height
    for start in range(0, rows or 1, step):
        if start:
            checkpoint()
        span = start, min(start + step, rows), rows, height
        if not gram.accumulate(id(blocks), span, options, work, lines, notes, cells, columns, tally):
            raise_on_bad_value(batch)
            if extended:
                raise ValueError("The values are too far apart to be summed in float64. Rescale the columns.")
            return sum_batch(batch, extended=True)
    cross = zeros((2, m, p + 1))
    # Only a column that is nearly collinear, if just with the intercept, can be aliased for its rounding.
    if gram.centre(cells, notes[panels.SHIFT], cross, columns) or extended:
        _judge_rounding(batch, work, columns)
    if batch.rounding is not None:
        np.maximum(columns[ROUNDING, :p], batch.rounding, out=columns[ROUNDING, :p])
    count, dropped, log_weights, lightest = tally.tolist()
    counted = Tally(int(count), int(dropped), log_weights, lightest, weighted and dropped < rows)
    sums = Sums(batch.schema, cross, columns, counted, extended)
    if extended and weighted and (columns[SPREAD, :m] > _UNEVEN * sums.scaled_squares).any():
        return _heavy_and_light(batch, notes[panels.MOST, m] / _UNEVEN) or sums
    return sums


def _judge_rounding(batch: Batch, work: np.ndarray, columns: np.ndarray) -> None:
    rounding.judge(id(batch.X), batch.rows, work, columns)
    first = 0
    for block, unscaled in zip(batch.X, batch.unscaled, strict=False):
        own = slice(first, first := first + width_of(block))
        if unscaled is not None:
            facts, alone = buffers.zeros((COLUMN_FACTS, 1)), (unscaled,)
            rounding.judge(id(alone), batch.rows, work, facts)
            columns[COARSE, own] = facts[COARSE]
            if facts[GRAIN]:
                growth = np.nanmax(np.abs(block), initial=0) / np.nanmax(np.abs(unscaled))
                columns[GRAIN, own] = np.where(
                    columns[GRAIN, own] > 0, columns[GRAIN, own], facts[GRAIN] * growth
                )


def _by_groups(batch: Batch) -> Sums | None:
    """Float64 sums from a few responses at a time, which keeps panels in cache, if they can go apart."""
    schema, parts = batch.schema, []
    if len(batch.Y) > 1 or schema.p > _GROUP // 4:
        return None
    for start in range(0, schema.k, _GROUP):
        Y = batch.Y[0][:, start : start + _GROUP]
        part = batch._replace(schema=Schema(schema.p, Y.shape[1]), Y=(Y,), drop=False)
        try:
            parts.append(sum_batch(part, extended=False))
        except ValueError:  # a row that one response misses must be dropped for all, or reported
            return None
        if parts[-1].extended:
            return None
    first, p = parts[0], schema.p
    cross = np.hstack([first.cross[:, :p], *(part.cross[:, p:] for part in parts)])
    columns = np.hstack(
        [first.columns[:, :p], *(part.columns[:, p:-1] for part in parts), first.columns[:, -1:]]
    )
    return Sums(schema, cross, columns, first.tally, extended=False)


def _heavy_and_light(batch: Batch, border: float) -> Sums | None:
    """Sum far heavier rows apart. Centring with them cancels the others' digits; merging does not."""
    weights = batch.dense_weights()
    if not ((weights > 0) & (weights <= border)).any():
        return None
    heavy, light = (
        sum_batch(batch._replace(weights=np.where(left_out, 0.0, weights)), extended=True)
        for left_out in (weights <= border, weights > border)
    )
    light.tally = light.tally._replace(dropped=0)  # counted already
    return heavy.absorb(light)
