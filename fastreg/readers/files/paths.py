"""Which files a path stands for, so that every row is read exactly once."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NoReturn

PathName = str | os.PathLike[str]

PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
_DATA_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *PARQUET_SUFFIXES)
# Hidden files, markers such as _SUCCESS, and Excel's lock files.
_HIDDEN = (".", "_", "~$")
# What a folder may hold beside its data. Any other file might hold rows.
_NOTES = re.compile(
    r"(readme|licen[cs]e|notes?|changelog|citation|codebook|manifest|makefile)(\.txt)?|thumbs\.db"
    r"|.*\.(md|rst|pdf|docx?|html?|json|ya?ml|toml|ini|log|crc|md5|sha256|png|jpe?g|svg|py|ipynb|r|rmd|sh|sql)",
    re.IGNORECASE,
)
# Tables whose log says which of their Parquet files still count: the log, the name, and what to do.
_LOGGED_TABLES = (
    ("_delta_log", "a Delta Lake", "Pass polars.scan_delta(folder)"),
    ("metadata/*.metadata.json*", "an Iceberg", "Pass polars.scan_iceberg(table)"),
    (".hoodie", "a Hudi", "Export a snapshot of it"),
)


def is_parquet(path: str) -> bool:
    """Spark and Athena write parts with no suffix, so those are known by their first bytes."""
    if (
        path.lower().endswith((*_DATA_SUFFIXES, ".txt", ".gz"))
        or not os.path.isfile(path)
        or not os.access(path, os.R_OK)
    ):
        return path.lower().endswith(PARQUET_SUFFIXES)
    with open(path, "rb") as file:
        return file.read(5) == b"PAR1\x15"


def find_files(given: PathName | Iterable[PathName]) -> list[str]:
    """The files of one table: at least one, all in one format, and none twice."""
    names = [given] if isinstance(given, str | os.PathLike) else list(given)
    paths = [path for name in names for path in expand(os.fspath(name))]
    if not paths:
        raise ValueError("The list of files is empty.")
    formats = {is_parquet(path): path for path in paths}
    if len(formats) > 1:
        raise ValueError(
            f"{formats[True]} is Parquet but {formats[False]} is not. "
            "Choose one format with a pattern such as *.parquet."
        )
    if len(names) > 1:  # as when a shell has expanded the pattern
        _refuse_logged_tables(paths)
    _refuse_repeats(paths)
    return paths


def expand(given: str) -> list[str]:
    """The files that a path or pattern stands for."""
    path = given if os.path.exists(given) else os.path.expanduser(given)
    if os.path.isfile(path):
        return [path]
    if os.path.isdir(path):
        if found := _in_folder(path):
            return found
        raise FileNotFoundError(f"The folder {given} holds no data files.")
    if os.path.exists(path):
        raise ValueError(f"{given} is not a regular file, so it cannot be read twice. Save it to a file.")
    if "://" in path:
        raise FileNotFoundError(f"{given} is not a local file. Download it first.")
    if not glob.has_magic(path):
        raise FileNotFoundError(f"No such file: {given}")
    if found := _matching(path):
        return found
    raise FileNotFoundError(f"No file matches {given}")


def _is_data(path: str) -> bool:
    return path.lower().endswith(_DATA_SUFFIXES) or is_parquet(path)


def _in_folder(folder: str) -> list[str]:
    found = sorted(path for path in _walk(folder) if not _NOTES.fullmatch(os.path.basename(path)))
    _refuse_logged_tables(found)
    data = [path for path in found if _is_data(path)]
    if data and len(data) < len(found):
        other = next(path for path in found if not _is_data(path))
        raise ValueError(
            f"{other} may hold rows too, but is not named as a CSV, TSV or Parquet file. Unzip, rename or "
            f"move it, or leave it out with a pattern such as *{Path(data[0]).suffix}."
        )
    return list(map(_regular, found))


def _walk(folder: str) -> Iterator[str]:
    def fail(error: OSError) -> NoReturn:
        raise error  # a subfolder that cannot be listed would otherwise be left out

    seen: dict[str, str] = {}
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        if (first := seen.setdefault(os.path.realpath(parent), parent)) != parent:
            raise ValueError(f"{first} and {parent} are the same folder. Remove the link.")
        folders[:] = [name for name in folders if not name.startswith(_HIDDEN)]
        yield from (os.path.join(parent, name) for name in files if not name.startswith(_HIDDEN))


def _matching(pattern: str) -> list[str]:
    root = next((str(each) for each in Path(pattern).parents if not glob.has_magic(str(each))), ".")
    found = set()
    for path in glob.glob(pattern, recursive=True):
        if any(part.startswith(_HIDDEN) for part in os.path.relpath(path, root).split(os.sep)):
            continue
        if not os.path.isdir(path):
            found.add(_regular(path))
        elif _is_data(path):  # Spark and Dask write a folder of parts under the name of a file
            found.update(_in_folder(path))
    _refuse_logged_tables(found)
    return sorted(found)


def _regular(path: str) -> str:
    if not os.path.isfile(path):
        raise ValueError(f"{path} is a broken link, or not a regular file. Restore or remove it.")
    return path


def _refuse_logged_tables(paths: Iterable[str]) -> None:
    folders = {Path(path).resolve().parent for path in paths if is_parquet(path)}
    for folder in sorted(folders.union(*(each.parents for each in folders))):
        for log, table, remedy in _LOGGED_TABLES:
            if glob.glob(os.path.join(glob.escape(str(folder)), log)):
                raise ValueError(
                    f"{folder} is {table} table, whose files also hold deleted and replaced rows. {remedy}."
                )


def _refuse_repeats(paths: list[str]) -> None:
    seen: dict[object, str] = {}
    for path in paths:
        status = os.stat(path)
        # Some file systems do not number their files.
        identity = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
        if identity in seen:
            raise ValueError(
                f"{seen[identity]} and {path} are the same file, so its rows would count twice. "
                "Leave one out."
            )
        seen[identity] = path
    named = set(map(os.path.abspath, paths))
    for path in paths:
        unzipped, suffix = os.path.splitext(path)
        if suffix.lower() == ".gz" and os.path.abspath(unzipped) in named:
            raise ValueError(
                f"{path} looks like a copy of {unzipped}, so its rows would count twice. "
                "Leave one out, or rename it if they differ."
            )
