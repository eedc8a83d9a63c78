"""New data for a fit to arrays, matched to the fit's columns: by name where both sides have names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastreg.data.batch import dense
from fastreg.data.schema import Schema
from fastreg.data.source import Source
from fastreg.readers.dask_graphs import in_memory, is_dask_array, is_dask_frame
from fastreg.readers.frames import Frame, check_columns, is_frame
from fastreg.readers.pairing import RowLabels, row_labels, same_rows
from fastreg.readers.series import ALL_ROWS, to_array
from fastreg.readers.tensors import is_tensor
from fastreg.readers.xarrays import is_data_array
from fastreg.sources.dispatch import open_arrays
from fastreg.sources.matrices import as_matrix, blocks_of, labels_of
from fastreg.support.optional import is_instance

_TEXT_LABELS = ("string", "mixed", "mixed-integer")  # as pandas infers them


def open_predictors(schema: Schema, new: Any, keys: Mapping[str, Any] | None = None) -> Source:
    """Rows to predict for. One row may be given flat, or as a number if there is one predictor."""
    new = _at_least_1d(row_as_table(new, schema.names))
    source = open_arrays(new, keys=keys, drop=True, columns=schema.names)
    if source.schema.p == 1 < schema.p and _is_flat(new, schema.p):
        row = new if is_tensor(new) or is_dask_array(new) else to_array(new)
        return open_arrays(row[None])
    _check_predictors(source.schema, schema)
    return source


def open_observations(
    schema: Schema, X: Any, y: Any, weights: Any, keys: Mapping[str, Any] | None = None
) -> Source:
    """Rows with their responses. Incomplete ones are kept, as NaN."""
    responses = schema.responses
    if schema.k == 1 and responses and responses[0] not in _column_names(y):
        responses = None  # a lone response cannot be mistaken for another, whatever it is called
    source = open_arrays(X, y, weights, keys, drop=True, columns=schema.names, responses=responses)
    if source.schema.k != schema.k:
        raise ValueError(
            f"y has {source.schema.k} columns, but the fit has {schema.k} responses. Pass the same ones."
        )
    _check_predictors(source.schema, schema)
    return source


def row_as_table(new: Any, wanted: Sequence[str] | None) -> Any:
    """A table of one row, if `new` is a Series or DataArray labelled by column. Otherwise `new` itself."""
    labels = row_labels(new) if wanted and getattr(new, "ndim", None) == 1 else None
    if not wanted or labels is None or labels.index is None:
        return new
    index = labels.index
    if len(wanted) == 1:  # then it could also be that one column
        is_row = index.inferred_type in _TEXT_LABELS and wanted[0] in index and new.name != wanted[0]
    else:
        is_row = index.inferred_type in _TEXT_LABELS or set(wanted) <= set(map(str, index))
    if not is_row:
        return new
    names = [str(label) for label in index]
    check_columns(wanted, names, "the row")
    values = new.to_numpy().tolist() if is_data_array(new) else new.tolist()
    return dict(zip(names, values, strict=True))


def open_precision(weights: Any, new: Any, rows: int) -> np.ndarray:
    """The weights of the `rows` rows of `new`, as one value or one for each. By default it is 1."""
    if weights is None:
        return np.ones(1)
    matrix = as_matrix(_at_least_1d(in_memory(weights, "weights")), "weights")
    if matrix.shape[0] not in (1, rows) or matrix.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"weights has shape {matrix.shape}. Give one number, or one for each of the {rows} new rows."
        )
    if (labels := labels_of(matrix)) is not None and matrix.shape[0] == rows:
        same_rows({"new": _labels_of_new(new, rows, labels.dimension), "weights": labels})
    precision = dense(blocks_of(matrix, ALL_ROWS))[:, 0]
    if (precision < 0).any():
        row = int(np.argmax(precision < 0))
        raise ValueError(f"weights[{row}] is {precision[row]:g}, but weights cannot be negative. Correct it.")
    return precision


def _labels_of_new(new: Any, rows: int, dimension: str | None) -> RowLabels | None:
    if is_dask_frame(new):
        return RowLabels(new.index.compute())
    if isinstance(new, Mapping):
        columns = (_labels_of_new(column, rows, dimension) for column in new.values())
        return next(filter(None, columns), None)
    if is_data_array(new) and new.ndim == 2 and (new.dims[1] == dimension or len(new) != rows):
        new = new.T
    labels = row_labels(new)
    # One flat row is labelled by its columns.
    return labels if labels is not None and len(new) == rows else None


def _at_least_1d(value: Any) -> Any:
    if not (np.isscalar(value) or getattr(value, "ndim", None) == 0):
        return value
    return (value if is_tensor(value) else to_array(value)).reshape(1)


def _is_flat(new: Any, length: int) -> bool:
    if is_frame(new) or is_dask_frame(new):
        return False
    shape = new.shape if hasattr(new, "shape") else to_array(new).shape
    return tuple(shape) == (length,)


def _column_names(table: Any) -> Sequence[str]:
    if is_instance(table, "dask.dataframe", "DataFrame"):
        return [str(name) for name in table.columns]
    return Frame(table).names if is_frame(table) else ()


def _check_predictors(found: Schema, fitted: Schema) -> None:
    if found.p != fitted.p:
        one_more = found.p == fitted.p + 1
        hint = " Leave out the column of ones: the intercept is added for you." if one_more else ""
        raise ValueError(f"X has {found.p} columns, but the fit has {fitted.p}. Pass the same ones.{hint}")
    if fitted.names and found.names:
        check_columns(fitted.names, found.names, "X")
