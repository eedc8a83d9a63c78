"""What groups and windows share: batches as plain rows, and the buffers of kernels/stacks.py."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastreg.data.batch import Batch, exact_values, raise_on_bad_value
from fastreg.data.schema import Schema
from fastreg.data.sparse import Sparse, has_sparse
from fastreg.kernels import buffers, cholesky, gather, stack_lanes, stacks
from fastreg.kernels.moments import COARSE, COLUMN_FACTS, ROUNDING
from fastreg.kernels.panels import RANGE
from fastreg.kernels.simd.policy import LANES
from fastreg.kernels.simd.prefetch import line_list
from fastreg.kernels.stack_lanes import DF, NOBS, SCALARS, Rule, Solver
from fastreg.kernels.stack_solve import Exact, Output
from fastreg.kernels.stacks import QUEUE, Adder, Shape
from fastreg.sums.eliminate import LEAST_EIGENVALUE
from fastreg.sums.rounding import note_storage

MAX_VALUES = 2**31  # in the sums, or in the results: 16 GiB
CALL_PRODUCTS = 1 << 26  # about 0.1 s, which is how long Ctrl-C waits
SLAB_VALUES = 1 << 16  # stays in L2
_LEAST_RESIDUAL = 1e-5
_PANEL_VALUES = 2048


def require_room(count: int, values_each: int, what: str) -> None:
    if count * values_each > MAX_VALUES:
        raise ValueError(
            f"{count:,} {what} of this model need {count * values_each / 2**27:,.2f} GiB, and the limit is "
            f"{MAX_VALUES // 2**27} GiB. Use fewer columns, or fit a part of the data at a time."
        )


def whole_lines(values: int) -> int:
    return -(-values // 8) * 8


def count_entries(p: int, k: int) -> int:
    return (p + 1) * (p + 2) // 2 + k * (p + 2)


def shape_of(schema: Schema, *, lows: bool = False) -> Shape:
    q = 1 + schema.p + schema.k
    return Shape(schema.p, q, whole_lines(count_entries(schema.p, schema.k)), q if lows else 0)


@lru_cache(16)
def entry_pairs(p: int, k: int) -> np.ndarray:
    """(entries, 2): the columns of [1, X, Y] that each entry multiplies."""
    responses = np.arange(p + 1, p + 1 + k)
    partners = np.column_stack([np.tile(np.arange(p + 1), (k, 1)), responses])
    return np.vstack(
        [
            np.column_stack(np.tril_indices(p + 1)),
            np.column_stack([responses.repeat(p + 2), partners.ravel()]),
        ]
    )


@lru_cache(16)
def _tables(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """The `pairs` and `places` of a Solver."""
    used = entry_pairs(shape.p, shape.q - shape.p - 1)
    pairs, places = np.zeros((shape.entries, 2), np.int64), np.zeros((shape.p + 2, shape.q), np.int64)
    pairs[: len(used)] = used
    for i, j in (used.T, used.T[::-1]):
        places[j[j <= shape.p], i[j <= shape.p]] = np.flatnonzero(j <= shape.p)
    places[-1] = np.flatnonzero(used[:, 0] == used[:, 1])
    return pairs, places


def make_adder(shape: Shape) -> Adder:
    discounts, room = buffers.empty(QUEUE), LANES * (stacks.PLANES * (shape.q + LANES) + 2 * shape.entries)
    discounts[:] = 1.0
    return Adder(
        buffers.zeros((4, QUEUE), np.int64), discounts, _tables(shape)[0], buffers.aligned_zeros(room)
    )


def make_rows(count: int, shape: Shape) -> np.ndarray:
    """Kernels read whole vectors, and so a little past the last row."""
    width = shape.q + shape.lows
    whole = buffers.empty((count + 1) * width + LANES)
    whole[count * width :] = 0
    return whole[: count * width].reshape(count, width)


def has_long_integers(batch: Batch) -> bool:
    """Whether float64 would round some of the values."""
    blocks = (block for block in batch.X + batch.Y if not isinstance(block, Sparse))
    return any(
        block.dtype.kind in "iu"
        and block.itemsize == 8
        and max(int(block.max(initial=0)), -int(block.min(initial=0))) > 2**53
        for block in blocks
    )


def fill_rows(
    batch: Batch, top: int, rows: np.ndarray, *, blank: float = np.nan, checked: bool = True
) -> bool:
    """Copy the batch's rows from `top` on. True if some are incomplete; those get the weight `blank`."""
    q = 1 + batch.schema.p + batch.schema.k
    if has_sparse(batch.X):
        incomplete, first = False, batch.start + top
        for slab in batch.take(slice(top, top + len(rows))).slabs(q):
            plain = slab._replace(
                X=tuple(block.to_dense() if isinstance(block, Sparse) else block for block in slab.X)
            )
            incomplete |= fill_rows(
                plain, 0, rows[slab.start - first :][: slab.rows], blank=blank, checked=checked
            )
        return incomplete
    blocks, pitch = batch.blocks, whole_lines(max(8, min(len(rows), _PANEL_VALUES // q))) + 8
    work = buffers.zeros((q + 4 + q // pitch, pitch))
    found = gather.gather(
        id(blocks), top, q - 1, batch.weights is not None, blank, work, line_list(0, 0, 0), rows
    )
    if checked and (found == gather.BAD or (found == gather.INCOMPLETE and not batch.drop)):
        raise_on_bad_value(batch)
    if rows.shape[1] > q:
        part = batch.take(slice(top, top + len(rows)))
        rows[:, q], rows[:, q + 1 :] = 0.0, exact_values(part.X + part.Y)[1]
    return found != gather.CLEAN


def rows_of(batch: Batch, *, checked: bool = True) -> tuple[np.ndarray, Shape]:
    shape = shape_of(batch.schema, lows=has_long_integers(batch))
    rows = make_rows(batch.rows, shape)
    fill_rows(batch, 0, rows, checked=checked)
    return rows, shape


def storage_of(batch: Batch) -> np.ndarray:
    """How the columns were rounded, as kernels/moments.py lays that out."""
    columns = buffers.zeros((COLUMN_FACTS, 1 + batch.schema.p + batch.schema.k))
    note_storage(batch, columns)
    return columns


def scales_for(sizes: np.ndarray, p: int, ridge: float) -> np.ndarray:
    """Powers of two that bring values of these sizes into range. Those of weights have whole roots."""
    exponents = np.clip(-np.frexp(sizes)[1] // 2 * 2, -1000, 1000)
    if ridge:
        exponents[..., 1 : p + 1] = np.minimum(exponents[..., 1 : p + 1], 0)
    return np.where((sizes > RANGE**-0.5) & (sizes < RANGE**0.5), 1.0, np.ldexp(1.0, exponents))


@np.errstate(all="ignore")
def scaled(rows: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """A value that underflows stays above 0, or else a column of such would pass for one of zeros."""
    values = rows * np.tile(scales, rows.shape[1] // scales.shape[-1])
    return np.where(values == 0, np.sign(rows) * np.finfo(float).tiny, values)


def rule_for(intercept: bool, ridge: float, tols: tuple[float, float], *, finds_constant: bool) -> Rule:
    least = max(LEAST_EIGENVALUE, 4 * tols[0] ** 2)
    return Rule(intercept, ridge, *tols, least, _LEAST_RESIDUAL, finds_constant, min_rows=1, rescaled=False)


def results_width(p: int, k: int) -> int:
    return SCALARS + 2 * k * (p + 2)


def make_output(count: int, schema: Schema) -> Output:
    return Output(
        buffers.empty((count, results_width(schema.p, schema.k))),
        buffers.zeros(count, np.uint8),
        buffers.zeros(1, np.uint8),
    )


def make_solver(shape: Shape, rule: Rule, storage: np.ndarray) -> Solver:
    """The blur makes the lanes pass on any column that the rank rule could alias for its rounding."""
    p, blur = shape.p, np.zeros(shape.q)
    noise = np.maximum(
        storage[ROUNDING, :p] * (p + 1), np.where(storage[COARSE, :p] > 0, rule.rounded_tol, 0)
    )
    blur[1 : p + 1] = 4 * noise**2 / rule.least_eigenvalue
    pairs, places = _tables(shape._replace(lows=0))
    scratch = buffers.aligned_zeros(
        LANES * (2 * shape.entries + stack_lanes.BY_COLUMN * whole_lines(shape.q))
    )
    results = buffers.aligned_zeros(results_width(p, shape.q - p - 1) + 1, LANES)
    return Solver(
        buffers.zeros((5, QUEUE), np.int64), buffers.zeros((2, QUEUE)), pairs, places, blur, scratch, results
    )


def make_exact(shape: Shape, storage: np.ndarray, scales: np.ndarray | None, ridge: float) -> Exact:
    p, m, zeros = shape.p, shape.q - 1, buffers.zeros
    columns = zeros(storage.shape)
    columns[:] = storage
    return Exact(
        cross=zeros((2, m, p + 1)),
        columns=columns,
        A=zeros((2, m + 1 + p, p + 1)),
        facts=zeros((cholesky.FACTS, m)),
        params=zeros((p + 1, m - p)),
        scratch=zeros(cholesky.SCRATCH),
        record=zeros(2 * shape.entries),
        scales=np.ones((1, m + 1)) if scales is None else scales,
        has_ridge=ridge > 0,
    )


class Solved(NamedTuple):
    """Views of the results. Each has a first axis of fits and, but for the counts, a last of responses."""

    nobs: np.ndarray
    df: np.ndarray
    sigma: np.ndarray
    r2: np.ndarray
    params: np.ndarray  # (1 + p): the intercept, then the slopes. An aliased one is NaN.
    stderr: np.ndarray
    has_gaps: bool  # False if no fit with enough rows has a NaN estimate or error

    @classmethod
    def of(cls, output: Output, schema: Schema) -> Solved:
        results = output.results
        p, parts = schema.p, results[:, SCALARS:].reshape(len(results), 2 * schema.p + 4, schema.k)
        return cls(
            results[:, NOBS],
            results[:, DF],
            parts[:, 0],
            parts[:, 1],
            parts[:, 2 : p + 3],
            parts[:, p + 3 :],
            bool(output.has_gaps[0]),
        )
