"""Keeps the CPU affinity that threads chose for themselves. Before Linux 6.2, any change of their cpuset wipes it."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from webhook.core.cpuset import CpuSet, parse_cpus
from webhook.enforcer.cgroups import Cgroups, subgroups

_FIRST_KERNEL_THAT_KEEPS_IT = (6, 2)


class _Choice(Struct, gc=False):
    chosen: set[int]
    given: set[int]  # what the cpuset left of it


class Affinities:
    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._choices: dict[int, _Choice] = {}  # by thread id
        kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
        self._needed = kernel < _FIRST_KERNEL_THAT_KEEPS_IT

    @contextmanager
    def kept(self, cpusets: Iterable[str]) -> Iterator[None]:
        """Give the threads of these cpusets their own affinity back after the block."""
        before = self._note_choices(set(cpusets)) if self._needed else {}
        try:
            yield
        finally:
            for thread, earlier in before.items():
                self._give_back(thread, earlier)

    def _note_choices(self, cpusets: set[str]) -> dict[int, set[int]]:
        """Return the present affinity of each thread that has chosen one."""
        if cpusets:
            self._choices = {thread: each for thread, each in self._choices.items() if _affinity(thread) == each.given}
        found = {}
        for cpuset in cpusets:
            for thread, allowed in self._threads(cpuset, frozenset()):
                affinity = _affinity(thread)
                if affinity and (thread in self._choices or affinity != allowed):
                    self._choices.setdefault(thread, _Choice(affinity, affinity))
                    found[thread] = affinity
        return found

    def _threads(self, cgroup: str, inherited: CpuSet) -> Iterator[tuple[int, CpuSet]]:
        """Yield each thread that a change of this cpuset reaches, and the CPUs that it is allowed."""
        folder, allowed = Path(self._cgroups.cpuset, cgroup), inherited
        with suppress(OSError):  # a cgroup without the controller has its parent's
            allowed = parse_cpus(self._cgroups.effective_cpus(cgroup))
        with suppress(OSError):  # it has ended
            listing = (folder / ("tasks" if self._cgroups.version == 1 else "cgroup.threads")).read_text()
            yield from ((int(thread), allowed) for thread in listing.split() if thread != "0")  # 0 is not visible to us
        if self._cgroups.version == 2:  # on v1 nothing is inherited
            for name in subgroups(str(folder)):
                yield from self._threads(f"{cgroup}/{name}", allowed)

    def _give_back(self, thread: int, earlier: set[int]) -> None:
        choice = self._choices[thread]
        if _affinity(thread) != earlier:
            with suppress(OSError):  # it has ended, or its cpuset has none of those CPUs just now
                os.sched_setaffinity(thread, choice.chosen)
            choice.given = _affinity(thread)


def _affinity(thread: int) -> set[int]:
    """Return the CPUs that a thread may run on, or none if it has ended."""
    with suppress(OSError):
        return os.sched_getaffinity(thread)
    return set()
