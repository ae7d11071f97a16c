"""The wanted state of a node's cgroups: a pure function."""

from collections import Counter
from typing import Literal

from msgspec import Struct

from webhook.core.cpuset import CpuSet, format_cpus
from webhook.core.decide import ContainerDecision
from webhook.core.policy import UNLIMITED, NodeRules
from webhook.core.quantity import ceil_units
from webhook.enforcer.allocation import Pins, allocate
from webhook.enforcer.cgroups import PAGE, Knob, in_pages
from webhook.enforcer.host import Machine
from webhook.enforcer.kubelet import CpuManagerState
from webhook.enforcer.pods import Due
from webhook.enforcer.tree import HOST_CPUSET, Tree, ancestors

# memory.min is never reclaimed, so this much of the node, beyond the host's share, is kept out of it.
# docs/enforcer.md has the measurement.
HEADROOM_PERCENT = 25


class Want(Struct, frozen=True, gc=False):
    value: str
    # Where a cgroup is not a container's, its original value counts too: it is a floor, or a set to stay within.
    mode: Literal["exactly", "at least", "within"] = "exactly"
    host: bool = False


class Placed(Struct, gc=False):
    """A pod that has a cgroup."""

    due: Due
    cgroups: dict[str, str]  # of its running containers, by name
    managed: bool
    own: bool = False  # one of podqos's own


class NodeState(Struct, kw_only=True):
    cgroup_version: int
    machine: Machine
    rules: NodeRules
    reserves: bool  # the policy's defaults manage reservations
    allocatable_memory: int
    huge_pages: int  # in bytes; the kubelet leaves them out of allocatable memory
    reserved_cpus: CpuSet  # never given to one container
    usable_cpus: CpuSet
    cpu_manager: CpuManagerState | None  # None until it has been read
    tree: Tree
    pods: dict[str, Placed]  # by the UID in the cgroup's name
    pins: Pins
    held_reservations: dict[str, int]  # of pods that still run but are no longer known, by cgroup
    foreign_reservations: set[str]  # containers whose reservation someone else has set
    foreign_swap: dict[str, int]  # what a LimitedSwap kubelet gave each container
    foreign_cpus: dict[str, CpuSet]  # of the pods and containers that another agent has pinned
    daemons: set[str]  # the cgroups of the kubelet and the runtime
    unlimited: set[str]  # on v1, containers with no memory limit

    @property
    def protection(self) -> Knob:
        if self.cgroup_version == 1:
            return "soft"
        return "min" if self.rules.protection == "min" else "low"

    def is_pinned_by_others(self, container: str) -> bool:
        return container in self.foreign_cpus or container.rpartition("/")[0] in self.foreign_cpus


class Wanted(Struct):
    values: dict[str, dict[Knob, Want]] = {}
    pins: Pins = {}
    refusals: dict[str, str] = {}  # why an ask for CPUs is not met, by "pod UID/container name"
    exclusive: CpuSet = frozenset()
    reserved_bytes: int = 0
    protected_bytes: int = 0  # less than reserved where the cap holds

    def add(self, cgroup: str, knob: Knob, want: Want) -> None:
        self.values.setdefault(cgroup, {})[knob] = want


def wanted_state(node: NodeState) -> Wanted:
    wanted = Wanted(pins=node.pins)
    _memory(node, wanted)
    if node.cpu_manager is None:
        return wanted
    if node.cpu_manager.static:
        wanted.pins, wanted.exclusive = {}, node.cpu_manager.exclusive
    else:
        wanted.pins, wanted.refusals = assign_cpus(node)
        wanted.exclusive = frozenset().union(*wanted.pins.values())
        if wanted.exclusive:
            _cpusets(node, wanted)
    _fence(node, wanted)
    return wanted


def memory_values(node: NodeState, container: ContainerDecision, cgroup: str) -> dict[Knob, Want]:
    values: dict[Knob, Want] = {}
    if (swap := container.swap.most) is not None:
        if swap != UNLIMITED and not container.swap.chosen:
            swap = max(swap, node.foreign_swap.get(cgroup, 0))
        if cgroup in node.unlimited and swap != UNLIMITED:
            swap = 0  # v1 cannot bound it
        else:
            values["swap"] = Want(in_pages(swap))
        if node.cgroup_version == 1 and swap != UNLIMITED and swap < PAGE:
            values["swappiness"] = Want("0")
    if container.reservation.size is not None and cgroup not in node.foreign_reservations:
        values[node.protection] = Want(in_pages(container.reservation.size))
    return values


def _memory(node: NodeState, wanted: Wanted) -> None:
    knob, tree = node.protection, node.tree
    sums: Counter[str] = Counter()
    for uid, pod in node.pods.items():
        if not (pod.managed or pod.own):
            continue
        total = 0
        for name, cgroup in pod.cgroups.items():
            container = pod.due.containers[name]
            values = _own_values(node, container, cgroup) if pod.own else memory_values(node, container, cgroup)
            for each in {cgroup, tree.inner.get(cgroup, cgroup)}:
                wanted.values[each] = dict(values)
            if knob in values:
                total += _request(container) if pod.own else container.reservation.size or 0
        if total and knob != "soft":
            path = tree.pods[uid].path
            for cgroup in (path, *ancestors(path)):
                sums[cgroup] += total
    for path, total in node.held_reservations.items():
        for cgroup in ancestors(path):
            sums[cgroup] += total
    if sums:
        _protect_ancestors(node, wanted, sums)


