"""Tables in memory: pandas, Polars and Arrow frames, xarray Datasets, dicts and structured arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.batch import row_number
from fastreg.data.columns import Chunk
from fastreg.readers.dask_graphs import in_memory
from fastreg.readers.pairing import RowLabels, row_labels, same_rows
from fastreg.readers.series import Reader, open_column
from fastreg.support.messages import suggestion
from fastreg.support.optional import is_instance


def is_frame(data: object) -> bool:
    return (
        isinstance(data, Mapping | Frame)
        or is_instance(data, "pandas", "DataFrame")
        or is_instance(data, "polars", "DataFrame")
        or is_instance(data, "pyarrow", "Table", "RecordBatch")
        or (isinstance(data, np.ndarray) and data.dtype.names is not None)
    )


def check_columns(wanted: Sequence[str], names: Sequence[str], where: str = "the data") -> None:
    known = set(names)
    for name in wanted:
        if name not in known:
            raise ValueError(f"There is no column {name!r} in {where}. {suggestion(name, names)}")
        if len(known) < len(names) and names.count(name) > 1:
            raise ValueError(f"There are several columns named {name!r} in {where}. Rename them.")


def _keys_of(data: Any) -> list[Hashable]:
    if isinstance(data, np.ndarray):
        return list(data.dtype.names or ())
    if isinstance(data, Mapping):
        return list(data)
    return list(data.column_names if is_instance(data, "pyarrow", "Table", "RecordBatch") else data.columns)


class _Opened(NamedTuple):
    values: Any  # as the user gave them, but in memory
    rows: int
    read: Reader


class Frame:
    """A table in memory. `locate` names one of its rows in errors.

    first : the place of its first row in a larger table, from which its chunks then count.
    """

    def __init__(self, data: Any, locate: Callable[[int], str] = row_number, first: int = 0) -> None:
        self.data, self.locate, self.first = data, locate, first
        keys = _keys_of(data)
        self.names = [str(key) for key in keys]
        self._keys = dict(zip(self.names, keys, strict=True))
        self._opened: dict[str, _Opened] = {}

    def column(self, name: str) -> Any:
        """The column, in its own library's type."""
        return self._open(name).values

    def select(self, names: Sequence[str]) -> Selection:
        check_columns(names, self.names)
        if not self.names and hasattr(self.data, "shape"):
            return Selection({}, self.data.shape[0], self.locate, row_labels(self.data), self.first)
        # With no names, the first column still tells how many rows there are.
        columns = {name: self._open(name) for name in names or self.names[:1]}
        lengths = {name: column.rows for name, column in columns.items()}
        if len(set(lengths.values())) > 1:
            short, long = min(lengths, key=lengths.__getitem__), max(lengths, key=lengths.__getitem__)
            raise ValueError(
                f"Column {short!r} has {lengths[short]} rows, but {long!r} has {lengths[long]}. "
                "Make them equally long."
            )
        if isinstance(self.data, Mapping):
            labels = same_rows({repr(name): row_labels(column.values) for name, column in columns.items()})
        else:
            labels = row_labels(self.data)
        readers = {name: columns[name].read for name in names}
        return Selection(readers, max(lengths.values(), default=0), self.locate, labels, self.first)

    def _open(self, name: str) -> _Opened:
        if name not in self._opened:
            subject, values = f"Column {name!r}", self.data[self._keys[name]]
            if isinstance(self.data, Mapping):
                values = in_memory(values, subject)
            self._opened[name] = _Opened(values, *open_column(values, subject))
        return self._opened[name]


class Selection(NamedTuple):
    """Some columns of a Frame."""

    readers: dict[str, Reader]
    rows: int
    locate: Callable[[int], str]
    labels: RowLabels | None
    first: int

    def chunk(self, rows: slice) -> Chunk:
        span = range(self.rows)[rows]
        columns = {name: read(rows) for name, read in self.readers.items()}
        locate = partial(_locate_from, self.locate, self.first) if self.first else self.locate
        return Chunk(columns, len(span), self.first + span.start, locate)


def _locate_from(locate: Callable[[int], str], first: int, row: int) -> str:
    return locate(row - first)
