"""Which Source serves the arguments of `fit`."""

from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from fastreg.data.source import Source
from fastreg.readers.xarrays import is_data_array, rows_first
from fastreg.sources.arrays import Arrays
from fastreg.sources.dask import DaskArrays, is_lazy


def open_arrays(
    X: Any,
    y: Any = None,
    weights: Any = None,
    cluster: Any = None,
    drop: bool = False,
    columns: Sequence[str] | None = None,
    responses: Sequence[str] | None = None,
) -> Source:
    """`columns` and `responses` pick the columns of X and of y, where those have names."""
    if type(X) is type(y) is ndarray and cluster is None and (weights is None or type(weights) is ndarray):
        return Arrays(X, y, weights, cluster, drop)  # spares small fits the questions below
    given = (X, y, weights, cluster)
    if is_data_array(X):
        X = rows_first(X, given, columns)
    if is_data_array(y):
        y = rows_first(y, given, responses)
    if not any(is_lazy(value) for value in given if value is not None and type(value) is not ndarray):
        return Arrays(X, y, weights, cluster, drop, columns, responses)
    beside = {"y": y, "weights": weights, "cluster": cluster}
    arguments = {"X": X} | {name: value for name, value in beside.items() if value is not None}
    return DaskArrays(arguments, {"X": columns, "y": responses}, drop=drop)


def required(y: Any) -> Any:
    if y is None:
        raise TypeError("y is None. Pass the response, with one value for each row of X.")
    return y
