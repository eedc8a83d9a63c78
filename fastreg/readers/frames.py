"""Tables in memory: pandas, Polars and Arrow frames, xarray Datasets, dicts and structured arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg.data.batch import row_number
from fastreg.data.columns import Chunk
from fastreg.kernels.blocks import READABLE
from fastreg.readers.dask_graphs import in_memory
from fastreg.readers.pairing import RowLabels, row_labels, same_rows
from fastreg.readers.series import Reader, open_column
from fastreg.readers.sparse import is_sparse
from fastreg.support.messages import suggestion
from fastreg.support.optional import is_instance


def is_frame(data: object) -> bool:
    return (
        (isinstance(data, Mapping | Frame) and not is_sparse(data))  # a DOK matrix is a dict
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
    if is_instance(data, "pandas", "DataFrame"):
        return data.columns.tolist()
    if isinstance(data, np.ndarray):
        return list(data.dtype.names or ())
    if isinstance(data, Mapping):
        return list(data)
    return list(data.column_names if is_instance(data, "pyarrow", "Table", "RecordBatch") else data.columns)


class Frame:
    """A table in memory. `locate` names one of its rows in errors.

    first : the place of its first row in a larger table, from which its chunks then count.
    """

    def __init__(self, data: Any, locate: Callable[[int], str] = row_number, first: int = 0) -> None:
        self.data, self.locate, self.first = data, locate, first
        self._keys = _keys_of(data)
        self.names = list(map(str, self._keys))
        self._places = dict(zip(self.names, range(len(self.names)), strict=True))
        self._columns: dict[str, Any] = {}
        self._opened: dict[str, tuple[int, Reader]] = {}
        # Making a Series takes pandas longer than a small fit takes us, and it has no public way round that.
        self._stored = (
            getattr(data, "_get_column_array", None) if is_instance(data, "pandas", "DataFrame") else None
        )

    def column(self, name: str) -> Any:
        """The column, in its own library's type, but in memory."""
        if name not in self._columns:
            values = self.data[self._keys[self._places[name]]]
            self._columns[name] = (
                in_memory(values, f"Column {name!r}") if isinstance(self.data, Mapping) else values
            )
        return self._columns[name]

    def select(self, names: Sequence[str]) -> Selection:
        check_columns(names, self.names)
        if not self.names and hasattr(self.data, "shape"):
            return Selection({}, self.data.shape[0], self.locate, row_labels(self.data), self.first)
        # With no names, the first column still tells how many rows there are.
        columns = {name: self._open(name) for name in names or self.names[:1]}
        lengths = {name: rows for name, (rows, _) in columns.items()}
        if len(set(lengths.values())) > 1:
            short, long = min(lengths, key=lengths.__getitem__), max(lengths, key=lengths.__getitem__)
            raise ValueError(
                f"Column {short!r} has {lengths[short]} rows, but {long!r} has {lengths[long]}. "
                "Make them equally long."
            )
        if isinstance(self.data, Mapping):
            labels = same_rows({repr(name): row_labels(self.column(name)) for name in columns})
        else:
            labels = row_labels(self.data)
        readers = {name: columns[name][1] for name in names}
        return Selection(readers, max(lengths.values(), default=0), self.locate, labels, self.first)

    def _open(self, name: str) -> tuple[int, Reader]:
        if name not in self._opened:
            stored = self._stored and self._stored(self._places[name])
            is_plain = type(stored) is np.ndarray and stored.dtype in READABLE
            self._opened[name] = open_column(stored if is_plain else self.column(name), f"Column {name!r}")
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
