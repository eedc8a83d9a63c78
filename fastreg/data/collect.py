"""A result for each row of a source, in the rows' order."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from fastreg.data.batch import Batch
from fastreg.data.source import Slices, Source


def collect(
    source: Source, fn: Callable[..., np.ndarray], count: int, *, in_place: bool = False
) -> np.ndarray:
    """fn(batch) for all rows, (count, rows). If `in_place`, fn can write straight to an `out` argument."""
    source.require_order()
    if not isinstance(source, Slices):
        return np.concatenate(source.fold(partial(_listed, fn, count), list.__iadd__), axis=1)
    out = np.empty((count, source.rows))

    def fill(batch: Batch) -> None:
        if in_place:
            fn(batch, out)
            return
        for slab in batch.slabs(count):
            out[:, slab.start : slab.start + slab.rows] = fn(slab)

    source.fold(fill, lambda *_: None)
    return out


def _listed(fn: Callable[[Batch], np.ndarray], count: int, batch: Batch) -> list[np.ndarray]:
    return list(map(fn, batch.slabs(count)))
