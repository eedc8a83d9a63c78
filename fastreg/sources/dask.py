"""The arguments of `fit`, where any is a Dask collection."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

from fastreg.data.batch import Batch
from fastreg.data.source import Result, Source
from fastreg.readers.dask import fold_tree, is_dask
from fastreg.sources.arrays import Arrays, schema_of
from fastreg.support.optional import is_instance


class DaskArrays(Source):
    """The arguments of `fit`, where any is a Dask collection. The others are cut to match its partitions."""

    def __init__(self, X: Any, y: Any, weights: Any, cluster: Any, drop: bool, columns: Any = None) -> None:
        import dask.array as da

        names = None
        if is_instance(X, "dask.dataframe", "DataFrame") or is_instance(X, "pandas", "DataFrame"):
            X = (
                X
                if columns is None
                else X[[key for name in columns for key in X.columns if str(key) == name]]
            )
            names = tuple(map(str, X.columns))
        given = {"X": X, "y": y, "weights": weights, "cluster": cluster}
        arrays = {name: _sized(value) for name, value in given.items() if value is not None}
        lead = next(array for array in arrays.values() if is_dask(array))
        for name, array in arrays.items():
            arrays[name] = array = da.asarray(array)
            if not 0 < array.ndim < 3:
                raise ValueError(f"{name} has shape {array.shape}. Pass one row for each observation.")
            if len(array) != len(arrays["X"]):
                raise ValueError(
                    f"X has {len(arrays['X'])} rows, but {name} has {len(array)}. Give one for each row of X."
                )
        # Whole rows are needed together.
        self.arrays = {
            name: array.rechunk((lead.chunks[0], *array.shape[1:])) for name, array in arrays.items()
        }
        self.heights, self.drop = lead.chunks[0], drop
        p, k = ((*arrays[name].shape, 1)[1] if name in arrays else 0 for name in ("X", "y"))
        self.schema = schema_of(p, k, y is None or arrays["y"].ndim == 1)._replace(names=names)

    def fold(self, fn: Callable[[Batch], Result], merge: Callable[[Result, Result], Result]) -> Result:
        blocks = [array.to_delayed().ravel() for array in self.arrays.values()]
        task = partial(_on_arrays, list(self.arrays), self.schema, self.drop, fn, merge)
        return fold_tree(task, list(zip(accumulate(self.heights, initial=0), *blocks, strict=False)), merge)


def _sized(value: Any) -> Any:
    if not is_dask(value):
        return value
    if hasattr(value, "to_dask_array"):
        return value.to_dask_array(lengths=True)
    return value.copy().compute_chunk_sizes() if value.size != value.size else value  # NaN after a filter


def _on_arrays(
    names: list[str], schema: Any, drop: bool, fn: Any, merge: Any, start: int, *blocks: Any
) -> Any:
    source = Arrays(**dict(zip(names, blocks, strict=True)), drop=drop, threads=1)
    source.schema, source.start = schema, start
    return source.fold(fn, merge)
