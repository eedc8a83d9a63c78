"""Which Source serves the arguments of `fit`."""

from collections.abc import Mapping, Sequence
from typing import Any

from numpy import ndarray

from fastreg.data.source import Source
from fastreg.readers.frames import Frame, is_frame
from fastreg.readers.series import to_array
from fastreg.readers.xarrays import is_data_array, rows_first
from fastreg.sources.arrays import Arrays
from fastreg.sources.dask import DaskArrays, is_lazy
from fastreg.support.optional import is_instance


def open_arrays(
    X: Any,
    y: Any = None,
    weights: Any = None,
    keys: Mapping[str, Any] | None = None,
    drop: bool = False,
    columns: Sequence[str] | None = None,
    responses: Sequence[str] | None = None,
) -> Source:
    """`columns` and `responses` pick the columns of X and of y, where those have names."""
    if type(X) is type(y) is ndarray and not keys and (weights is None or type(weights) is ndarray):
        return Arrays(X, y, weights, keys, drop)  # spares small fits the questions below
    given = (X, y, weights, *(keys or {}).values())
    if is_data_array(X):
        X = rows_first(X, given, columns)
    if is_data_array(y):
        y = rows_first(y, given, responses)
    if not any(is_lazy(value) for value in given if value is not None and type(value) is not ndarray):
        return Arrays(X, y, weights, keys, drop, columns, responses)
    beside = {"y": y, "weights": weights, **(keys or {})}
    arguments = {"X": X} | {name: value for name, value in beside.items() if value is not None}
    return DaskArrays(arguments, {"X": columns, "y": responses}, drop=drop)


def separate_keys(cluster: Any) -> list[Any]:
    """One array for each key: from labels, the columns of a matrix or frame, or a list of arrays."""
    if is_instance(cluster, "dask.dataframe", "DataFrame"):
        return [cluster[name] for name in cluster.columns]
    if is_frame(cluster):
        frame = Frame(cluster)
        return [frame.column(name) for name in frame.names]
    if (
        isinstance(cluster, list | tuple)
        and cluster
        and all(hasattr(each, "shape") and len(each.shape) for each in cluster[:4])
    ):
        return list(cluster)
    matrix = (
        to_array(cluster)
        if isinstance(cluster, list | tuple) and cluster and isinstance(cluster[0], list | tuple)
        else cluster
    )
    return [matrix[:, j] for j in range(matrix.shape[1])] if getattr(matrix, "ndim", 1) == 2 else [cluster]


def required(y: Any) -> Any:
    if y is None:
        raise TypeError("y is None. Pass the response, with one value for each row of X.")
    return y
