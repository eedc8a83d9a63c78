"""Rows less their levels' effects: a Source over a Source, so that no demeaned copy of the data exists."""

from __future__ import annotations

from functools import partial

import numpy as np

from fastreg.absorb.effects import Effects
from fastreg.data.batch import Batch
from fastreg.data.columns import is_missing
from fastreg.data.source import Source, mapped
from fastreg.data.sparse import Blocks, Sparse
from fastreg.kernels import buffers, levels
from fastreg.kernels.simd.prefetch import line_list

_PANEL_VALUES = 2048


class Codes:
    """Each row's levels. Rows in memory keep those of the first pass, and other rows look theirs up."""

    def __init__(self, effects: Effects, kept: np.ndarray | None = None) -> None:
        self.effects, self.kept = effects, kept
        self.columns = sum(key.columns for key in effects.keys)  # they are the last of a batch's keys

    def __call__(self, batch: Batch) -> tuple[np.ndarray, int]:
        """Codes as kernels take them, and where the batch's start."""
        if self.kept is not None:
            return self.kept, batch.start
        return self.effects.codes(batch.keys[-self.columns :]), 0


def within(source: Source, codes: Codes) -> Source:
    """A row with no effect counts as incomplete."""
    return mapped(source, partial(_within, codes), source.schema)


def _within(codes: Codes, batch: Batch) -> Batch:
    effects, p = codes.effects, batch.schema.p
    own, at = codes(batch)
    m = len(effects.shift)
    # New rows have no responses. Zeros in their place leave minus the responses' effects.
    blocks = plain_blocks(batch.X) + (batch.Y or (np.broadcast_to(0.0, (batch.rows, m - p)),))
    out = buffers.empty((m, batch.rows))
    height, work, places, lines = panel_room(batch.rows, effects.table.shape[1])
    levels.subtract_levels(
        id(blocks),
        (batch.rows, at, height),
        effects.shift,
        own,
        effects.firsts,
        effects.table,
        work,
        places,
        lines,
        out,
    )
    result = batch._replace(X=(out[:p].T,), drop=True, rounding=None, unscaled=())
    if batch.Y:
        return result._replace(Y=(out[p:].T,))
    return result._replace(offset=-out[p:] if batch.offset is None else batch.offset - out[p:])


def lacks_an_effect(codes: Codes, batch: Batch) -> bool:
    """Whether some row has all its labels, but no effect for them."""
    labelled = ~np.logical_or.reduce([is_missing(key) for key in batch.keys[-codes.columns :]])
    return bool((labelled & (codes(batch)[0][0] < 0)).any())


def plain_blocks(blocks: Blocks) -> tuple[np.ndarray, ...]:
    """Less its effects, a dummy is no longer sparse."""
    return tuple(block.to_dense() if isinstance(block, Sparse) else block for block in blocks)


def panel_room(rows: int, width: int) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """A panel's rows, and the kernels' `work`, `places` and `lines`."""
    height = min(rows, _PANEL_VALUES // width) // 8 * 8 + 8
    work, places = (
        buffers.zeros((width + 2) * (height + 8)),
        buffers.zeros(height + levels.SPARE_ROWS, np.int32),
    )
    return height, work, places, line_list(rows, height, width)
