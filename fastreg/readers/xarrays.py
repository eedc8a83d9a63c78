"""xarray's DataArrays, whose dimensions go by name and not by position."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

from fastreg.support.optional import is_instance

if TYPE_CHECKING:
    from xarray import DataArray

_ABSENT, _AMONG, _EXACT = range(3)


def is_data_array(value: object) -> bool:
    return is_instance(value, "xarray", "DataArray")


def labels_along(array: DataArray, dimension: Hashable) -> tuple[str, ...] | None:
    index = array.indexes.get(dimension)
    return None if index is None else tuple(map(str, index))


def column_names(array: DataArray) -> tuple[str, ...] | None:
    """The labels of its columns, if it has its rows first."""
    return labels_along(array, array.dims[1]) if array.ndim == 2 else None


def rows_first(array: DataArray, others: Sequence[object], columns: Sequence[str] | None) -> DataArray:
    """The array, transposed if its second dimension is the rows.

    Rows are what it shares with the other arguments, or else what is not labelled with `columns`.
    """
    if array.ndim != 2:
        return array
    shared = set(array.dims)
    for other in filter(is_data_array, others):
        shared &= set(getattr(other, "dims", ()))
    first, second = array.dims
    if len(shared) == 1:
        return array.T if second in shared else array
    if not columns or (usual := _match(array, second, columns)) == _EXACT:
        return array
    return array.T if _match(array, first, columns) > usual else array


def _match(array: DataArray, dimension: Hashable, wanted: Sequence[str]) -> int:
    """How well the dimension's labels fit. Numbered columns are also among the labels of numbered rows."""
    labels = set(labels_along(array, dimension) or ())
    return _EXACT if labels == set(wanted) else _AMONG if labels > set(wanted) else _ABSENT
