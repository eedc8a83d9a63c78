"""The sums of every group, side by side, and their solutions."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastreg.data.groups import Groups
from fastreg.data.schema import Schema
from fastreg.kernels import buffers, group_rows, stack_solve
from fastreg.kernels.group_rows import GroupMaps
from fastreg.kernels.moments import COARSE, COLUMN_FACTS, GRAIN, MEAN, ROUNDING, SCALE
from fastreg.kernels.stack_lanes import Rule
from fastreg.kernels.stack_solve import Exact, Output
from fastreg.kernels.stacks import Shape
from fastreg.sums import stack
from fastreg.sums.sums import Sums, Tally
from fastreg.support.records import Record, read_array, read_rows, read_value, require
from fastreg.support.threads import for_each

DROPPED, LOG_WEIGHTS = range(2)
TALLIES = 2
_STORAGE = {"rounding": ROUNDING, "coarse": COARSE, "grain": GRAIN}
_TASK_GROUPS = 8192


def table_width(shape: Shape) -> int:
    return stack.whole_lines(shape.q + 1) + 2 * shape.entries


def make_table(count: int, shape: Shape) -> np.ndarray:
    """As kernels/groups.py lays it out."""
    return buffers.aligned_zeros(count + 1, table_width(shape))


def write_sums(sums: Sums, group: np.ndarray) -> None:
    """Make them a row of a table, about their means. If they had to be scaled, it is left out of range."""
    shape, (p, k), means = stack.shape_of(sums.schema), sums.schema[:2], sums.columns[MEAN : MEAN + 2]
    if not sums.nobs:
        return
    i, j = stack.entry_pairs(p, k).T
    record, lows = group[-2 * shape.entries :].reshape(2, -1)[:, : len(i)], np.append(1.0, means[1, :-1])
    record[:] = sums.cross[:, i - 1, np.minimum(j - 1, p)]
    record[:, j == 0] = 0.0
    record[1] += means[0, -1] * lows[i] * lows[j]
    record[:, j == 0], record[:, 0] = record[::-1, j == 0], means[:, -1]
    group[0], group[1 : shape.q], group[shape.q] = means[0, -1] / sums.nobs, means[0, :-1], sums.nobs
    if (sums.columns[SCALE] != 1).any():
        record[:] = math.inf


@dataclass
class GroupSums:
    """All but the table, which goes by code, have the groups in sorted order."""

    schema: Schema
    groups: Groups
    table: np.ndarray
    tallies: np.ndarray
    storage: np.ndarray
    scales: np.ndarray | None  # the powers of two that each group's weights and columns were multiplied by
    weighted: bool
    lightest: float  # over all the groups
    keyless: int  # rows that belong to no group

    @property
    def shape(self) -> Shape:
        return stack.shape_of(self.schema)

    @property
    def has_reference(self) -> np.ndarray:
        """(groups, factors), until they are saved."""
        return self.tallies[:, TALLIES:] > 0

    def exact(self, ridge: float) -> Exact:
        return stack.make_exact(self.shape, self.storage, self.scales, ridge)

    def _in_runs(self, fn: Callable[[np.ndarray, int], None]) -> None:
        """fn(codes, the first place) on all threads."""
        shape = self.shape
        step = min(_TASK_GROUPS, stack.CALL_PRODUCTS // (shape.entries * shape.q) + 1)
        for_each(range(0, len(self.groups), step), lambda top: fn(self.groups.codes[top : top + step], top))

    def solve(self, rule: Rule, output: Output) -> None:
        def run(codes: np.ndarray, first: int) -> None:
            solver = stack.make_solver(self.shape, rule, self.storage)
            stack_solve.solve_groups(
                self.table, codes, first, self.shape, rule, solver, self.exact(rule.ridge), output
            )

        self._in_runs(run)

    def maps(self, rule: Rule) -> GroupMaps:
        (p, k), count = self.schema[:2], len(self.groups)
        shapes = (2, p + k), (k, p), (p, p), (p + 1, p + 1), (), ()
        maps = GroupMaps(*(np.zeros((count, *shape)) for shape in shapes))
        self._in_runs(
            lambda codes, first: group_rows.make_maps(
                self.table, codes, first, self.shape, rule, self.exact(rule.ridge), maps
            )
        )
        return maps

    def rows_at(self, places: np.ndarray) -> np.ndarray:
        """Of the table."""
        return self.table[self.groups.codes[places] + 1]

    def of_group(self, place: int) -> Sums:
        group, exact, tallies = self.rows_at(np.array([place]))[0], self.exact(0.0), self.tallies[place]
        stack_solve.moments_of(group, self.shape, place, exact)
        tally = Tally(
            int(group[self.shape.q]),
            int(tallies[DROPPED]),
            float(tallies[LOG_WEIGHTS]),
            self.lightest,
            self.weighted,
        )
        return Sums(self.schema, exact.cross, exact.columns, tally, extended=True)

    def to_record(self) -> Record:
        shape, table = self.shape, self.rows_at(np.arange(len(self.groups)))
        products = table[:, -2 * shape.entries :].reshape(len(table), 2, -1)
        return {
            "groups": self.groups.to_record(),
            "origin": table[:, : shape.q],
            "count": table[:, shape.q],
            "products": products[:, :, : stack.count_entries(*self.schema[:2])],
            "dropped": self.tallies[:, DROPPED],
            "log_weights": self.tallies[:, LOG_WEIGHTS],
            "scales": self.scales,
            "weighted": self.weighted,
            "lightest": self.lightest,
            "keyless": self.keyless,
            **{name: self.storage[row] for name, row in _STORAGE.items()},
        }

    @classmethod
    def from_record(cls, record: Record, schema: Schema) -> GroupSums:
        groups, shape = Groups.from_record(record["groups"]), stack.shape_of(schema)
        count, used = len(groups), stack.count_entries(*schema[:2])
        products, counts = read_array(record, "products", count, 2, used), read_array(record, "count", count)
        tallies = read_rows(record, {"dropped": DROPPED, "log_weights": LOG_WEIGHTS}, TALLIES, count).T
        require(
            count and (counts >= 0).all() and (counts < 2**62).all() and np.isfinite(tallies).all(), "count"
        )
        table, lightest = make_table(count, shape), read_value(record, "lightest", float)
        table[1:, : shape.q], table[1:, shape.q] = read_array(record, "origin", count, shape.q), counts
        table[1:, -2 * shape.entries :].reshape(count, 2, -1)[:, :, :used] = products
        scales = None if record["scales"] is None else read_array(record, "scales", count, shape.q)
        require(lightest > 0 and (scales is None or (scales > 0).all()), "scales")
        storage = read_rows(record, _STORAGE, COLUMN_FACTS, shape.q)
        weighted, keyless = read_value(record, "weighted", bool), read_value(record, "keyless", int)
        return cls(schema, groups, table, tallies, storage, scales, weighted, lightest, keyless)
