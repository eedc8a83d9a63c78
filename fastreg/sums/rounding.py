"""What the rank rule needs to know of how each predictor's values were rounded."""

import numpy as np

from fastreg.data.batch import Batch
from fastreg.data.sparse import Block, Sparse, Split, width_of
from fastreg.kernels import buffers, rounding, sparse
from fastreg.kernels.moments import COARSE, COLUMN_FACTS, GRAIN, ROUNDING
from fastreg.kernels.panels import FLOAT32_ROUNDING, FLOAT64_ROUNDING
from fastreg.sums.eliminate import ROUNDED_TOL


def note_rounding(batch: Batch, columns: np.ndarray) -> None:
    """Write COARSE and GRAIN for a batch of dense predictors."""
    rounding.judge(id(batch.X), batch.rows, buffers.empty(rounding.WORK), columns)
    _inherit(list(zip(batch.X, batch.unscaled, strict=False)), columns)


def note_sparse_rounding(batch: Batch, parts: Split, columns: np.ndarray, *, judged: bool) -> None:
    """Write ROUNDING for the sparse predictors and, if `judged`, COARSE and GRAIN."""
    blocks = [block for block in batch.X if isinstance(block, Sparse)]
    for block, first in zip(blocks, parts.layout.firsts, strict=False):
        columns[ROUNDING, first : first + block.shape[1]] = _type_rounding(block.values)
    if batch.rounding is not None:
        np.maximum(columns[ROUNDING], batch.rounding[parts.layout.sparse], out=columns[ROUNDING])
    if not judged or parts.sparse.values is None:
        return
    width = parts.sparse.shape[1]
    samples = (buffers.zeros((rounding.SAMPLE, width)),)
    sparse.sample_columns(parts.sparse.entries, samples[0], buffers.zeros(width, np.int64))
    rounding.judge(id(samples), rounding.SAMPLE, buffers.empty(rounding.WORK), columns)
    columns[COARSE] *= batch.rows / rounding.SAMPLE
    _inherit(
        [pair for pair in zip(batch.X, batch.unscaled, strict=False) if isinstance(pair[0], Sparse)], columns
    )


def note_storage(batch: Batch, columns: np.ndarray) -> None:
    """Write ROUNDING, COARSE and GRAIN for the predictors, from some of the rows, with no Gram pass."""
    few, p = batch.take(slice(0, batch.rows, batch.rows // 256 + 1)), batch.schema.p
    plain = tuple(block.to_dense() if isinstance(block, Sparse) else block for block in few.X)
    note_rounding(few._replace(X=plain), columns)
    by_type = np.repeat([_type_rounding(block) for block in plain], [width_of(block) for block in plain])
    columns[ROUNDING, :p] = by_type if batch.rounding is None else np.maximum(by_type, batch.rounding)


def storage_rounding(batch: Batch) -> np.ndarray:
    """For each predictor, the share of its norm that the way it was stored can account for."""
    columns = buffers.zeros((COLUMN_FACTS, batch.schema.p))
    note_storage(batch, columns)
    return np.maximum(columns[ROUNDING], np.where(columns[COARSE] > 0, ROUNDED_TOL, 0.0))


def _type_rounding(values: np.ndarray | None) -> float:
    if values is None or values.dtype.kind != "f":
        return 0.0
    return FLOAT64_ROUNDING if values.itemsize == 8 else FLOAT32_ROUNDING


def _inherit(blocks: list[tuple[Block, np.ndarray | None]], columns: np.ndarray) -> None:
    """A block that is a multiple of a column was rounded as that column was."""
    first = 0
    for block, unscaled in blocks:
        own = slice(first, first := first + width_of(block))
        values = block.values if isinstance(block, Sparse) else block
        if unscaled is None or values is None:
            continue
        facts, alone = buffers.zeros((COLUMN_FACTS, 1)), (unscaled,)
        rounding.judge(id(alone), len(unscaled), buffers.empty(rounding.WORK), facts)
        columns[COARSE, own] = facts[COARSE]
        if facts[GRAIN, 0]:
            columns[GRAIN, own] = (
                facts[GRAIN] * np.fmax.reduce(abs(values), None) / np.fmax.reduce(abs(unscaled))
            )
