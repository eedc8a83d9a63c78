"""From a source to its moments, in the cheapest precision that gives 11 digits."""

from functools import partial

from fastreg.data.batch import Batch, Schema
from fastreg.data.source import Slices, Source, sample_rows
from fastreg.sums.accumulate import sum_batch
from fastreg.sums.factor import LEAST_EIGENVALUE, in_float64
from fastreg.sums.sums import Moments

_SMALL = 1 << 20  # products; below this, deciding would cost more than the extended kernel does
_SAMPLE_SHARE = 64  # rows for each sampled one, at least


def measure(source: Source) -> Moments:
    """Rows in memory are judged as a whole, since sorted data is ill-conditioned in parts.

    Streams cannot wait.
    """
    if not isinstance(source, Slices):
        return source.fold(measure_batch, Moments._absorb)
    if not (_is_small(source.rows, source.schema) or _is_clearly_hard(source)):
        moments = source.fold(partial(sum_batch, extended=False), Moments._absorb)
        if _is_enough(moments):
            return moments
    return source.fold(_sum_extended, Moments._absorb)


def _sum_extended(batch: Batch) -> Moments:
    return sum_batch(batch, True)


def measure_batch(batch: Batch) -> Moments:
    moments = sum_batch(batch, _is_small(batch.rows, batch.schema))
    return moments if _is_enough(moments) else sum_batch(batch, True)


def _is_small(rows: int, schema: Schema) -> bool:
    """Too little work to be worth saving, or too few rows for float64 to be enough."""
    return rows * (schema.p + 4) * (schema.p + schema.k + 1) <= _SMALL or rows <= schema.p + 1


def _is_enough(moments: Moments) -> bool:
    if moments._extended or not moments.nobs:
        return True
    factor = in_float64(moments)
    if factor is not None:
        moments._factor = factor.kept, factor.stacked, factor.facts, factor.params
    return factor is not None


def _is_clearly_hard(source: Slices) -> bool:
    """Whether evenly spaced rows are so ill-conditioned that a float64 pass would be wasted."""
    wanted = max(512, 8 * source.schema.p)
    if source.rows < _SAMPLE_SHARE * wanted or source.schema.k > 64:
        return False
    try:
        sample = sum_batch(source.batch(sample_rows(source.rows, wanted)), False)
    except ValueError:  # the full pass will name the first bad row
        return False
    return sample.nobs > 2 * source.schema.p + 2 and in_float64(sample, least=LEAST_EIGENVALUE / 10) is None
