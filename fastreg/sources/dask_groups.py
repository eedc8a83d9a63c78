"""Dask arguments that are evaluated together, so that each partition holds the same rows of them all."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg.readers.dask import fold_tree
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
    import dask.array as da

    first_name, first = next(iter(arrays.items()))
    if len(set(map(array_shuffles, arrays.values()))) > 1:
        for name, array in arrays.items():
            require_fixed_order(array, name, UNPAIRED)
    operands = []
    for name, array in arrays.items():
        check_rows(first.shape, name, len(array), first_name)
        # Rechunking trusts the declared shapes, so they are checked before it.
        checked = array.map_blocks(partial(_as_declared, name), meta=da.utils.meta_from_array(array))
        whole_rows = checked.rechunk((first.chunks[0], *array.shape[1:]))
        operands += [whole_rows, ("rows", f"columns of {name}")[: array.ndim]]
    joined = da.blockwise(
        partial(_join_blocks, tuple(arrays)),
        ("rows",),
        *operands,
        align_arrays=False,
        meta=np.empty(0, object),
    )
    return Group(first_name, first, list(joined.to_delayed()), first.chunks[0])


def _as_declared(
    name: str, block: np.ndarray, block_info: dict[int | None, dict[str, tuple[int, ...]]] | None = None
) -> np.ndarray:
    assert block_info is not None
    declared, place = tuple(block_info[None]["chunk-shape"]), block_info[None]["chunk-location"]
    if np.shape(block) != declared:
        raise ValueError(
            f"Block {place} of {name} has shape {np.shape(block)}, but the Dask array declares {declared}. "
            "Give map_blocks the real shape as chunks=, or call .compute_chunk_sizes()."
        )
    return block


def _join_blocks(names: tuple[str, ...], *blocks: np.ndarray | list[np.ndarray]) -> Partition:
    """A matrix arrives as a list of its blocks across, of which there is one."""
    return {
        name: block[0] if isinstance(block, list) else block
        for name, block in zip(names, blocks, strict=True)
    }
