"""Compares the wanted state with the kernel, writes what differs, and puts back what is no longer wanted."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Literal

from msgspec import Struct, field

from webhook.core.cpuset import CpuSet, format_cpus, parse_cpus
from webhook.enforcer.backoff import Backoff, Cause, Key
from webhook.enforcer.cgroups import Cgroups, Knob, as_number, in_pages
from webhook.enforcer.journal import Entry, Journal
from webhook.enforcer.systemd import Systemd, SystemdError, unit_of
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
    release: bool = False  # the entry ends with this write
    drift: bool = False


class Result(Struct):
    differences: dict[Key, Difference] = {}
    repaired: Counter[Knob] = field(default_factory=Counter)
    writes: int = 0
    systemd_error: str | None = None


def resolve(want: Want, original: str) -> str:
    if want.mode == "at least":
        return max(want.value, original, key=as_number)
    if want.mode == "within" and original:
        return format_cpus(parse_cpus(want.value) & parse_cpus(original))
    return want.value


def no_lower_than_used(swap: str, observed: str, used: int) -> str:
    return in_pages(max(as_number(swap), min(used, as_number(observed))))


class Reconciler:
    """One pass. What outlives it is in the journal and the backoff."""

    def __init__(
        self, cgroups: Cgroups, systemd: Systemd, journal: Journal, backoff: Backoff, online: CpuSet, now: float
    ) -> None:
        self.result = Result()
        self._cgroups = cgroups
        self._systemd = systemd
        self._journal = journal
        self._values = journal.record.values
        self._backoff = backoff
        self._online = online
        self._now = now

    def observe(self, wanted: dict[str, dict[Knob, Want]]) -> None:
        for cgroup, knob, want, observed in self._read(wanted):
            entry = self._values.get(cgroup, {}).get(knob)
            value = resolve(want, entry.original if entry else observed)
            if value != (observed or format_cpus(self._online)):
                self.result.differences[cgroup, knob] = Difference("observing", "podqos is only observing this node")

    def enforce(self, wanted: dict[str, dict[Knob, Want]], held: Callable[[str, Knob], bool]) -> None:
        """`held` names the values that we cannot judge just now, which stay as they are."""
        changes = [change for reading in self._read(wanted) if (change := self._compare(*reading))]
        for cgroup, entries in list(self._values.items()):
            for knob in entries.keys() - wanted.get(cgroup, {}).keys():
                if not self._cgroups.exists(cgroup, knob):
                    self._forget(cgroup, knob)
                elif not held(cgroup, knob) and (change := self._undo(cgroup, knob, entries[knob])):
                    changes.append(change)
        self._journal.save()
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
        entry = self._values.setdefault(cgroup, {}).get(knob)
        if entry is None:
            entry = self._values[cgroup][knob] = Entry(self._original(cgroup, knob, want, observed), [observed])
            self._journal.dirty = True
        elif observed == want.value and entry.ours == [observed] and entry.told and want.mode != "at least":
            return None
        key, drift = (cgroup, knob), observed not in entry.ours
        if drift and want.host and knob == "cpus" and (stated := self._stated_cpus(cgroup)) not in ("", *entry.ours):
            entry.original, self._journal.dirty = stated, True  # the operator has changed their own set
        value = resolve(want, entry.original)
        if knob == "cpus" and not value:
            self.result.differences[key] = Difference("unsupported", "all of its own CPUs are exclusive to containers")
            value = entry.original or observed
        if knob == "cpus" and not observed and parse_cpus(value) == self._online:
            value = observed  # it has them all already, and a set once written cannot be emptied again
        if knob == "swap" and as_number(value) < as_number(observed) and (used := self._swap_used(cgroup)):
            if used > as_number(value):
                self.result.differences[key] = Difference("pending", _PENDING)
            value = no_lower_than_used(value, observed, used)
        if value == observed:
            self._note(entry, value)
            entry.ours = [value]
            return None if entry.told else _Change(cgroup, knob, observed, value)
        if self._is_waiting(key):
            return None
        if drift and self._backoff.keeps_returning(key, observed, self._now, original=observed == entry.original):
            self._wait(key, "contested", f"another agent keeps setting it to {observed or 'nothing'}")
            return None
        self._note(entry, value)
        return _Change(cgroup, knob, observed, value, drift=drift)

    def _original(self, cgroup: str, knob: Knob, want: Want, observed: str) -> str:
        """For CPUs, empty means all that there are."""
        if stored := self._journal.stored_entry(cgroup, knob):  # NRI has set it since this pass began
            return stored.original
        if knob != "cpus":
            return observed
        if want.host and (stated := self._stated_cpus(cgroup)):
            return stated
        parent = self._values.get(cgroup.rpartition("/")[0], {}).get(knob)
        if self._cgroups.version == 1 and parent and observed in parent.ours:
            return parent.original  # it copied the set while the parent was fenced
        return "" if parse_cpus(observed) == self._online else observed

    def _undo(self, cgroup: str, knob: Knob, entry: Entry) -> _Change | None:
        key = cgroup, knob
        if self._is_waiting(key, only="unsupported"):
            return None
        try:
            observed = self._cgroups.read(cgroup, knob)
            if observed == entry.original and entry.ours == [observed]:  # we never had to change it
                self._forget(cgroup, knob)
                return None
            # A value that is no longer ours stays, but systemd must still forget the one that we gave it.
            value = entry.original if observed in entry.ours else observed
            if knob == "swap" and as_number(value) < as_number(observed) and not self._fits(cgroup, as_number(value)):
                self.result.differences[key] = Difference("pending", _NEEDS_SWAP)
                return None
        except (OSError, ValueError) as error:
            if _cpuset_is_gone(knob, error):
                self._forget(cgroup, knob)
            else:
                self._wait(key, "unsupported", _failure("read", knob, error))
            return None
        if knob == "cpus":
            self._note(entry, value or format_cpus(self._online))
        return _Change(cgroup, knob, observed, value, release=True)

    def _fits(self, cgroup: str, swap: int) -> bool:
        limit = self._cgroups.memory_limit(cgroup)
        used = self._swap_used(cgroup)
        return limit is None or used <= swap or self._cgroups.resident(cgroup) + used <= limit + swap

    def _apply(self, changes: list[_Change]) -> None:
        """Children first, so that containers wait least and a set never widens under one that is yet to be narrowed."""
        changes.sort(key=lambda change: (-change.cgroup.count("/"), change.cgroup))
        if self._cgroups.version == 1:
            self._widen(changes[::-1])
        else:  # a set that is given up falls back on its parent's, which must be narrow by then
            changes.sort(key=lambda change: change.release and change.knob == "cpus")
        for cgroup, group in groupby(changes, lambda change: change.cgroup):
            batch = list(group)
            told = self._tell(cgroup, batch)
            for change in batch:
                self._write(change, told=told)

    def _widen(self, parents_first: list[_Change]) -> None:
        """On v1 a child's CPUs must at all times lie within its parent's."""
        steps = []
        for change in parents_first:
            if change.knob == "cpus" and not (cpus := self._cpus(change.value)) <= parse_cpus(change.observed):
                steps.append((change.cgroup, both := format_cpus(cpus | parse_cpus(change.observed))))
                self._note(self._values[change.cgroup]["cpus"], both)
        self._journal.save()
        for cgroup, both in steps:
            with suppress(OSError):  # the write that follows reports it
                self._cgroups.write(cgroup, "cpus", both)

    def _tell(self, cgroup: str, batch: list[_Change]) -> bool:
        if not (unit := self._unit(cgroup)):
            return True
        try:
            self._systemd.set(unit, {change.knob: self._text(change) for change in batch})
            # The kernel refuses to empty a set, so it was written whole. Now the unit can go back to having none.
            if any(change.knob == "cpus" and not change.value for change in batch):
                self._systemd.set(unit, {"cpus": ""})
        except SystemdError as error:
            self.result.systemd_error = str(error)
            return False
        return True

    def _write(self, change: _Change, *, told: bool) -> None:
        cgroup, knob = key = change.cgroup, change.knob
        if (entry := self._values[cgroup][knob]).told != told:
            entry.told, self._journal.dirty = told, True
        if change.value == change.observed and not change.release:  # only systemd was behind
            return
        try:
            self._cgroups.write(cgroup, knob, self._text(change))
        except (OSError, ValueError) as error:
            if change.release and told and _cpuset_is_gone(knob, error):
                self._forget(cgroup, knob)
            elif self._cgroups.exists(cgroup, knob):
                self._wait(key, "unsupported", _failure("write", knob, error))
            return
        self.result.writes += 1
        self.result.repaired[knob] += change.drift
        if not change.release:
            entry.ours = [change.value]
        elif told:
            self._forget(cgroup, knob)
        else:
            self._wait(key, "unsupported", "systemd has not been told, and would bring podqos's value back")

    def _verify_cpus(self, wanted: dict[str, dict[Knob, Want]]) -> None:
        """On v2 a set that shares no CPU with its parent's silently acts as the parent's."""
        for cgroup, knobs in wanted.items():
            if (want := knobs.get("cpus")) and (cgroup, "cpus") not in self.result.differences:
                with suppress(OSError):
                    effective = self._cgroups.effective_cpus(cgroup)
                    inside = want.mode == "within" and parse_cpus(effective) <= parse_cpus(want.value)
                    if effective != want.value and not inside:
                        detail = f"the kernel gives it CPUs {effective}"
                        self.result.differences[cgroup, "cpus"] = Difference("unsupported", detail)

    def _unit(self, cgroup: str) -> str | None:
        return unit_of(cgroup) if self._cgroups.version == 2 else None

    def _stated_cpus(self, cgroup: str) -> str:
        with suppress(SystemdError):
            return self._systemd.allowed_cpus(unit) if (unit := self._unit(cgroup)) else ""
        return ""

    def _cpus(self, value: str) -> CpuSet:
        return parse_cpus(value) or self._online

    def _text(self, change: _Change) -> str:
        return change.value or format_cpus(self._online)

    def _swap_used(self, cgroup: str) -> int:
        with suppress(OSError):
            return self._cgroups.swap_used(cgroup)
        return 0

    def _note(self, entry: Entry, value: str) -> None:
        if value not in entry.ours:
            entry.ours.append(value)
            self._journal.dirty = True

    def _forget(self, cgroup: str, knob: Knob) -> None:
        del self._values[cgroup][knob]
        if not self._values[cgroup]:
            del self._values[cgroup]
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


def _cpuset_is_gone(knob: Knob, error: Exception) -> bool:
    """systemd turns the controller off where no unit needs it any more, and our value goes with it."""
    return knob == "cpus" and isinstance(error, FileNotFoundError)


def _failure(verb: str, knob: Knob, error: Exception) -> str:
    """Without the path, so that the same fault in many cgroups is one message."""
    return f"cannot {verb} the cgroup's {knob} file: {getattr(error, 'strerror', None) or error}"
