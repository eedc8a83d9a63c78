"""Which Source serves the arguments of `fit`."""

from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from fastreg.data.source import Source
from fastreg.readers.dask import is_dask
from fastreg.sources.arrays import Arrays
from fastreg.sources.dask import DaskArrays


def open_arrays(
    X: Any,
    y: Any = None,
    weights: Any = None,
    cluster: Any = None,
    drop: bool = False,
    threads: int | None = None,
    columns: Sequence[str] | None = None,
) -> Source:
    if (type(X) is not ndarray or type(y) is not ndarray) and (is_dask(X) or is_dask(y)):
        return DaskArrays(X, y, weights, cluster, drop, columns)
    return Arrays(X, y, weights, cluster, drop, threads, columns)


def required(y: Any) -> Any:
    if y is None:
        raise TypeError("y is None. Pass the response, with one value for each row of X.")
    return y
