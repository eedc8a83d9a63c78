"""Dask frames. Each partition is folded where it lives, and the results add up in a tree."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import accumulate, count, repeat
from typing import TYPE_CHECKING, Generic
from uuid import uuid4

from fastreg.data.source import Result
from fastreg.readers.dask_graphs import partitions, require_fixed_order
from fastreg.readers.frames import Frame, check_columns
from fastreg.readers.streams import Stream
from fastreg.support.threads import limited

if TYPE_CHECKING:
    import pandas as pd
    from dask.dataframe import DataFrame
    from dask.delayed import Delayed

_FAN_IN = 8
_HEAD_ROWS = 1 << 13
UNPLACED = "its rows could not be dealt to folds by their places"
UNMATCHED_RESULTS = "results for each row could not be matched to them"


class Opaque(Generic[Result]):
    """Hides a value from Dask, which would search its lists and tuples for graph keys."""

    def __init__(self, value: Result) -> None:
        self.value = value


class _Task(Generic[Result]):
    """A function that is opaque, as are its results."""

    def __init__(self, fn: Callable[..., Result]) -> None:
        self.fn = fn

    def __call__(self, *arguments: object) -> Opaque[Result]:
        with limited(1):  # the scheduler runs the tasks side by side
            return Opaque(self.fn(*arguments))


def call_each(label: str, fn: Callable[..., object], arguments: Sequence[Sequence[object]]) -> list[Delayed]:
    """As `delayed(fn)(*each)` on delayed values, numbers and Opaques, but far quicker to build."""
    from dask.delayed import Delayed
    from dask.highlevelgraph import HighLevelGraph

    name = f"fastreg-{label}-{uuid4().hex}"
    layer = {
        (name, place): (fn, *(value.key if isinstance(value, Delayed) else value for value in each))
        for place, each in enumerate(arguments)
    }
    inputs = [value for each in arguments for value in each if isinstance(value, Delayed)]
    one_of_each_layer = {(id(value.dask), *value.__dask_layers__()): value for value in inputs}
    graph = HighLevelGraph.from_collections(name, layer, list(one_of_each_layer.values()))
    return [Delayed(key, graph, layer=name) for key in layer]


def fold_tree(
    task: Callable[..., Result],
    arguments: Sequence[tuple[object, ...]],
    merge: Callable[[Result, Result], Result],
) -> Result:
    """Merge task(*each) over the arguments, which may be delayed, in a fixed tree."""
    level = call_each("partition", _Task(task), arguments)
    while len(level) > 1:
        branches = [level[at : at + _FAN_IN] for at in range(0, len(level), _FAN_IN)]
        level = call_each("merge", _Task(partial(_merge, merge)), branches)
    return level[0].compute().value


def _merge(merge: Callable[[Result, Result], Result], first: Opaque[Result], *rest: Opaque[Result]) -> Result:
    # Merging works in place, and Dask runs a task again on the same inputs if its worker is lost.
    return reduce(merge, (result.value for result in rest), copy.deepcopy(first.value))


def select_columns(frame: DataFrame, names: Sequence[str]) -> DataFrame:
    keys = {str(key): key for key in frame.columns}
    check_columns(names, [str(key) for key in frame.columns])
    return frame[[keys[name] for name in names]]


def locate_in(partition: int, row: int) -> str:
    return f"partition {partition}, row {row}"


class DaskStream(Stream):
    def __init__(self, frame: DataFrame) -> None:
        self.frame, self.names = frame, [str(key) for key in frame.columns]
        self.firsts: list[int] | None = None  # of the partitions' rows

    def _select(self, columns: list[str]) -> DataFrame:
        return select_columns(self.frame, columns or self.names[:1])

    def head(self, columns: list[str]) -> Frame:
        first = self._select(columns).partitions[0].map_partitions(_first_rows)
        return Frame(first.compute(), partial(locate_in, 0))

    def fold(
        self, columns: list[str], fn: Callable[[Frame], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        parts = partitions(self._select(columns))
        return fold_tree(partial(_on_frame, fn), list(zip(count(), self.firsts or repeat(0), parts)), merge)

    def placed(self, columns: list[str], height: Callable[[Frame], int]) -> Stream:
        require_fixed_order(self.frame, "The frame", UNPLACED)
        placed = DaskStream(self.frame)
        placed.firsts = list(
            accumulate(self.fold(columns, partial(_listed, height), operator.add), initial=0)
        )
        return placed

    def require_order(self) -> None:
        require_fixed_order(self.frame, "The frame", UNMATCHED_RESULTS)


def _first_rows(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.iloc[:_HEAD_ROWS]


def _on_frame(fn: Callable[[Frame], Result], partition: int, first: int, frame: pd.DataFrame) -> Result:
    return fn(Frame(frame, partial(locate_in, partition), first))


def _listed(height: Callable[[Frame], int], frame: Frame) -> list[int]:
    return [height(frame)]
