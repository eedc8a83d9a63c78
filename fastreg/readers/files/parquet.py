"""Streaming Parquet files.

Polars is the faster reader, but it loads all of a row group to give any row of it, and does not tell where
row groups end. So pyarrow, where it is installed, finds them and streams those that are too large.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from typing import Any

from fastreg.readers.files.common import Piece, polars, polars_errors, position
from fastreg.support.optional import require

PIECE_BYTES = 1 << 25  # of decoded values
GROUP_BYTES = 3 << 25  # the most of one row group that Polars may load

Batch = tuple[int, Callable[[], Any]]  # a number of rows, and how to get them


def is_parquet(path: str) -> bool:
    return path.lower().endswith((".parquet", ".pq", ".parq"))


class ParquetFiles:
    """Files that share column names. Values arrive as stored, as they would from a frame in memory."""

    def __init__(self, paths: list[str]) -> None:
        self._schemas = []
        for path in paths:
            with _reading(path):
                self._schemas.append((path, _scan(path).collect_schema()))
        self.names: list[str] = self._schemas[0][1].names()

    def pieces(self, columns: tuple[str, ...], text: set[str], numeric: set[str]) -> Iterator[Piece]:
        types = {name: self._pin(name, name in text, name in numeric) for name in columns}
        for path, _ in self._schemas:
            with _reading(path):
                total = _scan(path).select(polars().len()).collect().item()
                size, start, counted = os.path.getsize(path), 0, 0
                for rows, load in _batches(path, columns, total):
                    reached = size * (start + rows) // total if total else size
                    yield Piece(
                        reached - counted, partial(_read, path, load, types), partial(_locate, path, start)
                    )
                    start, counted = start + rows, reached

    def _pin(self, name: str, text: bool, numeric: bool) -> Any:
        """The one type that holds the column's values in every file."""
        pl, stored = polars(), {}
        for path, schema in self._schemas:
            position(path, schema.names(), name)
            dtype = schema[name]
            if dtype.is_nested() or dtype == pl.Binary or (numeric and _is_text(dtype)):
                wanted = "numbers" if numeric else "numbers, labels or dates"
                raise ValueError(f"{path}, column {name!r}: it is stored as {dtype}, but must hold {wanted}.")
            if dtype != pl.Null:
                stored[dtype] = path
        if len(stored) == 1 and not any(dtype in (pl.Decimal, pl.Categorical) for dtype in stored):
            [dtype] = stored
            # An Enum is already labels, and gives their order.
            return pl.String if text and dtype != pl.Enum else dtype
        if text or (stored and all(map(_is_text, stored))):
            return pl.String
        if all(dtype.is_numeric() for dtype in stored):
            return pl.Float64
        found = " but ".join(f"{dtype} in {path}" for dtype, path in stored.items())
        raise ValueError(f"Column {name!r} is stored as {found}. Give it one type in every file.")


def _is_text(dtype: Any) -> bool:
    pl = polars()
    return dtype in (pl.String, pl.Categorical, pl.Enum)


@contextmanager
def _reading(path: str) -> Iterator[None]:
    # The last two are pyarrow's.
    errors: tuple[type[BaseException], ...] = (*polars_errors(), ValueError, NotImplementedError)
    try:
        yield
    except errors as error:
        cause = str(error).partition("\n")[0]
        raise ValueError(f"{path} cannot be read as Parquet: {cause}") from None


def _scan(path: str) -> Any:
    return polars().scan_parquet(os.path.abspath(path), glob=False, hive_partitioning=False)


def _batches(path: str, columns: tuple[str, ...], total: int) -> Iterator[Batch]:
    """All the rows, in one batch or more."""
    pl, row_bytes = polars(), 8 * len(columns)
    step = 1 << max(PIECE_BYTES // row_bytes, 1).bit_length() - 1  # a power of two, as most row groups are

    def sliced(start: int, stop: int) -> Iterator[Batch]:
        for first in range(start, stop, step) if total else [0]:
            rows = min(step, stop - first)
            yield rows, _scan(path).select(pl.selectors.by_name(columns)).slice(first, rows).collect

    if not total or not find_spec("pyarrow"):
        yield from sliced(0, total)
        return
    arrow = require("pyarrow.parquet", "Reading large row groups")
    with open(path, "rb") as disk:
        file = arrow.ParquetFile(disk, buffer_size=1 << 16, pre_buffer=False)
        start = stop = 0  # small row groups gather here until they fill a piece
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            share = group.total_byte_size * len(columns) / group.num_columns
            huge = max(group.num_rows * row_bytes, share) > GROUP_BYTES
            if huge or stop - start + group.num_rows > step:
                yield from sliced(start, stop)
                start = stop
            stop += group.num_rows
            if huge:
                for batch in file.iter_batches(max(step // 2, 1), [index], list(columns)):
                    yield batch.num_rows, partial(pl.from_arrow, batch)
                start = stop
        yield from sliced(start, stop)


def _read(path: str, load: Callable[[], Any], types: dict[str, Any]) -> Any:
    with _reading(path):
        frame = load()
        return polars().DataFrame({name: _cast(frame[name], dtype) for name, dtype in types.items()})


def _cast(column: Any, dtype: Any) -> Any:
    pl, cast = polars(), column.cast(dtype)
    if dtype != pl.String:
        return cast
    # Labels are spelled as in R, so that a file of integers and one of floats agree.
    if column.dtype.is_float():
        return column.fill_nan(None).cast(dtype).str.strip_suffix(".0")
    return cast.str.to_uppercase() if column.dtype == pl.Boolean else cast


def _locate(path: str, start: int, row: int) -> str:
    return f"{path}, row {start + row + 1}"
