"""One pass: read the node, work out the wanted state, apply it."""

import threading
import time

from msgspec import Struct

from webhook.core.policy import Enforcement
from webhook.enforcer.announced import adopt
from webhook.enforcer.backoff import Backoff
from webhook.enforcer.cgroups import MAX, Knob, open_cgroups
from webhook.enforcer.host import Machine, Paths, read_machine
from webhook.enforcer.host_cpuset import HostCpuset
from webhook.enforcer.journal import Journal, Stored
from webhook.enforcer.reader import Inputs, NodeReader
from webhook.enforcer.reconcile import Reconciler, Result
from webhook.enforcer.systemd import Systemd
from webhook.enforcer.tree import HOST_CPUSET, ancestors, scan, with_a_cgroup
from webhook.enforcer.wanted import NodeState, Wanted, wanted_state

_OWNS_SWAP = "the kubelet's LimitedSwap also sets swap; podqos's figure wins, except where swap.mode is unmanaged"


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
        self.reader = NodeReader(paths, self.cgroups, self.journal)
        self._observe = observe
        self._systemd = Systemd(paths.bus)
        self._host_cpuset = HostCpuset(self.cgroups.cpuset, paths.proc) if self.cgroups.version == 1 else None

    def plan(self, inputs: Inputs, new: dict[str, Stored] | None = None) -> Plan:
        """Call it with `lock` held. CPUs are assigned here, so the loop and NRI cannot give one twice."""
        problems: list[str] = []
        node, admitted = self.reader.read(inputs, new or {}, problems)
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
        limited = self.reader.config.limited_swap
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
