"""What the kubelet keeps on disk. Tenants can write a pod's status, but not these. They are only ever read."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct, field

from webhook.core.cpuset import CpuSet, parse_cpus
from webhook.core.objects import Model, ResourceRequirements
from webhook.core.quantity import parse_milli
from webhook.service.reloading import Stamp, file_stamp

T = TypeVar("T")

_MAX_BYTES = 16 << 20
_LINK = re.compile(r"([^_]+)_([^_]+)_(.+)-([0-9a-f]{64})\.log")


class CpuManagerState(Struct, frozen=True):
    static: bool
    exclusive: CpuSet
    lists: dict[str, str]  # as text, since a list of a few bytes can be a set of thousands

    def cpus(self, uid: str, name: str, container_id: str) -> CpuSet:
        """What a container has been given. The oldest format goes by container id."""
        return parse_cpus(self.lists.get(f"{uid}/{name}") or self.lists.get(container_id, ""))


class _PodEntry(Model):
    cpu_set: str = ""


class _CpuCheckpoint(Model):
    policy_name: str = ""
    default_cpu_set: str = ""
    entries: dict[str, str | dict[str, str]] | None = None
    pod_entries: dict[str, _PodEntry] | None = None
    data: str | None = None


def parse_cpu_manager_state(data: bytes) -> CpuManagerState:
    state = msgspec.json.decode(data, type=_CpuCheckpoint)
    if state.data:  # the newest format, whose outer fields are an incomplete copy
        inner = msgspec.json.decode(state.data, type=_CpuCheckpoint)
        state = msgspec.structs.replace(inner, policy_name=inner.policy_name or state.policy_name)
    if state.policy_name not in ("none", "static"):
        raise ValueError("its policyName is neither none nor static")
    lists: dict[str, str] = {}
    for key, entry in (state.entries or {}).items():
        lists |= {key: entry} if isinstance(entry, str) else {f"{key}/{name}": cpus for name, cpus in entry.items()}
    assigned = (*lists.values(), *(entry.cpu_set for entry in (state.pod_entries or {}).values()))
    exclusive = parse_cpus(",".join(filter(None, map(str.strip, assigned)))) - parse_cpus(state.default_cpu_set)
    return CpuManagerState(state.policy_name == "static", exclusive, lists)


class Allocation(Struct):
    """The resources that the kubelet has admitted for a pod."""

    containers: dict[str, ResourceRequirements] | None = field(default=None, name="ContainerResources")
    pod_level: ResourceRequirements | None = field(default=None, name="PodLevelResources")


class _Allocations(Struct):
    entries: dict[str, Allocation] | None = None


class _Envelope(Struct):
    data: str


def parse_allocations(data: bytes) -> dict[str, Allocation]:
    """By pod UID."""
    inner = msgspec.json.decode(msgspec.json.decode(data, type=_Envelope).data, type=_Allocations)
    return inner.entries or {}


def amounts(resources: ResourceRequirements) -> list[int]:
    """Return what a resize can change, as numbers. The kubelet spells one quantity in several ways, and unset as 0."""
    lists = resources.requests or {}, resources.limits or {}
    return [parse_milli(each.get(name)) for each in lists for name in ("cpu", "memory")]


class StateFile(Generic[T]):
    """The last good content of a file that the kubelet replaces whole. It is parsed again only once it changes."""

    def __init__(self, path: Path, parse: Callable[[bytes], T], *, optional: bool) -> None:
        self.path = path
        self.value: T | None = None
        self.error: str | None = None
        self._parse = parse
        self._optional = optional
        self._stamp: Stamp | None = None

    def refresh(self) -> None:
        try:
            if (stamp := file_stamp(self.path)) != self._stamp:
                with self.path.open("rb") as file:
                    data = file.read(_MAX_BYTES)
                self._stamp = stamp
                self.value, self.error = self._parse(data), None
        except OSError as error:
            absent = self._optional and isinstance(error, FileNotFoundError)
            self._stamp, self.error = None, None if absent else f"cannot read {self.path}: {error.strerror}"
        except (ValueError, RecursionError) as error:
            self.error = f"cannot read {self.path}: {error}"


class ContainerName(Struct, frozen=True, gc=False):
    pod: str
    namespace: str
    container: str


def read_links(folder: Path) -> dict[str, ContainerName]:
    """Names by container id. The kubelet makes these links as it starts a container, well before it reports it."""
    try:
        matches = filter(None, map(_LINK.fullmatch, os.listdir(folder)))
    except OSError:
        return {}  # the pods' status has the same ids, a little later
    return {match[4]: ContainerName(match[1], match[2], match[3]) for match in matches}
