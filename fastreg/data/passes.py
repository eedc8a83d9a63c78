"""A check that a later pass over a stream meets the rows that an earlier one did.

Rows may come in any order, and a query's own sums may differ in their last bits, so a pass is known by sums.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np

from fastreg.data.batch import Batch
from fastreg.data.columns import Column, Labels, as_numbers
from fastreg.data.key import tokens_of
from fastreg.data.source import Result, Slices, Source
from fastreg.data.sparse import Sparse
from fastreg.kernels import buffers
from fastreg.kernels import digest as kernels
from fastreg.kernels.simd.prefetch import line_list

Item = TypeVar("Item")
Merge = Callable[[Result, Result], Result]
# By column, or by pair of neighbouring columns: a sum, and the sum of its terms' sizes. () counts the rows.
_Digest = dict[tuple[str, ...], np.ndarray]
_TOLERANCE = 1e-12
_PANEL_ROWS = 512


class Witness:
    """Remembers each column that a pass has read."""

    def __init__(self) -> None:
        self._seen: _Digest = {}

    def fold(
        self,
        fold: Callable[..., tuple[_Digest, Result]],
        columns_of: Callable[[Item], tuple[int, Mapping[str, Column]]],
        fn: Callable[[Item], Result],
        merge: Merge[Result],
    ) -> Result:
        """fold(fn, merge), checked. `columns_of` gives an item's rows and columns."""
        digest, result = fold(partial(_digested, columns_of, fn), partial(_merged, merge))
        for names, (total, size) in digest.items():
            earlier = self._seen.setdefault(names, digest[names])[0]
            if abs(total - earlier) > _TOLERANCE * size:
                change = (
                    f"other values in {names[-1]!r}" if names else f"{total:,.0f} rows, not {earlier:,.0f}"
                )
                raise ValueError(
                    f"The data changed while it was fitted: a later pass met {change}. Let nothing write to "
                    "the files meanwhile, and collect a query first if it is random."
                )
        return result


def repeatable(source: Source) -> Source:
    """The source, for several passes. Rows in memory need no check."""
    return source if isinstance(source, Slices) else _Witnessed(source)


class _Witnessed(Source):
    def __init__(self, source: Source) -> None:
        self.source, self.schema, self.witness = source, source.schema, Witness()

    def fold(self, fn: Callable[[Batch], Result], merge: Merge[Result]) -> Result:
        return self.witness.fold(self.source.fold, _columns_of_batch, fn, merge)

    def placed(self) -> Source:
        placed = _Witnessed(self.source.placed())
        placed.witness = self.witness
        return placed


def _columns_of_batch(batch: Batch) -> tuple[int, dict[str, Column]]:
    schema = batch.schema
    names = [*schema.predictor_names, *schema.response_names, "weights"]
    columns: list[np.ndarray] = []
    for block in batch.blocks:
        if isinstance(block, Sparse):  # one weighted sum stands for all of its columns
            weighted = (block.index + 1.0) * (1.0 if block.values is None else block.values)
            names[len(columns) : len(columns) + block.shape[1]] = ["X"]
            columns.append(np.bincount(block.row_of_each(), weighted, batch.rows))
        else:
            columns.extend(np.atleast_2d(block.T))
    named: dict[str, Column] = {}
    for name, column in zip(names, columns, strict=False):
        named[f"{name} " if name in named else name] = column
    return batch.rows, named | {f"key {number}": key for number, key in enumerate(batch.keys, 1)}


def _digested(
    columns_of: Callable[[Item], tuple[int, Mapping[str, Column]]], fn: Callable[[Item], Result], item: Item
) -> tuple[_Digest, Result]:
    result, (rows, columns) = fn(item), columns_of(item)
    blocks, names = tuple(map(_numbers, columns.values())), list(columns)
    sums, work = buffers.zeros((len(blocks), 2, 2)), buffers.zeros((len(blocks) + 1) * (_PANEL_ROWS + 8))
    kernels.add_digest(id(blocks), rows, np.zeros(len(blocks)), work, line_list(0, 0, 0), sums)
    digest: _Digest = {(): np.array([rows, 0.0])}
    digest |= {(name,): own for name, own in zip(names, sums[:, 0], strict=True)}
    # Products tell whether the columns' rows still go together.
    return digest | dict(zip(pairwise(names), sums[1:, 1], strict=True)), result


def _merged(
    merge: Merge[Result], total: tuple[_Digest, Result], more: tuple[_Digest, Result]
) -> tuple[_Digest, Result]:
    with np.errstate(all="ignore"):
        return {names: sums + more[0][names] for names, sums in total[0].items()}, merge(total[1], more[1])


def _numbers(column: Column) -> np.ndarray:
    if isinstance(column, Labels):
        return tokens_of(column)
    return as_numbers(column, "A column", "time")
