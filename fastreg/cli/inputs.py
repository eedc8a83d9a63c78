"""The files that a command reads."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import fastreg
from fastreg.readers.files import expand

PIPES: dict[str, str] = {}  # by its temporary file, what messages should call each


def check_outputs(outputs: list[str | None], inputs: list[str]) -> None:
    taken = {Path(path).resolve() for path in inputs}
    for path in filter(None, outputs):
        if (target := Path(path).expanduser().resolve()) in taken:
            raise ValueError(f"{path} is already one of this command's files. Write to another name.")
        taken.add(target)


@contextmanager
def open_data(options: argparse.Namespace, outputs: list[str | None]) -> Iterator[fastreg.Csv]:
    """What can be read only once is copied to a temporary file, since a fit may take several passes."""
    if options.data.count("-") > 1:
        raise ValueError("Standard input can be read only once. Give - once.")
    with ExitStack() as spools:
        paths = [_spooled(given, spools) if _is_pipe(given) else given for given in options.data]
        check_outputs(outputs, [path for given in paths for path in expand(given)])
        passed = {name: getattr(options, name) for name in ("encoding", "header", "decimal", "dates", "rows")}
        separator = "\t" if options.separator in ("tab", "\\t") else options.separator
        yield fastreg.Csv(
            paths if len(paths) > 1 else paths[0], separator=separator, missing=options.na, **passed
        )


def _is_pipe(given: str) -> bool:
    return given in ("-", "/dev/stdin") or Path(given).is_fifo()


def _spooled(given: str, spools: ExitStack) -> str:
    path = os.path.join(spools.enter_context(tempfile.TemporaryDirectory(prefix="fastreg-")), "input")
    source = sys.stdin.buffer if given == "-" else spools.enter_context(open(given, "rb"))  # noqa: SIM115
    with open(path, "wb") as spool:
        shutil.copyfileobj(source, spool)
    PIPES[path] = "standard input" if given == "-" else given
    return path
