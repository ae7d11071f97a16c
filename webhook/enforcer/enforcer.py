"""One pass: read the node, work out the wanted state, apply it."""

import threading
import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from webhook.core.cpuset import parse_cpus
from webhook.core.decide import Cluster
from webhook.core.defaulting import DEFAULT_VERSION, is_hugepages, parse_version
from webhook.core.nodes import NodeIndex, NodeInfo
from webhook.core.objects import Node
from webhook.core.policy import Enforcement, Policy
from webhook.core.quantity import ceil_units, parse_milli
from webhook.enforcer import kubelet
from webhook.enforcer.announced import adopt, expect
from webhook.enforcer.backoff import Backoff
from webhook.enforcer.cgroups import MAX, Knob, as_number, open_cgroups
from webhook.enforcer.host import Machine, Paths, read_machine
from webhook.enforcer.host_cpuset import HostCpuset
from webhook.enforcer.journal import Journal, Stored
from webhook.enforcer.pods import Due, NodePod, decide_due, locate, owner
from webhook.enforcer.reconcile import Reconciler, Result
from webhook.enforcer.systemd import Systemd
from webhook.enforcer.tree import HOST_CPUSET, Tree, ancestors, scan, with_a_cgroup
from webhook.enforcer.wanted import NodeState, Placed, Wanted, wanted_state

_OWNS_SWAP = "the kubelet's LimitedSwap also sets swap; podqos's figure wins, except where swap.mode is unmanaged"


class Inputs(Struct, frozen=True):
    """What does not come from the node itself."""

    policy: Policy
    node: Node
    pods: dict[str, NodePod]  # by their key
    own_namespace: str | None = None


class Plan(Struct):
    mode: Enforcement
    node: NodeState
    wanted: Wanted
    problems: list[str]

    @property
    def acting(self) -> bool:
        return self.mode in ("admitted", "all") and bool(self.node.tree.root)


class Pass(Struct):
    node_name: str
    mode: Enforcement
    policy_hash: str
    node: NodeState
    wanted: Wanted
    result: Result
    problems: list[str]  # about the node as a whole
    notes: list[str]
    strays: set[str]  # ids of containers that run outside their pod's cgroup
    journal_entries: int
    nri: bool = False


