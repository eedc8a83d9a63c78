"""The sums of each fold of a cross-validation, from one pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from fastreg.data.batch import Batch, raise_on_bad_value
from fastreg.data.groups import Groups, Numbered
from fastreg.data.key import Key
from fastreg.data.source import Slices, Source, split_rows
from fastreg.data.sparse import has_sparse
from fastreg.kernels import buffers
from fastreg.kernels import folds as kernels
from fastreg.sums.accumulate import Partial, absorb, sum_batch
from fastreg.sums.by_group import sort_by_code
from fastreg.sums.precision import is_enough, is_small, measure_batch
from fastreg.sums.stack import require_room
from fastreg.sums.sums import Sums
from fastreg.support.threads import fold_all

MAX_FOLDS = 10_000
_BATCH_VALUES = (1 << 20, 1 << 20)  # bench/test_lasso.py
_SHARED_VALUES = 1 << 13  # of the rows that are dealt together, in L2
_Measure = Callable[[Batch], Partial]


class Folds(NamedTuple):
    """number : of folds, or None if the batches' last key gives each row's.

    clustered : whether the rows go by their first key.
    """

    number: int | None
    clustered: bool = False


class FoldSums(NamedTuple):
    held: list[Sums]  # of the folds that have rows
    total: Sums

    @classmethod
    def of(cls, parts: Sequence[Sums]) -> FoldSums:
        return cls([part for part in parts if part.nobs], _added(parts))

    def training(self) -> Iterator[Sums]:
        """For each fold, the others added up. Subtracting it from the total would lose digits."""

        def around(parts: list[Sums], outside: list[Sums]) -> Iterator[Sums]:
            if len(parts) == 1:
                yield outside[0]
                return
            left, right = parts[: len(parts) // 2], parts[len(parts) // 2 :]
            yield from around(left, [_added(outside + right)])
            yield from around(right, [_added(outside + left)])

        return around(self.held, [])


def _added(parts: Sequence[Sums]) -> Sums:
    return reduce(Sums.absorb, parts[1:], parts[0].copy())


class _Dealt(NamedTuple):
    numbered: Numbered | None  # of the folds, if the user gave them
    parts: dict[int, Partial]  # by code. Rows with no fold are all incomplete, and go under -1.

    def absorb(self, other: _Dealt) -> _Dealt:
        codes = self.numbered.absorb(other.numbered) if self.numbered and other.numbered else None
        for code, part in other.parts.items():
            own = code if codes is None or code < 0 else int(codes[code])
            self.parts[own] = absorb(self.parts[own], part) if own in self.parts else part
        _require_few(len(self.parts) - (-1 in self.parts))
        return self


def _require_few(count: int) -> None:
    if count > MAX_FOLDS:
        raise ValueError(f"folds has more than {MAX_FOLDS:,} different values. Use fewer folds, such as 10.")


def _codes(folds: Folds, batch: Batch) -> tuple[Numbered | None, np.ndarray, int]:
    if folds.number is None:
        numbered, codes = Numbered.of(batch.keys[-1:])
        return numbered, codes, len(numbered.key)
    if not folds.clustered:
        codes = buffers.empty(batch.rows, np.int32)
        kernels.of_positions(batch.start, folds.number, codes)
        return None, codes, folds.number
    key = Key()
    clusters = key.number(batch.keys[0])
    of_cluster = np.full(len(key) + 2, -1, np.int32)
    kernels.of_tokens(key.tokens, folds.number, of_cluster)
    return None, of_cluster.take(clusters), folds.number


def _deal(folds: Folds, measure: _Measure, batch: Batch) -> _Dealt:
    (numbered, codes, count), (p, k) = _codes(folds, batch), batch.schema[:2]
    _require_few(count)
    require_room(count, 2 * (p + k) * (p + 1), "folds")
    order, bounds = sort_by_code(codes, count)
    plain = batch._replace(keys=(), levels=())
    dealt = _reordered(plain, order, bounds)
    try:
        parts = {
            code: measure(dealt.take(slice(bounds[code], bounds[code + 1])))
            for code in np.flatnonzero(np.diff(bounds)).tolist()
        }
    except ValueError:
        raise_on_bad_value(batch)  # names the row by its own place
        raise
    if len(order) < batch.rows or not parts:
        parts[-1] = measure(plain.take(np.flatnonzero(codes < 0)))
    return _Dealt(numbered, parts)


def _reordered(batch: Batch, order: np.ndarray, bounds: np.ndarray) -> Batch:
    if has_sparse(batch.X) or batch.unscaled:
        return batch.take(order)
    blocks, p, k = batch.blocks, len(batch.X), len(batch.Y)
    copies = tuple(_room_like(np.asarray(block), len(order)) for block in blocks)
    height = max(8, _SHARED_VALUES // (len(bounds) * (batch.schema.p + batch.schema.k)))
    kernels.take_rows(id(blocks), order, bounds, id(copies), height)
    weights = None if batch.weights is None else copies[-1]
    return batch._replace(rows=len(order), X=copies[:p], Y=copies[p : p + k], weights=weights, offset=None)


def _room_like(block: np.ndarray, rows: int) -> np.ndarray:
    if block.ndim == 1 or block.strides[1] == block.itemsize:
        return buffers.empty((rows, *block.shape[1:]), block.dtype)
    return buffers.empty((block.shape[1], rows), block.dtype).T


def _pass(source: Source, folds: Folds, measure: _Measure) -> FoldSums:
    deal = partial(_deal, folds, measure)
    if isinstance(source, Slices) and source.sparsity is None:
        runs = split_rows(source.rows, *source.schema[:2], _BATCH_VALUES)
        dealt = fold_all(runs, lambda rows: deal(source.batch(rows)), _Dealt.absorb)
    else:
        dealt = (source.placed() if folds.number and not folds.clustered else source).fold(
            deal, _Dealt.absorb
        )
    codes = (
        sorted(dealt.parts)
        if dealt.numbered is None
        else [-1, *Groups(["fold"], dealt.numbered).codes.tolist()]
    )
    return FoldSums.of([dealt.parts[code].finished() for code in codes if code in dealt.parts])


def measure_folds(source: Source, folds: Folds, *, refits: bool) -> FoldSums:
    """As `measure`. If `refits`, float64 must be enough for least squares on each training set too."""
    if not isinstance(source, Slices):
        return _pass(source, folds, measure_batch)
    return in_enough_precision(partial(_pass, source, folds), source, refits=refits)


def measure_runs(source: Slices, runs: Sequence[slice], *, refits: bool) -> FoldSums:
    """Of folds that are runs of rows, which need no copy."""

    def make(measure: _Measure) -> FoldSums:
        def of_run(run: slice) -> list[Sums]:
            parts = split_rows(run.stop - run.start, *source.schema[:2], source.sizes, source.sparsity)
            batches = (source.batch(slice(run.start + part.start, run.start + part.stop)) for part in parts)
            return [reduce(absorb, map(measure, batches)).finished()]

        parts: list[Sums] = fold_all(runs, of_run, list.__iadd__)
        return FoldSums.of(parts)

    return in_enough_precision(make, source, refits=refits)


def in_enough_precision(make: Callable[[_Measure], FoldSums], source: Slices, *, refits: bool) -> FoldSums:
    if not is_small(source.rows, source.schema):
        sums = make(partial(sum_batch, extended=False))
        if is_enough(sums.total) and not (
            refits and len(sums.held) > 1 and not all(map(is_enough, sums.training()))
        ):
            return sums
    return make(partial(sum_batch, extended=True))
