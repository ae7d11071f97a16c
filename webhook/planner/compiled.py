"""A problem in the form that the scheduler works on."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from webhook.core.labels import union
from webhook.planner.classes import Classes, PodClass, Role
from webhook.planner.hosts import DISK, Hosts, first
from webhook.planner.model import NotModelled, PodGroup, Problem
from webhook.planner.rules import write_rules

Members = list[tuple[PodGroup, PodClass]]


class Pool(Struct, eq=False):
    """Offers between which a planned node may change without changing any count: same zone, same DaemonSets."""

    offers: int
    zone: int
    daemons: list[PodClass]
    used: list[int]  # by the DaemonSets


class Compiled:
    def __init__(self, problem: Problem, *, draining: bool = False) -> None:
        waiting = [group for group in problem.pods if group.count > 0]
        groups: list[tuple[PodGroup, Role]] = [(group, "pending") for group in waiting]
        groups += [(group, "daemon") for group in problem.daemon_sets]
        for node in problem.nodes:
            groups += [(group, "movable" if draining and not group.node_bound else "settled") for group in node.pods]
        self.hosts = Hosts(problem.nodes, problem.types, {name for group, _ in groups for name in group.requests})
        self.classes = Classes(groups, self.hosts, problem.budgets if draining else ())
        self.tallies = write_rules(self.classes, self.hosts)

        found = iter(self.classes.of_group)
        self.pending: Members = [(group, next(found)) for group in waiting]
        self.daemons: Members = [(group, next(found)) for group in problem.daemon_sets]
        self.running: list[Members] = [[(group, next(found)) for group in node.pods] for node in problem.nodes]

        self.pools = [pool for pool in map(self._pool, self._partition()) if pool.offers]
        self._offers: dict[int, int] = {}

    def _partition(self) -> list[int]:
        cuts = [*self.hosts.in_zone, *(tally.hosts for tally in self.tallies)]
        cuts += [pod.selected & pod.tolerated for _, pod in self.daemons]
        parts = [self.hosts.offered] if self.hosts.offered else []
        for cut in dict.fromkeys(cuts):
            parts = [side for part in parts for side in (part & cut, part & ~cut) if side]
        return sorted(parts, key=first)

    def _pool(self, offers: int) -> Pool:
        daemons = [pod for _, pod in self.daemons if pod.selected & pod.tolerated & offers]
        pool = Pool(offers, self.hosts.zone_of[first(offers)], daemons, [0] * len(self.hosts.dimensions))
        for pod in daemons:
            pool.offers = self.hosts.holding(pool.offers, pool.used, pod.size)
            for dimension, amount in pod.size:
                pool.used[dimension] += amount
        return pool

    def offers_for(self, pod: PodClass) -> int:
        """The offers that hold one such pod beside their DaemonSets."""
        if pod.shape not in self._offers:
            self._offers[pod.shape] = union(
                self.hosts.holding(pool.offers & pod.allowed, pool.used, pod.size) for pool in self.pools
            )
        return self._offers[pod.shape]

    def not_modelled(self, members: Iterable[tuple[PodGroup, PodClass]]) -> tuple[NotModelled, ...]:
        found: dict[str, set[str]] = defaultdict(set)
        for group, pod in members:
            if pod.constraints.not_modelled:
                found[group.key].update(pod.constraints.not_modelled)
            if pod.role == "daemon" and (pod.constraints.affinity or pod.constraints.spreads):
                found[group.key].add("a DaemonSet's pod affinity and topology spread")
            if pod.allowed & self.hosts.any_disk and group.requests.get(DISK):
                found[group.key].add(f"{DISK} on node types that do not state it")
        return tuple(NotModelled(key, constraint) for key in sorted(found) for constraint in sorted(found[key]))
