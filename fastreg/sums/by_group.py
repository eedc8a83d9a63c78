"""One pass that makes the sums of every group."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.batch import Batch, incomplete_rows
from fastreg.data.groups import Groups, Numbered
from fastreg.data.key import MAX_LEVELS, grown
from fastreg.data.source import Source
from fastreg.kernels import buffers, groups
from fastreg.kernels.buffers import for_kernels
from fastreg.kernels.moments import merge_storage
from fastreg.kernels.stacks import Shape
from fastreg.sums import stack
from fastreg.sums.group_sums import (
    DROPPED,
    LOG_WEIGHTS,
    TALLIES,
    GroupSums,
    make_table,
    table_width,
    write_sums,
)
from fastreg.sums.precision import measure_batch
from fastreg.support import threads

_UNCOUNTED_SHARE = 16  # of the limit on memory
_ROWS_A_GROUP = 32  # with fewer, merging a batch's own sums would cost more than making them
_GRAM_ENTRIES, _GRAM_PRODUCTS = 200, 400_000  # groups so wide and so large repay a call to the Gram kernel
_SHARED_PRODUCTS = 1 << 19  # less work does not repay waking a thread


class _ManyGroups(Exception):
    """There are so many that they are worth counting before they take more memory."""


class _Scaling(NamedTuple):
    groups: Groups
    scales: np.ndarray  # by place


class _Waiting(NamedTuple):
    """Rows that will be added straight to the total."""

    rows: np.ndarray
    codes: np.ndarray
    shape: Shape


class _Partial:
    """The sums of some of the rows, by code."""

    def __init__(self, batch: Batch, scaling: _Scaling | None, most: int) -> None:
        self.most = most
        self.schema, self.storage = batch.schema, stack.storage_of(batch)
        self.numbered, codes = Numbered.of(batch.keys)
        count, shape = len(self.numbered.key), stack.shape_of(batch.schema)
        if count > most:
            raise _ManyGroups
        self.waiting: _Waiting | None = None
        self.table = make_table(0, shape)
        is_tall = batch.rows * shape.entries > _GRAM_PRODUCTS * count
        if scaling is not None or batch.rows < _ROWS_A_GROUP * count:
            incomplete = self._hold(batch, codes, scaling)
        elif shape.entries > _GRAM_ENTRIES and is_tall:
            incomplete = self._sum_apart(batch, codes)
        else:
            incomplete = self._sum_in_slabs(batch, codes)
        self._tally(batch, codes, incomplete)

    def _hold(self, batch: Batch, codes: np.ndarray, scaling: _Scaling | None) -> np.ndarray | None:
        rows, shape = stack.rows_of(batch)
        if scaling is not None:
            rows[:] = stack.scaled(rows, scaling.scales[scaling.groups.find(batch.keys)])
        self.waiting = _Waiting(rows, codes, shape)
        return np.isnan(rows[:, 0])

    def _sum_in_slabs(self, batch: Batch, codes: np.ndarray) -> np.ndarray | None:
        shape = stack.shape_of(batch.schema, lows=stack.has_long_integers(batch))
        self.table, incomplete = make_table(len(self.numbered.key), shape), None
        step = max(1, min(stack.SLAB_VALUES // shape.q, stack.CALL_PRODUCTS // shape.entries))
        slab, adder = stack.make_rows(min(step, batch.rows), shape), stack.make_adder(shape)
        picked, left = buffers.empty(groups.PICKED, np.int64), buffers.empty(len(slab), np.int32)
        for top in range(0, batch.rows, step):
            threads.checkpoint()
            rows = slab[: batch.rows - top]
            if stack.fill_rows(batch, top, rows):
                incomplete = np.zeros(batch.rows, bool) if incomplete is None else incomplete
                incomplete[top : top + step] = np.isnan(rows[:, 0])
            groups.add_runs(rows, codes[top : top + step], shape, adder, self.table, left)
            groups.add_rows(rows, left[: len(rows)], (0, 1), shape, adder, picked, self.table)
        return incomplete

    def _sum_apart(self, batch: Batch, codes: np.ndarray) -> np.ndarray | None:
        incomplete, count = incomplete_rows(batch), len(self.numbered.key)
        self.table = make_table(count, stack.shape_of(batch.schema))
        order, bounds = sort_by_code(codes, count)
        for code in range(count):
            sums = measure_batch(batch.take(order[bounds[code] : bounds[code + 1]])).finished()
            write_sums(sums, self.table[code + 1])
        return incomplete

    def _tally(self, batch: Batch, codes: np.ndarray, incomplete: np.ndarray | None) -> None:
        """What the records leave out. After TALLIES come each factor's rows at its reference level."""
        count = len(self.numbered.key)
        self.tallies = np.zeros((count, TALLIES + len(batch.levels)))
        self.weighted, self.lightest, self.keyless = batch.weights is not None, 1.0, 0
        used = codes >= 0
        if incomplete is not None and incomplete.any():
            self.tallies[:, DROPPED] = np.bincount(codes[incomplete & used], minlength=count)
            self.keyless = batch.rows - int(np.count_nonzero(used))
            used &= ~incomplete
        if self.weighted:
            weights = batch.dense_weights()
            used &= weights > 0
            kept = slice(None) if used.all() else used
            self.tallies[:, LOG_WEIGHTS] = np.bincount(codes[kept], np.log(weights[kept]), count)
            self.lightest = float(weights[kept].min(initial=math.inf))
        for place, levels in enumerate(batch.levels, TALLIES):
            self.tallies[:, place] = np.bincount(codes[used & (levels == 0)], minlength=count)

    def settle(self, workers: int) -> _Partial:
        """Add the rows that wait."""
        if self.waiting is not None:
            self.table = make_table(len(self.numbered.key), self.waiting.shape)
            self._add(self.waiting, workers)
            self.waiting = None
        return self

    def _add(self, waiting: _Waiting, workers: int) -> None:
        """Each thread takes its own groups, so a group's rows are added in order at any thread count."""
        rows, codes, shape = waiting
        if rows.base is None or not rows.flags.writeable or rows.base.nbytes == rows.nbytes:  # it was pickled
            rows = stack.make_rows(len(codes), shape)
            rows[:] = waiting.rows
        codes, step = for_kernels(codes, np.int32), stack.CALL_PRODUCTS // shape.entries + 1
        shares = 1 << (max(1, min(workers, len(codes) * shape.entries // _SHARED_PRODUCTS)).bit_length() - 1)

        def add(share: int) -> None:
            adder, picked = stack.make_adder(shape), buffers.empty(groups.PICKED, np.int64)
            for top in range(0, len(codes), step):
                threads.checkpoint()
                part = slice(top, top + step)
                groups.add_rows(rows[part], codes[part], (share, shares), shape, adder, picked, self.table)

        threads.fold(range(shares), add, lambda *_: None, shares)

    def absorb(self, other: _Partial, workers: int) -> _Partial:
        held, shape = len(self.settle(workers).numbered.key), stack.shape_of(self.schema)
        codes = self.numbered.absorb(other.numbered)
        count = len(self.numbered.key)
        if count > self.most:
            raise _ManyGroups
        self.table, self.tallies = grown(self.table, held + 1, count + 2), grown(self.tallies, held, count)
        if other.waiting is None:
            scratch = stack.make_adder(shape).scratch
            groups.merge(self.table, codes, for_kernels(other.table[1:], np.float64), shape, scratch)
        else:
            own_codes = np.append(codes, np.full(2, -1, np.int32)).take(other.waiting.codes)
            self._add(other.waiting._replace(codes=own_codes), workers)
        if other.tallies.any():
            self.tallies[codes] += other.tallies[: len(codes)]  # it has room to spare if it has grown
        merge_storage(self.storage, for_kernels(other.storage, np.float64))
        self.lightest, self.keyless = min(self.lightest, other.lightest), self.keyless + other.keyless
        return self


def sort_by_code(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have a code, by code and then in order, and where each code's rows start and end."""
    bounds = buffers.zeros(count + 2, np.int64)
    order = buffers.empty(len(codes), np.int64)
    groups.sort_rows(codes, bounds, order)
    return order[: bounds[count]], bounds[:-1]


def _merged(workers: int, total: _Partial, more: _Partial) -> _Partial:
    return total.absorb(more, workers)


def _numbered(batch: Batch) -> Numbered:
    return Numbered.of(batch.keys)[0]


def _all_numbered(total: Numbered, more: Numbered) -> Numbered:
    total.absorb(more)
    return total


def sum_groups(source: Source, names: list[str], scaling: _Scaling | None = None) -> GroupSums:
    """The batches' keys make the groups, and have these names."""
    workers, width = threads.allowed(), table_width(stack.shape_of(source.schema))

    def summed(most: int) -> _Partial:
        return source.fold(partial(_Partial, scaling=scaling, most=most), partial(_merged, workers)).settle(
            workers
        )

    try:
        total = summed(stack.MAX_VALUES // _UNCOUNTED_SHARE // width)
    except _ManyGroups:
        total = None  # frees the sums so far
    if total is None:
        stack.require_room(len(source.fold(_numbered, _all_numbered).key), width, "groups")
        total = summed(MAX_LEVELS)
    found = Groups(names, total.numbered)
    table, storage = for_kernels(total.table, np.float64), np.array(total.storage)
    scales = None if scaling is None else scaling.scales
    return GroupSums(
        source.schema,
        found,
        table,
        total.tallies[found.codes],
        storage,
        scales,
        total.weighted,
        total.lightest,
        total.keyless,
    )


def sum_rescaled(source: Source, sums: GroupSums, wanted: np.ndarray, ridge: float) -> GroupSums:
    """Two more passes, which bring the values of the groups at these places into range."""
    scales = np.ones((len(sums.groups), stack.shape_of(source.schema).q))
    sizes = source.fold(partial(_sizes, sums.groups, wanted), _larger)
    scales[wanted] = stack.scales_for(sizes, source.schema.p, ridge)
    return sum_groups(source, list(sums.groups.names), _Scaling(sums.groups, scales))


def _larger(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.maximum(a, b)


def _sizes(found: Groups, wanted: np.ndarray, batch: Batch) -> np.ndarray:
    (rows, shape), places = stack.rows_of(batch), found.find(batch.keys)
    sizes, own = np.zeros((len(wanted), shape.q)), np.isin(places, wanted)
    np.fmax.at(sizes, np.searchsorted(wanted, places[own]), abs(rows[own, : shape.q]))
    return sizes
