"""When to stop trying a value for a while: it cannot be written, or another agent keeps changing it."""

from collections import deque
from collections.abc import Container
from typing import Literal

from msgspec import Struct

from webhook.enforcer.cgroups import Knob

Key = tuple[str, Knob]
Cause = Literal["unsupported", "contested"]

_FIRST_WAIT = {"unsupported": 1.0, "contested": 30.0}
_LONGEST_WAIT = 300.0
# A value is contested once the same other value has come back this often within this many seconds. systemd and the
# runtime put theirs back at every reload, resize or cpuset change, so that takes a much faster fight to count.
_FOREIGN, _ROUTINE = (5, 300.0), (30, 10.0)


class Wait(Struct, gc=False):
    cause: Cause
    detail: str
    until: float
    seconds: float


class Backoff:
    def __init__(self) -> None:
        self._waits: dict[Key, Wait] = {}
        self._returns: dict[Key, deque[tuple[float, str]]] = {}

    def waiting(self, key: Key, now: float) -> Wait | None:
        wait = self._waits.get(key)
        return wait if wait and now < wait.until else None

    def next_due(self, now: float) -> float | None:
        return min((wait.until for wait in list(self._waits.values()) if wait.until > now), default=None)

    def start(self, key: Key, cause: Cause, detail: str, now: float) -> Wait:
        last = self._waits.get(key)
        again = last and last.cause == cause and now < last.until + _LONGEST_WAIT
        seconds = min(last.seconds * 2, _LONGEST_WAIT) if last and again else _FIRST_WAIT[cause]
        wait = self._waits[key] = Wait(cause, detail, now + seconds, seconds)
        return wait

    def keeps_returning(self, key: Key, value: str, now: float, *, routine: bool) -> bool:
        """Note that someone else wrote this value."""
        times, seconds = _ROUTINE if routine else _FOREIGN
        seen = self._returns.setdefault(key, deque(maxlen=_ROUTINE[0]))
        seen.append((now, value))
        if sum(now - at < seconds and earlier == value for at, earlier in seen) < times:
            return False
        seen.clear()
        return True

    def keep_only(self, cgroups: Container[str]) -> None:
        for table in (self._waits, self._returns):
            for key in [key for key in table if key[0] not in cgroups]:
                del table[key]
