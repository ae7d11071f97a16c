"""One pass: read the node, work out the wanted state, write the files, then tell systemd."""

import threading
import time

from msgspec import Struct

from webhook.core.cpuset import CpuSet
from webhook.core.policy import Enforcement
from webhook.enforcer.affinities import Affinities
from webhook.enforcer.backoff import Backoff, Key
from webhook.enforcer.cgroups import Knob, open_cgroups
from webhook.enforcer.drop_ins import DropIns
from webhook.enforcer.host import Paths, read_machine
from webhook.enforcer.host_cpuset import HostCpuset
from webhook.enforcer.journal import Journal
from webhook.enforcer.notes import Notes, node_notes
from webhook.enforcer.own_pods import shield
from webhook.enforcer.pauses import Pauses
from webhook.enforcer.reader import Inputs, NodeReader
from webhook.enforcer.reconcile import Reconciler, Result
from webhook.enforcer.systemd import Systemd, unit_of
from webhook.enforcer.tree import HOST_CPUSET, ancestors, scan, with_a_cgroup
from webhook.enforcer.units import Units
from webhook.enforcer.wanted import NodeState, Wanted, wanted_state


class Plan(Struct):
    mode: Enforcement
    node: NodeState
    wanted: Wanted
    problems: list[str]
    notes: Notes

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
    notes: Notes
    strays: set[str]  # ids of containers that run outside their pod's cgroup
    journal_entries: int
    released: list[Key]  # files to which systemd or the runtime may bring an old value of ours back
    nri: bool = False


