"""Compares the wanted state with the kernel, writes the files that differ, and puts back what is no longer wanted."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal

from msgspec import Struct, field

from webhook.core.cpuset import CpuSet, format_cpus, parse_cpus
from webhook.enforcer.affinities import Affinities
from webhook.enforcer.backoff import Backoff, Cause, Key
from webhook.enforcer.cgroups import Cgroups, Knob, as_number, in_pages
from webhook.enforcer.journal import Entry, Journal
from webhook.enforcer.systemd import unit_of
from webhook.enforcer.tree import is_container
from webhook.enforcer.wanted import Want

_PENDING = "the container uses more swap than that; its limit follows its use down"
_NEEDS_SWAP = "the container would not fit in its memory limit without the swap that it uses"


class Difference(Struct, frozen=True, gc=False):
    state: Literal["pending", "contested", "unsupported", "observing"]
    detail: str


class _Change(Struct, gc=False):
    cgroup: str
    knob: Knob
    observed: str
    value: str
    release: bool = False  # it puts the original back
    drift: bool = False


class Result(Struct):
    differences: dict[Key, Difference] = {}
    repaired: Counter[Knob] = field(default_factory=Counter)
    writes: int = 0


def resolve(want: Want, original: str) -> str:
    """Return the value to write, given what the file held before podqos."""
    if want.mode == "at least":
        return max(want.value, original, key=as_number)
    if want.mode == "within" and original:
        return format_cpus(parse_cpus(want.value) & parse_cpus(original))
    return want.value


def no_lower_than_used(swap: str, observed: str, used: int) -> str:
    return in_pages(max(as_number(swap), min(used, as_number(observed))))


class Reconciler:
    """One pass over the files. What outlives it is in the journal and the backoff."""

    def __init__(self, cgroups: Cgroups, journal: Journal, backoff: Backoff, online: CpuSet, now: float) -> None:
        self.result = Result()
        self._cgroups = cgroups
        self._journal = journal
        self._values = journal.record.values
        self._backoff = backoff
        self._online = online
        self._all_cpus = format_cpus(online)
        self._now = now

    def observe(self, wanted: dict[str, dict[Knob, Want]]) -> None:
        for cgroup, knob, want, observed in self._read(wanted):
            entry = self._journal.entry(cgroup, knob)
            value = resolve(want, entry.original if entry else observed)
            if value != (observed or self._all_cpus):
                self.result.differences[cgroup, knob] = Difference("observing", "podqos is only observing this node")

    def enforce(
        self, wanted: dict[str, dict[Knob, Want]], held: Callable[[str, Knob], bool], affinities: Affinities
    ) -> None:
        """Write what differs. `held` names the values that we cannot judge just now, which stay as they are."""
        changes = [change for reading in self._read(wanted) if (change := self._compare(*reading))]
        for cgroup, entries in list(self._values.items()):
            for knob in entries.keys() - wanted.get(cgroup, {}).keys():
                if not self._cgroups.exists(cgroup, knob):
                    self._journal.forget(cgroup, knob)
                elif not held(cgroup, knob) and (change := self._undo(cgroup, knob, entries[knob])):
                    changes.append(change)
        self._journal.save()
        with affinities.kept(change.cgroup for change in changes if change.knob == "cpus"):
            self._apply(changes)
        self._journal.save()
        self._backoff.keep_only(self._values)
        self._verify_cpus(wanted)

    def _read(self, wanted: dict[str, dict[Knob, Want]]) -> Iterator[tuple[str, Knob, Want, str]]:
        for cgroup, knobs in wanted.items():
            for knob, want in knobs.items():
                try:
                    yield cgroup, knob, want, self._cgroups.read(cgroup, knob)
                except (OSError, ValueError) as error:
                    if self._cgroups.exists(cgroup, knob):  # or else it has just ended
                        self.result.differences[cgroup, knob] = Difference("unsupported", _failure("read", knob, error))

    def _compare(self, cgroup: str, knob: Knob, want: Want, observed: str) -> _Change | None:
        entry = self._journal.entry(cgroup, knob)
        if entry is None:
            entry = self._journal.add(cgroup, knob, self._original(cgroup, knob, observed), [observed])
        elif observed == want.value and entry.ours == [observed] and want.mode == "exactly" and not entry.released:
            return None
        key, drift = (cgroup, knob), observed not in entry.ours
        if entry.released:
            entry.released, self._journal.dirty = False, True
        if want.mode != "exactly" and observed not in self._journal.known_values(cgroup, knob):
            # We only build on this value, so whoever set it has set the new original.
            entry.original, self._journal.dirty = self._original(cgroup, knob, observed), True
        value = self._value(key, want, entry, observed)
        if value == observed:
            if value not in entry.ours:
                self._note(entry, value)
                entry.told = entry.told and not entry.in_systemd
            entry.ours = [value]
            return None
        if self._is_waiting(key):
            return None
        routine = observed == entry.original or observed in self._journal.known_values(cgroup, knob)
        if drift and self._backoff.keeps_returning(key, observed, self._now, routine=routine):
            self._wait(key, "contested", f"another agent keeps setting it to {observed or 'nothing'}")
            return None
        self._note(entry, value)
        if self._needs_systemd(cgroup, knob, want):
            entry.told, self._journal.dirty = False, True
        return _Change(cgroup, knob, observed, value, drift=drift)

    def _value(self, key: Key, want: Want, entry: Entry, observed: str) -> str:
        """Return as much of what is wanted as is safe to write now."""
        cgroup, knob = key
        value = resolve(want, entry.original)
        if knob == "cpus" and not value:
            self.result.differences[key] = Difference("unsupported", "all of its own CPUs are exclusive to containers")
            value = entry.original or observed
        if knob == "cpus" and not observed and value == self._all_cpus:
            return observed  # it has them all already, and a set once written cannot be emptied again
        if knob == "swap" and as_number(value) < as_number(observed) and (used := self._swap_used(cgroup)):
            if used > as_number(value):
                self.result.differences[key] = Difference("pending", _PENDING)
            return no_lower_than_used(value, observed, used)
        return value

    def _needs_systemd(self, cgroup: str, knob: Knob, want: Want) -> bool:
        """Say whether systemd should be told of a value, so that it keeps it.

        Not on a container: systemd would apply its device list again. Nor a host unit's memory: our property would
        hide one that the operator puts in the unit's file.
        """
        if self._cgroups.version == 1 or not unit_of(cgroup) or is_container(cgroup):
            return False
        return knob == "cpus" or not want.host

    def _original(self, cgroup: str, knob: Knob, observed: str) -> str:
        """Return what to put back. For CPUs, empty means all that there are."""
        if knob != "cpus":
            return observed
        parent = self._journal.entry(cgroup.rpartition("/")[0], knob)
        if self._cgroups.version == 1 and parent and observed in parent.ours:
            return parent.original  # it copied the set while the parent was fenced
        return "" if observed == self._all_cpus else observed

    def _undo(self, cgroup: str, knob: Knob, entry: Entry) -> _Change | None:
        key = cgroup, knob
        if self._is_waiting(key, only="unsupported"):
            return None
        try:
            observed = self._cgroups.read(cgroup, knob)
            if observed not in self._journal.known_values(cgroup, knob):  # someone else's value stays
                entry.original, self._journal.dirty = self._original(cgroup, knob, observed), True
            value = entry.original or self._all_cpus
            if observed in (value, entry.original):
                self._release(cgroup, knob, observed)
                return None
            lowers_swap = knob == "swap" and as_number(value) < as_number(observed)
            if lowers_swap and not self._cgroups.fits(cgroup, swap=as_number(value)):
                self.result.differences[key] = Difference("pending", _NEEDS_SWAP)
                return None
        except (OSError, ValueError) as error:
            self._fail(key, "read", error, releasing=True)
            return None
        self._note(entry, value)
        return _Change(cgroup, knob, observed, value, release=True)

    def _release(self, cgroup: str, knob: Knob, value: str) -> None:
        """End an entry whose file holds the original again, unless something could still bring our value back."""
        entry = self._values[cgroup][knob]
        systemd_may_hold = unit_of(cgroup) and self._cgroups.version == 2 and (entry.in_systemd or not entry.told)
        if not (systemd_may_hold or self._journal.stored_entry(cgroup, knob)):
            self._journal.forget(cgroup, knob)
        elif not entry.released or entry.ours != [value]:
            entry.released, entry.ours, self._journal.dirty = True, [value], True

    def _apply(self, changes: list[_Change]) -> None:
        """Children first, so that containers wait least and a set never widens under one that is yet to be narrowed."""
        changes.sort(key=lambda change: (-change.cgroup.count("/"), change.cgroup))
        if self._cgroups.version == 1:
            self._widen(changes[::-1])
        else:  # a set that is given up falls back on its parent's, which must be narrow by then
            changes.sort(key=lambda change: change.release and change.knob == "cpus")
        for change in changes:
            self._write(change)

    def _widen(self, parents_first: list[_Change]) -> None:
        """On v1 a child's CPUs must at all times lie within its parent's."""
        steps = []
        for change in parents_first:
            if change.knob == "cpus" and not (cpus := parse_cpus(change.value)) <= parse_cpus(change.observed):
                steps.append((change.cgroup, both := format_cpus(cpus | parse_cpus(change.observed))))
                self._note(self._values[change.cgroup]["cpus"], both)
        self._journal.save()
        for cgroup, both in steps:
            with suppress(OSError):  # the write that follows reports it
                self._cgroups.write(cgroup, "cpus", both)

    def _write(self, change: _Change) -> None:
        cgroup, knob = key = change.cgroup, change.knob
        try:
            self._cgroups.write(cgroup, knob, change.value)
        except (OSError, ValueError) as error:
            self._fail(key, "write", error, releasing=change.release)
            return
        self.result.writes += 1
        self.result.repaired[knob] += change.drift
        if change.release:
            self._release(cgroup, knob, change.value)
        else:
            self._values[cgroup][knob].ours = [change.value]

    def _fail(self, key: Key, verb: str, error: Exception, *, releasing: bool) -> None:
        cgroup, knob = key
        # systemd turns the cpuset controller off where no unit needs it any more, and our value goes with it.
        if releasing and knob == "cpus" and isinstance(error, FileNotFoundError):
            self._release(cgroup, knob, "")
        elif self._cgroups.exists(cgroup, knob):
            self._wait(key, "unsupported", _failure(verb, knob, error))

    def _verify_cpus(self, wanted: dict[str, dict[Knob, Want]]) -> None:
        """On v2 a set that shares no CPU with its parent's silently acts as the parent's."""
        for cgroup, knobs in wanted.items():
            if (want := knobs.get("cpus")) and (cgroup, "cpus") not in self.result.differences:
                with suppress(OSError):
                    effective = self._cgroups.effective_cpus(cgroup)
                    inside = want.mode == "within" and parse_cpus(effective) <= parse_cpus(want.value)
                    if effective != want.value and not inside and self._holds_our_cpus(cgroup):
                        detail = f"the kernel gives it CPUs {effective}"
                        self.result.differences[cgroup, "cpus"] = Difference("unsupported", detail)

    def _holds_our_cpus(self, cgroup: str) -> bool:
        """A reload may have overwritten them during this pass. That is drift, which the next pass repairs."""
        entry = self._journal.entry(cgroup, "cpus")
        return entry is None or self._cgroups.read(cgroup, "cpus") in entry.ours

    def _swap_used(self, cgroup: str) -> int:
        with suppress(OSError):
            return self._cgroups.swap_used(cgroup)
        return 0

    def _note(self, entry: Entry, value: str) -> None:
        if value not in entry.ours:
            entry.ours.append(value)
            self._journal.dirty = True

    def _wait(self, key: Key, cause: Cause, detail: str) -> None:
        self._backoff.start(key, cause, detail, self._now)
        self.result.differences[key] = Difference(cause, detail)

    def _is_waiting(self, key: Key, only: Cause | None = None) -> bool:
        wait = self._backoff.waiting(key, self._now)
        if wait is None or only not in (None, wait.cause):
            return False
        self.result.differences[key] = Difference(wait.cause, wait.detail)
        return True


def _failure(verb: str, knob: Knob, error: Exception) -> str:
    """Without the path, so that the same fault in many cgroups is one message."""
    return f"cannot {verb} the cgroup's {knob} file: {getattr(error, 'strerror', None) or error}"
