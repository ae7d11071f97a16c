"""The cheapest nodes that hold the pods."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, count, islice
from math import isclose

from webhook.planner.classes import PodClass
from webhook.planner.compiled import Compiled
from webhook.planner.dealing import deal
from webhook.planner.hosts import EXCLUSIVE_CPUS, MEMORY, bits, first
from webhook.planner.least_cost import least_cost
from webhook.planner.model import (
    HOSTNAME,
    ZONE,
    Plan,
    PlannedNode,
    PodGroup,
    Problem,
    Progress,
    ReusedNode,
    Spikes,
    Unplaced,
)
from webhook.planner.reasons import why_unplaced
from webhook.planner.repack import repack
from webhook.planner.scheduler import Node, Scheduler, totals
from webhook.planner.settling import settle

_FALLBACKS = 5
_ROUNDING = 1e-7

_Pods = list[tuple[PodGroup, int]]


def scale_up(problem: Problem, progress: Progress | None = None) -> Plan:
    compiled = Compiled(problem)
    draft, reasons = _first_fit(compiled, progress)
    best, bound = draft, 0.0
    if draft.planned:
        bound = least_cost(compiled, draft.placed)
        packed = repack(draft, progress) if draft.cost > bound else None
        if packed and packed.cost <= draft.cost:
            best = packed

    dealt, left = deal(compiled.pending, best.placements)
    added: dict[Node, _Pods] = defaultdict(list)
    for group, node, number in dealt:
        added[node].append((group, number))
    names = [*(node.name for node in problem.nodes), *islice(_new_names(problem), len(best.planned))]
    return Plan(
        tuple(_planned(compiled, node, names[node.number], added[node]) for node in best.planned),
        tuple(_reused(compiled, node, added[node]) for node in best.nodes if node in added and not node.pool),
        best.cost,
        best.cost if isclose(bound, best.cost, rel_tol=_ROUNDING) else bound,
        draft.cost,
        tuple(Unplaced(group.key, number, reasons[pod]) for pod, group, number in left),
        compiled.not_modelled(chain(compiled.pending, compiled.daemons, *compiled.running)),
        tuple((group.key, names[node.number], number) for group, node, number in dealt),
    )


def _first_fit(compiled: Compiled, progress: Progress | None) -> tuple[Scheduler, dict[PodClass, str]]:
    """The first-fit-decreasing plan, and why it leaves out the pods that it does."""
    pods = totals((pod, group.count) for group, pod in compiled.pending)
    if compiled.hosts.existing and any(pod.constraints.spreads for pod in pods):
        # Spread is stricter once new, empty domains are in prospect, so first see whether any are needed.
        scheduler = Scheduler(compiled, buying=False)
        if not scheduler.place_all(pods):
            return scheduler, {}
    scheduler = Scheduler(compiled, buying=True)
    what = "node or node type" if compiled.hosts.existing else "node type"
    scheduler.place_all(pods, progress)
    scheduler = settle(scheduler)
    placed = scheduler.placed
    return scheduler, {pod: why_unplaced(scheduler, pod, what) for pod in pods if placed.get(pod, 0) < pods[pod]}


def _new_names(problem: Problem) -> Iterator[str]:
    taken = {name for node in problem.nodes for name in (node.name, node.labels.get(HOSTNAME))}
    return (name for number in count(1) if (name := f"new-{number}") not in taken)


def _planned(compiled: Compiled, node: Node, name: str, pods: _Pods) -> PlannedNode:
    assert node.pool
    host = first(node.hosts)
    offer, *others = (compiled.hosts.offers[each] for each in islice(bits(node.hosts), 1 + _FALLBACKS))
    daemons = [daemon.example for daemon in node.pool.daemons]
    spare = compiled.hosts.capacity[host][MEMORY] - node.used[MEMORY] + (offer.type.shape.swap or 0)
    return PlannedNode(
        name,
        offer.type,
        offer.labels.get(ZONE),
        {**offer.labels, HOSTNAME: name},
        _by_key(pods),
        tuple(daemon.key for daemon in daemons),
        _used(compiled, node),
        tuple(other.type.name for other in others),
        node.used[EXCLUSIVE_CPUS],
        _spikes([*pods, *((daemon, 1) for daemon in daemons)], spare),
    )


def _reused(compiled: Compiled, node: Node, pods: _Pods) -> ReusedNode:
    old = compiled.hosts.nodes[node.number]
    spare = compiled.hosts.capacity[node.number][MEMORY] - node.used[MEMORY] + (old.shape.swap or 0)
    spikes = _spikes([*pods, *((group, group.count) for group in old.pods)], spare)
    return ReusedNode(
        old.name, _by_key(pods), _used(compiled, node), old.allocatable, node.used[EXCLUSIVE_CPUS], spikes
    )


def _by_key(pods: _Pods) -> dict[str, int]:
    return dict(sorted(totals((group.key, number) for group, number in pods).items()))


def _used(compiled: Compiled, node: Node) -> dict[str, int]:
    return {
        name: node.used[dimension]
        for dimension, name in enumerate(compiled.hosts.dimensions)
        if dimension < EXCLUSIVE_CPUS or (dimension > EXCLUSIVE_CPUS and node.used[dimension])
    }


def _spikes(pods: Iterable[tuple[PodGroup, int]], spare: int) -> Spikes | None:
    spikes = sorted((group.spike for group, number in pods if group.spike for _ in range(number)), reverse=True)
    return Spikes(sum(total <= spare for total in accumulate(spikes)), len(spikes)) if spikes else None
