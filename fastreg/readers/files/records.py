"""Cutting a text file into blocks of whole records, and those into cells.

Polars does not notice a ragged row when it skips columns, and a stray quote can make it lose rows.
So records are delimited and checked here, and Polars' own splitting is trusted only on regular quoting.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from fastreg.kernels.delimit import delimit
from fastreg.readers.files.common import polars, polars_errors
from fastreg.readers.files.layout import NOT_UTF_8, Layout

if TYPE_CHECKING:
    from polars import DataFrame, DataType, Series

SAMPLE_BYTES = 1 << 18  # the first block, from which types are learned
BLOCK_BYTES = 1 << 23
RECORD_BYTES = 1 << 23  # the longest record; an unclosed quote must not pull in the whole file

QUOTE, NEWLINE = b'"\n'
FIELD_END, RECORD_END = "\x1f", "\x1e"
TOTAL = re.compile(
    rb'(?:^|[,;|\t])[ "]*((?:grand )?totals?|sum)(?: \([^)]*\))?:?[ "]*(?:[,;|\t]|\r?$)', re.IGNORECASE
)
_MOST_NOTES = 20  # lines after a total
UNCLOSED = 'a quote opens here and does not close at the end of a value. Inside a value, write " as "".'

FOOTER = "Delete it, or stop before it with Csv(path, rows=...)."

Offsets = NDArray[np.intp]
Mask = NDArray[np.bool_]
_NO_QUOTES = np.empty(0, np.intp)


@dataclass(frozen=True)
class TextBlock:
    """Whole records, each ending in a newline."""

    layout: Layout
    offset: int
    data: bytes
    quotes: Offsets  # those that open and close values, alternately
    regular: bool  # whether every quote follows RFC 4180
    size: int  # bytes on disk

    def locate(self, index: int) -> str:
        return self.layout.locate(self.offset + int(index))


def text_blocks(layout: Layout) -> Iterator[TextBlock]:
    """The file's rows, in one block or more."""
    with layout.open() as (read, tell):
        offset, rest, counted, wanted = layout.start, read(layout.start)[layout.start :], 0, SAMPLE_BYTES
        rows_left = layout.options.rows
        while True:
            chunk = read(wanted)
            if layout.newline != b"\n":
                chunk = chunk.replace(layout.newline, b"\n")
            if last := len(chunk) < wanted:
                data, rest = (rest + chunk).rstrip(b"\r\n "), b""
                data += b"\n" if data else b""
            elif not rest and chunk.endswith(b"\n"):
                data = chunk
            elif cut := chunk.rfind(b"\n") + 1:
                data, rest = b"".join((rest, memoryview(chunk)[:cut])), chunk[cut:]
            else:
                data, rest = b"", rest + chunk
            del chunk

            quotes, regular = _find_quotes(data, layout, offset)
            if rows_left is not None:
                ends = _row_ends(data, quotes, layout)
                if (rows_left := rows_left - len(ends)) <= 0:
                    data, last = data[: ends[rows_left - 1] + 1], True
                    quotes = quotes[quotes < len(data)]
            if len(quotes) % 2:
                if last or len(data) - quotes[-1] > RECORD_BYTES:
                    raise ValueError(f"{layout.locate(offset + int(quotes[-1]))}: {UNCLOSED}")
                cut = len(data)
                while (before := np.searchsorted(quotes, cut - 1)) % 2:
                    cut = data.rfind(b"\n", 0, quotes[before - 1]) + 1
                data, rest, quotes = data[:cut], data[cut:] + rest, quotes[:before]
            if not data and len(rest) > RECORD_BYTES:
                raise ValueError(f"{layout.locate(offset)}: this row is longer than {RECORD_BYTES:,} bytes.")

            if last:
                _refuse_total(data, layout, offset)
            if data or last:
                reached = layout.size if last else tell()
                yield TextBlock(layout, offset, data, quotes, regular, reached - counted)
                offset, counted = offset + len(data), reached
            if last:
                return
            wanted = BLOCK_BYTES


