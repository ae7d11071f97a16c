"""On cgroup v1, host daemons sit in the root cpuset. To be fenced they are moved to one of their own."""

import os
from contextlib import suppress
from pathlib import Path

from webhook.enforcer.cgroups import read_file, write_file
from webhook.enforcer.tree import HOST_CPUSET

_KERNEL_THREAD = 0x00200000  # PF_KTHREAD
_ROUNDS = 5  # a process may fork before it is moved


def is_kernel_thread(proc: Path, pid: int | str) -> bool:
    # The name before these fields may hold anything.
    return bool(int((proc / f"{pid}/stat").read_bytes().rpartition(b")")[2].split()[6]) & _KERNEL_THREAD)


class HostCpuset:
    def __init__(self, mount: str, proc: Path) -> None:
        self._root = Path(mount)
        self._own = self._root / HOST_CPUSET
        self._proc = proc

    def create(self) -> None:
        self._own.mkdir(exist_ok=True)
        for name in ("cpuset.cpus", "cpuset.mems"):
            if not read_file(str(self._own / name)):
                write_file(str(self._own / name), read_file(str(self._root / name)))

    def gather(self) -> None:
        """New processes start in their parent's cpuset, so after the first time there is seldom any to move."""
        self._move(self._root, self._own, kernel_threads=False)

    def remove(self) -> None:
        if self._own.is_dir():
            self._move(self._own, self._root, kernel_threads=True)
            os.rmdir(self._own)

    def _move(self, source: Path, target: Path, *, kernel_threads: bool) -> None:
        tried: set[str] = set()
        for _ in range(_ROUNDS):
            pids = set((source / "cgroup.procs").read_text().split()) - tried
            if not pids:
                return
            tried |= pids
            for pid in sorted(pids, key=int):
                with suppress(FileNotFoundError, ProcessLookupError):  # it has ended
                    if kernel_threads or not is_kernel_thread(self._proc, pid):
                        write_file(str(target / "cgroup.procs"), pid)
