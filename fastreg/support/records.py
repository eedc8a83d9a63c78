"""Reading a model's record: nested dicts of plain values and arrays, from a file or a pickle.

Kernels trust the shapes of what they are given, so each field is checked as it is read.
"""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

Record = dict[str, Any]  # it may come from a user's file
Field = TypeVar("Field")


def require(condition: object, part: str) -> None:
    if not condition:
        raise ValueError(f"wrong {part}")


def read_value(record: Record, name: str, kind: type[Field]) -> Field:
    require(type(record[name]) is kind, name)
    return record[name]


def read_optional(record: Record, name: str, kind: type[Field]) -> Field | None:
    return None if record[name] is None else read_value(record, name, kind)


def read_array(record: Record, name: str, *shape: int) -> np.ndarray:
    """A new float64 array. JSON loses the shape of an empty one, so any empty one will do for that."""
    values = np.array(record[name], float, order="C")
    require(values.shape == shape or not (values.size or np.prod(shape)), name)
    return values.reshape(shape)


def read_rows(record: Record, places: dict[str, int], count: int, width: int) -> np.ndarray:
    """(count, width), with each named field in its row."""
    found = [read_array(record, name, width) for name in places]
    rows = np.zeros((count, width))
    rows[list(places.values())] = found
    return rows


def read_names(record: Record, name: str, count: int) -> tuple[str, ...] | None:
    names = read_optional(record, name, list)
    require(names is None or (len(names) == count and all(type(each) is str for each in names)), name)
    return None if names is None else tuple(names)
