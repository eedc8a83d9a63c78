"""A text file's bytes, unzipped and in UTF-8."""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

Read = Callable[[int], bytes]  # at least so many bytes, unless the file ends
_LONGEST_LINE = 1 << 24  # past what a record may be
_VALUE = re.compile(rb'(?:"[^"]*")+|\S+')


@contextmanager
def opened(
    path: str, encoding: str | None, *, spaced: bool = False
) -> Iterator[tuple[Read, Callable[[], int]]]:
    """How to read it, and how far that has got on disk. If `spaced`, tabs replace the runs of spaces."""
    try:
        with open(path, "rb") as disk:
            stream = gzip.GzipFile(fileobj=disk) if path.lower().endswith(".gz") else disk
            read: Read = partial(_read_to_line_end, disk) if stream is disk else stream.read
            if encoding or spaced:
                text = io.TextIOWrapper(
                    stream, encoding or "utf-8-sig", "strict" if encoding else "surrogateescape"
                )
                read = partial(_read_lines if spaced else _read_text, text)
            yield read, disk.tell
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is truncated, damaged or not a gzip file ({error}).") from None
    except UnicodeError:
        raise ValueError(f"{path} is not {encoding} text. Give its own encoding.") from None
    except PermissionError:
        raise ValueError(f"{path} cannot be read: permission denied.") from None


def _read_to_line_end(disk: io.BufferedReader, size: int) -> bytes:
    """Looking ahead for a line's end spares copying the whole block to cut it there."""
    start = disk.tell()
    disk.seek(size, io.SEEK_CUR)
    size += len(disk.readline(size // 64))
    disk.seek(start)
    return disk.read(size)


def _read_text(text: io.TextIOWrapper, size: int) -> bytes:
    return text.read(size).encode(errors="surrogateescape")


def _read_lines(text: io.TextIOWrapper, size: int) -> bytes:
    data = b""
    while len(data) < size and (
        more := (text.read(size) + text.readline(_LONGEST_LINE)).encode(errors="surrogateescape")
    ):
        split = _VALUE.findall if b'"' in more else bytes.split
        data += b"\n".join(b"\t".join(split(line)) for line in more.split(b"\n"))
    return data
