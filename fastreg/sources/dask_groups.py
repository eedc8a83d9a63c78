"""Dask arguments that are evaluated together, so that each partition holds the same rows of them all."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg.readers.dask import Opaque, call_each, fold_tree
from fastreg.readers.dask_graphs import array_shuffles, lineage, partitions, require_fixed_order
from fastreg.sources.arrays import check_rows

if TYPE_CHECKING:
    import pandas as pd
    from dask.array import Array
    from dask.dataframe import DataFrame, Series
    from dask.delayed import Delayed

Partition = dict[str, Any]  # the user's data, by argument
UNPAIRED = "they cannot be paired with the other arguments' rows"


@dataclass(frozen=True)
class Group:
    name: str  # of its first argument
    collection: Array | DataFrame | Series  # that argument, which has the row order of them all
    partitions: list[Delayed]  # each gives a Partition
    known_heights: tuple[int, ...] | None = None

    @cached_property
    def heights(self) -> tuple[int, ...]:
        """The rows in each partition. To count a frame's takes a pass."""
        if self.known_heights is not None:
            return self.known_heights
        return tuple(fold_tree(_height, [(partition,) for partition in self.partitions], operator.iadd))

    def require_order(self, consequence: str) -> None:
        require_fixed_order(self.collection, self.name, consequence)


def _height(partition: Partition) -> list[int]:
    return [len(next(iter(partition.values())))]


def frame_groups(frames: Mapping[str, DataFrame | Series]) -> list[Group]:
    """One group for each Dask frame that the arguments were taken from."""
    import dask.dataframe as dd

    related: dict[Hashable, list[str]] = defaultdict(list)
    for name, frame in frames.items():
        related[lineage(frame)].append(name)
    groups = []
    for names in related.values():
        members = [frames[name] for name in names]
        joined = dd.map_partitions(
            partial(_join_frames, tuple(names)), *members, meta=(None, object), enforce_metadata=False
        )
        groups.append(Group(names[0], members[0], partitions(joined)))
    return groups


def _join_frames(names: tuple[str, ...], *parts: pd.DataFrame | pd.Series) -> Partition:
    for name, part in zip(names, parts, strict=True):
        if len(part) != len(parts[0]):
            raise ValueError(
                f"In one partition {names[0]} has {len(parts[0])} rows, but {name} has {len(part)}. "
                "Filter or repartition the whole frame, and take both from the result."
            )
    return dict(zip(names, parts, strict=True))


def with_known_shape(array: Array) -> Array:
    unknown = np.isnan(array.size)  # as after a filter
    return array.copy().compute_chunk_sizes() if unknown else array


def array_group(arrays: Mapping[str, Array]) -> Group:
    """Arrays of known shape, in whole rows, and cut as the first one is."""
    first_name, first = next(iter(arrays.items()))
    if len(set(map(array_shuffles, arrays.values()))) > 1:
        for name, array in arrays.items():
            require_fixed_order(array, name, UNPAIRED)
    for name, array in arrays.items():
        check_rows(first.shape, name, len(array), first_name)
    cut_alike = [_in_rows(name, array, first.chunks[0]) for name, array in arrays.items()]
    # Optimising them one by one would give each its own copy of what they share, such as a shuffle.
    blocks = [array.to_delayed(optimize_graph=False).ravel() for array in cut_alike]
    widths = {name: array.shape[1:] for name, array in arrays.items()}
    arguments = [
        (Opaque((widths, number, height)), *(each[number] for each in blocks))
        for number, height in enumerate(first.chunks[0])
    ]
    joined = call_each("join", _join_blocks, arguments)
    return Group(first_name, first, joined, first.chunks[0])


def _in_rows(name: str, array: Array, heights: tuple[int, ...]) -> Array:
    from dask.array.utils import meta_from_array

    if array.chunks[0] == heights and array.npartitions == len(heights):
        return array
    # Rechunking trusts the declared shapes, so they are checked before it.
    checked = array.map_blocks(partial(_as_declared, name), meta=meta_from_array(array))
    return checked.rechunk((heights, *array.shape[1:]))


def _as_declared(
    name: str, block: np.ndarray, block_info: dict[int | None, dict[str, tuple[int, ...]]] | None = None
) -> np.ndarray:
    assert block_info is not None
    return _checked(name, block, block_info[None]["chunk-location"], tuple(block_info[None]["chunk-shape"]))


def _checked(name: str, block: np.ndarray, place: tuple[int, ...], declared: tuple[int, ...]) -> np.ndarray:
    if np.shape(block) != declared:
        raise ValueError(
            f"Block {place} of {name} has shape {np.shape(block)}, but the Dask array declares {declared}. "
            "Give map_blocks the real shape as chunks=, or call .compute_chunk_sizes()."
        )
    return block


def _join_blocks(
    declared: Opaque[tuple[dict[str, tuple[int, ...]], int, int]], *blocks: np.ndarray
) -> Partition:
    widths, number, height = declared.value
    return {
        name: _checked(name, block, (number, 0)[: 1 + len(width)], (height, *width))
        for (name, width), block in zip(widths.items(), blocks, strict=True)
    }
