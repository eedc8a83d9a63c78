"""How every kernel is compiled: vector width, flags and the disk cache."""

import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numba
from llvmlite import binding
from numba.core import event
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.runtime import rtsys

from fastreg.support.progress import Status

_FEATURES = numba.config.CPU_FEATURES if numba.config.CPU_FEATURES is not None else get_host_cpu_features()


def _lanes() -> int:
    """Doubles in a vector. FASTREG_LANES lets the tests run every width on any host."""
    features, widest = _FEATURES.split(","), "2"
    if "+avx" in features:
        widest = "8" if "+avx512f" in features else "4"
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
_FLAGS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


class _ForgivingCache(FunctionCache):
    """The cache only saves time, so no fault in it may stop a fit."""

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        try:
            # Numba would first import all that it can compile, which takes as long as the rest of start-up.
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            with suppress(OSError):
                self.flush()  # saving reads the index first
            return None

    def save_overload(self, signature: object, compiled: CompileResult) -> None:
        with suppress(Exception):  # a full disk, or a damaged index that cannot be replaced
            super().save_overload(signature, compiled)


class _Announcer(event.Listener):
    """Says why the call is slow. Numba compiles one function at a time, and a kernel's helpers within it."""

    outermost: Dispatcher | None = None

    def on_start(self, started: event.Event) -> None:
        if self.outermost is None and started.data["dispatcher"] in _KERNELS:
            self.outermost, self.status = started.data["dispatcher"], Status(delay=0)
            self.status.show("fastreg is compiling for this CPU. That happens once for each feature.")

    def on_end(self, ended: event.Event) -> None:
        if ended.data["dispatcher"] is self.outermost:
            self.outermost = None
            self.status.clear()


_KERNELS: set[Dispatcher] = set()
event.register("numba:compile", _Announcer())


def kernel(function: Callable[..., object]) -> Dispatcher:
    """A kernel that Python calls, always with the same types. It compiles on first use."""
    function.__qualname__ += f"_{_BUILD}"
    dispatcher = numba.njit(function, nogil=True, **_FLAGS)
    _KERNELS.add(dispatcher)
    with suppress(RuntimeError):  # no cache folder is writable
        # This is all that cache=True does, and Numba has no public way to choose the class.
        dispatcher._cache = _ForgivingCache(function)  # noqa: SLF001
    return dispatcher


def helper(function: Callable[..., object]) -> Dispatcher:
    """A function that only kernels call."""
    return numba.njit(function, no_cpython_wrapper=True, **_FLAGS)


def inlined(function: Callable[..., object]) -> Dispatcher:
    """A helper that is called for each row, where passing its arrays would cost more than its work."""
    return numba.njit(function, no_cpython_wrapper=True, forceinline=True, **_FLAGS)


def spliced(function: Callable[..., object]) -> Dispatcher:
    """A helper that calls large ones. Compiled apart, it would optimise all of those once more."""
    return numba.njit(function, no_cpython_wrapper=True, inline="always", **_FLAGS)
