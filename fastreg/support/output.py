"""Files that appear whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    given = Path(path).expanduser()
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
