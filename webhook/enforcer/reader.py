"""Gathers all that the wanted state depends on, from the node and the cluster. It writes nothing."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from webhook.core.cpuset import parse_cpus
from webhook.core.decide import Cluster
from webhook.core.defaulting import DEFAULT_VERSION, is_hugepages, parse_version
from webhook.core.nodes import NodeIndex, NodeInfo
from webhook.core.objects import Node
from webhook.core.policy import Policy
from webhook.core.quantity import ceil_units, parse_milli
from webhook.enforcer import kubelet
from webhook.enforcer.announced import expect
from webhook.enforcer.cgroups import Cgroups, as_number
from webhook.enforcer.host import Machine, Paths, read_machine
from webhook.enforcer.journal import Journal, Stored
from webhook.enforcer.pods import Due, NodePod, decide_due, locate, owner
from webhook.enforcer.tree import Tree, scan
from webhook.enforcer.wanted import NodeState, Placed


class Inputs(Struct, frozen=True):
    """What does not come from the node itself."""

    policy: Policy
    node: Node
    pods: dict[str, NodePod]  # by their key
    own_namespace: str | None = None


class NodeReader:
    def __init__(self, paths: Paths, cgroups: Cgroups, journal: Journal) -> None:
        self.cpu_manager = kubelet.StateFile(
            paths.kubelet / "cpu_manager_state", kubelet.parse_cpu_manager_state, optional=False
        )
        self._allocations = kubelet.StateFile(
            paths.kubelet / "allocated_pods_state", kubelet.parse_allocations, optional=True
        )
        self._config = kubelet.StateFile(paths.kubelet / "config.yaml", kubelet.parse_config, optional=True)
        self._paths = paths
        self._cgroups = cgroups
        self._journal = journal
        self._machine: Machine | None = None
        self._context: object = None
        self._due: dict[str, tuple[object, Due]] = {}

    @property
    def config(self) -> kubelet.Config:
        """The kubelet's, as of the last read."""
        return self._config.value or kubelet.Config()

    def read(self, inputs: Inputs, new: dict[str, Stored], problems: list[str]) -> tuple[NodeState, set[str]]:
        """Also returns the pods that have been seen with a decision."""
        machine = self._machine = read_machine(self._paths, self._machine)
        tree, names = scan(self._cgroups), kubelet.read_links(self._paths.links)
        expect(self._journal.record.stored, new, tree, names)
        for file in (self.cpu_manager, self._allocations, self._config):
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
            )
            for uid, due in known.items()
        }
        managed = [cgroup for pod in pods.values() if pod.managed for cgroup in pod.cgroups.values()]
        capacity, allocatable = inputs.node.status.capacity, inputs.node.status.allocatable
        host_cpus = ceil_units(parse_milli(capacity.get("cpu")) - parse_milli(allocatable.get("cpu")))
        usable = machine.topology.online
        with suppress(OSError):
            usable = parse_cpus(self._cgroups.effective_cpus(tree.root))
        v2 = self._cgroups.version == 2
        node = NodeState(
            cgroup_version=self._cgroups.version,
            machine=machine,
            rules=rules,
            allocatable_memory=ceil_units(parse_milli(allocatable.get("memory"))) or machine.memory,
            huge_pages=sum(ceil_units(parse_milli(raw)) for key, raw in capacity.items() if is_hugepages(key)),
            reserved_cpus=(rules.reserved_cpus or frozenset()) | self.config.reserved_cpus or host_cpus,
            usable_cpus=usable,
            cpu_manager=self.cpu_manager.value,
            tree=tree,
            pods=pods,
            pins=self._journal.pins,
            held_reservations={
                pod.path: as_number(entry.ours[-1])
                for uid, pod in tree.pods.items()
                if uid not in pods
                for knob, entry in list(self._journal.record.values.get(pod.path, {}).items())
                if knob != "cpus"
            },
            foreign_reservations=set(self._reserved_by_others(managed, tree)) if v2 else set(),
            unlimited=set() if v2 else set(self._without_limit(managed)),
        )
        return node, admitted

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

    def _reserved_by_others(self, containers: list[str], tree: Tree) -> Iterable[str]:
        """A kubelet with MemoryQoS has set these before we ever see them."""
        values = self._journal.record.values
        ours = {
            tree.pods[each.uid].containers.get(key)
            for key, each in self._journal.record.stored.items()
            if each.uid in tree.pods and each.values.keys() & {"low", "min"}
        }
        for cgroup in containers:
            entries = values.get(cgroup, ())
            if "low" not in entries and "min" not in entries and cgroup not in ours:
                inner = tree.inner.get(cgroup, cgroup)
                with suppress(OSError):
                    if self._cgroups.read(inner, "low") != "0" or self._cgroups.read(inner, "min") != "0":
                        yield cgroup

    def _without_limit(self, containers: list[str]) -> Iterable[str]:
        for cgroup in containers:
            with suppress(OSError):
                if self._cgroups.memory_limit(cgroup) is None:
                    yield cgroup
