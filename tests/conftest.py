import os

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("MPLBACKEND", "agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    """Puts an array where a test's data should live, so that the GPU shares the CPU's cases."""
    if request.param == "cpu":
        return lambda values: values
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("no GPU")
    from fastreg.core import precision

    request.getfixturevalue("monkeypatch").setattr(precision, "_SMALL", 0)  # small data would skip the device
    return lambda values: None if values is None else torch.tensor(values.copy(), device="cuda")
