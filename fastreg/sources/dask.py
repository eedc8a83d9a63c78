"""The arguments of `fit`, where any is a Dask collection."""

from __future__ import annotations

import copy
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from fastreg.data.batch import Batch
from fastreg.data.schema import Schema
from fastreg.data.source import Result, Source
from fastreg.readers.dask import UNMATCHED_RESULTS, UNPLACED, Opaque, fold_tree, locate_in, select_columns
from fastreg.readers.dask_graphs import is_dask, is_dask_array, is_dask_frame
from fastreg.readers.frames import Frame
from fastreg.readers.pairing import RowLabels, row_labels, same_rows
from fastreg.readers.series import open_column
from fastreg.readers.xarrays import column_names, is_data_array
from fastreg.sources.arrays import Arrays, Place, check_rows, schema_of
from fastreg.sources.dask_groups import (
    UNPAIRED,
    Group,
    Partition,
    array_group,
    frame_groups,
    with_known_shape,
)
from fastreg.sources.matrices import Matrix, Names, as_matrix, check_shape, column_places, series_name
from fastreg.support.optional import is_instance

if TYPE_CHECKING:
    from dask.delayed import Delayed


_NUMERIC = ("X", "y", "weights")  # the other arguments are keys


def is_lazy(value: Any) -> bool:
    """Whether it is a Dask collection, or a DataArray of one."""
    return is_dask(value.data if is_data_array(value) else value)


class _Argument(NamedTuple):
    value: Any  # a Dask collection, or the user's data in memory
    shape: tuple[int, ...]  # a Dask frame's has 0 rows, since they have not been counted
    names: Names = None
    labels: RowLabels | None = None  # a Dask frame's are in its partitions


class _Run(NamedTuple):
    """What the client sends for a run of rows."""

    place: Place
    held: Partition  # those rows of the arguments in memory
    labels: dict[str, RowLabels]  # of Dask arrays that came from xarray


class DaskArrays(Source):
    """Arguments from one Dask frame are read partition by partition. Any others are paired by position.

    columns : for X and y, the columns to pick where they have names.
    """

    def __init__(
        self, given: Mapping[str, Any], columns: Mapping[str, Sequence[str] | None], *, drop: bool
    ) -> None:
        self.drop = drop
        self.arguments = {name: _open(value, name, columns.get(name)) for name, value in given.items()}
        values = {name: argument.value for name, argument in self.arguments.items()}
        frames = {name: value for name, value in values.items() if is_dask_frame(value)}
        arrays = {name: value for name, value in values.items() if is_dask_array(value)}
        self.held = {name: value for name, value in values.items() if not is_dask(value)}
        self.groups = frame_groups(frames) if frames else []
        if arrays:
            self.groups.append(array_group(arrays))
        X, y = self.arguments["X"], self.arguments.get("y")
        self.schema = schema_of(X.shape, y.shape if y else None, X.names, y.names if y else None)
        separate = len(self.groups) > 1 or bool(self.held)
        if separate:
            for group in self.groups:
                group.require_order(UNPAIRED)
        if separate or arrays:
            self._check_rows()
            self.runs = list(self._runs_by_position())
        else:
            self.runs = [
                (Opaque(_Run(Place(0, partial(locate_in, number)), {}, {})), partition)
                for number, partition in enumerate(self.groups[0].partitions)
            ]

    def fold(self, fn: Callable[[Batch], Result], merge: Callable[[Result, Result], Result]) -> Result:
        return fold_tree(
            partial(_fold_run, fn, merge, self.schema, list(self.arguments), drop=self.drop), self.runs, merge
        )

    def require_order(self) -> None:
        for group in self.groups:
            group.require_order(UNMATCHED_RESULTS)

    def placed(self) -> Source:
        for group in self.groups:
            group.require_order(UNPLACED)
        placed = copy.copy(self)
        placed.runs = list(self._runs_by_position())
        return placed

    def _check_rows(self) -> None:
        counts = {name: self.arguments[name].shape[0] for name in self.held}
        counts |= {group.name: sum(group.heights) for group in self.groups}
        for name, rows in counts.items():
            check_rows((counts["X"], *self.arguments["X"].shape[1:]), name, rows)
        same_rows({name: argument.labels for name, argument in self.arguments.items()})

    def _runs_by_position(self) -> Iterator[tuple[Opaque[_Run] | Delayed, ...]]:
        """The rows, cut wherever any group's partitions are."""
        borders = [list(accumulate(group.heights, initial=0)) for group in self.groups]
        cuts = sorted({border for each in borders for border in each})
        for start, stop in pairwise(cuts) if len(cuts) > 1 else [(0, 0)]:
            rows = slice(start, stop)
            held = {name: _rows_of(value, rows) for name, value in self.held.items()}
            labels = {
                name: replace(labels, index=labels.index[rows])
                for name, (value, _, _, labels) in self.arguments.items()
                if is_dask(value) and labels is not None and labels.index is not None
            }
            parts = (_part(group, each, rows) for group, each in zip(self.groups, borders, strict=True))
            yield Opaque(_Run(Place(start), held, labels)), *parts


