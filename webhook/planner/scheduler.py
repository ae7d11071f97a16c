"""Puts pods on nodes, and is the one judge of whether a pod may go on a node.

A planned node is a real node, with its own hostname, zone and DaemonSets. Only its type stays open: each pod
narrows the offers that could be it.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar

from msgspec import Struct

from webhook.core.labels import union
from webhook.planner.classes import PodClass, Rule
from webhook.planner.compiled import Compiled, Pool
from webhook.planner.hosts import CPU, MEMORY, NO_ZONE, first
from webhook.planner.model import Progress
from webhook.planner.topology import Topology

_K = TypeVar("_K")


class Node(Struct, eq=False):
    number: int
    zone: int
    hosts: int  # an existing node's own bit, or the offers that hold all of a planned node's pods
    used: list[int]
    pool: Pool | None = None  # None for an existing node


class Placement(Struct, gc=False):
    pod: PodClass
    node: Node
    count: int


class Scheduler:
    def __init__(self, compiled: Compiled, *, buying: bool) -> None:
        self.compiled = compiled
        self.hosts = hosts = compiled.hosts
        self.nodes: list[Node] = []
        self.placements: list[Placement] = []
        self.schedulable = 0  # like every set of nodes, a mask of their numbers
        self._offers = union(map(compiled.offers_for, {pod for _, pod in compiled.pending})) if buying else 0
        self._topology = Topology(compiled.tallies, hosts, self._offers)
        self._in_zone = [0] * len(hosts.in_zone)
        self._full: dict[int, int] = defaultdict(int)  # by shape, the nodes found to have no room for it
        for number, members in enumerate(compiled.running):
            node = self._create(hosts.zone_of[number], 1 << number, None)
            if hosts.nodes[number].unschedulable:
                self.schedulable ^= node.hosts
            for pod, count in totals((pod, group.count) for group, pod in members).items():
                self._record(node, pod, count)

    @property
    def planned(self) -> list[Node]:
        return self.nodes[len(self.hosts.nodes) :]

    @property
    def placed(self) -> dict[PodClass, int]:
        return totals((each.pod, each.count) for each in self.placements)

    @property
    def cost(self) -> float:
        return round(sum(self.hosts.offers[first(node.hosts)].type.price for node in self.planned), 9)

    def fitting(self, node: Node, pod: PodClass, count: int = 1) -> int:
        """The hosts that the node could still be with these pods on it."""
        return self.hosts.holding(node.hosts & pod.allowed, node.used, pod.size, count)

    def room(self, node: Node, pod: PodClass, most: int) -> int:
        """For how many such pods the node has the resources."""
        if self.fitting(node, pod, most):
            return most
        return bisect_left(range(1, most), True, key=lambda count: not self.fitting(node, pod, count))

    def meeting(self, rules: Iterable[Rule]) -> tuple[int, int]:
        """The nodes that meet the rules, and the zones in which a new node might."""
        nodes, zones = self.schedulable, -1
        for rule in rules:
            if rule.zonal:
                zones &= self._topology.open_to(rule)
            else:
                nodes &= self._topology.open_to(rule)
        if zones != -1:
            for zone, members in enumerate(self._in_zone):
                if not zones >> zone & 1:
                    nodes &= ~members
        return nodes, zones

    def can_add(self, node: Node, pod: PodClass, count: int = 1) -> bool:
        if count > 1 and pod.one_by_one:
            return False
        return bool(self.meeting(pod.rules)[0] >> node.number & 1 and self.fitting(node, pod, count))

    def add(self, node: Node, pod: PodClass, count: int = 1) -> None:
        if node.pool:
            node.hosts = self.fitting(node, pod, count)
        self._record(node, pod, count)
        self.placements.append(Placement(pod, node, count))

    def objection(self, pool: Pool) -> tuple[PodClass, Rule] | None:
        """A DaemonSet that could not run on a new node from this pool, and the rule that stops it."""
        for position, daemon in enumerate(pool.daemons):
            for rule in daemon.rules:
                beside = pool.zone != NO_ZONE and any(rule.tally in each.tallies for each in pool.daemons[:position])
                if beside or not self._topology.open_to(rule) >> pool.zone & 1:
                    return daemon, rule
        return None

    def buy(self, pool: Pool) -> Node:
        """A new node with only its DaemonSets, to which there must be no objection."""
        node = self._create(pool.zone, pool.offers, pool)
        for daemon in pool.daemons:
            self._record(node, daemon, 1)
        return node

    def stop_buying(self) -> None:
        self._offers = 0

    def open(self, pool: Pool, pod: PodClass, count: int = 1) -> Node | None:
        """A new node to which the pods can be added, if one from this pool would take them."""
        if self.objection(pool):
            return None
        node = self.buy(pool)
        if self.can_add(node, pod, count):
            return node
        for daemon in pool.daemons:
            self._record(node, daemon, -1)
        self.nodes.pop()
        self.schedulable ^= 1 << node.number
        self._in_zone[node.zone] ^= 1 << node.number
        return None

    def place(self, pod: PodClass, count: int) -> int:
        """Put pods on the first nodes that take them, or else on new ones. Returns how many are left."""
        if count > 1 and pod.tied and not pod.one_by_one and self._starts_on_a_node(pod):
            # The rest must follow the first, so it had best go where they all fit.
            count -= self._place_some(pod, count, count)
        while count and (placed := self._place_some(pod, 1, count)):
            count -= placed
        return count

    def place_all(self, pods: Mapping[PodClass, int], progress: Progress | None = None) -> dict[PodClass, int]:
        """First-fit-decreasing. Returns the pods that are left."""
        left = {pod: pods[pod] for pod in sorted(pods, key=_largest_first)}
        before = None
        while left and left != before:  # affinity and spread may let a pod in once others are there
            before, left = left, {}
            for done, (pod, count) in enumerate(before.items()):
                if progress and not done % 64:
                    progress("Scheduling", done, len(before))
                if rest := self.place(pod, count):
                    left[pod] = rest
        return left

    def _starts_on_a_node(self, pod: PodClass) -> bool:
        return any(not rule.zonal and self._topology.starts(rule) for rule in pod.rules)

    def _place_some(self, pod: PodClass, least: int, most: int) -> int:
        nodes, zones = self.meeting(pod.rules)
        node = self._first_fit(pod, least, nodes) or self._open_cheapest(pod, least, zones)
        if node is None:
            return 0
        count = least if pod.one_by_one or least == most else self.room(node, pod, most)
        self.add(node, pod, count)
        return count

    def _first_fit(self, pod: PodClass, count: int, nodes: int) -> Node | None:
        nodes &= ~self._full[pod.shape]
        while nodes:
            bit = nodes & -nodes
            node = self.nodes[bit.bit_length() - 1]
            if self.fitting(node, pod, count):
                return node
            if count == 1:
                self._full[pod.shape] |= bit
            nodes ^= bit
        return None

    def _open_cheapest(self, pod: PodClass, count: int, zones: int) -> Node | None:
        options = []
        usable = self._offers and self.compiled.offers_for(pod)
        for pool in self.compiled.pools:
            if zones >> pool.zone & 1 and (offers := pool.offers & usable):
                host = first(offers)
                options.append((self.hosts.offers[host].type.price, self._in_zone[pool.zone].bit_count(), host, pool))
        for *_, pool in sorted(options):
            if node := self.open(pool, pod, count):
                return node
        return None

    def drain(self, node: Node, pods: Mapping[PodClass, int]) -> dict[PodClass, int]:
        """Take an existing node away, and place these pods of its own elsewhere. Returns those that are left."""
        self._switch(node, -1)
        return self.place_all(pods)

    def undo_drain(self, node: Node, pods: Iterable[PodClass], placements: int) -> None:
        """Bring back the node last drained, given how many placements there were before."""
        freed = 0
        while len(self.placements) > placements:
            placement = self.placements.pop()
            self._record(placement.node, placement.pod, -placement.count)
            freed |= placement.node.hosts
        for pod in pods:
            self._full[pod.shape] &= ~freed
        self._switch(node, 1)

    def _switch(self, node: Node, sign: int) -> None:
        self._topology.present ^= node.hosts
        if not self.hosts.nodes[node.number].unschedulable:
            self.schedulable ^= node.hosts
        for group, pod in self.compiled.running[node.number]:
            if pod.tallies:
                self._topology.record(pod, sign * group.count, node.number, node.zone, node.hosts)

    def _create(self, zone: int, hosts: int, pool: Pool | None) -> Node:
        node = Node(len(self.nodes), zone, hosts, [0] * len(self.hosts.dimensions), pool)
        self.nodes.append(node)
        self.schedulable |= 1 << node.number
        self._in_zone[zone] |= 1 << node.number
        return node

    def _record(self, node: Node, pod: PodClass, count: int) -> None:
        for dimension, amount in pod.size:
            node.used[dimension] += amount * count
        if pod.tallies:
            self._topology.record(pod, count, node.number, node.zone, node.hosts)


def totals(counts: Iterable[tuple[_K, int]]) -> dict[_K, int]:
    found: dict[_K, int] = {}
    for key, count in counts:
        found[key] = found.get(key, 0) + count
    return found


def _largest_first(pod: PodClass) -> tuple[bool, bool, bool, int, int, str]:
    """Pods that have no choice of node, or must share one, go while there is still room.

    One that would close its zone to new nodes goes last.
    """
    size = dict(pod.size)
    named = pod.role == "pending" and bool(pod.example.spec.node_name)
    return not named, pod.bars_daemons, not pod.tied, -size.get(CPU, 0), -size.get(MEMORY, 0), pod.example.key