class Enforcer:
    def __init__(self, paths: Paths, *, observe: bool = False) -> None:
        self.paths = paths
        self.cgroups = open_cgroups(paths.cgroups)
        self.journal = Journal(paths.state)
        self.backoff = Backoff()
        self.lock = threading.Lock()  # over the journal and the files, which the loop and the NRI plugin both write
        self.reader = NodeReader(paths, self.cgroups, self.journal)
        self.pauses = Pauses(self.cgroups, self.journal, self.lock)
        self._observe = observe
        self._systemd = Systemd(paths.bus)
        self._affinities = Affinities(self.cgroups)
        self._drop_ins = DropIns(paths.drop_ins)
        self._host_cpuset = HostCpuset(self.cgroups.cpuset, paths.proc) if self.cgroups.version == 1 else None
        self._result = Result()  # since the loop's last pass

    def plan(self, inputs: Inputs) -> Plan:
        """Work out the wanted state. Call it with `lock` held, so that the loop and NRI cannot give a CPU twice."""
        problems: list[str] = []
        node, admitted = self.reader.read(inputs, problems)
        mode = "observe" if self._observe or not self.journal.loaded else node.rules.enforcement or "admitted"
        wanted = Wanted() if mode == "restore" else wanted_state(node)
        plan = Plan(mode, node, wanted, problems, node_notes(node, wanted, self.reader.config))
        if mode == "restore":
            self.journal.update({}, set())
        elif plan.acting:
            self.journal.update(wanted.pins, admitted)
        return plan

    def write_files(self, plan: Plan) -> bool:
        """Bring the cgroup files into line with a plan, and say whether systemd may follow. Hold `lock`."""
        online = plan.node.machine.topology.online
        if plan.mode == "observe":
            reconciler = self._reconciler(online)
            reconciler.observe(plan.wanted.values)
            self._result = reconciler.result
            return False
        if plan.mode == "restore":
            return self._enforce(Wanted(), None, online, plan.problems, plan.notes)
        if not plan.acting:
            plan.problems.append(f"found no kubepods cgroup under {self.paths.cgroups}")
            return False
        try:
            shield(plan.node, self.cgroups, self.paths.proc)
        except OSError as error:
            cause = f"the enforcer needs the capability SYS_RESOURCE ({error.strerror})"
            plan.notes["OwnPodsExposed"] = f"podqos's own pods may be killed before others: {cause}"
        return self._enforce(plan.wanted, plan.node, online, plan.problems, plan.notes)

    def run_pass(self, inputs: Inputs) -> Pass:
        problems = []
        with self.lock:
            if not self.journal.loaded or self._observe:  # an observer follows the enforcer that owns the journal
                try:
                    self.journal.load()
                except ValueError as error:
                    problems.append(str(error))
            plan = self.plan(inputs)
            written = self.write_files(plan)
            if not self._observe:
                self.pauses.follow(self.reader.resizes(plan.node) if plan.acting and not inputs.nri else {})
            result, self._result = self._result, Result()
        if written and (failure := self._tell_systemd(result, restoring=plan.mode == "restore")):
            plan.notes["SystemdUnavailable"] = (
                f"values are written to files, and repaired if systemd undoes them: {failure}"
            )
        with self.lock:
            entries, values = self.journal.entries, self.journal.record.values
            released = [(cgroup, knob) for cgroup in values for knob, entry in values[cgroup].items() if entry.released]
        return Pass(
            node_name=inputs.node.metadata.name or "",
            mode=plan.mode,
            policy_hash=inputs.policy.hash,
            node=plan.node,
            wanted=plan.wanted,
            result=result,
            problems=problems + plan.problems,
            notes=plan.notes,
            strays=self._strays(plan.node),
            journal_entries=entries,
            released=released,
        )

    def restore(self) -> tuple[Result, list[str]]:
        """Put every original back. It needs neither a policy nor the API server."""
        problems: list[str] = []
        self.journal.load()
        self.journal.update({}, set())
        self.pauses.follow({})
        self.journal.adopt_stored(scan(self.cgroups))
        written = self._enforce(Wanted(), None, read_machine(self.paths).topology.online, problems, {})
        result, self._result = self._result, Result()
        if written:
            self._tell_systemd(result, restoring=True)
        return result, problems

    def _strays(self, node: NodeState) -> set[str]:
        """The status alone is no proof: it still says running for a while after a pod has been stopped."""
        empty = (pod for uid, pod in node.pods.items() if pod.managed and not node.tree.pods[uid].containers)
        ids = {status.id for pod in empty for status in pod.due.pod.statuses.values() if status.state.running}
        return with_a_cgroup(self.cgroups, ids - {""})

    def _reconciler(self, online: CpuSet) -> Reconciler:
        return Reconciler(self.cgroups, self.journal, self.backoff, online, time.monotonic())

    def _tell_systemd(self, result: Result, *, restoring: bool) -> str | None:
        if self.cgroups.version == 1:
            return None
        units = Units(self.cgroups, self._systemd, self._drop_ins, self.journal, self.lock)
        return units.tell(result, restoring=restoring)

    def _enforce(
        self, wanted: Wanted, node: NodeState | None, online: CpuSet, problems: list[str], notes: Notes
    ) -> bool:
        """Write the files, and say whether the journal allowed it. With no `node`, everything is restored."""
        strangers = {uid: pod.path for uid, pod in node.tree.pods.items() if uid not in node.pods} if node else {}
        unknown = set(strangers.values())
        pinned_unknown = {strangers[uid] for key in wanted.pins if (uid := key.partition("/")[0]) in strangers}
        cpus_unknown = node is not None and node.cpu_manager is None

        def held(cgroup: str, knob: Knob) -> bool:
            pods = pinned_unknown if knob == "cpus" else unknown
            return (knob == "cpus" and cpus_unknown) or not pods.isdisjoint((cgroup, *ancestors(cgroup)))

        fenced, may_move_daemons = HOST_CPUSET in wanted.values, not cpus_unknown
        try:
            if self._host_cpuset and fenced:
                self._host_cpuset.create()
        except OSError as error:
            problems.append(f"cannot make a cpuset for host daemons: {error.strerror}")
            may_move_daemons = False
        reconciler = self._reconciler(online)
        reconciler.result.writes, reconciler.result.repaired = self._result.writes, self._result.repaired
        self._result = reconciler.result
        try:
            reconciler.enforce(wanted.values, held, self._affinities)
        except OSError as error:
            problems.append(f"cannot write {self.journal.path}, so nothing is changed: {error.strerror}")
            return False
        try:
            self._drop_ins.keep_swap(self._swap_by_scope())
        except OSError as error:
            cause = f"cannot write to {self.paths.drop_ins}: {error.strerror}"
            notes["NoDropIns"] = f"a systemd reload takes containers' swap away until the next pass: {cause}"
        try:
            if self._host_cpuset and may_move_daemons and fenced:
                with self._affinities.kept([""]):
                    self._host_cpuset.gather()
            elif self._host_cpuset and may_move_daemons:
                with self._affinities.kept([HOST_CPUSET]):
                    self._host_cpuset.remove()
        except OSError as error:
            problems.append(f"cannot move host daemons between cpusets: {error.strerror}")
        return True

    def _swap_by_scope(self) -> dict[str, str]:
        """Return the swap that podqos has changed, by systemd unit."""
        if self.cgroups.version == 1:
            return {}
        swaps = ((cgroup, entries.get("swap")) for cgroup, entries in self.journal.record.values.items())
        changed = ((cgroup, entry.ours[-1]) for cgroup, entry in swaps if entry and entry.ours[-1] != entry.original)
        return {unit: swap for cgroup, swap in changed if (unit := unit_of(cgroup))}
