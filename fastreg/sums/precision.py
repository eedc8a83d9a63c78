"""From a source to its sums, in the cheapest precision that gives 11 digits."""

from functools import partial

from fastreg.data.batch import Batch
from fastreg.data.schema import Schema
from fastreg.data.source import Slices, Source, sample_rows
from fastreg.sums.accumulate import sum_batch
from fastreg.sums.eliminate import LEAST_EIGENVALUE, in_float64
from fastreg.sums.sums import Sums

SMALL_PRODUCTS = 1 << 20  # below this, deciding would cost more than the extended kernel does
_SAMPLE_SHARE = 64  # rows for each sampled one, at least


def measure(source: Source) -> Sums:
    """Rows in memory are judged as a whole, since sorted data is ill-conditioned in parts.

    Streams cannot wait.
    """
    if not isinstance(source, Slices):
        return source.fold(_measure_batch, Sums.absorb)
    if not (_is_small(source.rows, source.schema) or _is_clearly_hard(source)):
        sums = source.fold(partial(sum_batch, extended=False), Sums.absorb)
        if _is_enough(sums):
            return sums
    return measure_extended(source)


def measure_extended(source: Source) -> Sums:
    return source.fold(_sum_extended, Sums.absorb)


def _sum_extended(batch: Batch) -> Sums:
    return sum_batch(batch, extended=True)


def _measure_batch(batch: Batch) -> Sums:
    sums = sum_batch(batch, extended=_is_small(batch.rows, batch.schema))
    return sums if _is_enough(sums) else sum_batch(batch, extended=True)


def _is_small(rows: int, schema: Schema) -> bool:
    """Too little work to be worth saving, or too few rows for float64 to be enough."""
    return rows * (schema.p + 4) * (schema.p + schema.k + 1) <= SMALL_PRODUCTS or rows <= schema.p + 1


def _is_enough(sums: Sums) -> bool:
    if sums.extended or not sums.nobs:
        return True
    factor = in_float64(sums)
    if factor is not None:
        sums.known = factor.elimination
    return factor is not None


def _is_clearly_hard(source: Slices) -> bool:
    """Whether evenly spaced rows are so ill-conditioned that a float64 pass would be wasted."""
    wanted = max(512, 8 * source.schema.p)
    if source.rows < _SAMPLE_SHARE * wanted or source.schema.k > 64:
        return False
    try:
        sample = sum_batch(source.batch(sample_rows(source.rows, wanted)), extended=False)
    except ValueError:  # the full pass will name the first bad row
        return False
    return sample.nobs > 2 * source.schema.p + 2 and in_float64(sample, least=LEAST_EIGENVALUE / 10) is None
