"""The normal equations of the dummies, with the key that has most levels eliminated exactly."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from itertools import combinations, pairwise

import numpy as np

from fastreg.absorb.cells import ONES, Cells, spans
from fastreg.kernels import buffers, effects, meetings
from fastreg.kernels.effects import Meetings
from fastreg.support.threads import fold_all, for_each

_SHARED_ENTRIES, _MOST_ENTRIES = 1 << 16, 1 << 24  # in a thread's share of a table


class System:
    """Vectors hold the levels of the other keys, those with more levels first.

    order : the keys, by falling number of levels.
    firsts : by key, where its levels start in a vector.
    tables : by key, the levels of the keys after it in `order` that each of its own meets.
    """

    def __init__(self, cells: Cells, rows: list[np.ndarray], weights: list[np.ndarray]) -> None:
        """`rows` and `weights` have each level's, by key."""
        self.sizes = [len(own) for own in weights]
        self.live = [int(np.count_nonzero(own)) for own in rows]
        self.order = sorted(range(len(weights)), key=lambda key: -self.live[key])
        self.largest, *self.others = self.order
        ends = np.cumsum([0, *(self.sizes[key] for key in self.others)]).tolist()
        self.firsts, self.size = dict(zip(self.others, ends, strict=False)), ends[-1]
        self.weights = np.concatenate([ONES, *(weights[key] for key in self.others)])
        self.inverse, self.largest_inverse = _inverse(self.weights), _inverse(weights[self.largest])
        self._components: dict[tuple[int, int, int], tuple[np.ndarray, np.ndarray]] = {}
        self.tables: dict[int, Meetings] = {}
        for_each(range(len(self.others)), partial(self._make_table, cells, rows))

    def _make_table(self, cells: Cells, rows: list[np.ndarray], rank: int) -> None:
        key, listed, masses = self.order[rank], self.order[rank + 1 :], cells.masses
        counts = (cells.tally(key, ONES) if len(cells.counts) else rows[key]).astype(np.int64) * len(listed)
        ends, total = np.cumsum(counts) - counts, int(counts.sum())
        index, values = buffers.empty(total, np.int32), buffers.empty(total)
        for other in listed:
            for span in spans(cells.codes.shape[1]):
                meetings.place_entries(
                    cells.codes, span, (key, other, self.firsts[other]), masses, ends, index, values
                )
        seen, starts = np.full(self.size, -1), buffers.zeros(len(ends) + 1, np.int64)
        for span in spans(len(ends)):
            meetings.merge_entries(ends, span, bool(len(masses)), index, values, seen, starts)
        self.tables[key] = starts, index[: starts[-1]], values[: starts[-1]]

    def own(self, key: int) -> slice:
        """Where one of the other keys' levels are in a vector."""
        return slice(self.firsts[key], self.firsts[key] + self.sizes[key])

    def apply(self, V: np.ndarray) -> np.ndarray:
        return self._over_shares(effects.subtract_through, V, partial(self._without_largest, V))

    def reduced(self, largest_sums: np.ndarray, other_sums: np.ndarray) -> np.ndarray:
        """The right-hand side, from each level's sums."""
        return self._over_shares(effects.subtract_spread, largest_sums, other_sums.copy)

    def substitute(self, V: np.ndarray, largest_sums: np.ndarray) -> None:
        """Turn the largest key's sums into its effects, given those of the others."""
        table, inverse = self.tables[self.largest], self.largest_inverse
        for_each(self._shares(), lambda span: effects.substitute(table, span, inverse, V, largest_sums))

    def _without_largest(self, V: np.ndarray) -> np.ndarray:
        out = buffers.aligned_zeros(*V.shape)
        effects.scale_rows(V, self.weights, out)
        for key in self.others[:-1]:
            effects.add_both_ways(self.tables[key], self.firsts[key], V, out)
        return out

    def _over_shares(
        self, kernel: Callable[..., None], source: np.ndarray, start: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """start(), plus what the kernel adds for each share of the largest key's levels."""

        def task(span: tuple[int, int] | None) -> np.ndarray:
            if span is None:
                return start()
            out = buffers.aligned_zeros(self.size, source.shape[1])
            kernel(self.tables[self.largest], span, self.largest_inverse, source, out)
            return out

        shares = self._shares()
        if len(shares) == 1:
            return operator.iadd(task(shares[0]), start())
        return fold_all([*shares, None], task, operator.iadd)

    def _shares(self) -> list[tuple[int, int]]:
        """Runs of levels with like numbers of entries. Each costs a vector, so long vectors get few."""
        starts = self.tables[self.largest][0]
        entries = int(starts[-1])
        wanted = min(entries // _SHARED_ENTRIES, max(2, entries // (16 * self.size)), 16)
        count = 2 ** (max(1, wanted, entries // _MOST_ENTRIES).bit_length() - 1)
        borders = np.searchsorted(starts, np.arange(count) * entries // count).tolist()
        return list(pairwise([*borders, len(starts) - 1]))

    def components(self, key: int, among: slice) -> tuple[np.ndarray, np.ndarray]:
        """Labels for the levels in `among` and for the key's own, equal where rows connect them."""
        if (known := self._components.get((key, among.start, among.stop))) is not None:
            return known
        (starts, index, _), parents = self.tables[key], np.arange(self.size, dtype=np.int32)
        anchors = buffers.empty(self.sizes[key], np.int32)
        for span in spans(len(anchors)):
            meetings.connect(starts, span, index, (among.start, among.stop), parents, anchors)
        meetings.flatten(parents)
        found = np.where(self.weights > 0, parents, -1)[among], np.append(parents, np.int32(-1))[anchors]
        self._components[key, among.start, among.stop] = found
        return found

    def overlaps(self) -> np.ndarray:
        """(keys, keys): the connected components of each pair, which is the rank that their dummies share."""
        shared = np.zeros((len(self.order),) * 2, int)

        def count(pair: tuple[int, int]) -> None:
            own = self.own(pair[1])
            labels = self.components(pair[0], own)[0]
            shared[pair] = shared[pair[::-1]] = np.count_nonzero(labels == np.arange(own.start, own.stop))

        for_each(list(combinations(self.order, 2)), count)
        return shared


def _inverse(weights: np.ndarray) -> np.ndarray:
    """0 for a level with no rows."""
    return np.divide(1.0, weights, out=np.zeros_like(weights), where=weights > 0)
