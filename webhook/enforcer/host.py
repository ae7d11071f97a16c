"""The machine: where its files are, its memory and its CPUs."""

import re
from pathlib import Path
from typing import Self

from msgspec import Struct

from webhook.core.cpuset import CpuSet, parse_cpus
from webhook.core.nodes import Shape

_KERNEL_THREAD = 0x00200000  # PF_KTHREAD


class Paths(Struct, frozen=True):
    root: Path  # where the node's folders are mounted
    cgroups: Path
    kubelet: Path
    links: Path  # the kubelet's symlinks to container logs, whose names say which container an id is
    state: Path
    bus: Path
    proc: Path = Path("/proc")
    sys: Path = Path("/sys")
    nri: Path | None = None

    @classmethod
    def under(cls, root: Path, kubelet: Path) -> Self:
        return cls(
            root,
            root / "sys/fs/cgroup",
            root / kubelet.relative_to(kubelet.anchor),
            root / "var/log/containers",
            root / "run/podqos",
            root / "run/dbus/system_bus_socket",
            nri=root / "run/nri/nri.sock",
        )

    @property
    def drop_ins(self) -> Path:
        return self.root / "run/systemd/system.control"

    @property
    def lru_switch(self) -> Path:
        return self.sys / "kernel/mm/lru_gen/enabled"


class Core(Struct, frozen=True):
    numa_node: int
    cpus: CpuSet


class Topology(Struct, frozen=True):
    online: CpuSet
    cores: tuple[Core, ...]  # by lowest CPU


class Machine(Struct, frozen=True):
    memory: int
    swap: int
    multi_generation_lru: bool
    topology: Topology

    @property
    def shape(self) -> Shape:
        return Shape(self.memory, self.swap)


def read_machine(paths: Paths, earlier: Machine | None = None) -> Machine:
    sizes = dict(re.findall(r"^(MemTotal|SwapTotal): *(\d+) kB", (paths.proc / "meminfo").read_text(), re.MULTILINE))
    lru = paths.lru_switch.exists() and bool(int(paths.lru_switch.read_text(), 16) & 1)
    system = paths.sys / "devices/system"
    online = parse_cpus((system / "cpu/online").read_text())
    topology = earlier.topology if earlier and earlier.topology.online == online else _read_topology(system, online)
    return Machine(int(sizes["MemTotal"]) << 10, int(sizes.get("SwapTotal", 0)) << 10, lru, topology)


def _read_topology(system: Path, online: CpuSet) -> Topology:
    numa = {
        cpu: int(file.parent.name.removeprefix("node"))
        for file in system.glob("node/node*/cpulist")
        for cpu in parse_cpus(file.read_text())
    }
    cores = {
        parse_cpus((system / f"cpu/cpu{cpu}/topology/thread_siblings_list").read_text()) & online for cpu in online
    }
    return Topology(online, tuple(Core(numa.get(min(cpus), 0), cpus) for cpus in sorted(cores, key=min)))


def is_kernel_thread(proc: Path, pid: int | str) -> bool:
    # The name before these fields may hold anything.
    return bool(int((proc / f"{pid}/stat").read_bytes().rpartition(b")")[2].split()[6]) & _KERNEL_THREAD)
