"""On cgroup v1, host daemons sit in the root cpuset. To be fenced they are moved to one of their own."""

import os
from pathlib import Path

from webhook.enforcer.cgroups import read_file, write_file
from webhook.enforcer.host import is_kernel_thread
from webhook.enforcer.tree import HOST_CPUSET

_ROUNDS = 5  # a process may fork before it is moved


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
        """The kernel refuses some processes, such as those with a thread of fixed affinity. The rest still move."""
        tried: set[str] = set()
        refusal = None
        for _ in range(_ROUNDS):
            pids = set((source / "cgroup.procs").read_text().split()) - tried
            if not pids:
                break
            tried |= pids
            for pid in sorted(pids, key=int):
                try:
                    if kernel_threads or not is_kernel_thread(self._proc, pid):
                        write_file(str(target / "cgroup.procs"), pid)
                except (FileNotFoundError, ProcessLookupError):  # it has ended
                    continue
                except OSError as error:
                    refusal = error
        if refusal:
            raise refusal
