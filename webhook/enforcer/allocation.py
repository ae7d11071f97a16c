"""Which CPUs each container gets, where the kubelet pins nothing.

Reserved CPUs are never given away. Exclusive CPUs each belong to one container. The shared pool is all that is
not exclusive, the reserved CPUs included, and must stay as large as its containers' requests.
"""

from collections.abc import Mapping, Sequence

from webhook.core.cpuset import CpuSet
from webhook.enforcer.host import Core, Topology

Pins = dict[str, CpuSet]  # by "pod UID/container name"


def lowest_cpus(topology: Topology, count: int) -> CpuSet:
    """As the kubelet picks reserved CPUs from a count: core by core, from the lowest."""
    return frozenset([cpu for core in topology.cores for cpu in sorted(core.cpus)][:count])


def allocate(
    topology: Topology, usable: CpuSet, reserved: CpuSet, kept: Pins, asks: Mapping[str, int], requested_milli: int
) -> tuple[Pins, dict[str, str]]:
    """Add to the pins that are kept, in the order of the asks. Also says why each unmet ask is unmet.

    `requested_milli` is the request of everything on the node, pinned or not.
    """
    pins, refusals = dict(kept), {}
    taken: CpuSet = frozenset().union(*kept.values())
    for key, count in asks.items():
        if key in pins:
            continue
        free = usable - reserved - taken
        pool = len(usable - taken) - count
        if count > len(free):
            refusals[key] = f"too few of the node's CPUs are neither reserved nor pinned: it needs {count}"
        elif pool < 1 or pool * 1000 < requested_milli - (len(taken) + count) * 1000:
            refusals[key] = "the shared CPUs would be fewer than their containers request"
        else:
            pins[key] = choose(topology, free, count)
            taken |= pins[key]
    return pins, refusals


def choose(topology: Topology, free: CpuSet, count: int) -> CpuSet:
    """One NUMA node if any has room, then the fewest cores, then the tightest fit, which keeps room for large asks."""
    nodes: dict[int, list[Core]] = {}
    for core in topology.cores:
        nodes.setdefault(core.numa_node, []).append(core)
    room = {node: sum(len(core.cpus & free) for core in cores) for node, cores in nodes.items()}
    options = [(_take(nodes[node], free, count), room[node]) for node in nodes if room[node] >= count]
    if not options:
        widest_first = [core for node in sorted(nodes, key=lambda node: -room[node]) for core in nodes[node]]
        options = [(_take(widest_first, free, count), 0)]
    parts, _ = min(options, key=lambda option: (len(option[0]), option[1]))
    return frozenset().union(*parts)


def _take(cores: Sequence[Core], free: CpuSet, count: int) -> list[list[int]]:
    """The CPUs to take from each core: whole cores, then the rest from cores that are already split."""
    parts, rest = [], []
    for core in cores:
        if core.cpus <= free and len(core.cpus) <= count:
            parts.append(sorted(core.cpus))
            count -= len(core.cpus)
        elif core.cpus & free:
            rest.append(core)
    for core in sorted(rest, key=lambda core: (len(core.cpus & free) < count, core.cpus <= free)):
        if count:
            parts.append(sorted(core.cpus & free)[:count])
            count -= len(parts[-1])
    return parts