class Enforcer:
    def __init__(self, paths: Paths, *, observe: bool = False) -> None:
        self.paths = paths
        self.cgroups = open_cgroups(paths.cgroups)
        self.journal = Journal(paths.state)
        self.backoff = Backoff()
        self.lock = threading.Lock()
        self.cpu_manager = kubelet.StateFile(
            paths.kubelet / "cpu_manager_state", kubelet.parse_cpu_manager_state, optional=False
        )
        self.allocations = kubelet.StateFile(
            paths.kubelet / "allocated_pods_state", kubelet.parse_allocations, optional=True
        )
        self.config = kubelet.StateFile(paths.kubelet / "config.yaml", kubelet.parse_config, optional=True)
        self._observe = observe
        self._systemd = Systemd(paths.bus)
        self._host_cpuset = HostCpuset(self.cgroups.cpuset, paths.proc) if self.cgroups.version == 1 else None
        self._machine: Machine | None = None
        self._context: object = None
        self._due: dict[str, tuple[object, Due]] = {}

    def plan(self, inputs: Inputs, new: dict[str, Stored] | None = None) -> Plan:
        """Call it with `lock` held. CPUs are assigned here, so the loop and NRI cannot give one twice."""
        problems: list[str] = []
        node, admitted = self._read_node(inputs, new or {}, problems)
        mode = "observe" if self._observe or not self.journal.loaded else node.rules.enforcement or "admitted"
        plan = Plan(mode, node, Wanted() if mode == "restore" else wanted_state(node), problems)
        if mode == "restore":
            self.journal.update({}, set())
        elif plan.acting:
            self.journal.update(plan.wanted.pins, admitted)
        return plan

    def run_pass(self, inputs: Inputs) -> Pass:
        problems = []
        with self.lock:  # and not while writing: systemd can take longer than the runtime waits for NRI
            if not self.journal.loaded or self._observe:  # an observer follows the enforcer that owns the journal
                try:
                    self.journal.load()
                except ValueError as error:
                    problems.append(str(error))
            plan = self.plan(inputs)
            mode, node, wanted = plan.mode, plan.node, plan.wanted
            if mode != "observe":
                adopt(self.journal, node.tree, wanted)
        problems += plan.problems
        reconciler = self._reconciler(node.machine)
        if mode == "observe":
            reconciler.observe(wanted.values)
        elif mode == "restore":
            problems += self._enforce(reconciler, wanted, None)
        elif node.tree.root:
            problems += self._enforce(reconciler, wanted, node)
        else:
            problems.append(f"found no kubepods cgroup under {self.paths.cgroups}")
        name, notes = inputs.node.metadata.name or "", [_OWNS_SWAP] if self._overrides_kubelet(wanted) else []
        strays, entries = self._strays(node), self.journal.entries
        return Pass(name, mode, inputs.policy.hash, node, wanted, reconciler.result, problems, notes, strays, entries)

    def _strays(self, node: NodeState) -> set[str]:
        """The status alone is no proof: it still says running for a while after a pod has been stopped."""
        empty = (pod for uid, pod in node.pods.items() if pod.managed and not node.tree.pods[uid].containers)
        ids = {status.id for pod in empty for status in pod.due.pod.statuses.values() if status.state.running}
        return with_a_cgroup(self.cgroups, ids - {""})

    def _overrides_kubelet(self, wanted: Wanted) -> bool:
        """Its configuration is not always where we look, but a figure on a container can only be the kubelet's."""
        limited = bool(self.config.value and self.config.value.limited_swap)
        values = self.journal.record.values
        return any(
            limited
            or (cgroup in values and "swap" in values[cgroup] and values[cgroup]["swap"].original not in ("0", MAX))
            for cgroup, knobs in wanted.values.items()
            if "swap" in knobs
        )

    def restore(self) -> tuple[Result, list[str]]:
        """Needs neither a policy nor the API server."""
        self.journal.load()
        self.journal.update({}, set())
        adopt(self.journal, scan(self.cgroups), Wanted())
        reconciler = self._reconciler(read_machine(self.paths))
        problems = self._enforce(reconciler, Wanted(), None)
        return reconciler.result, problems

    def _reconciler(self, machine: Machine) -> Reconciler:
        online = machine.topology.online
        return Reconciler(self.cgroups, self._systemd, self.journal, self.backoff, online, time.monotonic())

    def _enforce(self, reconciler: Reconciler, wanted: Wanted, node: NodeState | None) -> list[str]:
        """With no `node`, nothing is held back: everything is restored."""
        strangers = {uid: pod.path for uid, pod in node.tree.pods.items() if uid not in node.pods} if node else {}
        unknown = set(strangers.values())
        pinned_unknown = {strangers[uid] for key in wanted.pins if (uid := key.partition("/")[0]) in strangers}
        cpus_unknown = node is not None and node.cpu_manager is None

        def held(cgroup: str, knob: Knob) -> bool:
            pods = pinned_unknown if knob == "cpus" else unknown
            return (knob == "cpus" and cpus_unknown) or not pods.isdisjoint((cgroup, *ancestors(cgroup)))

        problems = []
        fenced = HOST_CPUSET in wanted.values
        try:
            if self._host_cpuset and fenced:
                self._host_cpuset.create()
        except OSError as error:
            problems.append(f"cannot make a cpuset for host daemons: {error.strerror}")
        try:
            reconciler.enforce(wanted.values, held)
        except OSError as error:
            return [*problems, f"cannot write {self.journal.path}, so nothing is changed: {error.strerror}"]
        try:
            if self._host_cpuset and not problems and not cpus_unknown:
                self._host_cpuset.gather() if fenced else self._host_cpuset.remove()
        except OSError as error:
            problems.append(f"cannot move host daemons between cpusets: {error.strerror}")
        return [*problems, *filter(None, [reconciler.result.systemd_error])]

    def _read_node(self, inputs: Inputs, new: dict[str, Stored], problems: list[str]) -> tuple[NodeState, set[str]]:
        """Also returns the pods that have been seen with a decision."""
        machine = self._machine = read_machine(self.paths, self._machine)
        tree, names = scan(self.cgroups), kubelet.read_links(self.paths.links)
        expect(self.journal.record.stored, new, tree, names)
        for file in (self.cpu_manager, self.allocations, self.config):
            file.refresh()
            problems += filter(None, [file.error])
        config = self.config.value or kubelet.Config()
        rules = inputs.policy.for_node(inputs.node.metadata.labels or {})
        known = self._decide(inputs, machine, tree, names, problems)
        admitted = {uid for uid, due in known.items() if due.carries_decision}
        admitted |= self.journal.record.admitted & tree.pods.keys()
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
            usable = parse_cpus(self.cgroups.effective_cpus(tree.root))
        v2 = self.cgroups.version == 2
        node = NodeState(
            cgroup_version=self.cgroups.version,
            machine=machine,
            rules=rules,
            allocatable_memory=ceil_units(parse_milli(allocatable.get("memory"))) or machine.memory,
            huge_pages=sum(ceil_units(parse_milli(raw)) for key, raw in capacity.items() if is_hugepages(key)),
            reserved_cpus=(rules.reserved_cpus or frozenset()) | config.reserved_cpus or host_cpus,
            usable_cpus=usable,
            cpu_manager=self.cpu_manager.value,
            tree=tree,
            pods=pods,
            pins=self.journal.pins,
            held_reservations={
                pod.path: as_number(entry.ours[-1])
                for uid, pod in tree.pods.items()
                if uid not in pods
                for knob, entry in list(self.journal.record.values.get(pod.path, {}).items())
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
            allocated = (self.allocations.value or {}).get(uid) or kubelet.Allocation()
            try:
                if due is None or fresh or pod is not due.pod or allocated != basis:
                    due = decide_due(pod, allocated, inputs.policy, cluster)
                self._due[uid] = allocated, due
            except ValueError:
                problems.append("a pod's resources cannot be read, so it is left as it is")
        return {uid: due for uid, (_, due) in self._due.items()}

    def _reserved_by_others(self, containers: list[str], tree: Tree) -> Iterable[str]:
        """A kubelet with MemoryQoS has set these before we ever see them."""
        values = self.journal.record.values
        ours = {
            tree.pods[each.uid].containers.get(key)
            for key, each in self.journal.record.stored.items()
            if each.uid in tree.pods and each.values.keys() & {"low", "min"}
        }
        for cgroup in containers:
            entries = values.get(cgroup, ())
            if "low" not in entries and "min" not in entries and cgroup not in ours:
                inner = tree.inner.get(cgroup, cgroup)
                with suppress(OSError):
                    if self.cgroups.read(inner, "low") != "0" or self.cgroups.read(inner, "min") != "0":
                        yield cgroup

    def _without_limit(self, containers: list[str]) -> Iterable[str]:
        for cgroup in containers:
            with suppress(OSError):
                if self.cgroups.memory_limit(cgroup) is None:
                    yield cgroup
