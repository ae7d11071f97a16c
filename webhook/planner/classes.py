"""Pods that the scheduler cannot tell apart, gathered so that each constraint is worked out once."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from webhook.core.labels import LabelIndex, Labels, union
from webhook.core.objects import PodSpec, Requirement
from webhook.planner.constraints import (
    Constraints,
    Selector,
    host_ports,
    label_keys,
    outside_needs,
    read_constraints,
    selector_keys,
)
from webhook.planner.hosts import NO_ZONE, Hosts, Size
from webhook.planner.model import ZONE, DisruptionBudget, PodGroup

# A settled pod stays where it runs, and a movable one is free of the nodeName that it has now.
Role = Literal["pending", "daemon", "movable", "settled"]


class Rule(Struct, frozen=True):
    """A condition on the number of some pods in a node's domain."""

    kind: Literal["avoid", "join", "spread"]
    tally: int
    zonal: bool
    name: str
    counts_itself: bool = False
    max_skew: int = 0
    min_domains: int = 0
    hosts: int = 0  # those whose domains a spread compares
    starts_unless: int | None = None  # a pod that matches its own affinity goes anywhere while this tally is empty


class PodClass(Struct, eq=False):
    example: PodGroup
    role: Role
    labels: Labels  # only those that some selector reads
    constraints: Constraints
    size: Size
    selected: int = 0  # hosts
    tolerated: int = 0
    allowed: int = 0
    shape: int = 0  # the same for classes that fit the same nodes, other pods' labels aside
    rules: list[Rule] = []
    tallies: list[int] = []  # those that count it
    one_by_one: bool = False  # each of its pods changes where the next may go
    tied: bool = False  # by pod affinity to the node of another pod, or that other pod
    bars_daemons: bool = False  # anti-affinity keeps some DaemonSet out of its zone


class Classes:
    def __init__(
        self, groups: Sequence[tuple[PodGroup, Role]], hosts: Hosts, budgets: Sequence[DisruptionBudget]
    ) -> None:
        self.all: list[PodClass] = []
        self.of_group: list[PodClass] = []
        self.terminating = 0  # a mask of positions in `all`
        self._hosts = hosts
        self._labels = LabelIndex()
        self._namespaces: dict[str, int] = defaultdict(int)
        self._matches: dict[Selector, int] = {}
        self._shapes: dict[tuple[Size, int], int] = {}

        specs, numbers = _distinct_specs(groups)
        keys = {key for spec in specs for key in label_keys(spec)}
        keys.update(key for budget in budgets for key in selector_keys(budget.selector))
        known: dict[object, PodClass] = {}
        for (group, role), number in zip(groups, numbers, strict=True):
            labels = tuple([pair for pair in group.labels.items() if pair[0] in keys]) if keys else ()
            amounts = tuple(group.requests.items()), group.exclusive_cpus, group.swap, group.spike
            identity = (
                group.key if role == "daemon" else role,
                number,
                group.namespace,
                labels,
                amounts,
                group.terminating,
            )
            if identity not in known:
                known[identity] = self._add(group, role, dict(labels))
            self.of_group.append(known[identity])

    def _add(self, group: PodGroup, role: Role, labels: Labels) -> PodClass:
        constraints = read_constraints(group.spec, group.namespace, labels, settled=role == "settled")
        pod = PodClass(group, role, labels, constraints, self._hosts.size(group))
        if role != "settled":
            spec = msgspec.structs.replace(group.spec, node_name=None) if role == "movable" else group.spec
            pod.selected, pod.tolerated = self._hosts.index.selected(spec), ~self._hosts.index.untolerated(spec)
            pod.allowed = -1
            for _, hosts in node_filters(pod, self._hosts):
                pod.allowed &= hosts
            pod.shape = self._shapes.setdefault((pod.size, pod.allowed), len(self._shapes))
        bit = 1 << len(self.all)
        self._labels.toggle(bit, labels)
        self._namespaces[group.namespace] |= bit
        if group.terminating:
            self.terminating |= bit
        self.all.append(pod)
        return pod

    def matching(self, selector: Selector) -> int:
        """A mask of positions in `all`."""
        if selector not in self._matches:
            mask = self._labels.all
            if selector.namespaces is not None:
                mask &= union(self._namespaces.get(name, 0) for name in selector.namespaces)
            for key, operator, values in selector.requirements:
                mask &= self._labels.meeting(Requirement(key, operator, list(values)))
            self._matches[selector] = mask
        return self._matches[selector]


def node_filters(pod: PodClass, hosts: Hosts) -> list[tuple[str, int]]:
    """What a pod needs of a node whatever else runs there: how to say it of a node, and the hosts that pass."""
    remedy = " (--node-swap sets it for types that state none)" if hosts.offered else ""
    filters = [
        ("matches its nodeName" if pod.role == "pending" and pod.example.spec.node_name else _SELECTS, pod.selected),
        ("has only taints that it tolerates", pod.tolerated),
        (f"has the swap that it asks for{remedy}", hosts.swap.at_least(pod.example.swap)),
    ]
    if any(term.zonal for term in (*pod.constraints.affinity, *pod.constraints.spreads)):
        filters.append((f"has the label {ZONE}, which its topology constraints need", ~hosts.in_zone[NO_ZONE]))
    return filters


_SELECTS = "matches its nodeSelector and node affinity"


def _distinct_specs(groups: Sequence[tuple[PodGroup, Role]]) -> tuple[list[PodSpec], list[int]]:
    """One spec for each set of constraints, and each group's place among them."""
    specs: list[PodSpec] = []
    numbers = []
    by_object: dict[tuple[int, Role], int] = {}
    by_content: dict[bytes, int] = {}
    encode = msgspec.msgpack.Encoder().encode
    for group, role in groups:
        spec = group.spec
        number = by_object.get((id(spec), role))
        if number is None:
            parts: tuple[object, ...] = (host_ports(spec), spec.affinity and spec.affinity.pod_anti_affinity)
            if role != "settled":
                parts += (spec.affinity, spec.topology_spread_constraints, spec.node_selector, spec.tolerations)
                parts += (outside_needs(spec), role != "movable" and spec.node_name)
            number = by_object[id(spec), role] = by_content.setdefault(encode(parts), len(specs))
            if number == len(specs):
                specs.append(spec)
        numbers.append(number)
    return specs, numbers
