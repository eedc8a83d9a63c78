"""What a Dask collection's graph says about its rows: where they come from, and whether their order is fixed.

A shuffle delivers rows as its tasks finish, so each evaluation has its own order. Dask's classes are told
by name, as they move between its private modules.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

from fastreg.support.optional import is_instance

if TYPE_CHECKING:
    import pandas as pd
    from dask.array import Array
    from dask.dataframe import DataFrame, Series
    from dask.dataframe.dask_expr import Expr
    from dask.delayed import Delayed

_SHUFFLES = {"ShuffleBase", "HashJoinP2P", "BroadcastJoin"}
_SORTS = {"SortIndexBlockwise", "SortValuesBlockwise"}
_FROM_GRAPHS = {"FromGraph", "DelayedsExpr", "_DelayedExpr"}
# An array keeps only the tasks of the frame that it came from. These are inner ones, which `persist` removes.
_SHUFFLE_TASKS = re.compile(
    "zpartd-|shuffle-transfer-|hash-join-transfer-|group-(task|simple)shuffle-|inter-broadcastjoin-"
)


def is_dask_array(value: object) -> bool:
    return is_instance(value, "dask.array", "Array")


def is_dask_frame(value: object) -> bool:
    """A DataFrame or a Series."""
    return is_instance(value, "dask.dataframe", "DataFrame", "Series")


def is_dask(value: object) -> bool:
    return is_dask_array(value) or is_dask_frame(value)


def lineage(frame: DataFrame | Series) -> Hashable:
    """Equal for frames whose partitions are made, one for one, from the same rows."""
    origins = _origins(frame.expr.lower_completely())
    return frame.npartitions, frozenset(map(_name, origins))


def array_shuffles(array: Array) -> frozenset[str]:
    """The shuffles of the frames that the array was made from."""
    layers = array.dask.layers.values()
    return _shuffle_tasks(key for layer in layers if layer.is_materialized() for key in layer)


def has_fixed_order(collection: Array | DataFrame | Series) -> bool:
    """Whether every evaluation gives the rows in one order. To find ties after a sort, this computes."""
    if is_dask_array(collection):
        return not array_shuffles(collection)
    return not any(
        _has_ties(origin) if _is_a(origin, _SORTS) else _is_shuffled(origin)
        for origin in _origins(collection.expr.lower_completely())
    )


def require_fixed_order(collection: Array | DataFrame | Series, subject: str, consequence: str) -> None:
    if not has_fixed_order(collection):
        raise ValueError(
            f"{subject} has been through a Dask shuffle, merge or sort with ties, which orders its rows anew "
            f"each time, so {consequence}. Collect the whole frame first, with .compute() or .persist(), "
            "and take every column from the result."
        )


def in_memory(value: Any, subject: str) -> Any:
    """A value to pair with others, computed if it is a Dask collection or a DataArray of one."""
    lazy = value.data if is_instance(value, "xarray", "DataArray") else value
    if not is_dask(lazy):
        return value
    require_fixed_order(lazy, subject, "they cannot be paired with other rows")
    return value.compute()


def partitions(frame: DataFrame | Series) -> list[Delayed]:
    """The partitions, from one evaluation of each input and each shuffle.

    The optimiser may give each use of a frame its own copy of those, ordered or partitioned differently.
    """
    copied = _count_inputs(frame.optimize(fuse=False).expr) > _count_inputs(frame.expr.lower_completely())
    return frame.to_delayed(optimize_graph=not copied)


def _count_inputs(expression: Expr) -> int:
    return sum(_is_a(node, _SHUFFLES) or not node.dependencies() for node in expression.walk())


def _origins(expression: Expr) -> list[Expr]:
    """The nearest steps that decide the rows' order: inputs, shuffles, and sorts of shuffled rows."""
    origins, waiting, seen = [], [expression], set()
    while waiting:
        node = waiting.pop()
        if _name(node) in seen or _is_scalar(node):
            continue
        seen.add(_name(node))
        inputs = node.dependencies()
        if not inputs or _is_shuffled(node) or _sorts_shuffled_rows(node):
            origins.append(node)
        else:
            waiting += inputs
    return origins


def _name(node: Expr) -> str:
    return node._name  # noqa: SLF001


def _is_a(node: Expr, classes: set[str]) -> bool:
    return any(base.__name__ in classes for base in type(node).__mro__)


def _is_scalar(node: Expr) -> bool:
    return _is_a(node, {"TreeReduce"}) and node.ndim == 0


def _is_shuffled(node: Expr) -> bool:
    if _is_a(node, _FROM_GRAPHS):
        return bool(_shuffle_tasks(node.__dask_graph__()))
    if _is_a(node, {"BlockwiseMerge"}):
        # The order then follows the right side's partitions, which the optimiser may regroup.
        return node.left.npartitions == 1 < node.right.npartitions
    return _is_a(node, _SHUFFLES)


def _sorts_shuffled_rows(node: Expr) -> bool:
    return _is_a(node, _SORTS) and any(
        _is_a(origin, _SORTS) or _is_shuffled(origin) for origin in _origins(node.frame)
    )


def _shuffle_tasks(keys: Iterable[Hashable]) -> frozenset[str]:
    names = {str(key[0] if isinstance(key, tuple) else key) for key in keys}
    return frozenset(filter(_SHUFFLE_TASKS.search, names))


def _has_ties(sort: Expr) -> bool:
    from dask.dataframe.dask_expr import new_collection

    by = sort.sort_kwargs["by"] if _is_a(sort, {"SortValuesBlockwise"}) else None
    ties = new_collection(sort.frame).map_partitions(_tied, by, meta=(None, bool), enforce_metadata=False)
    return bool(ties.any().compute())


def _tied(partition: pd.DataFrame, by: list[Hashable] | None) -> pd.Series:
    import pandas as pd

    return pd.Series([(partition.index if by is None else partition[by]).duplicated().any()])
