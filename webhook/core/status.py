"""What an enforcer reports of its node, and `podqos status` shows."""

from typing import Literal

from msgspec import Struct

from webhook.core.policy import Enforcement
from webhook.core.qos import QosClass

State = Literal["ok", "unmanaged", "observing", "yielded", "missed", "pending", "contested", "unsupported"]

STATUS_PORT = 9466
INSTALL_LABEL = "podqos.io/install"  # on every object of the chart


class Report(Struct, rename="camel"):
    pass


class Setting(Report):
    name: str  # swap, reservation or cpus
    wanted: int | str | None  # bytes, "unlimited" or a CPU list; None where nothing is wanted
    observed: int | str | None
    state: State
    reason: str


class ContainerReport(Report):
    name: str
    settings: list[Setting] = []
    swap_used_bytes: int | None = None


class PodReport(Report):
    namespace: str
    name: str
    qos_class: QosClass
    containers: list[ContainerReport]
    notices: list[str]


class NodeReport(Report, kw_only=True):
    node: str
    enforcement: Enforcement
    policy_hash: str
    cgroup_version: int
    cgroup_driver: str
    cpu_policy: str | None
    protection: str
    path: Literal["nri", "loop"] = "loop"  # how a new container gets its values
    reserved_bytes: int
    protected_bytes: int
    exclusive_cpus: str
    journal_entries: int  # values and CPU assignments that a restore has yet to undo
    problems: list[str]
    notes: list[str]
    pods: list[PodReport]


class Intruder(Report):
    """Threads or IRQs of one kind and owner that may run on exclusive CPUs."""

    kind: Literal["pod", "host", "kernel", "irq"]
    owner: str
    cpus: str
    count: int
    names: list[str]  # the commonest first
    more_names: int


class Intruders(Report):
    groups: list[Intruder] = []
    notes: list[str] = []
