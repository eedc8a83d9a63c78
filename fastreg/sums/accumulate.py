"""From one batch to its sums, in a given precision."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from fastreg.data.batch import Batch, dense, raise_on_bad_value
from fastreg.data.schema import Schema
from fastreg.data.sparse import Sparse, Split, has_sparse, split
from fastreg.kernels import buffers, gram, panels
from fastreg.kernels.moments import COLUMN_FACTS, ROUNDING, SPREAD
from fastreg.kernels.simd.policy import LANES
from fastreg.kernels.simd.prefetch import line_list
from fastreg.kernels.tiles import CELL, HELD
from fastreg.sums.keyed import EntryPass, KeyedSums
from fastreg.sums.rounding import note_rounding, note_sparse_rounding
from fastreg.sums.sums import Sums, Tally
from fastreg.support.threads import checkpoint

# Rows in a panel (bench/test_fit.py). Accuracy needs each lane's chain of additions to stay short.
_HEIGHT = min(384, 96 * LANES)
_GROUP = 128  # responses summed together, where there are very many (bench/test_awkward.py)
_CALL_PRODUCTS = 1 << 29  # about 0.1 s of the extended kernel, which is how long Ctrl-C waits
_UNEVEN = 1e6  # a ratio of weights, or of squares before and after centring


Partial = Sums | KeyedSums  # of some of the rows


def sum_batch(batch: Batch, *, extended: bool) -> Partial:
    """The batch's sums. They are extended if asked, or if float64 lacks the range."""
    if has_sparse(batch.X):
        return _sum_sparse(batch, extended=extended)
    if batch.schema.k > 4 * _GROUP and not extended and (grouped := _by_groups(batch)):
        return grouped
    found = _gram_pass(batch, extended=extended)
    if found is None:
        return _after_failure(batch, extended=extended)
    sums, notes = found
    return (extended and batch.weights is not None and _heavy_and_light(batch, sums, notes)) or sums


def _after_failure(batch: Batch, *, extended: bool) -> Partial:
    raise_on_bad_value(batch)
    if extended:
        raise ValueError("The values are too far apart to be summed in float64. Rescale the columns.")
    return sum_batch(batch, extended=True)


def absorb(total: Partial, more: Partial) -> Partial:
    """Add `more` to `total`, which may change."""
    if isinstance(total, KeyedSums) and isinstance(more, KeyedSums):
        return total.absorb(more)
    return total.finished().absorb(more.finished())


