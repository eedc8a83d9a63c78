from functools import lru_cache

import pytest

import fastreg
from bench.peers import shape

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@lru_cache(1)
def data(columns):
    rows, options = 500_000_000 // (columns + 1), {"dtype": torch.float64, "device": "cuda"}
    return torch.randn(rows, columns, **options), torch.randn(rows, **options)


def centred(X, y):
    Z = X - X.mean(0)
    return torch.linalg.solve(Z.T @ Z, Z.T @ (y - y.mean()))


CALLS = {
    "fastreg": fastreg.fit,
    "reading the data once": lambda X, y: (X.sum(), y.sum()),
    "centred normal equations": centred,
    "raw X.T @ X": lambda X, y: torch.linalg.solve(X.T @ X, X.T @ y),
    "torch.linalg.lstsq": lambda X, y: torch.linalg.lstsq(X, y[:, None]),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("columns", [1, 4, 10, 20, 30, 45, 60, 100, 250, 500, 1000])
def test_gpu(race, columns, name):
    """A fit on 4 GB of float64 on the device (peak MB is device memory)"""
    X, y = data(columns)

    def run():
        CALLS[name](X, y)
        torch.cuda.synchronize()

    def memory():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return (torch.cuda.max_memory_allocated() - before) / 1e6

    try:
        run()
    except RuntimeError as error:
        pytest.skip(f"{name} refuses this shape: {str(error)[:80]}")
    race(shape(X), name, run, memory=memory)
