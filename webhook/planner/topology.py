"""How many pods each tally has in each domain, and which domains that leaves open to a rule.

A domain is a node's or a zone's number, and a set of domains is a mask.
"""

from bisect import bisect_left
from collections.abc import Sequence

from webhook.planner.classes import PodClass, Rule
from webhook.planner.hosts import NO_ZONE, Hosts
from webhook.planner.rules import Tally


class Counts:
    def __init__(self) -> None:
        self._counts: dict[int, int] = {}
        self._above = [0]  # at n, the domains with more than n pods

    def add(self, domain: int, count: int) -> None:
        before = self._counts.get(domain, 0)
        after = self._counts[domain] = before + count
        above, bit = self._above, 1 << domain
        if after > len(above):
            above += [0] * (after - len(above))
        for level in range(before, after) if count > 0 else range(after, before):
            above[level] ^= bit

    def above(self, count: int) -> int:
        return self._above[count] if count < len(self._above) else 0

    def least(self, domains: int) -> int:
        return bisect_left(self._above, True, key=lambda mask: mask & domains != domains)


class Topology:
    def __init__(self, tallies: Sequence[Tally], hosts: Hosts, offers: int) -> None:
        # Every host that is or may become a node, since kube-scheduler will see all of a plan's nodes at once.
        self.present = hosts.existing | offers
        self.counts = [Counts() for _ in tallies]
        self._tallies = tallies
        self._hosts = hosts

    def record(self, pod: PodClass, count: int, node: int, zone: int, hosts: int) -> None:
        for number in pod.tallies:
            tally = self._tallies[number]
            if not tally.zonal:
                self.counts[number].add(node, count)
            elif zone != NO_ZONE and tally.hosts & hosts:
                self.counts[number].add(zone, count)

    def open_to(self, rule: Rule) -> int:
        counts = self.counts[rule.tally]
        if rule.kind == "avoid":
            return ~counts.above(0)
        if rule.kind == "join":
            return -1 if self.starts(rule) else counts.above(0)
        return ~counts.above(self._global_minimum(rule) + rule.max_skew - rule.counts_itself)

    def starts(self, rule: Rule) -> bool:
        return rule.starts_unless is not None and not self.counts[rule.starts_unless].above(0)

    def _global_minimum(self, rule: Rule) -> int:
        hosts = rule.hosts & self.present
        if rule.zonal:
            domains = 0
            for zone, members in enumerate(self._hosts.in_zone):
                if members & hosts:
                    domains |= 1 << zone
        elif hosts & self._hosts.offered:
            return 0  # a node that is planned later starts empty
        else:
            domains = hosts
        return self.counts[rule.tally].least(domains) if domains.bit_count() >= rule.min_domains else 0
