"""Peak memory, on Linux. Elsewhere it is left blank."""

import ctypes
import gc
import re
import subprocess
import sys
from pathlib import Path

LINUX = sys.platform == "linux"


def _megabytes(status, field):
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024 / 1e6


def extra_memory(run, process="self"):
    """How far one call raises the resident memory, in MB."""
    if not LINUX:
        run()
        return None
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)  # or memory freed earlier would be used again unseen
    status = Path(f"/proc/{process}/status")
    Path(f"/proc/{process}/clear_refs").write_text("5")
    before = _megabytes(status.read_text(), "VmRSS")
    run()
    return max(0.0, _megabytes(status.read_text(), "VmHWM") - before)


def process_memory(code):
    """The peak resident memory of a new interpreter that runs `code`, in MB."""
    if not LINUX:
        return None
    script = f"{code}\nprint(open('/proc/self/status').read())"
    return _megabytes(subprocess.check_output([sys.executable, "-c", script], text=True), "VmHWM")
