"""Ordered parallel folds on a thread pool. Kernels release the GIL, and the caller works too."""

import functools
import math
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 256
_current = threading.local()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="fastreg")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of its parent's threads


@functools.cache
def cpu_quota(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The CPUs that control groups allow, as in a container."""
    groups = (
        [line.split(":", 2)[2] for line in membership.read_text().splitlines()] if membership.exists() else []
    )
    folders = {
        root / folder.relative_to("/") for group in groups for folder in (Path(group), *Path(group).parents)
    }
    limits = [[folder / "cpu.max"] for folder in folders]
    limits.append([root / "cpu/cpu.cfs_quota_us", root / "cpu/cpu.cfs_period_us"])
    allowed = _MOST_THREADS
    for files in limits:
        try:
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
        except (OSError, ValueError):  # no such file, or a quota of "max"
            continue
        if quota > 0:
            allowed = min(allowed, math.ceil(quota / period))
    return allowed


def usable_cpus() -> int:
    """The least of the affinity mask, the quota, and NUMBA_NUM_THREADS, which joblib sets in its workers."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cpus, cpu_quota(), int(os.environ.get("NUMBA_NUM_THREADS", cpus))))


def check_threads(threads: Any) -> None:
    if not isinstance(threads, Integral) or int(threads) < 1:
        raise ValueError(
            f"threads is {threads!r}. Pass a whole number from 1 up, or None for every usable CPU."
        )


def checkpoint() -> None:
    """Call between slices of long work, so that a worker gives up when its fold is interrupted."""
    running = getattr(_current, "fold", None)
    if running is not None and running.abandoned:
        raise CancelledError


class _Fold(Generic[Item, Result]):
    """Threads take items in order, and whoever completes the next one in line merges it."""

    def __init__(
        self,
        items: Iterable[Item],
        fn: Callable[[Item], Result],
        merge: Callable[[Result, Result], Result],
        window: int,
    ) -> None:
        self.items, self.fn, self.merge, self.window = iter(items), fn, merge, window
        self.taking, self.merging = threading.Lock(), threading.Condition(threading.Lock())
        self.taken = self.merged = 0
        self.ready: dict[int, Result] = {}
        self.errors: dict[int, Exception] = {}
        self.total: Any = None
        self.abandoned = False

    def work(self) -> None:
        outer, _current.fold = getattr(_current, "fold", None), self
        try:
            while not (self.errors or self.abandoned) and self._step():
                pass
        finally:
            _current.fold = outer

    def _step(self) -> bool:
        index = -1
        try:
            with self.taking:
                index, item = self.taken, next(self.items, self)
                if item is self:
                    return False
                self.taken += 1
            result = self.fn(item)  # type: ignore[arg-type]
            del item
            with self.merging:
                self.ready[index] = result
                while self.merged in self.ready:
                    result = self.ready.pop(self.merged)
                    self.total = self.merge(self.total, result) if self.merged else result
                    self.merged += 1
                self.merging.notify_all()
                # Bounds the results that wait behind one slow item.
                while len(self.ready) >= self.window and not (self.errors or self.abandoned):
                    self.merging.wait(0.1)
        except Exception as error:
            self.errors.setdefault(index, error)
        return True


def fold(
    items: Iterable[Item],
    fn: Callable[[Item], Result],
    merge: Callable[[Result, Result], Result],
    threads: int,
) -> Result:
    """reduce(merge, map(fn, items)), with the same result or first error at any thread count."""
    if threads == 1:
        return functools.reduce(merge, map(fn, items))
    job = _Fold(items, fn, merge, 2 * threads)
    helpers = []
    try:
        with suppress(RuntimeError):  # no thread can start, as after the main one has ended
            for _ in range(min(threads, _MOST_THREADS) - 1):
                helpers.append(_pool().submit(job.work))
        job.work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    finally:
        job.abandoned = True
    if job.errors:
        raise job.errors[min(job.errors)]
    return job.total
