"""From a source to its sums, in the cheapest precision that gives 11 digits."""

from functools import partial

from fastreg.data.batch import Batch
from fastreg.data.schema import Schema
from fastreg.data.source import Slices, Source, sample_rows
from fastreg.data.sparse import has_sparse
from fastreg.sums.accumulate import Partial, absorb, sum_batch
from fastreg.sums.eliminate import LEAST_EIGENVALUE, in_float64
from fastreg.sums.repair import find_dependents, repair
from fastreg.sums.sums import Sums

SMALL_PRODUCTS = 1 << 20  # below this, deciding would cost more than the extended kernel does
_SAMPLE_SHARE = 64  # rows for each sampled one, at least


def measure(source: Source) -> Sums:
    """Rows in memory are judged as a whole, since sorted data is ill-conditioned in parts.

    Streams cannot wait.
    """
    if not isinstance(source, Slices):
        return source.fold(measure_batch, absorb).finished()
    if not (is_small(source.rows, source.schema) or _is_clearly_hard(source)):
        sums = source.fold(partial(sum_batch, extended=False), absorb).finished()
        if is_enough(sums):
            return sums
        dependents = None if source.sparsity else find_dependents(sums, LEAST_EIGENVALUE)
        if dependents is not None and repair(source, sums, dependents):
            return sums
    return measure_extended(source)


def measure_extended(source: Source) -> Sums:
    return source.fold(_sum_extended, absorb).finished()


def _sum_extended(batch: Batch) -> Partial:
    return sum_batch(batch, extended=True)


def measure_batch(batch: Batch) -> Partial:
    if has_sparse(batch.X) or is_small(batch.rows, batch.schema):  # judging sums by key would cost O(p^3)
        return _sum_extended(batch)
    sums = sum_batch(batch, extended=False).finished()
    return sums if is_enough(sums) else sum_batch(batch, extended=True)


def is_small(rows: int, schema: Schema) -> bool:
    """Too little work to be worth saving, or too few rows for float64 to be enough."""
    return rows * (schema.p + 4) * (schema.p + schema.k + 1) <= SMALL_PRODUCTS or rows <= schema.p + 1


def is_enough(sums: Sums) -> bool:
    if sums.extended or not sums.nobs:
        return True
    factor = in_float64(sums)
    if factor is not None:
        sums.known = factor.elimination
    return factor is not None


def _is_clearly_hard(source: Slices) -> bool:
    """Whether evenly spaced rows are so ill-conditioned that a float64 pass would be wasted."""
    wanted = max(512, 8 * source.schema.p)
    if (
        source.rows < _SAMPLE_SHARE * wanted
        or source.schema.k > 64
        or source.sparsity
        or not source.can_sample
    ):
        return False
    try:
        sample = sum_batch(source.batch(sample_rows(source.rows, wanted)), extended=False).finished()
    except ValueError:  # the full pass will name the first bad row
        return False
    if sample.nobs <= 2 * source.schema.p + 2:
        return False
    least = LEAST_EIGENVALUE / 10
    return in_float64(sample, least=least) is None and find_dependents(sample, least) is None
