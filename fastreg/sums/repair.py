"""Float64 sums that fail only for a few dependent columns, as with a full set of dummies or an exact fit.

Write such a column as X c + d, where d is next to nothing. A second, cheap pass sums d's products, whose
rounding is next to nothing too. The column's products then follow from the others' in double-double.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.data.batch import Batch
from fastreg.data.combine import RowMap, sum_by_key
from fastreg.data.schema import Schema
from fastreg.data.source import Source
from fastreg.kernels import buffers
from fastreg.kernels.moments import COARSE, COLUMN_FACTS, GRAIN, MEAN, merge_storage
from fastreg.kernels.simd.double_double import two_sum
from fastreg.sums.combinations import rewrite_products
from fastreg.sums.eliminate import LEAST_RESIDUAL, factorise
from fastreg.sums.rounding import note_rounding
from fastreg.sums.sums import Sums
from fastreg.sums.wide import SKIPPED_SHARE, Triangle, stand_clear
from fastreg.support import blas

_LEAST_COLUMNS = 64  # with fewer, summing in double-double costs little more (bench/test_wide.py)
_COLUMNS_FOR_EACH = 16  # dependent one, at least
_LEAST_INEXACT = 1e-12  # d is rounded in each row, so a smaller RSS than this share keeps under ten digits


class Dependents(NamedTuple):
    columns: np.ndarray  # predictors, then responses
    slopes: np.ndarray  # (columns, p): on the other predictors


def find_dependents(sums: Sums, least: float) -> Dependents | None:
    """None unless they are few, and float64 is enough for the other columns."""
    p = sums.schema.p
    if p < _LEAST_COLUMNS or sums.extended:
        return None
    squares, sizes = sums.scaled_squares, np.maximum(sums.norms, sums.error_norms)
    triangle = Triangle(sums, sums.means, SKIPPED_SHARE * squares[:p])
    columns = np.flatnonzero(triangle.skipped & (squares[:p] > 0))
    effects = triangle.stacked[p:-1]
    with blas.one_thread():
        if len(columns) > p // _COLUMNS_FOR_EACH or triangle.least_eigenvalue(sizes[:p]) < least:
            return None
        earlier_only = np.where(np.arange(p) < columns[:, None], triangle.L[columns], 0.0)
        slopes = triangle.back(np.vstack([earlier_only, effects]))
    rss = squares[p:] - np.einsum("ij,ij->i", effects, effects)
    exact = ~stand_clear(rss, slopes[len(columns) :], sizes, LEAST_RESIDUAL)
    slopes = slopes[np.append(np.ones(len(columns), bool), exact)]
    columns = np.append(columns, p + np.flatnonzero(exact))
    return Dependents(columns, slopes) if 0 < len(columns) <= p // _COLUMNS_FOR_EACH else None


def repair(source: Source, sums: Sums, dependents: Dependents) -> bool:
    """Change the sums in place. False if the columns were only nearly dependent, which this cannot settle."""
    (p, k), (columns, slopes) = sums.schema[:2], dependents
    M = np.zeros((len(columns), 1 + p + k))
    M[:, 1 : 1 + p], M[range(len(columns)), 1 + columns] = -slopes, 1.0
    totals, facts = source.fold(partial(_leftover_sums, RowMap(M, sums.means)), _merge)
    rewrite_products(sums, columns, slopes, totals[:, 1 : 1 + p + k])
    low = slopes @ sums.low_means[:p] + totals[:, 0] / sums.weight
    sums.columns[MEAN : MEAN + 2, columns] = two_sum(sums.means[columns], low)
    sums.columns[[COARSE, GRAIN], :p] = facts[[COARSE, GRAIN]]
    factor = factorise(sums)
    rss, sizes = factor.residual_norm**2, np.maximum(sums.norms, sums.error_norms)
    settled = (rss == 0) | stand_clear(rss, factor.params[1:].T, sizes, _LEAST_INEXACT)
    if not (factor.aliased[columns[columns < p]].all() and settled.all()):
        return False
    sums.known = factor.elimination
    return True


def _leftover_sums(leftover: RowMap, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """The sums of w d [1, row - mean], and what float64 sums lack about the predictors' rounding."""
    whole = Batch(Schema(len(leftover.shift), 0), batch.rows, batch.X + batch.Y)
    weights, facts = batch.dense_weights(), buffers.zeros((COLUMN_FACTS, batch.schema.p))
    with np.errstate(all="ignore"):
        factors = leftover(whole) * weights
    codes = np.where((weights > 0) & ~np.isnan(factors[0]), np.int32(0), np.int32(-1))
    note_rounding(batch, facts)
    return sum_by_key(whole, leftover.shift, codes, 1, factors)[0], facts


def _merge(
    total: tuple[np.ndarray, np.ndarray], more: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    merge_storage(total[1], more[1])
    return total[0] + more[0], total[1]
