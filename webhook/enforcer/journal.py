"""What podqos has changed on the node, written before it acts. Stored by users' nodes: add fields, change none."""

import fcntl
import os
import threading
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from webhook.core.cpuset import format_cpus, parse_cpus
from webhook.enforcer.allocation import Pins
from webhook.enforcer.cgroups import Knob, as_number
from webhook.enforcer.kubelet import ContainerName
from webhook.enforcer.tree import container_id

VERSION = 1


class Entry(Struct, omit_defaults=True, gc=False):
    original: str
    ours: list[str]  # every value of ours that the file may hold, should we be killed between two steps
    told: bool = True  # False while the file holds a value that systemd does not know of


class Stored(Struct, gc=False):
    """What the runtime holds for a container through NRI, and applies again at each of its updates."""

    uid: str
    name: ContainerName
    at: float  # when it was created, on the monotonic clock
    values: dict[Knob, Entry]
    adopted: list[str] = []  # its cgroups, once the loop has seen them


class Record(Struct):
    version: int = VERSION
    values: dict[str, dict[Knob, Entry]] = {}
    pins: dict[str, str] = {}
    admitted: set[str] = set()  # pods seen with a decision, which cannot leave by removing it
    stored: dict[str, Stored] = {}  # by container id


class _Header(Struct):
    version: int


def parse_journal(data: bytes) -> Record:
    if (version := msgspec.json.decode(data, type=_Header).version) != VERSION:
        raise ValueError(f"it has version {version}, from another release of podqos")
    record = msgspec.json.decode(data, type=Record)
    for cgroup in record.values:
        if not cgroup or "\0" in cgroup or {"", ".."} & set(cgroup.split("/")):
            raise ValueError("it names a path that is no cgroup")
    for entries in (*record.values.values(), *(stored.values for stored in record.stored.values())):
        for knob, entry in entries.items():
            if not entry.ours:
                raise ValueError("an entry has no value")
            for value in (entry.original, *entry.ours):
                parse_cpus(value) if knob == "cpus" else as_number(value)
    pinned: set[int] = set()
    for cpus in map(parse_cpus, record.pins.values()):
        if pinned & cpus:
            raise ValueError("it gives a CPU to two containers")
        pinned |= cpus
    return record


class Journal:
    """It lives under /run because everything in it ends with a reboot, so it needs no fsync either."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "journal.json"
        self.record = Record()
        self.loaded = False
        self.dirty = False
        self._saving = threading.Lock()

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
        self.loaded = True

    @property
    def pins(self) -> Pins:
        return {key: parse_cpus(cpus) for key, cpus in self.record.pins.items()}

    @property
    def entries(self) -> int:
        return sum(map(len, self.record.values.values())) + len(self.record.pins)

    def update(self, pins: Pins, admitted: set[str]) -> None:
        written = {key: format_cpus(cpus) for key, cpus in pins.items()}
        if (written, admitted) != (self.record.pins, self.record.admitted):
            self.record.pins, self.record.admitted, self.dirty = written, admitted, True

    def store(self, key: str, stored: Stored) -> None:
        self.record.stored[key], self.dirty = stored, True

    def drop_attempts(self, new: Stored) -> None:
        """Earlier ones at the same container, which never started."""
        earlier = self.record.stored.items()
        self.drop_stored([key for key, e in earlier if e.uid == new.uid and e.name == new.name and not e.adopted])

    def drop_stored(self, keys: Iterable[str]) -> None:
        for key in keys:
            del self.record.stored[key]
            self.dirty = True

    def stored_entry(self, cgroup: str, knob: Knob) -> Entry | None:
        stored = self.record.stored.get(container_id(cgroup))
        return stored.values.get(knob) if stored else None

    def in_force(self, stored: Stored, knob: Knob) -> Entry | None:
        """The loop's entry for a stored value, until it has undone it."""
        found = (self.record.values.get(cgroup, {}).get(knob) for cgroup in stored.adopted)
        return next(filter(None, found), None)

    @property
    def undone_but_stored(self) -> bool:
        stored = list(self.record.stored.values())
        return any(not self.in_force(each, knob) for each in stored for knob in list(each.values))

    def save(self) -> None:
        """Both the loop and the NRI plugin save. Encoding holds the GIL, so it sees the record whole."""
        with self._saving:
            if not self.dirty:
                return
            self.dirty = False
            try:
                if self.record == Record():
                    self.path.unlink(missing_ok=True)
                else:
                    fresh = self.path.with_suffix(".new")
                    fresh.write_bytes(msgspec.json.encode(self.record))
                    fresh.replace(self.path)
            except BaseException:
                self.dirty = True
                raise
