"""Gathers all that the wanted state depends on, from the node and the cluster. It writes nothing."""

import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from webhook.core.cpuset import CpuSet, format_cpus, parse_cpus
from webhook.core.decide import Cluster
from webhook.core.defaulting import DEFAULT_VERSION, is_hugepages, parse_version
from webhook.core.nodes import NodeIndex, NodeInfo
from webhook.core.objects import Node
from webhook.core.policy import NodeRules, Policy
from webhook.core.quantity import ceil_units, parse_milli
from webhook.enforcer import kubelet
from webhook.enforcer.allocation import lowest_cpus
from webhook.enforcer.cgroups import Cgroups, as_number
from webhook.enforcer.daemons import Daemons, find_daemons
from webhook.enforcer.host import Machine, Paths, Topology, read_machine
from webhook.enforcer.journal import Journal
from webhook.enforcer.kubelet_config import Config, ConfigReader
from webhook.enforcer.others import Others
from webhook.enforcer.pods import Due, NodePod, decide_due, locate, owner
from webhook.enforcer.tree import Tree, scan
from webhook.enforcer.wanted import NodeState, Placed

DAEMONS_SECONDS = 60  # between searches for the kubelet and the runtime, unless the kubelet has ended


class Inputs(Struct, frozen=True):
    """What does not come from the node itself."""

    policy: Policy
    node: Node
    pods: dict[str, NodePod]  # by their key
    own_namespace: str | None = None
    nri: bool = False  # the runtime announces its updates


