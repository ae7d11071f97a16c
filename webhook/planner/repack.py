"""A cheaper plan for the pods that first-fit-decreasing placed.

That first plan settles what packing cannot: which pods use existing nodes, the zone of each pod that a zone rule
counts, which pods share a node by affinity, and an order that kube-scheduler accepts. Packing then chooses the new
nodes, and the placements are replayed onto them through the scheduler, so a pattern can cost money but not validity.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import count as counter
from itertools import product

from msgspec import Struct

from webhook.core.labels import union
from webhook.planner.classes import PodClass
from webhook.planner.compiled import Compiled, Pool
from webhook.planner.dealing import Queues
from webhook.planner.hosts import bits
from webhook.planner.loads import Limit, Limits, Load, Numbers, exclusions, vector
from webhook.planner.model import Progress
from webhook.planner.packing import pack
from webhook.planner.scheduler import Node, Placement, Scheduler, totals
from webhook.planner.settling import settle

# What is packed as one: a pod, in a zone if that matters, or all the tied pods of one node of the first plan.
_Unit = tuple[PodClass, int | None] | Node


class _Kind(Struct, frozen=True):
    """Units of one kind can take each other's places."""

    load: Load
    avoids: frozenset[int]  # tallies, where a Limit cannot say it
    counted: frozenset[int]


class _Berth(Struct, eq=False):
    """A node that packing asks for. It is opened with its first pod."""

    pool: Pool
    node: Node | None = None


def repack(draft: Scheduler, progress: Progress | None) -> Scheduler | None:
    """None if some pod of the draft finds no place in the packed plan."""
    compiled = draft.compiled
    new = [placement for placement in draft.placements if placement.node.pool]
    pods = totals((placement.pod, placement.count) for placement in new)
    limits = Limits([*exclusions(pods), *_spread_limits(compiled, pods)], pods)
    bought = {node.pool for node in draft.planned}
    usable = union(pool.offers for pool in compiled.pools if pool in bought or not draft.objection(pool))
    kinds, counts = _sort_units(compiled, new, limits, _one_sided(pods), usable)
    order = list(counts)
    numbers = Numbers(compiled, [(kind.load, count) for kind, count in counts.items()], limits.all)

    berths: Queues[_Kind, _Berth] = Queues()
    turn = counter()  # where zones cost the same, nodes take them in turn
    report = (lambda stage: progress(stage, 0, 0)) if progress else None
    for pattern in pack(numbers.items, numbers.bins, conflicts=sorted(_conflicts(order)), progress=report):
        pools = numbers.pools[pattern.bin]
        for _ in range(pattern.repeat):
            berth = _Berth(pools[next(turn) % len(pools)])
            for item, count in pattern.items.items():
                berths.put(order[item], berth, count)
    return _replay(draft, kinds, berths)


def _unit(compiled: Compiled, placement: Placement) -> _Unit:
    pod, node = placement.pod, placement.node
    return node if pod.tied else (pod, node.zone if _minds_zone(compiled, pod) else None)


def _minds_zone(compiled: Compiled, pod: PodClass) -> bool:
    return any(rule.zonal for rule in pod.rules) or any(compiled.tallies[number].zonal for number in pod.tallies)


def _spread_limits(compiled: Compiled, pods: Mapping[PodClass, int]) -> Iterator[Limit]:
    spreads = {(r.tally, r.max_skew) for pod in pods for r in pod.rules if r.kind == "spread" and not r.zonal}
    for tally, max_skew in sorted(spreads):
        members = (compiled.classes.all[position] for position in bits(compiled.tallies[tally].members))
        yield Limit(frozenset(members), max_skew)


def _avoided(pod: PodClass) -> set[int]:
    return {rule.tally for rule in pod.rules if rule.kind == "avoid" and not rule.zonal}


