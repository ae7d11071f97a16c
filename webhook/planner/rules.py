"""Host ports, pod affinity, anti-affinity and spread, all turned into rules on tallies of pods."""

from collections import defaultdict
from functools import reduce
from operator import and_

from msgspec import Struct

from webhook.core.labels import union
from webhook.planner.classes import Classes, PodClass, Rule
from webhook.planner.constraints import Port, Spread, Term
from webhook.planner.hosts import NO_ZONE, Hosts, bits


class Tally(Struct, frozen=True):
    """What to count, by zone or by node."""

    members: int  # classes
    zonal: bool
    hosts: int = -1  # pods elsewhere do not count


def write_rules(classes: Classes, hosts: Hosts) -> list[Tally]:
    """Give each class its rules and the tallies that count it."""
    writer = _Writer(classes, hosts)
    writer.write_ports()
    writer.write_anti_affinity()
    for position, pod in enumerate(classes.all):
        if pod.role != "daemon":
            writer.write_affinity(pod, 1 << position)
            pod.rules += [writer.spread(pod, 1 << position, spread) for spread in pod.constraints.spreads]
    for tally, number in writer.tallies.items():
        for position in bits(tally.members):
            classes.all[position].tallies.append(number)
    shunned = {rule.tally for pod in classes.all if pod.role == "daemon" for rule in pod.rules}
    for pod in classes.all:
        pod.bars_daemons = not shunned.isdisjoint(pod.tallies)
        pod.one_by_one = any(rule.counts_itself for rule in pod.rules)
    return list(writer.tallies)


def _topology(term: Term) -> str:
    return "zone" if term.zonal else "hostname"


class _Writer:
    def __init__(self, classes: Classes, hosts: Hosts) -> None:
        self.tallies: dict[Tally, int] = {}
        self._classes = classes
        self._hosts = hosts
        self._daemons = union(1 << position for position, pod in enumerate(classes.all) if pod.role == "daemon")
        self._tied = 0

    def _tally(self, members: int, zonal: bool, hosts: int = -1) -> int:
        return self.tallies.setdefault(Tally(members, zonal, hosts), len(self.tallies))

    def _avoid(self, owners: int, members: int, zonal: bool, name: str) -> None:
        for position in bits(owners if members else 0):
            pod = self._classes.all[position]
            if pod.role in ("pending", "movable") or (zonal and pod.role == "daemon"):
                tally = self._tally(members, zonal)
                if not any(rule.tally == tally for rule in pod.rules):
                    pod.rules.append(Rule("avoid", tally, zonal, name, bool(members >> position & 1)))

    def write_ports(self) -> None:
        users: dict[int, dict[Port, int]] = defaultdict(lambda: defaultdict(int))
        for position, pod in enumerate(self._classes.all):
            for port in pod.constraints.ports:
                users[port.number][port] |= 1 << position
        for ports in users.values():
            for port, owners in ports.items():
                rivals = union(mask for other, mask in ports.items() if port.clashes(other))
                self._avoid(owners, rivals, False, f"host port {port.number}/{port.protocol}")

    def write_anti_affinity(self) -> None:
        owners: dict[Term, int] = defaultdict(int)
        for position, pod in enumerate(self._classes.all):
            for term in pod.constraints.anti_affinity:
                owners[term] |= 1 << position
        for term, mask in owners.items():
            members = self._classes.matching(term.selector)
            self._avoid(mask, members, term.zonal, f"pod anti-affinity by {_topology(term)}")
            self._avoid(members, mask, term.zonal, f"another pod's anti-affinity by {_topology(term)}")

    def write_affinity(self, pod: PodClass, bit: int) -> None:
        terms = pod.constraints.affinity
        if not terms:
            return
        # kube-scheduler counts only the pods that match every term.
        members = reduce(and_, (self._classes.matching(term.selector) for term in terms))
        by_node = not all(term.zonal for term in terms)
        # A DaemonSet's pods are there from the start, even on nodes that are planned later.
        start = self._tally(members, not by_node) if members & bit and not members & self._daemons else None
        for term in terms:
            name = f"pod affinity by {_topology(term)}"
            pod.rules.append(Rule("join", self._tally(members, term.zonal), term.zonal, name, starts_unless=start))
        if by_node:
            for position in bits((members | bit) & ~self._tied):
                self._classes.all[position].tied = True
            self._tied |= members | bit

    def spread(self, pod: PodClass, bit: int, spread: Spread) -> Rule:
        hosts = (pod.selected if spread.honors_affinity else -1) & (pod.tolerated if spread.honors_taints else -1)
        if pod.role == "pending" and pod.example.spec.node_name:
            hosts = pod.selected  # it is past the scheduler, so there is nothing to compare
        if any(each.zonal for each in pod.constraints.spreads):
            hosts &= ~self._hosts.in_zone[NO_ZONE]
        hosts &= self._hosts.existing | self._hosts.offered
        members = self._classes.matching(spread.selector) & ~self._classes.terminating
        tally = self._tally(members, spread.zonal, hosts if spread.zonal else -1)
        name = f"topology spread by {_topology(spread)} (maxSkew {spread.max_skew})"
        return Rule(
            "spread", tally, spread.zonal, name, bool(members & bit), spread.max_skew, spread.min_domains, hosts
        )