class NodeReader:
    def __init__(self, paths: Paths, cgroups: Cgroups, journal: Journal) -> None:
        self.cpu_manager = kubelet.StateFile(
            paths.kubelet / "cpu_manager_state", kubelet.parse_cpu_manager_state, optional=False
        )
        self._allocations = kubelet.StateFile(
            paths.kubelet / "allocated_pods_state", kubelet.parse_allocations, optional=True
        )
        self._actuated = kubelet.StateFile(
            paths.kubelet / "actuated_pods_state", kubelet.parse_allocations, optional=True
        )
        self.config = Config()  # the kubelet's, as of the last read
        self.starting: dict[str, kubelet.ContainerName] = {}  # by id; NRI names a container before the kubelet does
        self._config_reader = ConfigReader(paths)
        self._daemons = Daemons()
        self._daemons_basis: object = None
        self._paths = paths
        self._cgroups = cgroups
        self._journal = journal
        self._machine: Machine | None = None
        self._context: object = None
        self._due: dict[str, tuple[object, Due]] = {}

    def read(self, inputs: Inputs, problems: list[str]) -> tuple[NodeState, set[str]]:
        """Return the node's state, and the pods that have been seen with a decision."""
        machine = self._machine = read_machine(self._paths, self._machine)
        tree = scan(self._cgroups)
        names = self._names(tree)
        self._journal.adopt_stored(tree)
        self._find_daemons(tree)
        self.config = self._config_reader.read(self._daemons.kubelet_arguments)
        problems += self.config.errors
        for file in (self.cpu_manager, self._allocations):
            file.refresh()
            problems += filter(None, [file.error])
        rules = inputs.policy.for_node(inputs.node.metadata.labels or {})
        known = self._decide(inputs, machine, tree, names, problems)
        admitted = {uid for uid, due in known.items() if due.carries_decision}
        admitted |= self._journal.record.admitted & tree.pods.keys()
        pods = {
            uid: Placed(
                due,
                locate(due, tree.pods[uid], names),
                not due.decision.skipped and (rules.enforcement == "all" or uid in admitted),
                due.pod.is_part_of_podqos(inputs.own_namespace),
            )
            for uid, due in known.items()
        }
        managed = [cgroup for pod in pods.values() if pod.managed for cgroup in pod.cgroups.values()]
        own = [cgroup for pod in pods.values() if pod.own for cgroup in pod.cgroups.values()]
        capacity, allocatable = inputs.node.status.capacity, inputs.node.status.allocatable
        host_cpus = ceil_units(parse_milli(capacity.get("cpu")) - parse_milli(allocatable.get("cpu")))
        usable = machine.topology.online
        with suppress(OSError):
            usable = parse_cpus(self._cgroups.effective_cpus(tree.root))
        v2 = self._cgroups.version == 2
        others = Others(self._cgroups, self._journal, tree)
        node = NodeState(
            cgroup_version=self._cgroups.version,
            machine=machine,
            rules=rules,
            reserves=inputs.policy.defaults.reservation is not None,
            allocatable_memory=ceil_units(parse_milli(allocatable.get("memory"))) or machine.memory,
            huge_pages=sum(ceil_units(parse_milli(raw)) for key, raw in capacity.items() if is_hugepages(key)),
            reserved_cpus=self._reserved_cpus(rules, machine.topology, host_cpus, problems),
            usable_cpus=usable,
            cpu_manager=self.cpu_manager.value,
            tree=tree,
            pods=pods,
            pins=self._journal.pins,
            held_reservations={
                pod.path: as_number(entry.ours[-1])
                for uid, pod in tree.pods.items()
                if uid not in pods
                for knob, entry in self._journal.record.values.get(pod.path, {}).items()
                if knob != "cpus" and not entry.released
            },
            foreign_reservations=others.reservations([*managed, *own]) if v2 else set(),
            foreign_swap=others.swap(managed) if v2 else {},
            foreign_cpus=others.cpus(usable) if self._may_pin(pods) else {},
            daemons=self._daemons.cgroups,
            unlimited=set() if v2 else set(self._without_limit(managed)),
        )
        return node, admitted

    def resizes(self, node: NodeState) -> dict[str, object]:
        """Return the new resources, by cgroup, of containers whose resize the kubelet has admitted but not applied."""
        self._actuated.refresh()
        found: dict[str, object] = {}
        for uid, applied in (self._actuated.value or {}).items():
            admitted = (self._allocations.value or {}).get(uid)
            if admitted is None or uid not in node.pods:
                continue
            for name, cgroup in node.pods[uid].cgroups.items():
                old, new = (applied.containers or {}).get(name), (admitted.containers or {}).get(name)
                if old and new and old != new and kubelet.amounts(old) != kubelet.amounts(new):
                    found[cgroup] = new
        return found

    def _names(self, tree: Tree) -> dict[str, kubelet.ContainerName]:
        links = kubelet.read_links(self._paths.links)
        if self.starting:
            running = {key for pod in tree.pods.values() for key in pod.containers}
            self.starting = {key: name for key, name in self.starting.items() if key in running and key not in links}
        return self.starting | links

    def _find_daemons(self, tree: Tree) -> None:
        pid = self._daemons.kubelet_pid
        ended = pid is not None and not (self._paths.proc / pid).exists()
        basis = tree.root, tree.host, time.monotonic() // DAEMONS_SECONDS
        if basis == self._daemons_basis and not ended:
            return
        found = find_daemons(self._cgroups.memory, tree.root, self._paths.proc)
        if pid is None or found.kubelet_pid:  # while the kubelet restarts, what it was last started with still holds
            self._daemons, self._daemons_basis = found, basis

    def _reserved_cpus(self, rules: NodeRules, topology: Topology, host_cpus: int, problems: list[str]) -> CpuSet:
        """Return the CPUs that the policy and the kubelet name. Failing those, as many of the lowest."""
        named = rules.reserved_cpus or frozenset()
        reserved = (named | self.config.reserved_cpus) & topology.online
        if missing := named - topology.online:
            reserved |= lowest_cpus(topology, max(len(missing), host_cpus))
            problems.append(
                f"the policy's reservedCpus names CPUs {format_cpus(missing)}, but the node has only "
                f"{format_cpus(topology.online)}; {format_cpus(reserved)} are reserved instead"
            )
        return reserved or lowest_cpus(topology, max(host_cpus, 1))

    def _may_pin(self, pods: dict[str, Placed]) -> bool:
        if self.cpu_manager.value is None or self.cpu_manager.value.static:
            return False
        asks = (each.cpus.pin for pod in pods.values() if pod.managed for each in pod.due.containers.values())
        return bool(self._journal.record.pins) or any(asks)

    def _decide(
        self, inputs: Inputs, machine: Machine, tree: Tree, names: dict[str, kubelet.ContainerName], problems: list[str]
    ) -> dict[str, Due]:
        """Only what has changed is decided again. A pod deleted by force keeps its figures while it still runs."""
        meta = inputs.node.metadata
        version = DEFAULT_VERSION
        with suppress(ValueError):
            version = parse_version(inputs.node.status.node_info.kubelet_version)
        info = NodeInfo(meta.name or "", machine.shape, meta.labels or {}, described=True)
        cluster = Cluster(version, NodeIndex([info]), own_namespace=inputs.own_namespace)
        earlier, self._due = self._due, {}
        fresh = self._context != (context := (inputs.policy, info, version))
        self._context = context
        for uid, cgroup in tree.pods.items():
            basis, due = earlier.get(uid, (None, None))
            pod = owner(uid, cgroup, inputs.pods, names) or (due.pod if due else None)
            if pod is None:
                continue
            allocated = (self._allocations.value or {}).get(uid) or kubelet.Allocation()
            try:
                if due is None or fresh or pod is not due.pod or allocated != basis:
                    due = decide_due(pod, allocated, inputs.policy, cluster)
                self._due[uid] = allocated, due
            except ValueError:
                problems.append("a pod's resources cannot be read, so it is left as it is")
        return {uid: due for uid, (_, due) in self._due.items()}

    def _without_limit(self, containers: list[str]) -> Iterable[str]:
        for cgroup in containers:
            with suppress(OSError):
                if self._cgroups.memory_limit(cgroup) is None:
                    yield cgroup