def _gram_pass(
    batch: Batch, entries: EntryPass | None = None, *, extended: bool
) -> tuple[Sums, np.ndarray] | None:
    """The sums of dense columns, and the kernel's notes. None on a value that the kernel cannot take."""
    p, k, rows = batch.schema.p, batch.schema.k, batch.rows
    m, blocks, weighted = p + k, batch.blocks, batch.weights is not None
    options = gram.EXTENDED * extended + gram.DROP_MISSING * batch.drop + gram.WEIGHTED * weighted
    height = _HEIGHT if k < _GROUP else 128
    if LANES == 8 and 16 <= p < 400 and not extended:  # these tiles outrun L2, so more must stay in L1
        height = min(height, 192 if p < 160 else 256)
    if rows < height:
        height = rows // 8 * 8 + 8  # whole vectors at every width
    room, zeros = m + gram.SPARE_COLUMNS, buffers.zeros
    work, notes = zeros(room * (height + gram.PADDING)), zeros((panels.NOTES, room))
    lines, cells = line_list(rows, height, m), zeros((p // HELD + 2, m + 1, CELL))
    columns, tally = zeros((COLUMN_FACTS, m + 1)), zeros(panels.TALLIES)
    kernel: Callable[..., bool] = gram.accumulate
    products, state = (m + 1) * (p + 4), (work, lines, notes, cells, columns, tally)
    if entries is not None:
        kernel, products = entries.kernel, products + entries.products
    step = (_CALL_PRODUCTS // (products * height) + 1) * height
    for start in range(0, rows or 1, step):
        if start:
            checkpoint()
        if not kernel(id(blocks), (start, min(start + step, rows), rows, height), options, state):
            return None
    cross = zeros((2, m, p + 1))
    # Only a column that is nearly collinear, if just with the intercept, can be aliased for its rounding.
    if gram.centre(cells, notes[panels.SHIFT], cross, columns, extended, work) or (
        extended and entries is not None
    ):
        note_rounding(batch, columns)
    if batch.rounding is not None:
        np.maximum(columns[ROUNDING, :p], batch.rounding, out=columns[ROUNDING, :p])
    count, dropped, log_weights, lightest = tally.tolist()
    counted = Tally(int(count), int(dropped), log_weights, lightest, weighted and dropped < rows)
    return Sums(batch.schema, cross, columns, counted, extended), notes


def _sum_sparse(batch: Batch, *, extended: bool) -> Partial:
    parts = split(batch.X)
    entries = EntryPass(batch, parts, extended=extended)
    found = _gram_pass(_dense_part(batch, parts), entries, extended=extended)
    if found is None:
        return _after_failure(batch, extended=extended)
    dense_sums, notes = found
    keyed = entries.result(dense_sums, notes[panels.SHIFT])
    if keyed is None:  # only the Gram kernel can scale values that are past 1e60
        slabs = (
            slab._replace(X=(dense(slab.X),), unscaled=()) for slab in batch.slabs(batch.schema.p // 64 + 1)
        )
        return reduce(absorb, (sum_batch(slab, extended=True) for slab in slabs))
    note_sparse_rounding(batch, parts, keyed.columns, judged=extended)
    return (extended and batch.weights is not None and _heavy_and_light(batch, dense_sums, notes)) or keyed


def _dense_part(batch: Batch, parts: Split) -> Batch:
    """It is incomplete wherever the sparse part is."""
    Y, weights, values = batch.Y, batch.weights, parts.sparse.values
    with np.errstate(all="ignore"):
        sound = values is None or np.isfinite(values.sum())
    if values is not None and not sound:
        raise_on_bad_value(batch)
        blank = np.zeros((batch.rows, 1))
        blank[parts.sparse.rows_with(np.isnan(values))] = np.nan
        if Y:
            Y = (dense(Y) + blank,)
        else:
            weights = batch.dense_weights() + blank[:, 0]
    columns = parts.layout.dense
    return batch._replace(
        schema=Schema(len(columns), batch.schema.k),
        X=parts.dense,
        Y=Y,
        weights=weights,
        rounding=None if batch.rounding is None else batch.rounding[columns],
        unscaled=tuple(
            column
            for block, column in zip(batch.X, batch.unscaled, strict=False)
            if type(block) is not Sparse
        ),
    )


def _by_groups(batch: Batch) -> Sums | None:
    """Float64 sums from a few responses at a time, which keeps panels in cache, if they can go apart."""
    schema, parts = batch.schema, []
    if len(batch.Y) > 1 or schema.p > _GROUP // 4:
        return None
    for start in range(0, schema.k, _GROUP):
        Y = batch.Y[0][:, start : start + _GROUP]
        part = batch._replace(schema=Schema(schema.p, Y.shape[1]), Y=(Y,), drop=False)
        found = _gram_pass(part, extended=False)
        if found is None:  # a row that one response misses must be dropped for all, or reported
            return None
        parts.append(found[0])
    first, p = parts[0], schema.p
    cross = np.hstack([first.cross[:, :p], *(part.cross[:, p:] for part in parts)])
    columns = np.hstack(
        [first.columns[:, :p], *(part.columns[:, p:-1] for part in parts), first.columns[:, -1:]]
    )
    return Sums(schema, cross, columns, first.tally, extended=False)


def _heavy_and_light(batch: Batch, sums: Sums, notes: np.ndarray) -> Sums | None:
    """Sum far heavier rows apart, if centring with them cancelled the others' digits. Merging does not."""
    border = notes[panels.MOST, sums.cross.shape[1]] / _UNEVEN
    if sums.tally.lightest > border or not (sums.columns[SPREAD, :-1] > _UNEVEN * sums.scaled_squares).any():
        return None
    weights = batch.dense_weights()
    heavy, light = (
        sum_batch(batch._replace(weights=np.where(left_out, 0.0, weights)), extended=True).finished()
        for left_out in (weights <= border, weights > border)
    )
    light.tally = light.tally._replace(dropped=0)  # counted already
    return heavy.absorb(light)
