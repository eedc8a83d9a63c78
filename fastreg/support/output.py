"""Files that appear whole or not at all."""

import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

_MOST_LINKS = 40  # as in Linux


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    given = Path(path).expanduser()
    if (descriptor := _descriptor(given)) is not None:
        # The file behind it may be a log that the shell has opened for appending.
        with open(descriptor, "wb", closefd=False) as stream, held_back(stream) as spool:
            yield spool
        return
    target = given.resolve()
    if given.exists() and not given.is_file():
        raise ValueError(f"{path} is not a regular file. Give the name of a file to write.")
    scratch = target.with_name(f".fastreg-{secrets.token_hex(6)}.tmp")
    try:
        with open(scratch, "xb") as file:
            if target.exists():
                shutil.copymode(target, scratch)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(scratch, target)
    except OSError as error:
        if error.filename == str(scratch):
            error.filename = os.fspath(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def held_back(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """A file on disk that goes to `stream` once it is complete, so that an error leaves no partial output."""
    with tempfile.TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        if sys.stdout:
            sys.stdout.flush()  # what was printed earlier comes first
        shutil.copyfileobj(spool, stream)


def _descriptor(path: Path) -> int | None:
    """The open file that a name such as /dev/stdout stands for."""
    for _ in range(_MOST_LINKS):
        if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve() and path.exists():
            return int(path.name)
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None
