"""Opening a text file, and finding its header and separator."""

import codecs
import csv
import gzip
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from itertools import islice

from fastreg.readers.files.common import position

# Tab is first so that it wins when there is one column, whose commas then belong to its values.
SEPARATORS = "\t,;|"
HEAD_BYTES = 1 << 20
HEAD_LINES = 200
NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Layout:
    """How a text file is laid out. Offsets count uncompressed bytes."""

    path: str
    newline: bytes
    separator: str
    fields: list[str]  # the header, with "" for an unnamed column
    start: int  # the offset of the first row

    @property
    def extent(self) -> int:
        """The number of fields up to the last named one."""
        return max((i + 1 for i, name in enumerate(self.fields) if name), default=0)

    def positions(self, columns: Iterable[str]) -> list[int]:
        return [position(self.path, self.fields, name) for name in columns]

    def locate(self, offset: int) -> str:
        """Name the line that holds `offset`. Counting only now spares sound files a pass."""
        line = 1
        with opened(self.path) as (stream, _):
            while chunk := stream.read(min(offset, HEAD_BYTES)):
                line += chunk.count(self.newline)
                offset -= len(chunk)
        return f"{self.path}, line {line}"


@contextmanager
def opened(path: str) -> Iterator[tuple[BufferedIOBase, BufferedIOBase]]:
    """The file's uncompressed bytes, and the file on disk."""
    try:
        with open(path, "rb") as disk:
            stream = gzip.GzipFile(fileobj=disk) if path.lower().endswith(".gz") else disk
            yield stream, disk
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is truncated, damaged or not a gzip file ({error}).") from None
    except PermissionError:
        raise ValueError(f"{path} cannot be read: permission denied.") from None


def decode(data: bytes, layout: Layout, offset: int) -> str:
    """The text of `data`, which stands at `offset` in the file."""
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        where = layout.locate(offset + error.start)
        raise ValueError(
            f"{where}: this is not UTF-8 text. Unzip it if need be, or save it as CSV in UTF-8."
        ) from None


def find_layout(path: str, mentioned: set[str]) -> Layout:
    """Take the first line that has the `mentioned` names as the header, or else the likeliest line."""
    with opened(path) as (stream, _):
        head = stream.read(HEAD_BYTES)
    if b"\0" in head[:256]:
        raise ValueError(f"{path} is not UTF-8 text. Unzip it if need be, or save it as CSV in UTF-8.")
    newline = b"\r" if b"\r" in head and b"\n" not in head else b"\n"
    best = Layout(path, newline, SEPARATORS[0], [], 0)
    if len(head) == HEAD_BYTES:
        head = head[: head.rfind(newline) + 1]
        if not head:
            raise ValueError(f"{path} has no line break in its first {HEAD_BYTES:,} bytes. Is it a CSV file?")

    def lines(start: int) -> Iterator[tuple[str, int]]:
        """Each line from `start` on, and where it ends."""
        while start < len(head):
            end = head.find(newline, start) + 1 or len(head)
            yield decode(head[start:end], best, start).rstrip("\r\n") + "\n", end
            start = end

    def split(start: int, separator: str) -> Layout:
        reader = csv.reader((line for line, _ in lines(start)), delimiter=separator, skipinitialspace=True)
        try:
            fields = [field.strip() for field in next(reader)]
        except csv.Error:
            fields = []
        ends = [end for _, end in islice(lines(start), reader.line_num)]
        return Layout(path, newline, separator, fields, ends[-1])

    def named(layout: Layout) -> int:
        return len(mentioned.intersection(layout.fields))

    def rank(layout: Layout) -> tuple[int, bool, int]:
        worded = layout.extent > 0 and not any(map(NUMBER.fullmatch, layout.fields))
        return named(layout), worded, layout.extent

    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    for _, end in islice(lines(start), HEAD_LINES):
        splits = [split(start, separator) for separator in SEPARATORS]
        # A title may hold the names too, so a wider line of words can still win, until the numbers begin.
        numbers = any(NUMBER.fullmatch(field) for each in splits for field in each.fields)
        if numbers and mentioned and mentioned.issubset(best.fields):
            break
        line = max(splits, key=lambda each: (named(each), each.extent))
        best = max(best, line, key=rank)
        start = end
    if not best.extent:
        raise ValueError(f"{path} is empty, or has no header in its first {HEAD_LINES} lines.")
    return best
