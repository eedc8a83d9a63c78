"""Whether arguments that label their rows, as pandas and xarray do, hold the same ones."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fastreg.support.optional import is_instance

if TYPE_CHECKING:
    import pandas as pd

_BY_POSITION = "call .to_numpy() on one to match rows by position"


@dataclass(frozen=True)
class RowLabels:
    index: pd.Index | None
    dimension: str | None = None  # its name in xarray, if it was given one


def row_labels(value: Any) -> RowLabels | None:
    """What a pandas object, or a DataArray with its rows first, says of its rows."""
    if is_instance(value, "pandas", "DataFrame", "Series"):
        return RowLabels(value.index)
    if is_instance(value, "xarray", "DataArray") and value.ndim:
        dimension = value.dims[0]
        return RowLabels(value.indexes.get(dimension), None if dimension == "dim_0" else str(dimension))
    return None


def same_rows(arguments: Mapping[str, RowLabels | None]) -> RowLabels | None:
    """The labels that equally long arguments share. Rows are paired by position, so they must agree."""
    labelled = {name: labels for name, labels in arguments.items() if labels is not None}
    if not labelled:
        return None
    indexed = [name for name, labels in labelled.items() if labels.index is not None]
    for name in indexed[1:]:
        _check_indexes(indexed[0], labelled[indexed[0]].index, name, labelled[name].index)
    along = [name for name, labels in labelled.items() if labels.dimension is not None]
    for name in along[1:]:
        first, second = labelled[along[0]].dimension, labelled[name].dimension
        if first != second and not (along[0] in indexed and name in indexed):
            raise ValueError(
                f"{along[0]} runs along {first!r}, but {name} along {second!r}. "
                f"Rename one dimension, or {_BY_POSITION}."
            )
    return RowLabels(
        labelled[indexed[0]].index if indexed else None, labelled[along[0]].dimension if along else None
    )


def _check_indexes(first_name: str, first: pd.Index, second_name: str, second: pd.Index) -> None:
    if first.equals(second):
        return
    first_labels, second_labels = first.to_flat_index().astype(object), second.to_flat_index().astype(object)
    if first_labels.equals(second_labels):  # the same labels, stored in different types
        return
    both = f"{first_name} and {second_name}"
    if first_labels.isin(second_labels).all() and second_labels.isin(first_labels).all():
        raise ValueError(
            f"{both} have the same index in different orders. "
            f"Sort both by it to match rows by label, or {_BY_POSITION}."
        )
    row = _first_difference(first_labels, second_labels)
    raise ValueError(
        f"{both} have different indexes: {first_name} has the label {first_labels[row]!r} where "
        f"{second_name} has {second_labels[row]!r}. Select the same rows of both, or {_BY_POSITION}."
    )


def _first_difference(first: pd.Index, second: pd.Index) -> int:
    """Found by bisection with `equals`, since `!=` is true of NaN and undefined for NA."""
    low, high = 0, len(first)
    while high - low > 1:
        middle = (low + high) // 2
        if first[low:middle].equals(second[low:middle]):
            low = middle
        else:
            high = middle
    return low
