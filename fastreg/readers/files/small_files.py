"""Runs of small text files with one header are read as one, since setting up for each would cost more."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace

from fastreg.readers.csv_options import Csv
from fastreg.readers.files.layout import Layout, find_layout

_MANY_FILES, _SMALL_BYTES, _RUN_BYTES = 32, 1 << 17, 1 << 23
_TOTAL = re.compile(rb"total|\bsum\b", re.IGNORECASE)


def find_layouts(paths: list[str], mentioned: set[str], options: Csv) -> Iterator[Layout]:
    may_join, at = len(paths) > _MANY_FILES and not (options.encoding or options.rows), 0
    while at < len(paths):
        layout, first, at = find_layout(paths[at], mentioned, options), at, at + 1
        # With other separators, each file has its own decimal mark.
        if may_join and layout.separator == "," and (data := _plain_content(layout.path)):
            header, size = data[: layout.start], len(data)
            while (
                header
                and at < len(paths)
                and size < _RUN_BYTES
                and (data := _plain_content(paths[at])).startswith(header)
            ):
                at, size = at + 1, size + len(data)
        yield replace(layout, followers=tuple(paths[first + 1 : at]))


def _plain_content(path: str) -> bytes:
    """Empty, unless the file is small, and nothing at its end needs a look."""
    if path.lower().endswith(".gz") or not os.access(path, os.R_OK):
        return b""
    with open(path, "rb", buffering=0) as file:
        data = file.read(_SMALL_BYTES)
    is_whole = len(data) < _SMALL_BYTES and data.endswith(b"\n") and not data.count(b'"') % 2
    return data if is_whole and not _TOTAL.search(data[-4096:].partition(b"\n")[2]) else b""
