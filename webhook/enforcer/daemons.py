"""Finds the kubelet and the runtime among the host's cgroups, which differ by distribution."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from webhook.enforcer.cgroups import read_file, subgroups
from webhook.enforcer.tree import is_container

# As a process's name, or a cgroup's, which is all that shows without the host's PID namespace.
_DAEMON = re.compile(r"(kubelet|kubelite|containerd|crio|dockerd?|cri-dockerd?|k3s(-\w+)?)(\.service)?")
_DEEPEST = 4


class Daemons(Struct):
    cgroups: set[str] = set()
    kubelet_pid: str | None = None
    kubelet_arguments: list[str] | None = None


def find_daemons(mount: str, kubepods: str, proc: Path) -> Daemons:
    """Search outside the pods' cgroups only, since a tenant can give a process any name."""
    found = Daemons()
    for cgroup in _host_cgroups(mount, kubepods):
        if _DAEMON.fullmatch(os.path.basename(cgroup)):
            found.cgroups.add(cgroup)
        for pid, name in _processes(f"{mount}/{cgroup}", proc):
            if _DAEMON.fullmatch(name):
                found.cgroups.add(cgroup)
            if name == "kubelet" and found.kubelet_pid is None:
                with suppress(OSError):  # it has ended
                    found.kubelet_arguments = os.fsdecode((proc / pid / "cmdline").read_bytes()).split("\0")[1:]
                    found.kubelet_pid = pid
    return found


def _host_cgroups(mount: str, kubepods: str) -> Iterator[str]:
    """Yield the shallowest first, leaving out pods, other containers and people's sessions."""
    level = [""]
    for _ in range(_DEEPEST):
        yield from level
        below = (f"{parent}/{name}".lstrip("/") for parent in level for name in subgroups(f"{mount}/{parent}"))
        level = [path for path in below if path not in (kubepods, "user.slice") and not is_container(path)]


def _processes(folder: str, proc: Path) -> Iterator[tuple[str, str]]:
    """Yield the id and name of each process in a cgroup."""
    with suppress(OSError):
        for pid in read_file(f"{folder}/cgroup.procs").split():
            with suppress(OSError, ValueError):  # it has ended, or is outside our PID namespace and shown as 0
                yield pid, read_file(f"{proc}/{pid}/comm")
