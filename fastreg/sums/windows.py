"""Windows over rows in memory, and a fit for each."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fastreg.data.batch import Batch
from fastreg.data.groups import Numbered
from fastreg.data.source import Slices
from fastreg.kernels import buffers, windows
from fastreg.kernels.moments import merge_storage
from fastreg.kernels.stack_lanes import Rule
from fastreg.kernels.stack_solve import Output
from fastreg.kernels.stacks import NO_DECAY, QUEUE, Shape
from fastreg.sums import stack
from fastreg.sums.by_group import sort_by_code
from fastreg.support.checks import check_count, check_positive
from fastreg.support.threads import checkpoint, for_each

_TASK_ROWS = 1 << 16
_BLOCK_VALUES = 1 << 14  # in a block of records (bench/test_many.py)
_MOST_RESCALINGS = 16
_IN_ORDER = np.empty(0, np.int64)


@dataclass(frozen=True)
class Window:
    """Which rows the fit that ends at each row uses. With no arguments, it is all the rows so far.

    size : so many input rows, complete or not.
    halflife : a row's weight halves every so many rows.
    min_rows : the complete rows that a fit needs. By default `size`, or else one more than the parameters.
    """

    size: int | None = None
    _: KW_ONLY
    halflife: float | None = None
    min_rows: int | None = None

    def __post_init__(self) -> None:
        for name, check in (("size", check_count), ("halflife", check_positive), ("min_rows", check_count)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, check(f"The window's {name}", value))
        if self.size and self.min_rows and self.min_rows > self.size:
            raise ValueError(
                f"min_rows is {self.min_rows}, but a window has only {self.size} rows. Lower it."
            )


class _Gathered(NamedTuple):
    """What the batches hold beside their values."""

    storage: np.ndarray
    numbered: Numbered | None
    codes: list[np.ndarray]
    references: list[np.ndarray]  # (factors, rows) for each batch
    has_long_integers: bool

    def absorb(self, other: _Gathered) -> _Gathered:
        merge_storage(self.storage, other.storage)
        if self.numbered and other.numbered:
            codes = np.append(self.numbered.absorb(other.numbered), np.full(2, -1, np.int32))
            self.codes.extend(map(codes.take, other.codes))
        self.references.extend(other.references)
        return self._replace(has_long_integers=self.has_long_integers or other.has_long_integers)


class Windows:
    """The rows as the kernel reads them. Positions count through the rows group by group."""

    def __init__(self, source: Slices, window: Window) -> None:
        self.schema, self.window, count = source.schema, window, source.rows
        stack.require_room(count, stack.results_width(*source.schema[:2]), "windows")
        found = self._gather(source, stack.shape_of(source.schema))
        if found.has_long_integers:
            self._gather(source, stack.shape_of(source.schema, lows=True))
        self.storage, self.numbered, self._references = found.storage, found.numbered, found.references
        self.codes = np.concatenate(found.codes) if self.numbered else None
        self.order, self.bounds = _IN_ORDER, np.array([0, count])
        if self.numbered and self.codes is not None:
            self.order, self.bounds = sort_by_code(self.codes, len(self.numbered.key))
        self.size = min(window.size or count, count)

    def _gather(self, source: Slices, shape: Shape) -> _Gathered:
        self.shape, self.rows = shape, stack.make_rows(source.rows, shape)

        def fill(batch: Batch) -> _Gathered:
            stack.fill_rows(batch, 0, self.rows[batch.start : batch.start + batch.rows], blank=0.0)
            numbered, codes = Numbered.of(batch.keys) if batch.keys else (None, np.empty(0))
            references = np.array(batch.levels).reshape(len(batch.levels), batch.rows) == 0
            return _Gathered(
                stack.storage_of(batch), numbered, [codes], [references], stack.has_long_integers(batch)
            )

        return source.fold(fill, _Gathered.absorb)

    def _places(self, start: int, stop: int) -> slice | np.ndarray:
        return self.order[start:stop] if len(self.order) else slice(start, stop)

    def _group(self, position: int) -> int:
        return int(np.searchsorted(self.bounds, position, side="right")) - 1

    def _start(self, position: int) -> int:
        return max(int(self.bounds[self._group(position)]), position - self.size + 1)

    def has_reference(self) -> np.ndarray:
        """(rows, factors): whether the window has a complete row at the factor's reference level."""
        references, count = np.hstack(self._references), int(self.bounds[-1])
        found, places = np.ones(references.shape, bool), self._places(0, count)
        if len(references):
            starts = np.maximum(
                self.bounds[:-1].repeat(np.diff(self.bounds)), np.arange(count) - self.size + 1
            )
            for own, out in zip(references & (self.rows[:, 0] > 0), found, strict=True):
                out[places] = np.maximum.accumulate(np.where(own[places], np.arange(count), -1)) >= starts
        return found.T

    def _tasks(self) -> list[tuple[int, int]]:
        """Runs of positions. One that starts within a group first sums a window, so it must be longer."""
        count, cuts = int(self.bounds[-1]), [0]
        while cuts[-1] < count:
            end = int(self.bounds[self._group(min(count, cuts[-1] + _TASK_ROWS) - 1) + 1])
            within = cuts[-1] + max(_TASK_ROWS, 4 * self.size)
            cuts.append(within if end - within > self.size else end)
        return list(pairwise(cuts))

    def solve(self, rule: Rule) -> Output:
        output = stack.make_output(len(self.rows), self.schema)
        if self.codes is not None and len(self.order) < len(self.codes):
            keyless, solved = self.codes < 0, stack.Solved.of(output, self.schema)
            output.results[keyless] = np.nan
            solved.nobs[keyless] = solved.df[keyless] = 0
        for_each(self._tasks(), lambda task: self._advance(task, self.rows, None, rule, output))
        if output.out_of_range.any():
            self._rescale(rule._replace(rescaled=True), output)
        return output

    def _rescale(self, rule: Rule, output: Output) -> None:
        """Try again for the windows that are out of range, on the scales of the first of them each time."""
        position, count, q = -1, int(self.bounds[-1]), self.shape.q
        for _ in range(_MOST_RESCALINGS):
            later = np.flatnonzero(output.out_of_range[self._places(position + 1, count)])
            if not len(later):
                return
            position += 1 + int(later[0])
            own = self.rows[self._places(self._start(position), position + 1), :q]
            scales = stack.scales_for(abs(own).max(axis=0), self.shape.p, rule.ridge)
            if (scales == 1).all():  # its weights have faded, which no scale undoes
                continue
            rows = stack.make_rows(len(self.rows), self.shape)
            rows[:] = stack.scaled(self.rows, scales)
            tasks = [task for task in self._tasks() if output.out_of_range[self._places(*task)].any()]
            for_each(tasks, partial(self._advance, rows=rows, scales=scales[None], rule=rule, output=output))

    def _advance(
        self, task: tuple[int, int], rows: np.ndarray, scales: np.ndarray | None, rule: Rule, output: Output
    ) -> None:
        (start, stop), shape, halflife = task, self.shape, self.window.halflife
        block = max(8, min(QUEUE, _BLOCK_VALUES // (2 * shape.entries) // 8 * 8))
        reach = 0 if self.size == len(rows) else min(self.size, int(np.diff(self.bounds).max()))
        count = windows.SPARE_RECORDS + 3 * block + reach // block + 2
        table = buffers.aligned_zeros(count * 2 * shape.entries)
        records = windows.Records(table, buffers.zeros(count, np.int64), buffers.zeros(count), block)
        series = windows.Series(
            rows.reshape(-1),
            rows.shape[1],
            self.order,
            self.bounds,
            self.size,
            _decay(halflife),
            halflife or 0.0,
        )
        solver, exact = (
            stack.make_solver(shape, rule, self.storage),
            stack.make_exact(shape, self.storage, scales, rule.ridge),
        )
        kit, state = (stack.make_adder(shape), solver, exact, output), self._state_before(start, rows)
        step = stack.CALL_PRODUCTS // (shape.entries * shape.q) + 1
        for top in range(start, stop, step):
            checkpoint()
            windows.advance((top, min(top + step, stop)), state, series, records, shape, rule, kit)

    def _state_before(self, position: int, rows: np.ndarray) -> np.ndarray:
        group, state = self._group(position), np.full(windows.STATE, -1)
        first = max(int(self.bounds[group]), position - self.size)
        used = first + np.flatnonzero(rows[self._places(first, position), 0] > 0)
        state[[windows.GROUP, windows.COUNT, windows.LATEST]] = group, len(used), used.max(initial=-1)
        return state


def _decay(halflife: float | None) -> tuple[float, float]:
    """In high and low parts, since its rounding would compound over a long half-life."""
    if halflife is None:
        return NO_DECAY
    high = min(2.0 ** (-1 / halflife), math.nextafter(1.0, 0.0))
    return high, (1 - high) + math.expm1(-math.log(2) / halflife) if halflife > 1 else 0.0
