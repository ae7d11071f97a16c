"""Node shapes, and which of them a pod can land on."""

from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction

from msgspec import Struct

from webhook.core.defaulting import parse_version
from webhook.core.labels import LabelIndex, Labels, toggle, union
from webhook.core.objects import Node, NodeSelectorTerm, PodSpec, Taint, Toleration
from webhook.core.quantity import ceil_units, parse_milli

_REPORTS_SWAP_SINCE = (1, 33)
# These come and go with a node's health, so a pending pod may yet land there.
_PASSING_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")


class Shape(Struct, frozen=True):
    memory: int
    swap: int | None  # None where the kubelet is too old to say
    cpus: int | None = None
    threads_per_core: int | None = None


class NodeInfo(Struct, frozen=True):
    name: str
    shape: Shape
    labels: Labels = {}
    taints: frozenset[Taint] = frozenset()
    described: bool = False  # by a policy or a flag: any label that it does not name may have any value


ASSUMED_SHAPE = Shape(memory=32 << 30, swap=8 << 30, cpus=8)


def read_node(node: Node) -> NodeInfo | None:
    """What matters of a Node, or None for one that gets no figures."""
    info, capacity = node.status.node_info, node.status.capacity
    memory = ceil_units(parse_milli(capacity.get("memory")))
    if memory <= 0 or info.operating_system == "windows":
        return None
    swap = info.swap.capacity if info.swap else None
    if swap is None:
        with suppress(ValueError):
            swap = 0 if parse_version(info.kubelet_version) >= _REPORTS_SWAP_SINCE else None
    shape = Shape(memory, swap, ceil_units(parse_milli(capacity.get("cpu"))) or None)
    taints = (taint for taint in node.spec.taints or () if not taint.key.startswith(_PASSING_TAINTS))
    return NodeInfo(node.metadata.name or "", shape, node.metadata.labels or {}, frozenset(taints))


def tolerates(toleration: Toleration, taint: Taint) -> bool:
    if (toleration.effect and toleration.effect != taint.effect) or (toleration.key and toleration.key != taint.key):
        return False
    return toleration.operator == "Exists" or (toleration.value or "") == taint.value


def required_terms(spec: PodSpec) -> list[NodeSelectorTerm] | None:
    affinity = spec.affinity and spec.affinity.node_affinity
    return (affinity.required.node_selector_terms or []) if affinity and affinity.required else None


def selects_only(spec: PodSpec, labels: Labels) -> bool:
    """Whether the pod's own selectors keep it on nodes with these labels, whatever nodes there are."""
    terms = required_terms(spec)
    return all(
        (spec.node_selector or {}).get(key) == value or (terms and all(_demands(term, key, value) for term in terms))
        for key, value in labels.items()
    )


def _demands(term: NodeSelectorTerm, key: str, value: str | None) -> bool:
    return any(r.key == key and r.operator == "In" and r.values == [value] for r in term.match_expressions or ())


class NodeIndex:
    """A changing set of nodes. Sets of them are masks: see `labels`."""

    def __init__(self, nodes: Iterable[NodeInfo] = ()) -> None:
        self._nodes: dict[str, tuple[int, NodeInfo]] = {}
        self._labels = LabelIndex()
        self._fields = LabelIndex()
        self._taints: dict[Taint, int] = {}
        self._shapes: dict[Shape, int] = {}
        self._described = 0
        self._by_swap: list[Shape] | None = None
        for node in nodes:
            self.put(node)

    def __len__(self) -> int:
        return len(self._nodes)

    def get(self, name: str) -> NodeInfo | None:
        return self._nodes[name][1] if name in self._nodes else None

    def put(self, node: NodeInfo) -> None:
        if self.get(node.name) != node:
            self.remove(node.name)
            lowest_free = ~self._labels.all & (self._labels.all + 1)
            self._nodes[node.name] = lowest_free, node
            self._toggle(lowest_free, node)

    def remove(self, name: str) -> None:
        if name in self._nodes:
            self._toggle(*self._nodes.pop(name))

    def _toggle(self, bit: int, node: NodeInfo) -> None:
        self._labels.toggle(bit, node.labels)
        self._fields.toggle(bit, {} if node.described else {"metadata.name": node.name})
        for taint in node.taints:
            if taint.effect != "PreferNoSchedule":
                toggle(self._taints, taint, bit)
        count = len(self._shapes)
        toggle(self._shapes, node.shape, bit)
        if count != len(self._shapes):
            self._by_swap = None
        if node.described:
            self._described ^= bit

    def selected(self, spec: PodSpec) -> int:
        """The nodes that meet the pod's nodeName, nodeSelector and required node affinity."""
        mask = self._labels.all
        if spec.node_name:
            mask &= self._fields.with_label("metadata.name", spec.node_name) | self._described
        for key, value in (spec.node_selector or {}).items():
            mask &= self._labels.with_label(key, value) | self._described & ~self._labels.with_key(key)
        if (terms := required_terms(spec)) is not None:
            mask &= union(map(self._meeting, terms))
        return mask

    def _meeting(self, term: NodeSelectorTerm) -> int:
        mask = self._labels.all if term.match_expressions or term.match_fields else 0
        for index, requirements in ((self._labels, term.match_expressions), (self._fields, term.match_fields)):
            for requirement in requirements or ():
                mask &= index.meeting(requirement) | self._described & ~index.with_key(requirement.key)
        return mask

    def untolerated(self, spec: PodSpec) -> int:
        """The nodes whose taints keep the pod off. A pod that names its node is past the scheduler."""
        mask = 0
        for taint, nodes in () if spec.node_name else self._taints.items():
            for toleration in spec.tolerations or ():
                if tolerates(toleration, taint):
                    break
            else:
                mask |= nodes
        return mask

    def shapes(self, spec: PodSpec) -> list[Shape]:
        """Every shape that the pod may select, whether or not it fits."""
        mask = self.selected(spec) & ~self.untolerated(spec)
        return [shape for shape, nodes in self._shapes.items() if nodes & mask]

    def span(self, spec: PodSpec, memory: int) -> tuple[Shape, Shape] | None:
        """Of the shapes that a pod of this size can land on, those with least and most swap for their memory."""
        if not self._nodes:
            return None
        if self._by_swap is None:
            self._by_swap = sorted(self._shapes, key=lambda s: -1 if s.swap is None else Fraction(s.swap, s.memory))
        mask = self.selected(spec) & ~self.untolerated(spec)
        # A real cluster may grow a larger node; a description is all that there is.
        for nodes, size in ((mask, memory), (mask & self._described, 0)):
            if nodes and (least := self._first(self._by_swap, nodes, size)):
                return least, self._first(reversed(self._by_swap), nodes, size) or least
        return None

    def _first(self, shapes: Iterable[Shape], mask: int, memory: int) -> Shape | None:
        for shape in shapes:
            if shape.memory >= memory and self._shapes[shape] & mask:
                return shape
        return None