def _one_sided(pods: Mapping[PodClass, int]) -> set[int]:
    """The tallies that are avoided by other pods than just those that they count."""
    avoided = {tally for pod in pods for tally in _avoided(pod)}
    counted = {tally for pod in pods for tally in pod.tallies}
    return {tally for pod in pods for tally in _avoided(pod) ^ set(pod.tallies)} & avoided & counted


def _sort_units(
    compiled: Compiled, placements: list[Placement], limits: Limits, one_sided: set[int], usable: int
) -> tuple[dict[_Unit, _Kind], dict[_Kind, int]]:
    contents: dict[_Unit, list[Placement]] = defaultdict(list)
    for placement in placements:
        contents[_unit(compiled, placement)].append(placement)
    kinds: dict[_Unit, _Kind] = {}
    counts: dict[_Kind, int] = defaultdict(int)
    for unit, members in contents.items():
        pods = totals((each.pod, each.count) for each in members)
        held = list(pods.items()) if isinstance(unit, Node) else [(unit[0], 1)]
        if isinstance(unit, Node):  # its DaemonSets may be what the pods are tied to
            assert unit.pool
            offers = unit.pool.offers
        else:
            offers = usable if unit[1] is None else usable & compiled.hosts.in_zone[unit[1]]
        for pod in pods:
            offers &= _offers(compiled, pod)
        avoids = frozenset(tally for pod in pods for tally in _avoided(pod) & one_sided)
        counted = frozenset(tally for pod in pods for tally in pod.tallies if tally in one_sided)
        kinds[unit] = kind = _Kind(Load(vector(compiled, held), offers, limits.counting(held)), avoids, counted)
        counts[kind] += 1 if isinstance(unit, Node) else sum(pods.values())
    return kinds, counts


def _offers(compiled: Compiled, pod: PodClass) -> int:
    offers = compiled.offers_for(pod)
    if avoided := _avoided(pod):
        for pool in compiled.pools:
            if any(avoided.intersection(daemon.tallies) for daemon in pool.daemons):
                offers &= ~pool.offers
    return offers


def _conflicts(kinds: list[_Kind]) -> set[tuple[int, int]]:
    avoiding: dict[int, list[int]] = defaultdict(list)
    counted: dict[int, list[int]] = defaultdict(list)
    for item, kind in enumerate(kinds):
        for tally in kind.avoids:
            avoiding[tally].append(item)
        for tally in kind.counted:
            counted[tally].append(item)
    pairs = (pair for tally, items in avoiding.items() for pair in product(items, counted[tally]))
    return {(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]}


def _replay(draft: Scheduler, kinds: dict[_Unit, _Kind], berths: Queues[_Kind, _Berth]) -> Scheduler | None:
    scheduler = Scheduler(draft.compiled, buying=True)
    shared: dict[Node, list[_Berth]] = {}
    left: list[tuple[PodClass, int]] = []
    for placement in draft.placements:
        pod, node, count = placement.pod, placement.node, placement.count
        if node.pool is None:
            targets: list[tuple[_Berth | Node, int]] = [(scheduler.nodes[node.number], count)]
        elif pod.tied:
            if node not in shared:
                shared[node] = [berth for berth, _ in berths.take(kinds[node], 1)]
            targets = [(berth, count) for berth in shared[node]]
        else:
            targets = list(berths.take(kinds[_unit(draft.compiled, placement)], count))
        for target, some in targets:
            if _add(scheduler, target, pod, some):
                count -= some
        if count:
            left.append((pod, count))
    if scheduler.place_all(totals(left)):
        return None
    scheduler = settle(scheduler)
    return scheduler if scheduler.placed == draft.placed else None


def _add(scheduler: Scheduler, target: _Berth | Node, pod: PodClass, count: int) -> bool:
    node = target if isinstance(target, Node) else target.node
    if node is None:
        assert isinstance(target, _Berth)
        node = target.node = scheduler.open(target.pool, pod, count)
    elif not scheduler.can_add(node, pod, count):
        return False
    if node:
        scheduler.add(node, pod, count)
    return node is not None