def _open(value: Any, name: str, columns: Sequence[str] | None) -> _Argument:
    if is_instance(value, "dask.dataframe", "DataFrame"):
        frame = value if columns is None else select_columns(value, columns)
        return _Argument(frame, (0, len(frame.columns)), tuple(map(str, frame.columns)))
    if is_dask_frame(value):
        return _Argument(value, (0,), series_name(value))
    if not is_lazy(value):
        return _open_held(value, name, columns)
    check_shape(value.shape, name)
    names, labels = None, row_labels(value)
    if is_data_array(value):
        names, value = column_names(value), value.data
    array = with_known_shape(value)
    if names is not None:
        places = column_places(names, columns, name)
        if places != list(range(len(names))):
            array, names = array[:, places], tuple(names[place] for place in places)
    return _Argument(array, array.shape, names, labels)


def _open_held(value: Any, name: str, columns: Sequence[str] | None) -> _Argument:
    if name not in _NUMERIC:
        return _Argument(value, (open_column(value, name)[0],), labels=row_labels(value))
    table = Frame(value) if isinstance(value, Mapping) else None
    matrix = as_matrix(table or value, name, columns)
    if not isinstance(matrix, Matrix):
        return _Argument(matrix, matrix.shape)
    if table is not None:
        value = {column: table.column(column) for column in matrix.names or ()}
    return _Argument(value, matrix.shape, matrix.names, matrix.labels)


def _rows_of(value: Any, rows: slice) -> Any:
    if isinstance(value, dict):
        return {name: _rows_of(column, rows) for name, column in value.items()}
    return value.iloc[rows] if is_instance(value, "pandas", "DataFrame", "Series") else value[rows]


def _part(group: Group, borders: list[int], rows: slice) -> Delayed:
    """Rows that lie in one of the group's partitions. They are cut out where it lives."""
    from dask import delayed

    number = min(bisect_right(borders, rows.start), len(group.partitions)) - 1
    top, height = borders[number], group.heights[number]
    if group.known_heights is not None and rows.stop - rows.start == height:
        return group.partitions[number]
    cut = delayed(_cut, name="fastreg-cut", pure=False)
    return cut(group.partitions[number], height, rows.start - top, rows.stop - top)


def _cut(partition: Partition, height: int, start: int, stop: int) -> Partition:
    for name, value in partition.items():
        if len(value) != height:
            raise ValueError(
                f"A partition of {name} had {height} rows, and now has {len(value)}. "
                "Collect it first, with .compute() or .persist()."
            )
    return {name: _rows_of(value, slice(start, stop)) for name, value in partition.items()}


def _fold_run(
    fn: Callable[[Batch], Result],
    merge: Callable[[Result, Result], Result],
    schema: Schema,
    names: list[str],
    run: Opaque[_Run],
    *parts: Partition,
    drop: bool,
) -> Result:
    place, held, labels = run.value
    values = {name: value for part in (*parts, held) for name, value in part.items()}
    keys = {name: values[name] for name in names if name not in _NUMERIC}
    source = Arrays(
        values["X"],
        values.get("y"),
        values.get("weights"),
        keys,
        drop=drop,
        columns=schema.names,
        responses=schema.responses,
        place=place,
    )
    if labels:
        same_rows({name: row_labels(value) for name, value in values.items()} | labels)
    for name, found, declared in (("X", source.schema.p, schema.p), ("y", source.schema.k, schema.k)):
        if found != declared:
            raise ValueError(
                f"A partition of {name} has {found} columns, but Dask declares {declared}. Correct its meta=."
            )
    source.sizes = source.sizes[1], source.sizes[1]  # no other thread shares them, so the fewer the better
    return source.fold(lambda batch: fn(batch._replace(schema=schema)), merge)
