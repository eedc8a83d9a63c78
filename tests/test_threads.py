import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fastreg
from fastreg.sums import accumulate
from fastreg.support import threads
from tests.exact import problem


def fitted(condition, count=None):
    X, y = problem(700_001, 6)
    X[:, 1] = X[:, 0] + X[:, 1] / condition
    fit = fastreg.fit(X, y, se="HC1", threads=count)
    return fit.params.tobytes() + fit.stderr.tobytes()


@pytest.mark.parametrize("condition", [1, 1e6])
def test_the_same_bits_at_any_thread_count(condition):
    assert len({fitted(condition, count) for count in (1, 2, 2.0, 3, 16, None)}) == 1


def test_several_python_threads_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(fitted, [1] * 8)) == {fitted(1)}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child():
    expected = fitted(1, 4)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(fitted, (1, 4)).get(120) == expected


def test_a_thread_that_outlives_the_main_one():
    script = """import threading, numpy, fastreg
x = numpy.arange(1e6)
def late():
    threading.main_thread().join()
    print(fastreg.fit(x, 2 * x, threads=2).coef)
threading.Thread(target=late).start()"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[2.]\n"


@pytest.mark.parametrize("count", [1, 2])
def test_ctrl_c_stops_every_thread_at_its_next_slice(count, monkeypatch):
    X, y = problem(60_000, 100)
    fastreg.fit(X[:200], y[:200])
    calls, interrupted = [], threading.Event()

    def checkpoint():
        calls.append(1)
        if threading.current_thread() is threading.main_thread():
            signal.raise_signal(signal.SIGINT)
        interrupted.wait(60)
        threads.checkpoint()

    monkeypatch.setattr(accumulate, "_CALL_PRODUCTS", 1)
    monkeypatch.setattr(accumulate, "checkpoint", checkpoint)
    with pytest.raises(KeyboardInterrupt):
        fastreg.fit(X, y, threads=count)
    interrupted.set()
    threads._pool().shutdown()
    threads._pool.cache_clear()
    assert len(calls) <= count


def test_a_fold_reports_the_first_error_in_order():
    later_failed = threading.Event()

    def work(item):
        if item == 1:
            later_failed.wait(60)
        elif item == 2:
            later_failed.set()
        if item:
            raise ValueError(item)

    with pytest.raises(ValueError, match="1"):
        threads.fold(range(9), work, lambda *_: None, 3)


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000", "a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 256),
        ({"cpu/c/cpu.cfs_quota_us": "500000", "cpu/c/cpu.cfs_period_us": "100000"}, 5),
        ({"cpu,cpuacct/c/d/cpu.cfs_quota_us": "600", "cpu,cpuacct/c/d/cpu.cfs_period_us": "100"}, 6),
        ({"cpu/e/cpu.cfs_quota_us": "100000", "cpu/e/cpu.cfs_period_us": "100000"}, 256),
    ],
)
def test_container_quotas(files, cpus, tmp_path):
    for name, text in {"membership": "5:cpuset:/e\n4:cpu,cpuacct:/c/d\n0::/a/b", **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert threads.cpu_quota(tmp_path, tmp_path / "membership") == cpus


@pytest.mark.parametrize("setting", ["", " ", "many", "1"])
def test_any_numba_thread_setting(setting, monkeypatch):
    expected, cpus = fitted(1), threads.usable_cpus()
    monkeypatch.setenv("NUMBA_NUM_THREADS", setting)
    assert threads.usable_cpus() == (1 if setting == "1" else cpus)
    assert fitted(1) == expected


@pytest.mark.parametrize("count", [0, 1.5, True, "2"])
def test_a_wrong_thread_count(count):
    with pytest.raises(ValueError, match=f"threads is {count!r}"):
        fastreg.fit([1, 2, 3], [3, 5, 8], threads=count)


def test_an_install_with_nowhere_to_write_imports_no_extras(tmp_path):
    package = shutil.copytree(
        Path(fastreg.__file__).parent, tmp_path / "fastreg", ignore=lambda *_: ["__pycache__"]
    )
    # Files where the folders should be stop even root from writing.
    for blocked in (package / "kernels" / "__pycache__", tmp_path / "home"):
        blocked.touch()
    environment = os.environ | dict.fromkeys(
        ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home")
    )
    script = (
        "import sys, fastreg; print(fastreg.__file__, fastreg.fit([1, 2, 3], [3, 5, 7]).params, "
        "{'torch', 'polars', 'pandas', 'dask', 'matplotlib', 'sklearn'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True)
    assert output.strip() == f"{package / '__init__.py'} {np.array([1.0, 2])} set()"
