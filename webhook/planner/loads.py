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


def exclusions(pods: Mapping[PodClass, int]) -> list[Limit]:
    """The sets of pods of which no two share a node, by host port or by anti-affinity."""
    found: dict[int, set[PodClass]] = defaultdict(set)
    for pod in pods:
        for rule in pod.rules:
            if rule.kind == "avoid" and not rule.zonal and rule.counts_itself:
                found[rule.tally].add(pod)
    return binding((Limit(frozenset(members), 1) for members in found.values()), pods)


def binding(limits: Iterable[Limit], pods: Mapping[PodClass, int]) -> list[Limit]:
    return [limit for limit in dict.fromkeys(limits) if sum(pods.get(pod, 0) for pod in limit.members) > limit.most]


def vector(compiled: Compiled, pods: Iterable[tuple[PodClass, int]], limits: Sequence[Limit]) -> tuple[int, ...]:
    size, counted = [0] * len(compiled.hosts.dimensions), [0] * len(limits)
    for pod, count in pods:
        for dimension, amount in pod.size:
            size[dimension] += amount * count
        for position, limit in enumerate(limits if pod.tallies else ()):
            if pod in limit.members:
                counted[position] = min(counted[position] + count, limit.most)
    return (*size, *counted)


class Numbers:
    """Offers that no load can tell apart, such as one type in three zones, become one bin."""

    def __init__(self, compiled: Compiled, loads: Sequence[tuple[Load, int]], limits: Sequence[Limit]) -> None:
        masks = list(dict.fromkeys(load.offers for load, _ in loads))
        wanted = union(masks)
        used = [d for d, column in enumerate(zip(*(load.size for load, _ in loads), strict=True)) if any(column)]
        alike: dict[tuple[float, tuple[int, ...], tuple[int, ...]], list[Pool]] = defaultdict(list)
        for pool in compiled.pools:
            extra = [max(limit.most - len(limit.members.intersection(pool.daemons)), 1) for limit in limits]
            for host in bits(pool.offers & wanted):
                room = [whole - taken for whole, taken in zip(compiled.hosts.capacity[host], pool.used, strict=True)]
                room += extra
                users = tuple([position for position, mask in enumerate(masks) if mask >> host & 1])
                alike[compiled.hosts.offers[host].type.price, tuple(room[d] for d in used), users].append(pool)

        allowed = dict.fromkeys(masks, 0)
        for position, (_, _, users) in enumerate(alike):
            for user in users:
                allowed[masks[user]] |= 1 << position
        self.bins = [Bin(capacity, price) for price, capacity, _ in alike]
        self.pools = list(alike.values())  # for each bin, those that offer it
        self.items = [Item(tuple(load.size[d] for d in used), count, allowed[load.offers]) for load, count in loads]
