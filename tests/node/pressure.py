"""Runs in the guest, in system.slice: presses on the node's memory until a control container has lost enough.

Usage: pressure.py cache|anon PROTECTED_CGROUP CONTROL_CGROUP MIB_TO_LOSE
Both containers hold 100 MiB. Prints, as JSON, the MiB of it that each has in memory before and after.
"""

import collections
import ctypes
import json
import mmap
import os
import subprocess
import sys
import time
from pathlib import Path

MIB, HELD, ROOM, PATIENCE = 1 << 20, 100, 350, 120


def anonymous(mib):
    area = mmap.mmap(-1, mib * MIB, mmap.MAP_PRIVATE)
    area[::4096] = b"x" * (mib * 256)
    return area


def sparse(mib):
    file = open("/var/tmp", "r+b", 0, opener=lambda path, _: os.open(path, os.O_TMPFILE | os.O_RDWR))  # noqa: SIM115
    file.truncate(mib * MIB)
    return file


def hold(cgroup, kind):
    """Returns a function that asks the holder how much it would find without waiting for a disk."""
    (asked, ask), (answered, answer) = os.pipe(), os.pipe()
    if os.fork():
        os.close(answer)
        return lambda: os.write(ask, b"?") and int(os.read(answered, 16))
    try:
        os.close(ask)
        Path(cgroup, "cgroup.procs").write_text("0")
        if kind == "anon":
            area = anonymous(HELD)
        else:
            file = sparse(HELD)
            while file.read(MIB):
                pass
            area = mmap.mmap(file.fileno(), 0)
        pages, start = ctypes.create_string_buffer(HELD * 256), ctypes.byref(ctypes.c_char.from_buffer(area))
        mincore = ctypes.CDLL(None).mincore
        while os.read(asked, 1):
            assert mincore(start, HELD * MIB, pages) == 0
            os.write(answer, b"%d" % (pages.raw.count(1) // 256))
    finally:
        os._exit(0)


def hog(kind):
    """Yields after every 4 MiB."""
    if kind == "anon":
        window = collections.deque(maxlen=(ROOM + 300) // 4)  # more than fits, less than memory plus swap
        while True:
            window.append(anonymous(4))
            yield
    # A stream alone can be served from its own cache for ever, so a balloon slowly takes that room away.
    with sparse(100 << 10) as stream, open("/mnt/balloon", "wb", 0) as balloon:
        os.unlink(balloon.name)
        buffer = bytearray(4 * MIB)
        while stream.readinto(buffer):
            if balloon.tell() < ROOM * MIB:
                balloon.write(bytes(MIB // 2))
            yield


def shrink_node():
    """Fills the ramfs at /mnt, so that pressure comes quickly on a node of any size."""
    subprocess.run("sync; echo 1 >/proc/sys/vm/drop_caches", shell=True, check=True)
    available = int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]) >> 10
    with open("/mnt/pin", "ab", 0) as pin:
        for _ in range(available - ROOM - 2 * HELD):
            pin.write(bytes(MIB))


def main(kind, protected, control, to_lose):
    shrink_node()
    holders = []
    for cgroup in (protected, control):
        holders.append(hold(cgroup, kind))
        holders[-1]()
    before, deadline = [each() for each in holders], time.monotonic() + PATIENCE
    for step, _ in enumerate(hog(kind)):
        if step % 4 == 0:
            after = [each() for each in holders]
            if after[1] <= HELD - int(to_lose) or time.monotonic() > deadline:
                break
    print(json.dumps({"before": before, "after": after}))


if __name__ == "__main__":
    main(*sys.argv[1:])
