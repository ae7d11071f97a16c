"""What podqos has changed on the node, written before it acts. Stored by users' nodes: add fields, change none."""

import fcntl
import os
from collections.abc import Iterable
from itertools import product
from pathlib import Path

import msgspec
from msgspec import Struct

from webhook.core.cpuset import format_cpus, parse_cpus
from webhook.enforcer.allocation import Pins
from webhook.enforcer.cgroups import Knob, as_number
from webhook.enforcer.kubelet import ContainerName
from webhook.enforcer.tree import Tree, container_id, is_container

VERSION = 1


class Entry(Struct, omit_defaults=True, gc=False):
    original: str
    ours: list[str]  # every value of ours that the file may hold, should we be killed between two steps
    told: bool = True  # False while systemd has yet to be told of the file's value
    in_systemd: list[str] | None = None  # values of ours that systemd may hold; None only in a journal of 0.2.0
    released: bool = False  # the original is back, but systemd or the runtime could still bring ours back


class Stored(Struct, gc=False):
    """What the runtime holds for a container through NRI, and applies again at each of its updates."""

    uid: str
    name: ContainerName
    at: float  # when it was first stored, on the monotonic clock
    values: dict[Knob, Entry]
    adopted: list[str] = []  # its cgroups, once the loop has seen them


class Record(Struct):
    version: int = VERSION
    values: dict[str, dict[Knob, Entry]] = {}
    pins: dict[str, str] = {}
    admitted: set[str] = set()  # pods seen with a decision, which cannot leave by removing it
    stored: dict[str, Stored] = {}  # by container id
    paused: set[str] = set()  # containers that podqos has frozen


class _Header(Struct):
    version: int


def parse_journal(data: bytes) -> Record:
    if (version := msgspec.json.decode(data, type=_Header).version) != VERSION:
        raise ValueError(f"it has version {version}, from another release of podqos")
    record = msgspec.json.decode(data, type=Record)
    for cgroup in (*record.values, *record.paused):
        if not cgroup or "\0" in cgroup or {"", ".."} & set(cgroup.split("/")):
            raise ValueError("it names a path that is no cgroup")
    for entries in (*record.values.values(), *(stored.values for stored in record.stored.values())):
        for knob, entry in entries.items():
            if not entry.ours:
                raise ValueError("an entry has no value")
            for value in (entry.original, *entry.ours, *(entry.in_systemd or ())):
                parse_cpus(value) if knob == "cpus" else as_number(value)
    pinned: set[int] = set()
    for cpus in map(parse_cpus, record.pins.values()):
        if pinned & cpus:
            raise ValueError("it gives a CPU to two containers")
        pinned |= cpus
    return record


