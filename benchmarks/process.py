"""What another process has used. Linux only."""

import ctypes
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from lab.tools import cache_dir

# A child's peak memory starts at its parent's, so a small process starts the command.
_START = """
import os, sys, time
start = time.monotonic()
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
figures = used.ru_utime + used.ru_stime, time.monotonic() - start, used.ru_maxrss * 1024 / 1e6
print("\\n", *figures, os.waitstatus_to_exitcode(status), file=sys.stderr)
"""


class Finished(NamedTuple):
    cpu: float
    wall: float
    megabytes: float
    status: int
    output: str


def cpu_seconds(pid: int) -> float:
    """User and system time of all threads. The clock counts nanoseconds, where /proc counts 10 ms ticks."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def peak_rss_bytes(pid: int) -> int:
    [kib] = re.findall(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(kib) * 1024


def run_measured(*command: str | Path, cwd: Path | None = None) -> Finished:
    """Runs a whole command, with the bytecode cache that an installed package has once it has run."""
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": str(cache_dir() / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
    environment.pop("PYTHONUNBUFFERED", None)
    starter = [sys.executable, "-S", "-c", _START, *command]
    result = subprocess.run(starter, cwd=cwd, env=environment, capture_output=True, encoding="utf-8", check=True)
    errors, _, figures = result.stderr.rstrip().rpartition("\n")
    cpu, wall, megabytes, status = figures.split()
    if status not in ("0", "1"):  # 1 is for findings
        sys.exit(f"{shlex.join(map(str, command))} exited with {status}:\n{errors}")
    return Finished(float(cpu), float(wall), float(megabytes), int(status), result.stdout)
