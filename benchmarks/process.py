"""What another process has used. Linux only."""

import ctypes
import os
import re
import time
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    """User and system time of all threads. The clock counts nanoseconds, where /proc counts 10 ms ticks."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def peak_rss_bytes(pid: int) -> int:
    [kib] = re.findall(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(kib) * 1024