class Journal:
    """It lives under /run because everything in it ends with a reboot, so it needs no fsync either.

    The loop and the NRI plugin share it, and change it only under the enforcer's lock.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / "journal.json"
        self.record = Record()
        self.loaded = False
        self.dirty = False

    def lock(self) -> None:
        """Held until the process ends, however it ends."""
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        try:
            fcntl.flock(os.open(self.path.parent, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(f"another enforcer is running on this node: it holds {self.path.parent}") from None

    def load(self) -> None:
        try:
            self.record = parse_journal(self.path.read_bytes())
        except FileNotFoundError:
            self.record = Record()
        except (OSError, ValueError, RecursionError) as error:
            remedy = "Nothing is changed until it can be read; removing it makes today's values the originals."
            raise ValueError(f"cannot read {self.path}: {error}. {remedy}") from error
        self._migrate()
        self.loaded = True

    def _migrate(self) -> None:
        """Work out what systemd holds, which 0.2.0 did not record. It told systemd all but what went through NRI."""
        for cgroup, entries in self.record.values.items():
            for knob, entry in entries.items():
                if entry.in_systemd is None:
                    stored = self.stored_entry(cgroup, knob)
                    never_told = (entry.original, *(stored.ours if stored else ()))
                    entry.in_systemd = [value for value in entry.ours if entry.told and value not in never_told]
                    entry.told = entry.told or is_container(cgroup)

    @property
    def pins(self) -> Pins:
        return {key: parse_cpus(cpus) for key, cpus in self.record.pins.items()}

    @property
    def entries(self) -> int:
        """How much a restore has yet to undo, apart from what the runtime holds."""
        entries = (entry for knobs in self.record.values.values() for entry in knobs.values())
        return sum(not entry.released or bool(entry.in_systemd) for entry in entries) + len(self.record.pins)

    def update(self, pins: Pins, admitted: set[str]) -> None:
        written = {key: format_cpus(cpus) for key, cpus in pins.items()}
        if (written, admitted) != (self.record.pins, self.record.admitted):
            self.record.pins, self.record.admitted, self.dirty = written, admitted, True

    def entry(self, cgroup: str, knob: Knob) -> Entry | None:
        entries = self.record.values.get(cgroup)
        return entries.get(knob) if entries else None

    def add(self, cgroup: str, knob: Knob, original: str, ours: list[str]) -> Entry:
        entry = self.record.values.setdefault(cgroup, {})[knob] = Entry(original, ours, in_systemd=[])
        self.dirty = True
        return entry

    def forget(self, cgroup: str, knob: Knob) -> None:
        del self.record.values[cgroup][knob]
        if not self.record.values[cgroup]:
            del self.record.values[cgroup]
        self.dirty = True

    def known_values(self, cgroup: str, knob: Knob) -> list[str]:
        """Return the values that podqos wrote to a journalled file, or that systemd or the runtime write for it."""
        entry, stored = self.record.values[cgroup][knob], self.stored_entry(cgroup, knob)
        return [*entry.ours, *(entry.in_systemd or ()), *(stored.ours if stored else ())]

    def set_paused(self, container: str, *, paused: bool) -> None:
        self.record.paused = self.record.paused | {container} if paused else self.record.paused - {container}
        self.dirty = True

    def store(self, key: str, stored: Stored) -> None:
        self.record.stored[key], self.dirty = stored, True

    def drop_stored(self, keys: Iterable[str]) -> None:
        for key in keys:
            del self.record.stored[key]
            self.dirty = True

    def stored_entry(self, cgroup: str, knob: Knob) -> Entry | None:
        stored = self.record.stored.get(container_id(cgroup)) if self.record.stored else None
        return stored.values.get(knob) if stored else None

    def adopt_stored(self, tree: Tree) -> None:
        """Give each value that the runtime holds an entry, so that the loop does not take it for an original."""
        for key, stored in list(self.record.stored.items()):
            pod = tree.pods.get(stored.uid)
            if pod is None or (key not in pod.containers and stored.adopted):
                self.drop_stored([key])
            elif cgroup := pod.containers.get(key):
                stored.adopted = sorted({cgroup, tree.inner.get(cgroup, cgroup)})
                for path, (knob, entry) in product(stored.adopted, stored.values.items()):
                    if self.entry(path, knob) is None:
                        self.add(path, knob, entry.original, [entry.original, *entry.ours])

    def in_force(self, stored: Stored, knob: Knob) -> Entry | None:
        """Return the loop's entry for a stored value, until the loop has undone it."""
        entries = (self.entry(cgroup, knob) for cgroup in stored.adopted)
        return next((entry for entry in entries if entry and not entry.released), None)

    def is_undone(self, stored: Stored) -> bool:
        """Say whether the loop has undone all of a container's values, stored or not."""
        entries = (entry for cgroup in stored.adopted for entry in self.record.values.get(cgroup, {}).values())
        return all(entry.released for entry in entries)

    def save(self) -> None:
        if not self.dirty:
            return
        if self.record == Record():
            self.path.unlink(missing_ok=True)
        else:
            fresh = self.path.with_suffix(".new")
            fresh.write_bytes(msgspec.json.encode(self.record))
            fresh.replace(self.path)
        self.dirty = False
