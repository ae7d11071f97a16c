"""What to tell the runtime: the same wanted state that the loop applies, journalled before it is sent."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct

from webhook.core.cpuset import format_cpus, parse_cpus
from webhook.core.policy import UNLIMITED
from webhook.core.quantity import ceil_units
from webhook.core.swap import kubelet_swap
from webhook.enforcer.cgroups import MAX, Knob, as_number, in_pages
from webhook.enforcer.enforcer import Enforcer, Plan
from webhook.enforcer.host import read_machine
from webhook.enforcer.journal import Entry, Stored
from webhook.enforcer.kubelet import ContainerName
from webhook.enforcer.reader import Inputs
from webhook.enforcer.reconcile import no_lower_than_used, resolve
from webhook.enforcer.tree import container_id
from webhook.enforcer.wanted import Want

# The runtime gives a call 2 s, and holds up every other container meanwhile.
POD_SECONDS = 0.7
LOCK_SECONDS = 0.8

Values = dict[Knob, str]


class Creation(Struct, frozen=True):
    id: str
    uid: str
    name: ContainerName
    given: Values  # what earlier plugins have set, and as much of the kubelet's as the runtime shows


class Update(Struct, frozen=True):
    id: str
    resize: bool  # the CPU manager's updates carry nothing but CPUs
    memory_limit: int | None
    shown: bool  # the runtime shows the kubelet's cgroup v2 values, and so keeps them beside a reply's


class _Running(Struct, frozen=True, gc=False):
    uid: str
    name: str
    cgroup: str


class Replies:
    def __init__(self, enforcer: Enforcer, inputs: Callable[[], Inputs | None]) -> None:
        """While `inputs` gives none, nothing is wanted, and replies only take back what has been undone."""
        self._enforcer = enforcer
        self._journal = enforcer.journal
        self._reader = enforcer.reader
        self._inputs = inputs
        self._taken_back: list[tuple[str, Knob]] = []

    def create(self, new: Creation) -> Values:
        deadline = time.monotonic() + POD_SECONDS
        # A static pod's UID has no dashes, and its mirror may be long in coming.
        while (inputs := self._inputs()) and "-" in new.uid and new.uid not in inputs.pods:
            if time.monotonic() > deadline:
                break
            time.sleep(0.02)
        stored = Stored(new.uid, new.name, time.monotonic(), {})
        with self._planning({new.id: stored}) as plan:
            if not (plan and plan.acting and new.uid in plan.node.tree.pods):
                return {}
            for knob, want in self._wants_at_start(plan, new).items():
                original = self._original(plan, new, knob)
                if value := resolve(want, original):
                    stored.values[knob] = Entry(original, [value])
            if stored.values:
                self._journal.drop_attempts(stored)
                self._journal.store(new.id, stored)
        return {knob: entry.ours[-1] for knob, entry in stored.values.items()}

    def update(self, asked: Update) -> Values:
        """Always with every value: the runtime applies all that it has stored, and the kubelet's swap."""
        with self._planning() as plan:
            running = _running(plan).get(asked.id)
            if plan and running and self._would_undo_the_kubelet(plan, asked, running):
                return {}
            return self._values(plan, asked.id, running)

    def in_force(self, key: str) -> Values:
        """For an update that cannot be planned, since an empty reply takes the swap away. It needs no lock."""
        if (stored := self._journal.record.stored.get(key)) is None:
            return {}
        loops = {knob: self._journal.in_force(stored, knob) for knob in stored.values}
        held = loops if stored.adopted else stored.values
        return {knob: entry.ours[-1] for knob, entry in held.items() if entry and entry.ours[-1]}

    def synchronize(self, alive: set[str]) -> dict[str, Values]:
        """Only for containers whose stored values are out of date, so that a restart of ours touches none."""
        updates = {}
        with self._planning() as plan:
            stored, running = self._journal.record.stored, _running(plan)
            self._journal.drop_stored(stored.keys() - alive)
            for key in sorted(alive):
                before = {knob: entry.ours[-1] for knob, entry in stored[key].values.items()} if key in stored else {}
                if (values := self._values(plan, key, running.get(key))) != before:
                    updates[key] = values
        return updates

    def delivered(self) -> None:
        """Originals are forgotten only once the runtime has been sent them."""
        if self._taken_back:
            with self._enforcer.lock:
                for key, knob in self._taken_back:
                    if stored := self._journal.record.stored.get(key):
                        stored.values.pop(knob, None)
                        self._journal.drop_stored(() if stored.values else [key])
                self._journal.dirty = True
                self._journal.save()
        self.abandon()

    def abandon(self) -> None:
        self._taken_back = []

    @contextmanager
    def _planning(self, announced: dict[str, Stored] | None = None) -> Iterator[Plan | None]:
        self.abandon()
        if not self._enforcer.lock.acquire(timeout=LOCK_SECONDS):
            raise TimeoutError("a pass is holding the journal")
        try:
            inputs = self._inputs()
            yield self._enforcer.plan(inputs, announced) if inputs else None
            self._journal.save()
        finally:
            self._enforcer.lock.release()

    def _wants_at_start(self, plan: Plan, new: Creation) -> dict[Knob, Want]:
        """The creation fails on a file that the kernel lacks, and on a value that two plugins set."""
        node, exclusive, cgroups = plan.node, plan.wanted.exclusive, self._enforcer.cgroups
        pod = node.tree.pods[new.uid]
        wants = _wants(plan, pod.containers[new.id])
        reserved = {new.given.get(knob, "0") for knob in ("low", "min")} != {"0"}
        if reserved or node.foreign_reservations or self._reader.config.may_reserve:
            wants.pop(node.protection, None)  # the loop will see whether to yield
        if "swap" in wants:
            kubelets = in_pages(as_number(new.given.get("swap", "0"))) in ("0", _limited_swap(plan, new))
            if not (kubelets and os.path.exists(cgroups.file(pod.path, "swap"))):
                del wants["swap"]
        # A shared container inherits its CPUs, unless its pod is so new that the loop has yet to narrow it.
        inherits = plan.wanted.pins and "cpus" not in wants
        if new.given["cpus"]:
            wants.pop("cpus", None)
        elif inherits and exclusive & parse_cpus(cgroups.effective_cpus(pod.path)):
            wants["cpus"] = Want(format_cpus(node.machine.topology.online - exclusive), "within")
        return wants

    def _original(self, plan: Plan, new: Creation, knob: Knob) -> str:
        """What the container would have had. Runtimes with NRI before 0.10 do not show the kubelet's figure."""
        if knob != "swap":
            return "" if knob == "cpus" else "0"
        if knob in new.given:
            return in_pages(as_number(new.given[knob]))
        return _limited_swap(plan, new) if self._reader.config.limited_swap else "0"

    def _would_undo_the_kubelet(self, plan: Plan, asked: Update, running: _Running) -> bool:
        """A runtime that hides MemoryQoS's new values drops them if a reply names the container."""
        node, cgroups = plan.node, self._enforcer.cgroups
        if asked.shown or not asked.resize or node.cgroup_version == 1:
            return False
        cgroup = node.tree.inner.get(running.cgroup, running.cgroup)
        with suppress(OSError):  # it has ended, or has yet to start
            if running.cgroup in node.foreign_reservations:
                requests = node.pods[running.uid].due.containers[running.name].resources.requests
                reservations = cgroups.read(cgroup, "low"), cgroups.read(cgroup, "min")
                if in_pages(ceil_units(requests.get("memory", 0))) not in set(reservations) - {"0"}:
                    return True
            limits = {in_pages(limit or UNLIMITED) for limit in (asked.memory_limit, cgroups.memory_limit(cgroup))}
            return len(limits) > 1 and cgroups.throttles_at(cgroup) != MAX
        return False

    def _values(self, plan: Plan | None, key: str, running: _Running | None) -> Values:
        record, cgroups = self._journal.record, self._enforcer.cgroups
        stored = record.stored.get(key)
        values: Values = {}
        if plan and plan.acting and running:
            uid, cgroup = running.uid, running.cgroup
            meta = plan.node.pods[uid].due.pod.meta
            stored = stored or Stored(uid, ContainerName(meta.name or "", meta.namespace or "", running.name), 0, {})
            for knob, want in _wants(plan, cgroup).items():
                with suppress(OSError):  # it has ended, or has yet to start
                    observed = cgroups.read(cgroup, knob)
                    known = record.values.get(cgroup, {}).get(knob) or stored.values.get(knob)
                    original = known.original if known else observed
                    value = resolve(want, original)
                    if knob == "swap":
                        value = no_lower_than_used(value, observed, cgroups.swap_used(cgroup))
                    if value and stored.values.get(knob) != (entry := Entry(original, [value])):
                        stored.values[knob] = entry
                        self._journal.store(key, stored)
                if knob in stored.values:
                    values[knob] = stored.values[knob].ours[-1]
        if stored is None:
            return values
        for knob in stored.values.keys() - values.keys():
            if knob == "cpus" and self._kubelet_sets_cpus():  # its set replaces ours, and must not be overridden
                self._taken_back.append((key, knob))
            elif held := self._journal.in_force(stored, knob):
                values[knob] = held.ours[-1] or self._all_cpus()
            elif plan and not plan.acting and plan.mode != "restore":
                values[knob] = stored.values[knob].ours[-1]
            else:  # a key cannot be taken out of the runtime's store, only overwritten
                values[knob] = stored.values[knob].original or self._all_cpus()
                self._taken_back.append((key, knob))
        return values

    def _kubelet_sets_cpus(self) -> bool:
        state = self._reader.cpu_manager
        state.refresh()  # a restore makes no plan
        return bool(state.value and state.value.static)

    def _all_cpus(self) -> str:
        return format_cpus(read_machine(self._enforcer.paths).topology.online)


def _wants(plan: Plan, cgroup: str) -> dict[Knob, Want]:
    """NRI carries no memory setting of ours on cgroup v1."""
    wants = plan.wanted.values.get(cgroup, {})
    return {knob: want for knob, want in wants.items() if knob == "cpus" or plan.node.cgroup_version == 2}


def _limited_swap(plan: Plan, new: Creation) -> str:
    """What a kubelet with LimitedSwap gives the container."""
    due = plan.node.pods[new.uid].due
    resources = due.containers[new.name.container].resources
    return in_pages(0 if due.is_static else kubelet_swap(resources, due.decision.qos_class, plan.node.machine.shape))


def _running(plan: Plan | None) -> dict[str, _Running]:
    """By container id."""
    return {
        container_id(cgroup): _Running(uid, name, cgroup)
        for uid, pod in (plan.node.pods.items() if plan else ())
        for name, cgroup in pod.cgroups.items()
    }
