"""Pods and offers as the plain numbers that packing works on."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from webhook.core.labels import union
from webhook.planner.classes import PodClass
from webhook.planner.compiled import Compiled, Pool
from webhook.planner.hosts import bits
from webhook.planner.packing import Bin, Item


class Limit(Struct, frozen=True):
    """A node may hold only so many of these pods, which makes one more dimension."""

    members: frozenset[PodClass]
    most: int


class Load(Struct, frozen=True):
    """An item before there are bins."""

    size: tuple[int, ...]
    offers: int
    counted: tuple[tuple[int, int], ...] = ()  # the position of each limit that counts it, and as how many pods


class Limits:
    """The limits that these pods could pass."""

    def __init__(self, limits: Iterable[Limit], pods: Mapping[PodClass, int]) -> None:
        self.all = [each for each in dict.fromkeys(limits) if sum(pods.get(pod, 0) for pod in each.members) > each.most]
        self._positions: dict[PodClass, list[int]] = defaultdict(list)
        for position, limit in enumerate(self.all):
            for pod in limit.members:
                self._positions[pod].append(position)

    def counting(self, pods: Iterable[tuple[PodClass, int]]) -> tuple[tuple[int, int], ...]:
        counted: dict[int, int] = {}
        for pod, count in pods:
            for position in self._positions.get(pod, ()):
                counted[position] = min(counted.get(position, 0) + count, self.all[position].most)
        return tuple(sorted(counted.items()))


def exclusions(pods: Mapping[PodClass, int]) -> list[Limit]:
    """The sets of pods of which no two share a node, by host port or by anti-affinity."""
    found: dict[int, set[PodClass]] = defaultdict(set)
    for pod in pods:
        for rule in pod.rules:
            if rule.kind == "avoid" and not rule.zonal and rule.counts_itself:
                found[rule.tally].add(pod)
    return [Limit(frozenset(members), 1) for members in found.values()]


def vector(compiled: Compiled, pods: Iterable[tuple[PodClass, int]]) -> tuple[int, ...]:
    size = [0] * len(compiled.hosts.dimensions)
    for pod, count in pods:
        for dimension, amount in pod.size:
            size[dimension] += amount * count
    return tuple(size)


class Numbers:
    """Offers that no load can tell apart, such as one type in three zones, become one bin."""

    def __init__(self, compiled: Compiled, loads: Sequence[tuple[Load, int]], limits: Sequence[Limit]) -> None:
        masks = list(dict.fromkeys(load.offers for load, _ in loads))
        wanted = union(masks)
        used = [d for d, column in enumerate(zip(*(load.size for load, _ in loads), strict=True)) if any(column)]
        binding = sorted({position for load, _ in loads for position, _ in load.counted})
        dimensions = {position: d for d, position in enumerate(binding, len(used))}
        alike: dict[tuple[float, tuple[int, ...], tuple[int, ...]], list[Pool]] = defaultdict(list)
        for pool in compiled.pools:
            extra = [max(limits[at].most - len(limits[at].members.intersection(pool.daemons)), 1) for at in binding]
            for host in bits(pool.offers & wanted):
                room = [whole - taken for whole, taken in zip(compiled.hosts.capacity[host], pool.used, strict=True)]
                users = tuple([position for position, mask in enumerate(masks) if mask >> host & 1])
                alike[compiled.hosts.offers[host].type.price, (*(room[d] for d in used), *extra), users].append(pool)

        allowed = dict.fromkeys(masks, 0)
        for position, (_, _, users) in enumerate(alike):
            for user in users:
                allowed[masks[user]] |= 1 << position
        self.bins = [Bin(capacity, price) for price, capacity, _ in alike]
        self.pools = list(alike.values())  # for each bin, those that offer it
        self.items = [
            Item(
                tuple(load.size[d] for d in used),
                count,
                allowed[load.offers],
                tuple((dimensions[position], amount) for position, amount in load.counted),
            )
            for load, count in loads
        ]
