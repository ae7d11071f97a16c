"""Tells systemd what the cgroup files now hold, since it undoes any write to a unit's cgroup that it does not know of.

This comes after the files are written and holds no lock during a call, so a slow systemd delays no container.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from webhook.enforcer.cgroups import MAX, Cgroups, Knob, read_file, write_file
from webhook.enforcer.drop_ins import DropIns
from webhook.enforcer.journal import Journal
from webhook.enforcer.reconcile import Difference, Result
from webhook.enforcer.systemd import Systemd, SystemdError, SystemdTimeout, unit_of
from webhook.enforcer.tree import is_container

# A call makes systemd write all of a unit's files, and these as shown unless it was told otherwise.
_RESET = {"memory.min": "0", "memory.low": "0", "memory.high": MAX, "memory.swap.max": MAX, "memory.oom.group": "0"}
_UNSET: dict[Knob, str] = {"low": "0", "min": "0", "cpus": ""}
_NOT_TOLD = "systemd has not been told, and would bring podqos's value back"


class Units:
    def __init__(
        self, cgroups: Cgroups, systemd: Systemd, drop_ins: DropIns, journal: Journal, lock: threading.Lock
    ) -> None:
        self._cgroups = cgroups
        self._systemd = systemd
        self._drop_ins = drop_ins
        self._journal = journal
        self._lock = lock

    def tell(self, result: Result, *, restoring: bool) -> str | None:
        """Send each unit's news. Returns why systemd could not be told, if so."""
        failure = None
        with self._lock:
            behind = [cgroup for cgroup in self._journal.record.values if self._news(cgroup, restoring)]
        for cgroup in behind:
            with self._lock:  # again, since a container that started meanwhile may have changed a sum
                news = self._news(cgroup, restoring)
            error = self._send(cgroup, news) if news else None
            with self._lock:
                for knob, value in news.items():
                    self._record(cgroup, knob, value, error, result)
            failure = str(error) if error else failure
        with self._lock:
            self._journal.save()
        return failure

    def _news(self, cgroup: str, restoring: bool) -> dict[Knob, str]:
        news = {}
        for knob, entry in self._journal.record.values.get(cgroup, {}).items():
            if entry.released and (entry.in_systemd or not entry.told):
                news[knob] = entry.original
            elif not entry.told:
                news[knob] = entry.ours[-1]
        # Only a journal of 0.2.0 has news for a container. That release had already made this call on it.
        if news and (not unit_of(cgroup) or (is_container(cgroup) and not restoring)):
            return {}
        return news

    def _send(self, cgroup: str, news: dict[Knob, str]) -> SystemdError | None:
        try:
            with self._keeping_other_files(cgroup, news):
                self._systemd.set(unit_of(cgroup) or "", news)
        except SystemdError as error:
            return error
        return None

    @contextmanager
    def _keeping_other_files(self, cgroup: str, news: dict[Knob, str]) -> Iterator[None]:
        """Put back the memory settings that someone wrote straight to the unit's files, and that the call resets."""
        changing = {self._cgroups.file(cgroup, knob) for knob in news}
        before = {}
        for name, reset in _RESET.items():
            path = f"{self._cgroups.memory}/{cgroup}/{name}"
            with suppress(OSError):
                if path not in changing and (value := read_file(path)) != reset:
                    before[path] = value, reset
        yield
        if before:
            self._systemd.settle()
        for path, (value, reset) in before.items():
            with suppress(OSError):  # the cgroup has ended
                if read_file(path) == reset:
                    write_file(path, value)

    def _record(self, cgroup: str, knob: Knob, value: str, error: SystemdError | None, result: Result) -> None:
        if (entry := self._journal.entry(cgroup, knob)) is None:
            return
        held = entry.in_systemd or []
        if error is None and entry.released and value == entry.original:
            self._journal.forget(cgroup, knob)
            if value == _UNSET.get(knob):
                self._drop_ins.remove_property(unit_of(cgroup) or "", knob)
        elif error is None:
            entry.in_systemd, entry.told, self._journal.dirty = [value], entry.ours == [value], True
        elif not entry.released:
            if isinstance(error, SystemdTimeout) and value not in held:  # the call may yet arrive
                entry.in_systemd, self._journal.dirty = [*held, value], True
        elif held:
            result.differences[cgroup, knob] = Difference("unsupported", f"{_NOT_TOLD}: {error}")
        else:  # it never took a value of ours
            self._journal.forget(cgroup, knob)
