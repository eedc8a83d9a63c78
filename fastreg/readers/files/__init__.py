"""CSV, TSV and Parquet files, streamed in pieces of bounded size."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from fastreg.readers.files.common import Piece
from fastreg.readers.files.parquet import ParquetFiles, is_parquet
from fastreg.readers.files.text import TextFiles

__all__ = ["Files", "Piece", "expand"]

PathName = str | os.PathLike[str]

DATA_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".pq")
# Hidden files, markers such as _SUCCESS, and Excel's lock files.
NOT_DATA = (".", "_", "~$")


class Files:
    """One table, held in a file, a glob, a folder or a list of them.

    mentioned : names by which to recognise a text file's header.
    text : columns to read as labels, whatever they hold.
    numeric : columns that must not be labels.
    gaps : whether a text row of only separators is a row of missing values, or is skipped.
    """

    def __init__(
        self,
        path: PathName | Iterable[PathName],
        mentioned: Iterable[str],
        text: Iterable[str] = (),
        numeric: Iterable[str] = (),
        gaps: bool = False,
    ) -> None:
        given = [path] if isinstance(path, str | os.PathLike) else path
        paths = [found for each in given for found in expand(os.fspath(each))]
        if not paths:
            raise ValueError("The list of files is empty.")
        formats = {is_parquet(each): each for each in paths}
        if len(formats) > 1:
            raise ValueError(
                f"{formats[True]} is Parquet but {formats[False]} is not. "
                "Choose one format with a pattern such as *.parquet."
            )
        self._reader = ParquetFiles(paths) if True in formats else TextFiles(paths, set(mentioned), gaps)
        self._text, self._numeric = set(text), set(numeric)
        self.names: list[str] = self._reader.names
        self.size: int = sum(map(os.path.getsize, paths))

    def pieces(self, columns: Iterable[str]) -> Iterator[Piece]:
        """The rows of `columns`, in order. The pieces' sizes add up to `size`."""
        if wanted := tuple(dict.fromkeys(columns)):
            return self._reader.pieces(wanted, self._text, self._numeric)
        # A frame needs a column in order to have a height.
        return self._reader.pieces(tuple(self.names[:1]), set(self.names[:1]), set())


def expand(given: str) -> list[str]:
    """The files that a path or pattern stands for."""
    path = given if os.path.exists(given) else os.path.expanduser(given)
    if os.path.isfile(path):
        return [path]
    if os.path.isdir(path):
        inside = _visible(os.path.join(glob.escape(path), "**"), path)
        # A folder often holds notes beside its data, yet some writers give their parts no suffix.
        found = [each for each in inside if each.lower().endswith(DATA_SUFFIXES)] or inside
        if not found:
            raise FileNotFoundError(f"The folder {given} holds no data files.")
        return found
    if os.path.exists(path):
        raise ValueError(f"{given} is not a regular file, so it cannot be read twice. Save it to a file.")
    if "://" in path:
        raise FileNotFoundError(f"{given} is not a local file. Download it first.")
    fixed = next((str(each) for each in Path(path).parents if not glob.has_magic(str(each))), ".")
    if found := _visible(path, fixed):
        return found
    raise FileNotFoundError(f"No file matches {given}" if glob.has_magic(path) else f"No such file: {given}")


def _visible(pattern: str, root: str) -> list[str]:
    """The files that match, but for those with a name below `root` that marks them as not data."""
    return sorted(
        each
        for each in glob.glob(pattern, recursive=True)
        if os.path.isfile(each)
        and not any(part.startswith(NOT_DATA) for part in os.path.relpath(each, root).split(os.sep))
    )
