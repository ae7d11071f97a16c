"""All cgroup I/O. A cgroup is its path below the mount point, and a value is text as cgroup v2 shows it."""

import os
from pathlib import Path
from typing import Final, Literal

from webhook.core.policy import UNLIMITED, Size

Knob = Literal["swap", "low", "min", "soft", "swappiness", "cpus"]

MAX: Final = "max"
PAGE = os.sysconf("SC_PAGE_SIZE")
_NO_LIMIT = (2**63 - 1) // PAGE * PAGE  # how v1 shows max


def in_pages(size: Size) -> str:
    """A size as the kernel will read it back."""
    return MAX if size == UNLIMITED or size >= _NO_LIMIT else str(size // PAGE * PAGE)


def as_number(value: str) -> int:
    return _NO_LIMIT if value == MAX else int(value)


def read_file(path: str) -> str:
    """For the kernel's short files. A pass reads thousands, and `open` would take three times as long."""
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.read(fd, 65536).decode().strip()
    finally:
        os.close(fd)


def write_file(path: str, value: str) -> None:
    fd = os.open(path, os.O_WRONLY | os.O_TRUNC)  # never creates: a missing file is a missing feature
    try:
        os.write(fd, value.encode())
    finally:
        os.close(fd)


def subgroups(path: str) -> list[str]:
    try:
        with os.scandir(path) as entries:
            return [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    except FileNotFoundError:
        return []


class V2:
    version = 2
    _limit_file, _effective_file = "memory.max", "cpuset.cpus.effective"

    def __init__(self, root: Path) -> None:
        self.memory = self.cpuset = str(root)
        self._files: dict[Knob, str] = {
            "swap": "memory.swap.max",
            "low": "memory.low",
            "min": "memory.min",
            "cpus": "cpuset.cpus",
        }

    def file(self, cgroup: str, knob: Knob) -> str:
        return f"{self.cpuset if knob == 'cpus' else self.memory}/{cgroup}/{self._files[knob]}"

    def exists(self, cgroup: str, knob: Knob) -> bool:
        return os.path.isdir(os.path.dirname(self.file(cgroup, knob)))

    def read(self, cgroup: str, knob: Knob) -> str:
        return read_file(self.file(cgroup, knob))

    def write(self, cgroup: str, knob: Knob, value: str) -> None:
        write_file(self.file(cgroup, knob), value)

    def effective_cpus(self, cgroup: str) -> str:
        return read_file(f"{self.cpuset}/{cgroup}/{self._effective_file}")

    def memory_limit(self, cgroup: str) -> int | None:
        limit = as_number(read_file(f"{self.memory}/{cgroup}/{self._limit_file}"))
        return limit if limit < _NO_LIMIT else None

    def throttles_at(self, cgroup: str) -> str:
        """On v2 only. podqos never sets it, but a kubelet with MemoryQoS may."""
        return read_file(f"{self.memory}/{cgroup}/memory.high")

    def swap_used(self, cgroup: str) -> int:
        return int(read_file(f"{self.memory}/{cgroup}/memory.swap.current"))

    def resident(self, cgroup: str) -> int:
        """Memory that can go nowhere but to swap."""
        return self._sum(cgroup, "memory.stat", "anon", "shmem")

    def fits(self, cgroup: str, *, swap: int) -> bool:
        """Say whether what a cgroup holds would fit in its memory limit and that much swap."""
        limit, used = self.memory_limit(cgroup), self.swap_used(cgroup)
        return limit is None or used <= swap or self.resident(cgroup) + used <= limit + swap

    def is_frozen(self, cgroup: str) -> bool:
        """On v2 only, as is `freeze`."""
        return read_file(f"{self.memory}/{cgroup}/cgroup.freeze") == "1"

    def freeze(self, cgroup: str, *, frozen: bool) -> None:
        write_file(f"{self.memory}/{cgroup}/cgroup.freeze", str(int(frozen)))

    def breaches(self, cgroup: str) -> int:
        """How often the kernel has reclaimed below memory.low."""
        return self._sum(cgroup, "memory.events", "low")

    def _sum(self, cgroup: str, file: str, *keys: str) -> int:
        rows = (line.split() for line in read_file(f"{self.memory}/{cgroup}/{file}").splitlines())
        return sum(int(row[1]) for row in rows if row[0] in keys)


class V1(V2):
    """v1 bounds memory and swap together. Here `swap` is the part above the limit, so that it survives a resize."""

    version = 1
    _limit_file, _effective_file = "memory.limit_in_bytes", "cpuset.effective_cpus"

    def __init__(self, root: Path) -> None:
        self.memory, self.cpuset = str(root / "memory"), str(root / "cpuset")
        self._files = {
            "swap": "memory.memsw.limit_in_bytes",
            "soft": "memory.soft_limit_in_bytes",
            "swappiness": "memory.swappiness",
            "cpus": "cpuset.cpus",
        }

    def read(self, cgroup: str, knob: Knob) -> str:
        value = super().read(cgroup, knob)
        if knob in ("swap", "soft") and int(value) >= _NO_LIMIT:
            return MAX
        return str(int(value) - (self.memory_limit(cgroup) or 0)) if knob == "swap" else value

    def write(self, cgroup: str, knob: Knob, value: str) -> None:
        if knob == "swap" and value != MAX:
            value = in_pages(int(value) + (self.memory_limit(cgroup) or _NO_LIMIT))
        super().write(cgroup, knob, "-1" if value == MAX else value)

    def swap_used(self, cgroup: str) -> int:
        return self._sum(cgroup, "memory.stat", "total_swap")

    def resident(self, cgroup: str) -> int:
        return self._sum(cgroup, "memory.stat", "total_rss", "total_shmem")

    def breaches(self, cgroup: str) -> int:
        return 0


Cgroups = V2


def open_cgroups(root: Path) -> Cgroups:
    if (root / "cgroup.controllers").exists():
        return V2(root)
    if (root / "memory").is_dir():
        return V1(root)
    raise ValueError(f"{root} holds no cgroup file system with a memory controller")
