from functools import lru_cache

import numpy as np
import pytest

import fastreg
from bench.peers import shape
from fastreg.support.threads import usable_cpus


@lru_cache(1)
def data(columns, values):
    rng, rows = np.random.default_rng(0), values // (columns + 1)
    return rng.random((rows, columns)), rng.random(rows)


@pytest.mark.parametrize("threads", [count for count in (16, 8, 4, 2, 1) if count <= usable_cpus()])
@pytest.mark.parametrize(
    ("columns", "values"), [(p, size) for size in (40_000_000, 400_000_000) for p in (4, 10, 100, 500)]
)
def test_scaling(race, columns, values, threads):
    """Scaling with threads, on 320 MB and 3.2 GB"""
    X, y = data(columns, values)
    race(shape(X), f"{threads} threads", lambda: fastreg.fit(X, y, threads=threads))
