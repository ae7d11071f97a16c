"""What to do when the runtime calls.

The runtime keeps any value that it is given, and only an update, which can cost a container its devices, takes one
back. So a start is held while the files are written, and the runtime is given only swap, within its own updates.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

import structlog
from msgspec import Struct

from webhook.core.cpuset import format_cpus
from webhook.core.policy import UNLIMITED
from webhook.core.quantity import ceil_units
from webhook.enforcer.cgroups import MAX, Knob, in_pages
from webhook.enforcer.enforcer import Enforcer, Plan
from webhook.enforcer.host import read_machine
from webhook.enforcer.journal import Entry, Stored
from webhook.enforcer.kubelet import ContainerName
from webhook.enforcer.reader import Inputs
from webhook.enforcer.reconcile import no_lower_than_used, resolve
from webhook.enforcer.tree import container_id

# The runtime gives a call 2 s, and holds up every other container meanwhile.
POD_SECONDS = 0.7
LOCK_SECONDS = 0.8
_LEFT_IN_RUNTIME = "an update could take its devices, so the runtime keeps podqos's values until the container ends"

Values = dict[Knob, str]

_log = structlog.get_logger()


class Start(Struct, frozen=True):
    """A container that has its cgroup, and has yet to run its first instruction."""

    id: str
    uid: str
    name: ContainerName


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
        """With no `inputs`, nothing is wanted, and replies only take back what has been undone."""
        self._enforcer = enforcer
        self._journal = enforcer.journal
        self._reader = enforcer.reader
        self._inputs = inputs
        self._taken_back: list[tuple[str, Knob]] = []

    def start(self, new: Start) -> None:
        """Put a container's values, its ancestors' and the fence in place."""
        deadline = time.monotonic() + POD_SECONDS
        # A static pod's UID has no dashes, and its mirror may be long in coming.
        while (inputs := self._inputs()) and "-" in new.uid and new.uid not in inputs.pods:
            if time.monotonic() > deadline:
                break
            time.sleep(0.02)
        with self._locked():
            self._reader.starting[new.id] = new.name
            self._write_files()

    def update(self, asked: Update) -> Values:
        """Return the values that keep an update from taking a container's swap away, or bringing an old value back."""
        with self._planning() as plan:
            running = _running(plan).get(asked.id)
            if plan and plan.acting and running:
                self._enforcer.pauses.begin(running.cgroup)
            if plan and running and self._would_undo_the_kubelet(plan, asked, running):
                return {}
            return self._values(plan, asked.id, running)

    def updated(self, key: str) -> None:
        """Let a container that was paused for an update go on, once its swap is back."""
        for cgroup in [cgroup for cgroup in self._journal.record.paused if container_id(cgroup) == key]:
            with self._locked():
                self._write_files()
                self._enforcer.pauses.end(cgroup)

    def in_force(self, key: str) -> Values:
        """Return the swap for an update that cannot be planned, which an empty reply would take away.

        It needs no lock, and so cannot journal the value. The loop's own entry covers it while podqos runs.
        """
        for cgroup, entries in list(self._journal.record.values.items()):
            swap = entries.get("swap") if self._enforcer.cgroups.version == 2 else None
            if swap and container_id(cgroup) == key and swap.ours[-1] != swap.original:
                return {"swap": swap.ours[-1]}
        return {}

    def synchronize(self, alive: Mapping[str, bool]) -> dict[str, Values]:
        """Return the updates that take stored values back. Only a restore sends any.

        `alive` says of each container whether a hook may have given it devices, which an update would take away.
        """
        updates = {}
        with self._planning() as plan:
            stored = self._journal.record.stored
            self._journal.drop_stored(stored.keys() - alive.keys())
            if plan and plan.mode != "restore":
                return {}
            for key in [key for key, each in stored.items() if self._journal.is_undone(each)]:
                if alive[key]:
                    name = stored[key].name
                    _log.warning(_LEFT_IN_RUNTIME, namespace=name.namespace, pod=name.pod, container=name.container)
                    self._journal.drop_stored([key])
                else:
                    updates[key] = self._values(plan, key, None)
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

    def _write_files(self) -> None:
        if inputs := self._inputs():
            self._enforcer.write_files(self._enforcer.plan(inputs))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        if not self._enforcer.lock.acquire(timeout=LOCK_SECONDS):
            raise TimeoutError("a pass is holding the journal")
        try:
            yield
        finally:
            self._enforcer.lock.release()

    @contextmanager
    def _planning(self) -> Iterator[Plan | None]:
        self.abandon()
        with self._locked():
            inputs = self._inputs()
            yield self._enforcer.plan(inputs) if inputs else None
            self._journal.save()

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
        stored = self._journal.record.stored.get(key)
        values: Values = {}
        if plan and plan.acting and running:
            meta = plan.node.pods[running.uid].due.pod.meta
            name = ContainerName(meta.name or "", meta.namespace or "", running.name)
            stored = stored or Stored(running.uid, name, time.monotonic(), {})
            values = self._store_wanted(plan, key, running.cgroup, stored)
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

    def _store_wanted(self, plan: Plan, key: str, cgroup: str, stored: Stored) -> Values:
        """Journal and return the wanted swap, where it is not the kubelet's, and whatever else the runtime holds."""
        cgroups, wants = self._enforcer.cgroups, plan.wanted.values.get(cgroup, {})
        knobs = wants.keys() & {*stored.values, *(["swap"] if cgroups.version == 2 else [])}  # NRI has none on v1
        for knob in knobs:
            with suppress(OSError):  # it has ended
                observed = cgroups.read(cgroup, knob)
                known = self._journal.entry(cgroup, knob) or stored.values.get(knob)
                original = known.original if known else observed
                value = resolve(wants[knob], original)
                if knob == "swap":
                    value = no_lower_than_used(value, observed, cgroups.swap_used(cgroup))
                if value and (value != original or knob in stored.values):
                    stored.values[knob] = Entry(original, [value])
                    self._journal.store(key, stored)
        return {knob: stored.values[knob].ours[-1] for knob in knobs & stored.values.keys()}

    def _kubelet_sets_cpus(self) -> bool:
        state = self._reader.cpu_manager
        state.refresh()  # a restore makes no plan
        return bool(state.value and state.value.static)

    def _all_cpus(self) -> str:
        return format_cpus(read_machine(self._enforcer.paths).topology.online)


def _running(plan: Plan | None) -> dict[str, _Running]:
    """By container id."""
    return {
        container_id(cgroup): _Running(uid, name, cgroup)
        for uid, pod in (plan.node.pods.items() if plan else ())
        for name, cgroup in pod.cgroups.items()
    }
