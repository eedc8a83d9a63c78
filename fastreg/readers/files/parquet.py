"""Streaming Parquet files, so that a column means the same in all of them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from fastreg.readers.files.common import TOO_LONG, MixedColumnError, Roles, polars
from fastreg.readers.files.numerals import canonical_text, exact_numbers, rounded_rows
from fastreg.readers.files.parquet_file import ParquetFile
from fastreg.readers.files.partitions import partition_columns
from fastreg.readers.streams import Piece

if TYPE_CHECKING:
    from polars import DataFrame, DataType, Series

    Conversion = Callable[[Series], Series]

_MOST_CATEGORIES = 1 << 16  # more are IDs, which need no order and would be slow to list for each batch


class ParquetFiles:
    """Files that share column names. Values arrive as they would from the frame that was saved."""

    def __init__(self, paths: list[str], roles: Roles, given: object) -> None:
        self._files, self._roles = list(map(ParquetFile, paths)), roles
        self._conversions: dict[str, Conversion] = {}
        first = self._files[0]
        self.names = [name for name in first.names if name not in first.index or name in roles.mentioned]
        partitions = partition_columns(paths, given)
        self._partitions = {name: values for name, values in partitions.items() if name not in first.names}
        self.names += self._partitions

    def pieces(self, columns: tuple[str, ...]) -> Iterator[Piece]:
        constant = {name: values for name, values in self._partitions.items() if name in columns}
        for name in constant.keys() & (self._roles.text | self._roles.numerals):
            constant[name] = canonical_text(constant[name])
        columns = tuple(name for name in columns if name not in constant)
        for name in columns:
            if name not in self._conversions:
                self._conversions[name] = self._conversion(name)
        conversions = {name: self._conversions[name] for name in columns}
        for number, file in enumerate(self._files):
            own = {name: values[number : number + 1] for name, values in constant.items()}
            # A frame needs a column in order to have a height.
            wanted = conversions or {file.names[0]: _as_stored}
            with file.reading():
                total, size, start, counted = file.rows(), os.path.getsize(file.path), 0, 0
                for rows, load in file.runs(tuple(wanted), total):
                    reached = size * (start + rows) // total if total else size
                    read = partial(_read, file, load, wanted, own)
                    yield Piece(reached - counted, read, partial(_locate, file.path, start))
                    start, counted = start + rows, reached

    def _conversion(self, name: str) -> Conversion:
        """What makes the column's values of one sort in every file."""
        pl, roles, stored = polars(), self._roles, self._stored_types(name)
        if name in roles.text or name in roles.numerals:
            return canonical_text
        if name not in roles.numeric and (categories := self._categories(name)) is not None:
            return partial(_as_categories, categories)
        if all(dtype.is_numeric() for dtype in stored):
            return partial(_as_numbers, exact=name in roles.labels)
        if len(stored) == 1 and pl.Categorical not in list(stored):
            [dtype] = stored
            return partial(_as_type, dtype)
        if all(dtype == pl.Datetime for dtype in stored):
            zoned = {getattr(dtype, "time_zone", None) is not None for dtype in stored}
            if len(zoned) == 1:
                return _as_stored
        elif all(map(_is_text, stored)) or (name in roles.labels and pl.Datetime not in list(stored)):
            return canonical_text
        found = " but ".join(f"{dtype} in {path}" for dtype, path in stored.items())
        raise ValueError(f"Column {name!r} is stored as {found}. Give it one type in every file.")

    def _stored_types(self, name: str) -> dict[DataType, str]:
        """The column's types, each with a file that has it."""
        pl, numeric, stored = polars(), name in self._roles.numeric, {}
        for file in self._files:
            dtype = file.dtype(name)
            if dtype.is_nested() or dtype == pl.Binary or (numeric and _is_text(dtype)):
                wanted = "numbers" if numeric else "numbers, labels or dates"
                raise ValueError(
                    f"{file.path}, column {name!r}: it is stored as {dtype}, but must hold {wanted}."
                )
            if dtype != pl.Null:
                stored[dtype] = file.path
        return stored

    def _categories(self, name: str) -> Series | None:
        """The column's categories in order, if its writer gave it any."""
        pl, listed, unlisted = polars(), [], []
        for file in self._files:
            dtype = file.dtype(name)
            if isinstance(dtype, pl.Enum):
                listed.append(dtype.categories)
            elif name in file.categorical and _is_text(dtype):
                listed.append(file.categories(name))
            elif name in file.categorical and dtype != pl.Null:
                with file.reading():
                    unlisted += [load()[name].unique() for _, load in file.runs((name,), file.rows())]
        # A file may lack some categories, so the fullest list leads.
        listed.sort(key=len, reverse=True)
        if unlisted:
            values = pl.concat([each.to_frame() for each in unlisted], how="vertical_relaxed")[name]
            listed.append(canonical_text(values.sort()))
        if not listed:
            return None
        categories = pl.concat(listed).drop_nulls().unique(maintain_order=True)
        return categories if len(categories) <= _MOST_CATEGORIES else None


def _is_text(dtype: DataType) -> bool:
    pl = polars()
    return dtype in (pl.String, pl.Categorical, pl.Enum)


def _as_stored(column: Series) -> Series:
    return column


def _as_type(dtype: DataType, column: Series) -> Series:
    return column.cast(dtype)


def _as_categories(categories: Series, column: Series) -> Series:
    pl, text = polars(), canonical_text(column)
    # Later row groups may bring more.
    known = pl.concat([categories, text.drop_nulls().unique().sort()]).unique(maintain_order=True)
    return text.cast(pl.Enum(known))


def _as_numbers(column: Series, exact: bool) -> Series:
    """Each file keeps its own type, as no one type holds both long integers and fractions."""
    pl = polars()
    if column.dtype == pl.Null:
        return column.cast(pl.Float64)
    if not (column.dtype.is_decimal() or column.dtype == pl.Int128):
        return column
    if not exact:
        return column.cast(pl.Float64)
    numerals = column.cast(pl.String)
    numbers = exact_numbers(numerals, numerals.cast(pl.Float64))
    if len(rows := rounded_rows(numerals, numbers)):
        raise MixedColumnError(f"{numerals[rows[0]]} {TOO_LONG}.", column.name, too_long=True)
    return numbers


def _read(
    file: ParquetFile,
    load: Callable[[], DataFrame],
    conversions: dict[str, Conversion],
    constant: dict[str, Series],
) -> DataFrame:
    with file.reading():
        frame = load()
    try:
        columns = {name: convert(frame[name]) for name, convert in conversions.items()}
        return polars().DataFrame(
            columns | {name: value.new_from_index(0, frame.height) for name, value in constant.items()}
        )
    except MixedColumnError as error:
        error.args = (f"{file.path}, column {error.column!r}: {error}",)
        raise


def _locate(path: str, start: int, row: int) -> str:
    return f"{path}, row {start + row + 1}"
