"""Dask frames. Each partition is folded where it lives, and the results add up in a tree."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from fastreg.data.source import Result
from fastreg.readers.frames import Frame
from fastreg.readers.streams import Stream
from fastreg.support.optional import is_instance

_FAN_IN = 8


def is_dask(value: Any) -> bool:
    return is_instance(value, "dask.array", "Array") or is_instance(
        value, "dask.dataframe", "DataFrame", "Series"
    )


def fold_tree(
    task: Callable[..., Result], partitions: list[tuple[Any, ...]], merge: Callable[..., Result]
) -> Result:
    delayed = sys.modules["dask"].delayed
    leaf, branch = (
        delayed(_Task(task), name="fastreg-partition", pure=False),
        delayed(_Task(partial(_merge, merge)), name="fastreg-merge", pure=False),
    )
    level = [leaf(*arguments) for arguments in partitions]
    while len(level) > 1:
        level = [branch(*level[at : at + _FAN_IN]) for at in range(0, len(level), _FAN_IN)]
    return level[0].compute().value


class _Task:
    """Keeps a function and its results opaque, or Dask would search their lists and tuples for graph keys."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __call__(self, *arguments: Any) -> _Task:
        return _Task(self.value(*arguments))


def _merge(merge: Callable[..., Result], first: _Task, *rest: _Task) -> Result:
    # Merging works in place, and Dask runs a task again on the same inputs if its worker is lost.
    return reduce(merge, (task.value for task in rest), copy.deepcopy(first.value))


class DaskStream(Stream):
    def __init__(self, frame: Any) -> None:
        self.frame, self._keys = frame, {str(key): key for key in frame.columns}
        self.names = [str(key) for key in frame.columns]

    def _select(self, columns: list[str]) -> Any:
        return self.frame[[self._keys[name] for name in columns or self.names[:1]]]

    def head(self, columns: list[str]) -> Frame:
        return Frame(
            self._select(columns).partitions[0].map_partitions(_first_rows).compute(), partial(_locate, 0)
        )

    def fold(
        self, columns: list[str], fn: Callable[[Frame], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return fold_tree(partial(_on_frame, fn), list(enumerate(self._select(columns).to_delayed())), merge)


def _first_rows(frame: Any) -> Any:
    return frame.iloc[: 1 << 13]


def _on_frame(fn: Callable[[Frame], Result], index: int, frame: Any) -> Result:
    return fn(Frame(frame, partial(_locate, index)))


def _locate(partition: int, row: int) -> str:
    return f"partition {partition}, row {row}"