def _own_values(node: NodeState, container: ContainerDecision, cgroup: str) -> dict[Knob, Want]:
    """Reserve podqos's own requests, or its pods would bear the pressure that others are spared."""
    if node.cgroup_version == 1 or not node.reserves or cgroup in node.foreign_reservations:
        return {}
    return {node.protection: Want(in_pages(_request(container)))}


def _request(container: ContainerDecision) -> int:
    return ceil_units(container.resources.requests.get("memory", 0))


def _protect_ancestors(node: NodeState, wanted: Wanted, sums: Counter[str]) -> None:
    """Give each cgroup above the containers its sum, and the host's daemons their share."""
    knob, tree = node.protection, node.tree
    # Otherwise all the pressure that pods are spared would fall on the kubelet and the runtime.
    holders = {"system.slice", *(each for daemon in node.daemons for each in (daemon, *ancestors(daemon)))}
    host = [cgroup for cgroup in tree.host if cgroup in holders]
    share = max(node.machine.memory - node.huge_pages - node.allocatable_memory, 0)
    wanted.reserved_bytes = wanted.protected_bytes = sums[tree.root]
    if knob == "min":
        headroom = node.machine.memory * HEADROOM_PERCENT // 100 + share * max(len(host) - 1, 0)
        wanted.protected_bytes = min(wanted.reserved_bytes, max(node.allocatable_memory - headroom, 0))
        # At kubepods' own limit the kernel ignores its protection and honours its children's in full. Further down,
        # it shares a parent's protection among children that claim more.
        for child in sums.keys() & tree.children[tree.root]:
            sums[child] = sums[child] * wanted.protected_bytes // max(wanted.reserved_bytes, 1)
    for cgroup in (tree.root, *ancestors(tree.root)):
        sums[cgroup] = wanted.protected_bytes
    for cgroup in host:
        wanted.add(cgroup, knob, Want(in_pages(share), "at least", host=True))
        sums.update(dict.fromkeys(ancestors(cgroup), share))
    for cgroup, total in sums.items():
        wanted.add(cgroup, knob, Want(in_pages(total), "at least"))


def assign_cpus(node: NodeState) -> tuple[Pins, dict[str, str]]:
    """A pin lasts through its container's restarts, and for as long as a pod that we know nothing of has a cgroup."""
    counts, asks = {}, {}
    for uid, pod in node.pods.items():
        for name, container in pod.due.containers.items() if pod.managed else ():
            if not container.cpus.pin or node.is_pinned_by_others(pod.cgroups.get(name, "")):
                continue
            if name in pod.cgroups or name not in pod.due.ended:
                counts[f"{uid}/{name}"] = container.cpus.count
                if name in pod.cgroups:
                    asks[f"{uid}/{name}"] = container.cpus.count
    reserved = node.reserved_cpus.union(*node.foreign_cpus.values())
    unknown = node.tree.pods.keys() - node.pods.keys()
    kept = {
        key: cpus
        for key, cpus in node.pins.items()
        if key.partition("/")[0] in unknown or (counts.get(key) == len(cpus) and cpus <= node.usable_cpus - reserved)
    }
    requested = sum(pod.due.cpu_request for pod in node.pods.values() if len(pod.due.ended) < len(pod.due.containers))
    return allocate(node.machine.topology, node.usable_cpus, reserved, kept, dict(sorted(asks.items())), requested)


def _cpusets(node: NodeState, wanted: Wanted) -> None:
    tree = node.tree
    shared = node.machine.topology.online - wanted.exclusive
    below: dict[str, CpuSet] = {}  # the pinned CPUs at or under a cgroup
    pinned = set(node.foreign_cpus)

    def confine(container: str, want: Want) -> None:
        """With crun's child cgroup: v1 narrows no set below a child's, and NRI gives the child one of its own."""
        for cgroup in {container, tree.inner.get(container, container)}:
            wanted.add(cgroup, "cpus", want)

    for key, cpus in wanted.pins.items():
        uid, _, name = key.partition("/")
        path = tree.pods[uid].path
        if uid not in node.pods:
            pinned.add(path)  # we cannot tell its containers apart, so they stay as they are
        elif cgroup := node.pods[uid].cgroups.get(name):
            confine(cgroup, Want(format_cpus(cpus)))
            pinned.add(cgroup)
        for each in (path, *ancestors(path)):
            below[each] = below.get(each, frozenset()) | cpus
    keep_off = Want(format_cpus(shared), "within")
    todo = list(tree.children[tree.root])
    while todo:
        cgroup = todo.pop()
        if cgroup in pinned:
            continue
        if node.cgroup_version == 1:
            # A new v1 cgroup copies its parent's set for good, so only the leaves are narrowed.
            todo += tree.children.get(cgroup, ())
            if cgroup not in tree.children:
                confine(cgroup, keep_off)
        elif cgroup in below:
            todo += tree.children[cgroup]
            wanted.add(cgroup, "cpus", Want(format_cpus(shared | below[cgroup]), "within"))
        else:  # as high up as possible, so that new pods and containers inherit it from their start
            wanted.add(cgroup, "cpus", keep_off)


def _fence(node: NodeState, wanted: Wanted) -> None:
    online = node.machine.topology.online
    allowed = online - wanted.exclusive
    # A list that names CPUs which the node lacks was written for other machines, and could leave the host too few.
    if node.rules.host_fence == "reserved" and node.rules.reserved_cpus and node.rules.reserved_cpus <= online:
        allowed &= node.rules.reserved_cpus
    if node.rules.host_fence != "off" and allowed != online:
        want = Want(format_cpus(allowed), "within", host=True)
        for cgroup in [*node.tree.host, HOST_CPUSET] if node.cgroup_version == 1 else node.tree.host:
            wanted.add(cgroup, "cpus", want)
