"""Finding a text file's header and separator."""

import codecs
import csv
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BytesIO
from itertools import islice

from fastreg.readers.csv_options import Csv
from fastreg.readers.files.common import position
from fastreg.readers.files.opening import Read, opened

# Tab is first so that it wins when there is one column, whose commas then belong to its values.
SEPARATORS = "\t,;|"
HEAD_BYTES = 1 << 20
HEAD_LINES = 200
NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
NOT_UTF_8 = 'is not UTF-8 text. Unzip it if need be, or give its encoding, as in Csv(path, encoding="{}")'
_SAMPLE_ROWS = 50


@dataclass(frozen=True)
class Layout:
    """How a text file is laid out. Offsets count the bytes that `open` gives."""

    path: str
    options: Csv
    spaced: bool  # runs of spaces separate its values, and arrive as tabs
    newline: bytes
    separator: str
    fields: list[str]  # the header, with "" for an unnamed column
    start: int  # the offset of the first row
    followers: tuple[str, ...] = ()  # small files with the same header, whose rows are read as this one's

    @property
    def extent(self) -> int:
        """The number of fields up to the last named one."""
        return max((i + 1 for i, name in enumerate(self.fields) if name), default=0)

    @property
    def size(self) -> int:
        return sum(map(os.path.getsize, (self.path, *self.followers)))

    def positions(self, columns: Iterable[str]) -> list[int]:
        return [position(self.path, self.fields, name) for name in columns]

    def _contents(self) -> Iterator[tuple[str, bytes]]:
        for path in (self.path, *self.followers):
            with open(path, "rb", buffering=0) as file:
                yield path, file.read()

    @contextmanager
    def open(self) -> Iterator[tuple[Read, Callable[[], int]]]:
        if not self.followers:
            with opened(self.path, self.options.encoding, spaced=self.spaced) as both:
                yield both
            return
        joined = BytesIO(
            b"".join(data[self.start * (n > 0) :] for n, (_, data) in enumerate(self._contents()))
        )
        yield joined.read, joined.tell

    def locate(self, offset: int) -> str:
        """Name the line that holds `offset`. Counting only now spares sound files a pass."""
        for path, data in self._contents() if self.followers else ():
            if offset < len(data):
                return replace(self, path=path, followers=()).locate(offset)
            offset -= len(data) - self.start
        line = 1
        with self.open() as (read, _):
            while offset and (chunk := read(min(offset, HEAD_BYTES))[:offset]):
                line, offset = line + chunk.count(self.newline), offset - len(chunk)
        return f"{self.path}, line {line}"


def find_layout(path: str, mentioned: set[str], options: Csv) -> Layout:
    """Spaces separate the values only if nothing else gives the names that were `mentioned`."""
    layout = _Head(path, mentioned, options, spaced=options.separator == " ").layout()
    if (
        options.separator is None
        and sum(map(bool, layout.fields)) == 1
        and not mentioned.intersection(layout.fields)
    ):
        other = _Head(path, mentioned, options, spaced=True).layout()
        return other if mentioned.intersection(other.fields) or other.fields[:2] == ["V1", "V2"] else layout
    return layout


