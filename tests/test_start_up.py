"""A fault in the installation gives a fit or a clear error, never a crash."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from fastreg.kernels import blocks

# One small kernel stands for all, as each run may have to compile it.
USE_A_KERNEL = """
import numpy as np
from fastreg.kernels.delimit import delimit
found = delimit(np.array([1, 2, 1], np.uint8), np.empty(0, np.intp), 1, 2, np.empty((3, 2), np.int32))
print(found, "loaded" if delimit.stats.cache_hits else "compiled")
"""


def run_with_cache(folder):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder)}
    return subprocess.check_output([sys.executable, "-c", USE_A_KERNEL], env=environment, text=True).strip()


@pytest.mark.parametrize(("pattern", "kept"), [("*.nbi", 0), ("*.nbi", 40), ("*.nbc", 0), ("*.nbc", 500)])
def test_a_damaged_kernel_cache_is_replaced(pattern, kept, tmp_path):
    run_with_cache(tmp_path)
    [file] = tmp_path.rglob(pattern)
    os.truncate(file, kept)
    assert [run_with_cache(tmp_path) for _ in range(2)] == ["2 compiled", "2 loaded"]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_kernel_cache_that_cannot_be_written(pattern, tmp_path):
    run_with_cache(tmp_path)
    [file] = tmp_path.rglob(pattern)
    file.unlink()
    file.mkdir()  # stops even root from writing
    assert run_with_cache(tmp_path) == "2 compiled"


@pytest.mark.parametrize(
    ("ours", "other"),
    [
        ("object.__basicsize__", "object.__basicsize__ + 8"),
        ("tuple.__basicsize__", "tuple.__basicsize__ - 8"),
        ("= 0, 1, 2, 3, 5", "= 0, 1, 3, 4, 6"),
        ("= 0, 1, 2, 3, 5", "= 0, 1, 3, 2, 5"),
        ("= 8, 12", "= 8, 16"),
    ],
)
def test_other_struct_layouts_are_refused_on_import(ours, other):
    source = Path(blocks.__file__).read_text()
    assert ours in source
    with pytest.raises(ImportError, match="cannot read arrays as NumPy"):
        exec(source.replace(ours, other), {"__name__": "moved"})


def test_a_terminal_is_told_of_compiling_and_only_then(tmp_path):
    pty = pytest.importorskip("pty")

    def shown():
        ours, theirs = pty.openpty()
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        script = f"{USE_A_KERNEL}import sys; print('done', end='', file=sys.stderr)"
        subprocess.run([sys.executable, "-c", script], env=environment, stderr=theirs, check=True)
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal:
            return terminal.read(1000).decode()

    first, second = shown(), shown()
    assert "compiling" in first and first.endswith(" \rdone")
    assert second == "done"


def test_compiled_kernels_load_without_the_compiler():
    script = "import sys, fastreg; fit = fastreg.fit([1, 2, 3], [3, 5, 7])\n"
    script += "print(fit.coef, 'numba.np.arraymath' in sys.modules)"
    outputs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    assert outputs[1] == "[2.] False\n"
