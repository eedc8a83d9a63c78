import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("lanes", "settings"),
    [
        (2, {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_BOUNDSCHECK": "1"}),
        (4, {"NUMBA_BOUNDSCHECK": "1"}),
        (8, {}),
    ],
    ids=["generic CPU, bounds checks", "four lanes, bounds checks", "eight lanes"],
)
def test_every_ragged_shape_with_fenced_buffers(lanes, settings):
    environment = os.environ | settings | {"FASTREG_LANES": str(lanes)}
    command = [sys.executable, "-m", "tests.ragged"]
    run = subprocess.run(
        command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True
    )
    assert (run.returncode, run.stdout.strip()) == (0, f"1798 shapes on {lanes} lanes"), run.stderr
