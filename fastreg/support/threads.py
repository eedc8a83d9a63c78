"""Ordered parallel folds on a thread pool. Kernels release the GIL, and the caller works too."""

from __future__ import annotations

import functools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Generic, TypeVar

from fastreg.support.checks import check_count

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 256
_NO_LIMIT = nullcontext()


class _Current(threading.local):
    limit: int | None = None
    fold: _Fold | None = None  # the one that this thread works for


_current = _Current()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="fastreg")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of its parent's threads


@functools.cache
def cpu_quota(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """The CPUs that control groups allow, as in a container."""
    cpus = _MOST_THREADS
    for files in _quota_files(root, membership):
        try:
            quota, period = map(int, " ".join(file.read_text() for file in files).split())
        except (OSError, ValueError):  # no such file, or a quota of "max"
            continue
        if quota > 0:
            cpus = min(cpus, math.ceil(quota / period))
    return cpus


def _quota_files(root: Path, membership: Path) -> Iterator[list[Path]]:
    """The files that hold a quota and its period, for this process's groups and all that enclose them."""
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:  # version 2
                yield [root / folder / "cpu.max"]
            elif "cpu" in controllers.split(","):
                for mount in {"cpu", controllers}:
                    yield [root / mount / folder / f"cpu.cfs_{name}_us" for name in ("quota", "period")]


def usable_cpus() -> int:
    """The least of the affinity mask, the quota, and NUMBA_NUM_THREADS, which joblib sets in its workers."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(KeyError, ValueError):  # Numba, too, ignores a value that is not a number
        cpus = min(cpus, int(os.environ["NUMBA_NUM_THREADS"]))
    return max(1, min(cpus, cpu_quota()))


class _Limit:
    def __init__(self, threads: int) -> None:
        self.threads = threads

    def __enter__(self) -> None:
        self.outer, _current.limit = _current.limit, self.threads

    def __exit__(self, *_: object) -> None:
        _current.limit = self.outer


def limited(threads: object) -> AbstractContextManager[None]:
    """Within this, the calling thread's work uses at most so many threads. None sets no limit."""
    return _NO_LIMIT if threads is None else _Limit(check_count("threads", threads))


def allowed(spare: int = 0) -> int:
    """How many threads new work may use: 1 within a fold, or else the limit, or else the CPUs and `spare`."""
    return 1 if _current.fold is not None else _current.limit or usable_cpus() + spare


def checkpoint() -> None:
    """Call between slices of long work, so that a worker gives up when its fold is interrupted."""
    running = _current.fold
    if running is not None and running.abandoned:
        raise CancelledError


class _Fold(Generic[Item, Result]):
    """Threads take items in order, and whoever completes the next one in line merges it."""

    total: Result  # once the first item is merged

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
        self.abandoned = False

    def work(self) -> None:
        outer, _current.fold = _current.fold, self
        try:
            while not (self.errors or self.abandoned) and self._step():
                pass
        finally:
            _current.fold = outer

    def _step(self) -> bool:
        index = -1
        try:
            with self.taking:
                index = self.taken
                try:
                    item = next(self.items)
                except StopIteration:
                    return False
                self.taken += 1
            result = self.fn(item)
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
    """reduce(merge, map(fn, items)), with the same result or first error at any thread count.

    There must be at least one item.
    """
    if threads == 1:
        return functools.reduce(merge, map(fn, items))
    job = _Fold(items, fn, merge, 2 * threads)
    helpers = []
    try:
        with suppress(RuntimeError):  # no thread can start, as after the main one has ended
            for _ in range(min(int(threads), _MOST_THREADS) - 1):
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


def fold_all(
    items: Sequence[Item], fn: Callable[[Item], Result], merge: Callable[[Result, Result], Result]
) -> Result:
    """`fold`, on as many threads as are allowed."""
    return fn(items[0]) if len(items) == 1 else fold(items, fn, merge, min(len(items), allowed()))


def for_each(items: Sequence[Item], fn: Callable[[Item], None]) -> None:
    if items:
        fold_all(items, fn, lambda *_: None)
