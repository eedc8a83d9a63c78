"""How every kernel is compiled: vector width, flags and the disk cache."""

import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding
from numba.core.codegen import get_host_cpu_features

_FEATURES = numba.config.CPU_FEATURES if numba.config.CPU_FEATURES is not None else get_host_cpu_features()


def _lanes() -> int:
    """Doubles in a vector. FASTREG_LANES lets the tests run every width on any host."""
    widest = "8" if "+avx512f" in _FEATURES else "4" if "+avx" in _FEATURES.split(",") else "2"
    lanes = os.environ.get("FASTREG_LANES", widest)
    if lanes not in ("2", "4", "8"):
        raise ValueError(f"FASTREG_LANES is {lanes!r}. Set it to 2, 4 or 8, or unset it.")
    return int(lanes)


LANES = _lanes()


def _build_id() -> str:
    """Changes with anything that changes the machine code.

    Numba's cache overlooks flags and callees in other files, and processes that write different
    entries to one index can corrupt it. With this in its name, each index holds one entry.
    """
    target = (
        LANES,
        numba.config.CPU_NAME or binding.get_host_cpu_name(),
        _FEATURES,
        numba.config.BOUNDSCHECK,
    )
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return f"{zlib.crc32(repr(target).encode() + sources):08x}"


_BUILD = _build_id()
# No fastmath: it deletes NaN checks and compensated sums. Kernels allocate nothing, so they need no runtime.
_FLAGS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: Callable[..., Any]) -> Any:
    """A kernel that Python calls, always with the same types. It compiles on first use."""
    function.__qualname__ += f"_{_BUILD}"
    try:
        return numba.njit(function, nogil=True, cache=True, **_FLAGS)
    except RuntimeError:  # no cache folder is writable
        return numba.njit(function, nogil=True, **_FLAGS)


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call."""
    return numba.njit(function, no_cpython_wrapper=True, **_FLAGS)
