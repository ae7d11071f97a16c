"""What the kubelet and other agents have set on containers, which podqos must respect."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from webhook.core.cpuset import CpuSet, parse_cpus
from webhook.enforcer.cgroups import MAX, Cgroups, Knob
from webhook.enforcer.journal import Journal
from webhook.enforcer.tree import Tree

_parse_cpus = lru_cache(maxsize=256)(parse_cpus)  # on v1 every container has a set, mostly the same one


class Others:
    def __init__(self, cgroups: Cgroups, journal: Journal, tree: Tree) -> None:
        self._cgroups = cgroups
        self._journal = journal
        self._tree = tree

    def reservations(self, containers: Iterable[str]) -> set[str]:
        """Return the containers that had a reservation before podqos saw them, as from a kubelet with MemoryQoS."""
        return {each for each in containers if {self._original(each, "low"), self._original(each, "min")} - {"0", None}}

    def swap(self, containers: Iterable[str]) -> dict[str, int]:
        """Return the bounded swap that containers had before podqos saw them, as from a LimitedSwap kubelet."""
        originals = {cgroup: self._original(cgroup, "swap") for cgroup in containers}
        return {cgroup: int(swap) for cgroup, swap in originals.items() if swap and swap not in ("0", MAX)}

    def cpus(self, usable: CpuSet) -> dict[str, CpuSet]:
        """Return the pods and containers that someone else has confined to some of the CPUs."""
        found, pins = {}, set(self._journal.record.pins.values())
        for pod in self._tree.pods.values():
            for cgroup in (pod.path, *pod.containers.values()):
                with suppress(OSError):
                    cpus = _parse_cpus(self._their_cpus(self._tree.inner.get(cgroup, cgroup), pins))
                    if cpus and not cpus >= usable:
                        found[cgroup] = cpus
        return found

    def _their_cpus(self, cgroup: str, pins: set[str]) -> str:
        observed, entry = self._cgroups.read(cgroup, "cpus"), self._journal.entry(cgroup, "cpus")
        # On a container that podqos has pinned, another value is drift.
        if entry and (observed in self._journal.known_values(cgroup, "cpus") or entry.ours[-1] in pins):
            return entry.original
        return observed

    def _original(self, container: str, knob: Knob) -> str | None:
        cgroup = self._tree.inner.get(container, container)
        if entry := self._journal.entry(cgroup, knob):
            return entry.original
        if knob in ("low", "min") and self._journal.entry(cgroup, "min" if knob == "low" else "low"):
            return None  # it was looked at when podqos took the reservation over
        with suppress(OSError):
            return self._cgroups.read(cgroup, knob)
        return None
