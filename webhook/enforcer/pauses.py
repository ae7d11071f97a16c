"""Pauses a container that lives on its swap while the runtime updates it.

Each update writes a swap limit of 0 before anything can put ours back, and a container at its memory limit is killed
at its next page fault. Only a container that could not survive that is paused, and never for long.
"""

import threading
from collections.abc import Mapping
from contextlib import suppress

from webhook.enforcer.cgroups import Cgroups
from webhook.enforcer.journal import Journal

LONGEST_SECONDS = 5.0


class Pauses:
    """Call its methods with the lock held."""

    def __init__(self, cgroups: Cgroups, journal: Journal, lock: threading.Lock) -> None:
        self._cgroups = cgroups
        self._journal = journal
        self._lock = lock
        self._timers: dict[str, threading.Timer] = {}
        self._resizes: Mapping[str, object] = {}

    def begin(self, container: str) -> None:
        swap = self._journal.entry(container, "swap")
        if self._cgroups.version == 1 or swap is None or swap.ours == [swap.original]:
            return
        with suppress(OSError):  # it has ended, or the journal cannot be written
            if not (self._cgroups.fits(container, swap=0) or self._cgroups.is_frozen(container)):
                self._journal.set_paused(container, paused=True)
                self._journal.save()
                timer = self._timers[container] = threading.Timer(LONGEST_SECONDS, self._give_up, [container])
                timer.start()  # not a daemon thread, so that a stopping enforcer waits for it
                self._cgroups.freeze(container, frozen=True)

    def end(self, container: str) -> None:
        if timer := self._timers.pop(container, None):
            timer.cancel()
        if container in self._journal.record.paused:
            self._thaw(container)
            self._journal.set_paused(container, paused=False)
            with suppress(OSError):  # the next pass reports it
                self._journal.save()

    def follow(self, resizes: Mapping[str, object]) -> None:
        """Pause each container once for each resize that is under way, and end the pauses that are over."""
        earlier, self._resizes = self._resizes, resizes
        left_by_a_crash = self._journal.record.paused - self._timers.keys()
        for container in left_by_a_crash | (earlier.keys() - resizes.keys()):
            self.end(container)
        for container, resize in resizes.items():
            if earlier.get(container) != resize:
                self.begin(container)

    def _give_up(self, container: str) -> None:
        self._thaw(container)  # first, in case a pass is stuck with the lock
        with self._lock:
            self.end(container)

    def _thaw(self, container: str) -> None:
        with suppress(FileNotFoundError):  # it has ended
            self._cgroups.freeze(container, frozen=False)
