"""Dask arrays and frames. Each partition is folded where it lives, and the results add up in a tree."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate
from typing import Any

from fastreg.data.batch import Batch
from fastreg.data.source import Result, Source
from fastreg.readers.frames import Frame
from fastreg.readers.streams import Stream
from fastreg.sources.arrays import Arrays, schema_of
from fastreg.support.optional import is_instance

_FAN_IN = 8


def is_dask(value: Any) -> bool:
    return is_instance(value, "dask.array", "Array") or is_instance(
        value, "dask.dataframe", "DataFrame", "Series"
    )


def _tree(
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
        return _tree(partial(_on_frame, fn), list(enumerate(self._select(columns).to_delayed())), merge)


def _first_rows(frame: Any) -> Any:
    return frame.iloc[: 1 << 13]


def _on_frame(fn: Callable[[Frame], Result], index: int, frame: Any) -> Result:
    return fn(Frame(frame, partial(_locate, index)))


def _locate(partition: int, row: int) -> str:
    return f"partition {partition}, row {row}"


class DaskArrays(Source):
    """The arguments of `fit`, where any is a Dask collection. The others are cut to match its partitions."""

    def __init__(self, X: Any, y: Any, weights: Any, cluster: Any, drop: bool, columns: Any = None) -> None:
        import dask.array as da

        names = None
        if is_instance(X, "dask.dataframe", "DataFrame") or is_instance(X, "pandas", "DataFrame"):
            X = (
                X
                if columns is None
                else X[[key for name in columns for key in X.columns if str(key) == name]]
            )
            names = tuple(map(str, X.columns))
        given = {"X": X, "y": y, "weights": weights, "cluster": cluster}
        arrays = {name: _sized(value) for name, value in given.items() if value is not None}
        lead = next(array for array in arrays.values() if is_dask(array))
        for name, array in arrays.items():
            arrays[name] = array = da.asarray(array)
            if not 0 < array.ndim < 3:
                raise ValueError(f"{name} has shape {array.shape}. Pass one row for each observation.")
            if len(array) != len(arrays["X"]):
                raise ValueError(
                    f"X has {len(arrays['X'])} rows, but {name} has {len(array)}. Give one for each row of X."
                )
        # Whole rows are needed together.
        self.arrays = {
            name: array.rechunk((lead.chunks[0], *array.shape[1:])) for name, array in arrays.items()
        }
        self.heights, self.drop = lead.chunks[0], drop
        p, k = ((*arrays[name].shape, 1)[1] if name in arrays else 0 for name in ("X", "y"))
        self.schema = schema_of(p, k, y is None or arrays["y"].ndim == 1)._replace(names=names)

    def fold(self, fn: Callable[[Batch], Result], merge: Callable[[Result, Result], Result]) -> Result:
        blocks = [array.to_delayed().ravel() for array in self.arrays.values()]
        task = partial(_on_arrays, list(self.arrays), self.schema, self.drop, fn, merge)
        return _tree(task, list(zip(accumulate(self.heights, initial=0), *blocks, strict=False)), merge)


def _sized(value: Any) -> Any:
    if not is_dask(value):
        return value
    if hasattr(value, "to_dask_array"):
        return value.to_dask_array(lengths=True)
    return value.copy().compute_chunk_sizes() if value.size != value.size else value  # NaN after a filter


def _on_arrays(
    names: list[str], schema: Any, drop: bool, fn: Any, merge: Any, start: int, *blocks: Any
) -> Any:
    source = Arrays(**dict(zip(names, blocks, strict=True)), drop=drop, threads=1)
    source.schema, source.start = schema, start
    return source.fold(fn, merge)
