"""What the readers of every format share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastreg.support.optional import require


class MixedColumnError(ValueError):
    """A cell does not fit its column's type. The column can still be read as text."""

    column = ""


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of one file.

    size : the bytes on disk that it accounts for.
    read : parses the rows into a Polars frame, on any thread.
    locate : where a row of that frame stands in the file. Slow, so for error messages only.
    """

    size: int
    read: Callable[[], Any]
    locate: Callable[[int], str]


def polars() -> Any:
    return require("polars", "Reading files", "polars pyarrow tqdm")


def polars_errors() -> tuple[type[BaseException], ...]:
    """All that Polars raises on a file that it cannot read."""
    errors = polars().exceptions
    return errors.PolarsError, errors.PanicException, OSError


def position(path: str, names: list[str], column: str) -> int:
    """The index of `column` among a file's `names`."""
    if column not in names:
        raise ValueError(f"{path} has no column {column!r}.")
    if names.count(column) > 1:
        raise ValueError(f"{path} has {names.count(column)} columns named {column!r}. Rename all but one.")
    return names.index(column)
