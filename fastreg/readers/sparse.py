"""SciPy's sparse matrices, read a run of rows at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from fastreg.data.columns import as_numbers
from fastreg.data.sparse import Sparse
from fastreg.support.optional import is_instance


def is_sparse(value: object) -> bool:
    return is_instance(value, "scipy.sparse", "sparray", "spmatrix")


def sparse_reader(matrix: Any, name: str) -> tuple[int, Callable[[slice], Sparse]]:
    """The usual number of entries in a row, and a function that reads rows. CSR is read where it lies."""
    from scipy.sparse import csr_array

    if matrix.ndim == 1:
        matrix = matrix.reshape((matrix.shape[0], 1))
    whole = matrix.tocsr()
    rows, width = whole.shape
    stored = Sparse(width, whole.indptr, whole.indices, whole.data)
    damaged = f"{name} is a damaged sparse matrix. See what {name}.check_format() says."
    if len(whole.indptr) != rows + 1 or not 0 <= whole.indptr[-1] <= min(len(whole.indices), len(whole.data)):
        raise ValueError(damaged)

    def read(span: slice) -> Sparse:
        part = stored[span]
        starts, index, values = part.starts, part.index, as_numbers(np.asarray(part.values), name)
        # Kernels trust these, and SciPy does not check them.
        in_order = starts[-1] == len(index) == len(values) and (starts[1:] >= starts[:-1]).all()
        if not in_order or index.min(initial=0) < 0 or index.max(initial=-1) >= width:
            raise ValueError(damaged)
        view = csr_array(part.shape)
        view.indptr, view.indices, view.data = starts.astype(index.dtype), index, values
        if not view.has_canonical_format:
            view = view.copy()
            view.sum_duplicates()
        return Sparse(width, view.indptr, view.indices, view.data)

    return -(-int(whole.indptr[-1]) // max(rows, 1)), read
