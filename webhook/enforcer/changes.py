"""Wakes the loop when the node changes. A timer backs this up, so a watch that cannot be set costs only time."""

import errno
import os
import select
from collections.abc import Iterator
from contextlib import suppress

from inotify_simple import INotify, flags

from webhook.enforcer.enforcer import Enforcer, Pass
from webhook.enforcer.tree import ancestors

_ENTRIES = flags.CREATE | flags.DELETE | flags.MOVED_TO


class Changes:
    def __init__(self) -> None:
        self.problem: str | None = None
        self._watches: dict[str, int] = {}
        self._wake = os.eventfd(0, os.EFD_NONBLOCK)
        self._poll = select.poll()
        self._poll.register(self._wake, select.POLLIN)
        self._inotify: INotify | None = None

    def wake(self) -> None:
        """Safe from any thread, and from a signal handler."""
        os.eventfd_write(self._wake, 1)

    def wait(self, seconds: float) -> bool:
        """Whether anything happened."""
        ready = [fd for fd, _ in self._poll.poll(seconds * 1000)]
        if self._wake in ready:
            os.eventfd_read(self._wake)
        if self._inotify and self._inotify.fileno() in ready:
            events = self._inotify.read(0)
            if any(event.mask & flags.Q_OVERFLOW for event in events):  # any cgroup may have been made anew
                self._remove_all()
            removed = {event.name for event in events if event.mask & flags.DELETE and event.mask & flags.ISDIR}
            # A cgroup that comes back under its old name is another inode, and needs new watches.
            for path in [path for path in self._watches if not removed.isdisjoint(path.split("/"))] if removed else ():
                self._remove(path)
        return bool(ready)

    def follow(self, enforcer: Enforcer, done: Pass) -> bool:
        """Whether a watch is new: what changed before it was set takes one more pass to see."""
        wanted = dict(_paths(enforcer, done))
        for path in self._watches.keys() - wanted.keys():
            self._remove(path)
        count, self.problem = len(self._watches), None
        for path in wanted.keys() - self._watches.keys():
            try:
                if self._inotify is None:
                    self._inotify = INotify()
                    self._poll.register(self._inotify, select.POLLIN)
                self._watches[path] = self._inotify.add_watch(path, wanted[path])
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EMFILE):
                    self.problem = "the node is out of inotify watches or instances, so changes are polled for"
                    self._remove_all()  # the limit is root's, so the kubelet could set no watch either
                    break
        return len(self._watches) > count

    def _remove_all(self) -> None:
        """Closing, since each removed watch would queue an event, and so wake the loop."""
        if self._inotify:
            self._poll.unregister(self._inotify)
            self._inotify.close()
        self._inotify, self._watches = None, {}

    def _remove(self, path: str) -> None:
        """cgroupfs does not end the watches of a removed cgroup by itself."""
        watch = self._watches.pop(path)
        with suppress(OSError):
            if self._inotify:
                self._inotify.rm_watch(watch)


def _paths(enforcer: Enforcer, done: Pass) -> Iterator[tuple[str, int]]:
    cgroups, paths, tree = enforcer.cgroups, enforcer.paths, done.node.tree
    yield str(paths.links), flags.CREATE
    yield str(paths.kubelet), flags.MOVED_TO | flags.CLOSE_WRITE
    yield str(paths.lru_switch), flags.MODIFY
    for cgroup in ("", *ancestors(tree.root), *tree.children):
        yield f"{cgroups.memory}/{cgroup}", _ENTRIES
    # Files, not their folders, where every exec probe and memory event would wake us.
    for cgroup, knobs in done.wanted.values.items():
        for knob in knobs:
            yield cgroups.file(cgroup, knob), flags.MODIFY
    for cgroup, knob in done.released:
        yield cgroups.file(cgroup, knob), flags.MODIFY
    if done.wanted.pins:  # another agent may give those CPUs to a container of its own
        for pod in tree.pods.values():
            for cgroup in pod.containers.values():
                yield cgroups.file(tree.inner.get(cgroup, cgroup), "cpus"), flags.MODIFY
