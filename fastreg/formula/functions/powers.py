"""The means and the triangular factor of a column's powers, from which functions learn their constants."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastreg.data.batch import Batch
from fastreg.data.columns import Chunk
from fastreg.data.schema import Schema
from fastreg.formula.functions.base import Learning, one_pass
from fastreg.sums.accumulate import sum_batch
from fastreg.sums.eliminate import EXACT_VALUES_RULE, factorise
from fastreg.sums.sums import Sums


class Powers(NamedTuple):
    """Of the columns z, z^2, ..., over the rows where z is not missing."""

    rows: int
    mean: float  # of z
    norm: float  # of z less its mean
    R: np.ndarray  # of the centred columns
    independent: bool  # of each other and of the constant


def measure_powers(name: str, degree: int = 1, centre: float = 0.0, unit: float = 1.0) -> Learning[Powers]:
    """One pass over z = (x - centre) / unit. `name` is for errors."""
    schema = Schema(degree, 0, names=(name,) * degree)

    def sum_chunk(x: np.ndarray, chunk: Chunk) -> Sums:
        columns = np.cumprod(np.broadcast_to((x - centre) / unit, (degree, len(x))), axis=0).T
        batch = Batch(schema, chunk.rows, (columns,), drop=True, start=chunk.start, locate=chunk.locate)
        return sum_batch(batch, extended=True).finished()

    sums = yield from one_pass(sum_chunk, Sums.absorb)
    if sums.nobs < 2:
        raise ValueError(f"{name} needs two or more values that are not missing.")
    factor = factorise(sums, rule=EXACT_VALUES_RULE)
    return Powers(sums.nobs, float(sums.means[0]), float(factor.norms[0]), factor.R, factor.kept == degree)
