"""A problem in the form that the scheduler works on."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from webhook.core.labels import union
from webhook.planner.classes import Classes, PodClass, Role
from webhook.planner.hosts import Hosts, bits, first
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

    def _daemons_banned_from_zones(self) -> set[PodClass]:
        """Pending pods give way to DaemonSets, but running pods and other DaemonSets cannot."""
        banned: set[PodClass] = set()
        for owner in self.classes.all if self.daemons else ():
            for term in owner.constraints.anti_affinity if owner.role != "pending" else ():
                for position in bits(self.classes.matching(term.selector) if term.zonal else 0):
                    if (other := self.classes.all[position]).role != "pending":
                        banned.update(pod for pod in (owner, other) if pod.role == "daemon")
        return banned

    def not_modelled(self, members: Iterable[tuple[PodGroup, PodClass]]) -> tuple[NotModelled, ...]:
        by_daemons = {number for _, pod in self.daemons for number in pod.tallies}
        banned = self._daemons_banned_from_zones()
        found: dict[str, set[str]] = defaultdict(set)
        for group, pod in members:
            if pod.constraints.not_modelled:
                found[group.key].update(pod.constraints.not_modelled)
            if pod.role == "daemon" and (pod.constraints.affinity or pod.constraints.spreads):
                found[group.key].add("a DaemonSet's pod affinity and topology spread")
            if pod in banned:
                found[group.key].add("pod anti-affinity by zone that may keep a DaemonSet's pods off new nodes")
            if by_daemons and any(r.zonal and r.kind == "spread" and r.tally in by_daemons for r in pod.rules):
                found[group.key].add("topology spread by zone that counts a DaemonSet's pods")
        return tuple(NotModelled(key, constraint) for key in sorted(found) for constraint in sorted(found[key]))