def _row_ends(data: bytes, quotes: Offsets, layout: Layout) -> Offsets:
    """Of the records that are not blank."""
    codes = np.frombuffer(data, np.uint8)
    whole = codes[: quotes[-1]] if len(quotes) % 2 else codes
    ends = _delimit(whole, quotes[: len(quotes) // 2 * 2], NEWLINE, NEWLINE)[0]
    filled = ~_among(codes, layout.separator.encode() + b" \t\r\n")
    return (
        ends[np.logical_or.reduceat(filled[: ends[-1] + 1], np.append(0, ends[:-1] + 1))]
        if len(ends)
        else ends
    )


def _refuse_total(data: bytes, layout: Layout, offset: int) -> None:
    """Lines with one value or none may follow it."""
    end, separator = len(data) - 1, layout.separator.encode()
    for _ in range(_MOST_NOTES if layout.options.rows is None and data else 0):
        start = data.rfind(b"\n", 0, end) + 1
        if not start or separator in data[start:end].strip(separator + b'" \t\r'):
            total = TOTAL.search(data[start:end])
            if total and data.count(total[1]) == 1:
                raise ValueError(
                    f"{layout.locate(offset + start)}: this last row looks like a total, not data. {FOOTER}"
                )
            return
        end = start - 1


def _find_quotes(data: bytes, layout: Layout, offset: int) -> tuple[Offsets, bool]:
    """The quotes that open and close values, and whether all are regular. The last may be left open."""
    if b'"' not in data:
        return _NO_QUOTES, True
    separator = layout.separator.encode()
    codes = np.frombuffer(data, np.uint8)
    quotes = _delimit(codes, _NO_QUOTES, QUOTE, QUOTE)[0]
    # Index -1 is the final newline, which stands in for the one before the first record.
    before, after = codes[quotes[::2] - 1], codes[quotes[1::2] + 1]
    if _among(before, separator + b'"\n').all() and _among(after, separator + b'"\r\n').all():
        return quotes, True

    # Spaces may surround a quoted value, and a quote anywhere else is a plain character, as in 5" disk.
    space = b" \t".replace(separator, b"")
    value = rb'(?<![^%s\n])[%s]*("[^"]*(?:""[^"]*)*)("?)([%s\r]*[%s\n])?'
    found: list[int] = []
    for match in re.finditer(value % (separator, space, space, separator), data):
        if match[3]:
            found += match.span(1)
        elif not match[2]:
            found.append(match.start(1))
        elif separator in match[1] or b"\n" in match[1]:
            raise ValueError(f"{layout.locate(offset + match.start(1))}: {UNCLOSED}")
    return np.array(found, np.intp), False


def _delimit(codes: NDArray[np.uint8], quotes: Offsets, end: int, separator: int) -> tuple[Offsets, Offsets]:
    found = np.empty((len(codes), 2), np.int32)  # pages that stay untouched take no memory
    count = delimit(codes, quotes, end, separator, found)
    offsets, separators = found[:count].T.astype(np.intp, order="C")
    return offsets, separators


def _among(codes: NDArray[np.uint8], members: bytes) -> Mask:
    found = codes == members[0]
    for member in members[1:]:
        found |= codes == member
    return found


class Records:
    """The records of a block, checked to have the header's fields.

    Empty ones count as records, unless they are short of fields: Polars would pad each to the full width.
    """

    def __init__(self, block: TextBlock) -> None:
        self.block, self.layout = block, block.layout
        self.codes = np.frombuffer(block.data, np.uint8)
        self.ends, separators = _delimit(self.codes, block.quotes, NEWLINE, ord(self.layout.separator))
        self.starts = np.concatenate(([0], self.ends + 1))[:-1]
        self.widths = separators + 1
        self._check_widths()
        self._blank: Mask | None = None  # which bytes are in short records
        if (short := self.widths < self.layout.extent).any():
            self._blank = np.repeat(short, self.ends + 1 - self.starts)
            self.starts, self.ends, self.widths = self.starts[~short], self.ends[~short], self.widths[~short]

    def kept(self, gaps: bool) -> Mask:
        """Which records are rows. With one column, an empty line is how a missing value is written."""
        if gaps or self.layout.extent == 1:
            return np.ones(len(self.ends), bool)
        return self._filled(self.starts, self.ends)

    def parse(
        self,
        types: dict[int, DataType],
        decimal_comma: bool = False,
        missing: list[str] | dict[str, str] | None = None,
    ) -> DataFrame | None:
        """The columns at the keys of `types`, parsed directly, or None if that is not possible."""
        if not self.block.regular or not len(self.ends):
            return None
        data = self.block.data if self._blank is None else self.codes[~self._blank].tobytes()
        options = {"decimal_comma": decimal_comma, "null_values": missing or None}
        try:
            frame = _read(data, self.widths[0], types, separator=self.layout.separator, **options)
        except polars_errors():
            return None
        return frame if frame.height == len(self.ends) else None

    def require_utf_8(self, name: str, cells: Series) -> None:
        """Other bytes were replaced, which does no harm in a column that is not used."""
        if not self.block.data.isascii() and len(
            rows := cells.str.contains("\ufffd", literal=True).arg_true()
        ):
            try:
                self.block.data[self.starts[rows[0]] : self.ends[rows[0]]].decode()
            except UnicodeDecodeError:
                where = self.block.locate(self.starts[rows[0]])
                raise ValueError(f"{where}, column {name!r}: this {NOT_UTF_8.format('latin-1')}.") from None

    def text(self, column: int) -> Series:
        frame = self.parse({column: polars().String})
        return (self.cells([column]) if frame is None else frame).to_series()

    def cells(self, columns: list[int]) -> DataFrame:
        """The text of `columns`, without quotes. Slower than `parse`, but it takes any block."""
        pl, block, width = polars(), self.block, len(self.layout.fields)
        if (index := max(block.data.find(end.encode()) for end in (FIELD_END, RECORD_END))) >= 0:
            raise ValueError(f"{block.locate(index)}: this line holds a control character. Remove it.")
        # With the true boundaries marked, Polars can ignore quotes. An added first record sets the width.
        codes = self.codes.copy()
        np.putmask(codes, self._unquoted(self.layout.separator), ord(FIELD_END))
        codes[self.ends] = ord(RECORD_END)
        if self._blank is not None:
            codes = codes[~self._blank]
        data = b"".join(((FIELD_END.join("_" * width) + RECORD_END).encode(), codes.data))
        types = dict.fromkeys(columns, pl.String)
        frame = _read(data, width, types, separator=FIELD_END, eol_char=RECORD_END, quote_char=None)[1:]
        if not len(block.quotes):
            return frame
        cell = pl.all().str.strip_chars()
        inside = cell.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
        return frame.select(
            pl.when(cell.str.starts_with('"') & cell.str.ends_with('"')).then(inside).otherwise(cell)
        )

    def _unquoted(self, character: str) -> Mask:
        found = self.codes == ord(character)
        if len(quotes := self.block.quotes):
            outside = np.arange(len(quotes) + 1) % 2 == 0
            found &= np.repeat(outside, np.diff(quotes, prepend=0, append=len(found)))
        return found

    def _filled(self, starts: Offsets, ends: Offsets) -> Mask:
        """Whether each range of bytes holds any value."""
        filler = _among(self.codes, self.layout.separator.encode() + b' \t\r\n"')
        bounds = np.column_stack((starts, ends)).ravel()
        return ~np.logical_and.reduceat(filler, bounds)[::2]  # the odd ranges lie between those asked for

    def _check_widths(self) -> None:
        widths, least, most = self.widths, self.layout.extent, len(self.layout.fields)
        ragged = widths < least
        if ragged.any():
            ragged &= self._filled(self.starts, self.ends)
        if (long := widths > most).any():
            places = np.flatnonzero(self._unquoted(self.layout.separator))
            extra = places[np.searchsorted(places, self.starts[long]) + most - 1]
            ragged[long] = self._filled(extra, self.ends[long])
        if ragged.any():
            row = ragged.argmax()
            separator = " " if self.layout.spaced else self.layout.separator
            remedy = (
                f"Quote values that hold {separator!r}, and name every column."
                if long[row]
                else f"Fix it. Is it a footer, or another table? {FOOTER}"
            )
            raise ValueError(
                f"{self.block.locate(self.starts[row])}: the header has {least} fields, "
                f"but this row has {widths[row]}. {remedy}"
            )


def _read(data: bytes, width: int, types: dict[int, DataType], **options: object) -> DataFrame:
    """The columns at the keys of `types`, in that order."""
    pl = polars()
    schema = {f"column_{i + 1}": types.get(i, pl.String) for i in range(width)}
    frame = pl.read_csv(
        data,
        has_header=False,
        schema=schema,
        columns=sorted(types),
        truncate_ragged_lines=True,
        encoding="utf8-lossy",
        **options,
    )
    return frame[[f"column_{i + 1}" for i in types]]
