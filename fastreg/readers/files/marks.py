"""Whether a text file's decimal mark is the point or the comma."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from fastreg.readers.files.common import polars

if TYPE_CHECKING:
    from polars import Series

    from fastreg.readers.files.records import Records

_MAYBE_THOUSANDS = r"^[-+\x{2212}\p{Sc}\s]*[1-9]\d{0,2}[.,]\d{3}\s?\p{Sc}?$"
_DECIMAL = r"^[-+\x{2212}\p{Sc}\s]*(\d{1,3}([%s]\d{3})+|\d*)[%s]\d+([eE][-+]?\d+|\s?\p{Sc})?$"


def proven_mark(columns: Iterable[Series]) -> str | None:
    """The mark that most of the decimals use. Values such as 1.234 and 1,234 prove nothing."""
    if not (columns := list(columns)):
        return None
    cells = polars().concat(columns)
    cells = cells.filter(cells.str.contains("[.,]")).str.strip_chars()
    cells = cells.filter(~cells.str.contains(_MAYBE_THOUSANDS))
    points, commas = (cells.str.contains(_DECIMAL % marks).sum() for marks in ((",", "."), (".", ",")))
    if commas > points:
        return ","
    return "." if points else None


class _Guess(NamedTuple):
    """A value that was read as a decimal, though its mark may separate thousands."""

    offset: int
    column: str
    value: str


class DecimalMark:
    """The mark of some columns of one file. If its first rows do not prove it, each block is asked in turn.

    proven : the mark that those columns prove in the first rows.
    elsewhere : the one that other columns prove, which is only a hint.
    """

    def __init__(self, separator: str, proven: str | None, elsewhere: str | None) -> None:
        self._proven, self._elsewhere = proven, elsewhere
        # Semicolons are what spreadsheets write where the comma is the decimal mark.
        self.likeliest = proven or ("," if separator == ";" else ".")
        # Nobody separates thousands with points in a file that commas separate.
        self._sure = proven is not None or separator == ","
        self._proofs: set[str] = set()
        self._guesses: dict[str, list[_Guess]] = {".": [], ",": []}

    def suits_parser(self, data: bytes) -> bool:
        """Whether Polars can be left to read a block's numbers with the likeliest mark."""
        if not self._sure:
            return b"." not in data and b"," not in data
        # With decimal commas Polars still takes 1.234 for a decimal, where it may mean 1234.
        return self.likeliest == "." or b"." not in data

    def choose(self, columns: dict[str, Series], records: Records) -> str:
        """The mark with which to read a block's cells. It may be called on any thread."""
        if mark := self._proven or proven_mark(columns.values()):
            self._proofs.add(mark)
            return mark
        if self._sure:
            return self.likeliest
        for name, cells in columns.items():
            cells = cells.str.strip_chars()
            if len(rows := cells.str.contains(_MAYBE_THOUSANDS).arg_true()):
                value = cells[rows[0]]
                mark = self._elsewhere if self._elsewhere and self._elsewhere in value else self.likeliest
                offset = records.block.offset + int(records.starts[rows[0]])
                self._guesses[mark].append(_Guess(offset, name, value))
                return mark
        return self.likeliest

    def doubt(self, locate: Callable[[int], str]) -> str | None:
        """Once every block is read, a warning if the mark was only guessed. A wrong guess is an error."""
        guesses = {mark: min(found) for mark, found in self._guesses.items() if found}
        for mark, (offset, column, value) in guesses.items():
            if self._proofs == {mark}:
                continue
            problem = f"{locate(offset)}, column {column!r}: {value!r} is ambiguous"
            remedy = (
                'Give the decimal mark, as in Csv(path, decimal="."); the other then separates thousands.'
            )
            if self._proofs or len(guesses) > 1:
                raise ValueError(f"{problem}, as other rows have another decimal mark. {remedy}")
            value = re.sub(r"[^-\d.,]", "", value)
            decimal, thousands = float(value.replace(mark, ".")), int(value.replace(mark, ""))
            return f"{problem}, and was read as {decimal:g}, not {thousands}. {remedy}"
        return None
