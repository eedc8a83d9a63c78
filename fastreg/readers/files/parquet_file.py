"""One Parquet file: what its footer says, and its rows in runs of bounded size.

Polars is the faster reader, but it loads all of a row group to give any row of it, and does not tell where
row groups end. So pyarrow, where it is installed, finds them and streams those that are too large. It also
reads files with a time zone such as +05:30, which Polars cannot open, and pandas' ordered categories, on
which Polars 1.37 fails.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING

from fastreg.readers.files.common import polars, polars_errors, position
from fastreg.support.optional import require

if TYPE_CHECKING:
    import pyarrow
    import pyarrow.parquet
    from polars import DataFrame, DataType, LazyFrame, Series

    Run = tuple[int, Callable[[], DataFrame]]  # a number of rows, and how to get them

PIECE_BYTES = 1 << 25  # of decoded values
GROUP_BYTES = 3 << 25  # the most of one row group that Polars may load
_OFFSET_ZONE = re.compile(r"tz=[-+]")


class ParquetFile:
    """A file whose footer has been read.

    index : the columns in which pandas stored a frame's index.
    categorical : the columns of categories whose order the writer chose.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._arrow_schema: pyarrow.Schema | None = None  # where Polars cannot read the file
        ordered: set[str] = set()
        with self.reading():
            if find_spec("pyarrow"):
                with self._arrow_file() as file:
                    schema, notes = file.schema_arrow, (file.metadata.metadata or {}).get(b"pandas")
                ordered = {field.name for field in schema if getattr(field.type, "ordered", False)}
                if any(_OFFSET_ZONE.search(str(dtype)) for dtype in schema.types):
                    self._arrow_schema = schema
            else:
                notes = polars().read_parquet_metadata(os.path.abspath(path)).get("pandas")
            if self._arrow_schema is None:
                self._schema = self._scan().collect_schema()
            self.names = self._schema.names() if self._arrow_schema is None else self._arrow_schema.names
            pandas = json.loads(notes or "{}")
        # A range is described, not stored.
        self.index = {name for name in pandas.get("index_columns", ()) if isinstance(name, str)}
        self._pandas_ordered = ordered if pandas else set()
        self.categorical = ordered.union(
            column.get("field_name", column.get("name"))
            for column in pandas.get("columns", ())
            if column.get("pandas_type") == "categorical"
        )

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Name the file in whatever goes wrong."""
        # The last two are pyarrow's.
        errors: tuple[type[BaseException], ...] = (*polars_errors(), ValueError, NotImplementedError)
        try:
            yield
        except errors as error:
            cause = str(error).partition("\n")[0]
            raise ValueError(f"{self.path} cannot be read as Parquet: {cause}") from None

    def dtype(self, name: str) -> DataType:
        position(self.path, self.names, name)
        if self._arrow_schema is None:
            return self._schema[name]
        with self.reading():
            return self._no_rows((name,)).dtypes[0]

    def categories(self, name: str) -> Series:
        """A text column's dictionary, in order. Other columns keep none."""
        with self.reading(), self._arrow_file(read_dictionary=[name]) as file:
            first = next(file.iter_batches(1, columns=[name]), None)
            found = [] if first is None else first.column(0).dictionary
            return polars().Series(found, dtype=polars().String)

    def rows(self) -> int:
        if self._arrow_schema is None:
            return self._scan().select(polars().len()).collect().item()
        with self._arrow_file() as file:
            return file.metadata.num_rows

    def runs(self, columns: tuple[str, ...], total: int) -> Iterator[Run]:
        """All `total` rows, in one run or more."""
        row_bytes = 8 * len(columns)
        # A power of two, as most row groups are.
        step = 2 ** (max(PIECE_BYTES // row_bytes, 1).bit_length() - 1)

        def sliced(start: int, stop: int) -> Iterator[Run]:
            for first in range(start, stop, step):
                rows = min(step, stop - first)
                yield rows, self._select(columns).slice(first, rows).collect

        if not total:
            yield 0, partial(self._no_rows, columns)
            return
        if not find_spec("pyarrow"):
            yield from sliced(0, total)
            return
        needs_arrow = self._arrow_schema is not None or bool(self._pandas_ordered.intersection(columns))
        with self._arrow_file() as file:
            start = stop = 0  # small row groups gather here until they fill a piece
            for index in range(file.num_row_groups):
                group = file.metadata.row_group(index)
                share = group.total_byte_size * len(columns) / group.num_columns
                huge = max(group.num_rows * row_bytes, share) > GROUP_BYTES
                by_arrow = huge or needs_arrow
                if by_arrow or stop - start + group.num_rows > step:
                    yield from sliced(start, stop)
                    start = stop
                stop += group.num_rows
                if by_arrow:
                    for batch in file.iter_batches(max(step // 2, 1), [index], list(columns)):
                        yield batch.num_rows, partial(_from_arrow, batch)
                    start = stop
            yield from sliced(start, stop)

    def _no_rows(self, columns: tuple[str, ...]) -> DataFrame:
        if self._arrow_schema is None:
            return polars().DataFrame(schema={name: self._schema[name] for name in columns})
        return _from_arrow(self._arrow_schema.empty_table().select(columns))

    def _scan(self) -> LazyFrame:
        return polars().scan_parquet(os.path.abspath(self.path), glob=False, hive_partitioning=False)

    def _select(self, columns: tuple[str, ...]) -> LazyFrame:
        return self._scan().select(polars().selectors.by_name(columns))

    @contextmanager
    def _arrow_file(self, read_dictionary: list[str] | None = None) -> Iterator[pyarrow.parquet.ParquetFile]:
        arrow = require("pyarrow.parquet", f"Reading {self.path}")
        with open(self.path, "rb") as disk:
            yield arrow.ParquetFile(
                disk, buffer_size=1 << 16, pre_buffer=False, read_dictionary=read_dictionary
            )


def _from_arrow(table: pyarrow.Table | pyarrow.RecordBatch) -> DataFrame:
    """Times are stored in UTC, so naming that as their zone changes no value."""
    pa = require("pyarrow", "Reading Parquet")
    fields = [
        field.with_type(pa.timestamp(field.type.unit, "UTC")) if getattr(field.type, "tz", None) else field
        for field in table.schema
    ]
    return polars().from_arrow(table.cast(pa.schema(fields)))
