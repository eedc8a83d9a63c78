"""R as a peer, in a process that waits with the data loaded."""

import shutil
import subprocess
from functools import cache

from fastreg.support.threads import usable_cpus

_SERVER = """
suppressMessages(library(fixest)); setFixest_notes(FALSE); input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) { cat(eval(parse(text = line)), "\\n"); flush(stdout()) }
"""


@cache
def has_fixest():
    command = ["Rscript", "-e", "library(fixest)"]
    return shutil.which("Rscript") and not subprocess.run(command, capture_output=True).returncode


class Fixest:
    """The frame is `data` there. Integers that are too long for R go as text."""

    def __init__(self, frame, path):
        command = ["Rscript", "-e", _SERVER.strip().replace("\n", "; ")]
        self.r = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
        )
        self.process = int(self(f"setFixest_nthreads({usable_cpus()}); data <- list(); Sys.getpid()"))
        for name, column in frame.items():
            if column.dtype.kind == "f" or (column.dtype.kind == "i" and abs(column).max() < 2**31):
                column.to_numpy(float).tofile(path)
                read = f"readBin('{path}', 'double', {len(frame)})"
                read = f"as.integer({read})" if column.dtype.kind == "i" else read
            else:
                column.to_csv(path, header=False, index=False)
                read = f"readLines('{path}')"
            self(f"data${name} <- {read}; 0")
            path.unlink()
        self("data <- as.data.frame(data); feols(mpg ~ hp | cyl, mtcars)$nobs")

    def __call__(self, line):
        """The number that a line of R gives."""
        self.r.stdin.write(f"{line}\n")
        return float(self.r.stdout.readline())

    def close(self):
        self.r.communicate()
