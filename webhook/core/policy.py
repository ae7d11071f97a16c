"""The policy as decisions use it. `policy_schema` builds one from a document."""

import hashlib
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Final, Literal, get_args

import msgspec
from msgspec import Struct

from webhook.core.cpuset import CpuSet
from webhook.core.labels import Labels, has_labels
from webhook.core.nodes import NodeIndex, NodeInfo, Shape

UNLIMITED: Final = "unlimited"
Size = int | Literal["unlimited"]

Enforcement = Literal["admitted", "all", "observe", "restore"]
SwapMode = Literal["none", "limited", "unmanaged", "unlimited"]  # least generous first
Formula = Literal["pod-share", "kubelet"]
Pin = Literal["none", "requested", "hinted"]  # likewise
OnViolation = Literal["warn", "deny"]
Protection = Literal["auto", "low", "min"]
HostFence = Literal["exclusive", "reserved", "off"]

DEFAULT_EXCLUDE = ("kube-system",)
DEFAULT_SANDBOXES = ("kata*", "gvisor*", "runsc*")
WHOLE = 100_000  # a percentage is held in thousandths of a percent


def magnitude(size: Size) -> float:
    """For comparing sizes only: Python compares integers with infinity exactly."""
    return float("inf") if size == UNLIMITED else size


class Rules(Struct, frozen=True):
    """What holds in one namespace."""

    swap_mode: SwapMode = "limited"
    swap_formula: Formula = "pod-share"
    swap_max: Size | None = None
    reservation: int | None = WHOLE  # None is unmanaged
    max_limit: int | None = None
    pin: Pin = "requested"
    on_violation: OnViolation = "warn"

    def without_grants(self, defaults: "Rules") -> "Rules":
        """The stricter of these rules and the defaults, so that leaving the dedicated nodes never gains anything."""
        return msgspec.structs.replace(
            self,
            swap_mode=min(self.swap_mode, defaults.swap_mode, key=get_args(SwapMode).index),
            swap_max=min(self.swap_max, defaults.swap_max, key=lambda size: magnitude(size or 0)),
            reservation=min(self.reservation, defaults.reservation, key=lambda share: -1 if share is None else share),
            max_limit=min(self.max_limit, defaults.max_limit, key=lambda size: size or 0),
            pin=min(self.pin, defaults.pin, key=get_args(Pin).index),
        )


class NamespaceRules(Struct, frozen=True):
    match: tuple[str, ...]
    rules: Rules
    node_selector: dict[str, str] = {}


class NodeRules(Struct, frozen=True):
    name: str = ""
    selector: dict[str, str] = {}
    shape: Shape | None = None
    enforcement: Enforcement | None = None
    protection: Protection = "auto"
    host_fence: HostFence = "exclusive"
    reserved_cpus: CpuSet | None = None


def matches_any(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class Policy:
    def __init__(
        self,
        *,
        enforcement: Enforcement = "admitted",
        exclude: Sequence[str] = DEFAULT_EXCLUDE,
        sandboxes: Sequence[str] = DEFAULT_SANDBOXES,
        defaults: Rules | None = None,
        namespaces: Sequence[NamespaceRules] = (),
        nodes: Sequence[NodeRules] = (),
    ) -> None:
        self.enforcement = enforcement
        self.exclude = exclude
        self.sandboxes = sandboxes
        self.defaults = defaults or Rules()
        self.namespaces = namespaces
        self.nodes = nodes
        self.described_nodes = NodeIndex(
            NodeInfo(str(index), node.shape, node.selector, described=True)
            for index, node in enumerate(nodes)
            if node.shape
        )
        meaning = [enforcement, exclude, sandboxes, self.defaults, namespaces, nodes]
        self.hash = hashlib.sha256(msgspec.json.encode(meaning, order="sorted")).hexdigest()[:12]
        self.for_namespace = lru_cache(maxsize=16384)(self._for_namespace)

    def _for_namespace(self, namespace: str) -> NamespaceRules | None:
        """None for an excluded namespace."""
        if matches_any(namespace, self.exclude):
            return None
        found = (entry for entry in self.namespaces if matches_any(namespace, entry.match))
        return next(found, NamespaceRules((), self.defaults))

    def for_node(self, labels: Labels) -> NodeRules:
        found = next((node for node in self.nodes if has_labels(labels, node.selector)), NodeRules())
        # One line must be enough to undo podqos everywhere.
        enforcement = "restore" if self.enforcement == "restore" else found.enforcement or self.enforcement
        return msgspec.structs.replace(found, enforcement=enforcement)
