"""Model files: a record as JSON, bit for bit. docs/model-files.md describes the format."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path

import numpy as np

from fastreg.results.many import ByGroup
from fastreg.results.model import Model
from fastreg.results.versions import VERSION, require_known, upgraded
from fastreg.support.output import atomic_write
from fastreg.support.records import Record, require

FORMAT = "fastreg model"


def _plain(array: np.ndarray) -> object:
    """JSON has no inf or NaN, so those become strings."""
    if array.dtype.kind != "f" or np.isfinite(array).all():
        return array.tolist()
    return np.where(np.isfinite(array), array.astype(object), array.astype(str).astype(object)).tolist()


def _text(record: Record) -> str:
    return json.dumps(record, default=_plain, allow_nan=False, sort_keys=True, separators=(",", ":"))


def _checksum(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def write(model: Model | ByGroup, path: str | os.PathLike[str]) -> None:
    text = _text(model.to_record())
    document = f'{{"format":"{FORMAT}","version":{VERSION},"sha256":"{_checksum(text)}","model":{text}}}\n'
    with atomic_write(path) as file:
        file.write(document.encode())


def read(path: str | os.PathLike[str]) -> Model | ByGroup:
    content = Path(path).expanduser().read_bytes()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        raise ValueError(f"{path} is damaged or is not a saved model: it is not valid JSON.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a saved model. Make one with Fit.save or fastreg fit --save.")
    require_known(document.get("version"), str(path))
    try:
        require(document["sha256"] == _checksum(_text(document["model"])), "checksum")
        record = upgraded(document["version"], document["model"], str(path))
        return (ByGroup if "group_sums" in record else Model).from_record(record)
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(
            f"{path} is damaged ({str(error)[:200]}). Restore it, or fit and save again."
        ) from None
