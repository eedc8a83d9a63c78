"""What the rest of the package needs from any data: a repeatable, ordered fold over batches."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple, TypeVar

from fastreg.data.batch import Batch
from fastreg.data.schema import Schema
from fastreg.support.threads import fold_all

Result = TypeVar("Result")
NO_ROWS = "The data has no rows. X and y need at least one."
ONE_BATCH = 1 << 19  # values; a batch must repay waking a thread
# The usual least and most values in a batch. Separate columns take longer to hand over than one matrix does.
MATRIX_VIEWS, COLUMN_VIEWS, COPIES = (1 << 18, 1 << 22), (1 << 20, 1 << 21), (1 << 18, 1 << 19)
KEYED_VIEWS = (1 << 21, 1 << 22)  # each batch numbers its labels, and has its own sums by key to merge


class Sparsity(NamedTuple):
    """What sizing the batches needs to know of sparse predictors."""

    dense: int  # the other predictors
    per_row: int  # entries, on average
    pairs: int  # of columns that can meet in a row


class Source:
    """Rows in batches."""

    schema: Schema

    def fold(self, fn: Callable[[Batch], Result], merge: Callable[[Result, Result], Result]) -> Result:
        """Merge fn(batch) over at least one batch. The grouping never depends on the thread count."""
        raise NotImplementedError

    def require_order(self) -> None:
        """Raise unless every pass gives the rows in one order, as a result for each row needs."""

    def placed(self) -> Source:
        """The same rows, in batches whose `start` counts from the very first. That may take a pass."""
        return self


class Slices(Source):
    """Rows in memory, which can be counted and sampled."""

    rows: int
    sizes = COPIES  # or larger, if `batch` makes no copy
    sparsity: Sparsity | None = None
    can_sample = True  # whether `batch` takes a slice with a step

    def batch(self, rows: slice) -> Batch:
        raise NotImplementedError

    def fold(self, fn: Callable[[Batch], Result], merge: Callable[[Result, Result], Result]) -> Result:
        parts = split_rows(self.rows, self.schema.p, self.schema.k, self.sizes, self.sparsity)
        return (
            fn(self.batch(parts[0]))
            if len(parts) == 1
            else fold_all(parts, lambda rows: fn(self.batch(rows)), merge)
        )


def mapped(source: Source, change: Callable[[Batch], Batch], schema: Schema) -> Source:
    """The source with each batch changed on its way. `change` may copy the batch."""
    return (
        _MappedSlices(source, change, schema)
        if isinstance(source, Slices)
        else _MappedStream(source, change, schema)
    )


class _MappedSlices(Slices):
    can_sample = False

    def __init__(self, source: Slices, change: Callable[[Batch], Batch], schema: Schema) -> None:
        self.source, self.change, self.schema, self.rows = source, change, schema, source.rows

    def batch(self, rows: slice) -> Batch:
        return self.change(self.source.batch(rows))


class _MappedStream(Source):
    def __init__(self, source: Source, change: Callable[[Batch], Batch], schema: Schema) -> None:
        self.source, self.change, self.schema = source, change, schema

    def fold(self, fn: Callable[[Batch], Result], merge: Callable[[Result, Result], Result]) -> Result:
        return self.source.fold(partial(_changed, self.change, fn, merge), merge)

    def require_order(self) -> None:
        self.source.require_order()


def _changed(
    change: Callable[[Batch], Batch],
    fn: Callable[[Batch], Result],
    merge: Callable[[Result, Result], Result],
    batch: Batch,
) -> Result:
    parts = split_rows(batch.rows, batch.schema.p, batch.schema.k)
    return reduce(merge, (fn(change(batch.take(rows))) for rows in parts))


def sample_rows(rows: int, wanted: int) -> slice:
    """At least `wanted` evenly spaced rows, at a stride that avoids the usual periods of designed data."""
    stride = max(1, rows // wanted)
    while stride > 13 and any(stride % prime == 0 for prime in (2, 3, 5, 7, 11, 13)):
        stride -= 1
    return slice(0, rows, stride)


def split_rows(
    rows: int, p: int, k: int, sizes: tuple[int, int] = COPIES, sparsity: Sparsity | None = None
) -> list[slice]:
    """Batch boundaries, from the shape alone."""
    width = k + 1 + (p if sparsity is None else sparsity.dense + sparsity.per_row)
    if rows * width < ONE_BATCH:
        return [slice(0, rows)]
    values = min(max(rows * width // 32, sizes[0]), sizes[1])
    # Centring and merging a batch cost about as much as 100 of its rows, however wide it is.
    tall = min(8 * p, 4096) if sizes is COPIES else max(min(8 * k, 4096), min(64 * p, 32768))
    if sparsity is not None:  # a batch must add more to its sums by key than it takes to merge them
        tall = max(
            16 * p // (sparsity.per_row or 1),
            8 * sparsity.pairs // (sparsity.per_row**2 or 1),
            8 * sparsity.dense,
        )
    count = max(2, rows // max(values // width, tall, 256))
    if count < 64:
        count = 2 ** (count.bit_length() - 1)  # a power of two shares out evenly among threads
    size = -(-rows // (count * 64)) * 64
    return [slice(top, min(top + size, rows)) for top in range(0, rows, size)]
