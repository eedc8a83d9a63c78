"""Hive's partition columns, whose values are in the names of folders such as year=2024."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from fastreg.readers.files.common import polars
from fastreg.readers.files.dates import DAY
from fastreg.readers.files.values import TRUTH, Spellings, convert, infer_type

if TYPE_CHECKING:
    from polars import Series

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_columns(paths: list[str], given: object) -> dict[str, Series]:
    """Each has a value for each file. Folders above the one that was given do not count."""
    root = (
        str(given)
        if isinstance(given, str | os.PathLike) and os.path.isdir(given)
        else os.path.commonpath(list(map(os.path.abspath, paths)))
    )
    folders = [Path(os.path.relpath(path, root)).parent.parts for path in paths]
    found = [
        dict(part.split("=", 1) for part in parts if re.fullmatch(r"[^=]+=.*", part)) for parts in folders
    ]
    for path, own in zip(paths, found, strict=True):
        if own.keys() != found[0].keys():
            raise ValueError(
                f"{path} and {paths[0]} lie in partition folders of different columns. Read them apart."
            )
    return {unquote(name): _typed([own[name] for own in found]) for name in found[0]}


def _typed(texts: list[str]) -> Series:
    pl = polars()
    cells = pl.Series([None if text == _NULL else unquote(text) for text in texts], dtype=pl.String)
    for dtype in (pl.Int64, pl.Float64):
        if (numbers := cells.cast(dtype, strict=False)).null_count() == cells.null_count():
            return numbers
    if cells.drop_nulls().is_in(list(TRUTH)).all() or cells.str.contains(DAY).all():
        return convert(cells, infer_type(cells.drop_nulls(), numeric=False), Spellings())
    return cells