class _Head:
    """A file's first lines."""

    def __init__(self, path: str, mentioned: set[str], options: Csv, *, spaced: bool) -> None:
        with opened(path, options.encoding, spaced=spaced) as (read, _):
            head = read(HEAD_BYTES)
        if b"\0" in head[:256]:
            raise ValueError(f"{path} {NOT_UTF_8.format('utf-16')}.")
        newline = b"\r" if b"\r" in head and b"\n" not in head else b"\n"
        if len(head) >= HEAD_BYTES and not (head := head[: head.rfind(newline) + 1]):
            raise ValueError(f"{path} has no line break in its first {HEAD_BYTES:,} bytes. Is it a CSV file?")
        self.head, self.mentioned, self.separators = (
            head,
            mentioned,
            "\t" if spaced else options.separator or SEPARATORS,
        )
        start = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
        self.blank = Layout(path, options, spaced, newline, self.separators[0], [], start)

    def lines(self, start: int) -> Iterator[tuple[str, int]]:
        """Each line from `start` on, and where it ends."""
        while start < len(self.head):
            end = self.head.find(self.blank.newline, start) + 1 or len(self.head)
            yield self.head[start:end].decode(errors="replace").rstrip("\r\n") + "\n", end
            start = end

    def split(self, start: int, separator: str) -> Layout:
        """With the record at `start` as the header. A name in another letter case counts if unique."""
        reader = csv.reader(
            (line for line, _ in self.lines(start)), delimiter=separator, skipinitialspace=True
        )
        try:
            fields = [field.strip() for field in next(reader)]
        except csv.Error:
            fields = []
        ends = [end for _, end in islice(self.lines(start), reader.line_num)]
        if absent := self.mentioned.difference(fields):
            spellings = Counter(name.casefold() for name in (*fields, *self.mentioned))
            wanted = {name.casefold(): name for name in absent if spellings[name.casefold()] == 2}
            fields = [wanted.get(field.casefold(), field) for field in fields]
        return replace(self.blank, separator=separator, fields=fields, start=ends[-1])

    def named(self, layout: Layout) -> int:
        return len(self.mentioned.intersection(layout.fields))

    def rank(self, layout: Layout) -> tuple[int, bool, int]:
        worded = layout.extent > 0 and not any(map(NUMBER.fullmatch, layout.fields))
        return self.named(layout), worded, layout.extent

    def layout(self) -> Layout:
        """The header is the first line that has the `mentioned` names, or else the likeliest line."""
        best, start, header = self.blank, self.blank.start, self.blank.options.header
        first: tuple[int, list[Layout]] | None = None
        for number, (text, end) in enumerate(islice(self.lines(start), max(HEAD_LINES, int(header or 0))), 1):
            splits = [self.split(start, separator) for separator in self.separators]
            if first is None and text.strip():
                first = start, splits
            # A title may hold the names too, so a wider line of words can still win, until the numbers begin.
            numbers = any(NUMBER.fullmatch(field) for each in splits for field in each.fields)
            if numbers and self.mentioned and self.mentioned.issubset(best.fields):
                break
            if not header or number == header:
                best = max(best, max(splits, key=lambda each: (self.named(each), each.extent)), key=self.rank)
            start = end
        if first is None or not best.extent:
            raise ValueError(f"{best.path} is empty, or has no header in its first {HEAD_LINES} lines.")
        row = max(first[1], key=lambda each: (each.extent > 1 and _is_numbers(each), each.extent))
        if header is False or (header is None and not self.named(best) and _is_numbers(row)):
            return replace(row, fields=[f"V{n + 1}" for n in range(row.extent)], start=first[0])
        return replace(best, fields=["", *best.fields]) if self.has_row_names(best) else best

    def has_row_names(self, layout: Layout) -> bool:
        """As R's write.table gives them: each row has a field more than the header, and starts uniquely."""
        rows, start, is_quoted = list[str](), layout.start, self.head[layout.start :][:1] == b'"'
        while start < len(self.head) and len(rows) < _SAMPLE_ROWS:
            row = self.split(start, layout.separator)
            if row.extent and (row.extent != len(layout.fields) + 1 or row.fields[-1].startswith("#")):
                return False
            rows, start = rows + row.fields[:1] * bool(row.extent), row.start
        # Otherwise the extra field is likelier to come from a value that holds the separator.
        is_counted = layout.separator != "," and rows == [str(n + 1) for n in range(len(rows))]
        return len(set(rows)) == len(rows) > 1 and (
            is_quoted or is_counted or all(name[:1].isalpha() for name in rows)
        )


def _is_numbers(layout: Layout) -> bool:
    fields = [field for field in layout.fields if field not in ("", "NA")]
    return bool(fields) and all(map(NUMBER.fullmatch, fields))
