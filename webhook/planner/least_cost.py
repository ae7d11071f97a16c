"""A cost below which no valid plan can go.

It uses only what every such plan obeys: resources, DaemonSets, node selection, and pods that never share a node.
"""

from collections import defaultdict
from collections.abc import Mapping

from webhook.core.labels import union
from webhook.planner.classes import PodClass
from webhook.planner.compiled import Compiled
from webhook.planner.hosts import bits
from webhook.planner.loads import Limits, Load, Numbers, exclusions, vector
from webhook.planner.packing import Bin, Item, lower_bound
from webhook.planner.scheduler import Scheduler

_SLICES = 4096


def least_cost(compiled: Compiled, pods: Mapping[PodClass, int]) -> float:
    limits = Limits(exclusions(pods), pods)
    if not compiled.hosts.existing:
        return _bound(compiled, pods, limits)
    # Any pod might take the existing room. So give all of it to each class in turn, or else pour pods in like liquid.
    scheduler = Scheduler(compiled, buying=False)
    beyond = {pod: _beyond_existing(scheduler, pod, count) for pod, count in pods.items()}
    return max(_bound(compiled, beyond, limits), _liquid_bound(scheduler, pods))


def _numbers(compiled: Compiled, pods: Mapping[PodClass, int], limits: Limits) -> Numbers:
    loads: dict[Load, int] = defaultdict(int)
    for pod, count in pods.items():
        if count:
            loads[Load(vector(compiled, [(pod, 1)]), compiled.offers_for(pod), limits.counting([(pod, 1)]))] += count
    return Numbers(compiled, list(loads.items()), limits.all)


def _bound(compiled: Compiled, pods: Mapping[PodClass, int], limits: Limits) -> float:
    numbers = _numbers(compiled, pods, limits)
    return lower_bound(numbers.items, numbers.bins) if numbers.items else 0.0


def _beyond_existing(scheduler: Scheduler, pod: PodClass, count: int) -> int:
    avoiding = [rule for rule in pod.rules if rule.kind == "avoid" and not rule.zonal]
    alone = any(rule.counts_itself for rule in avoiding)
    for number in bits(scheduler.meeting(avoiding)[0] & pod.allowed):
        if count and scheduler.fitting(scheduler.nodes[number], pod):
            count -= 1 if alone else scheduler.room(scheduler.nodes[number], pod, count)
    return count


def _liquid_bound(scheduler: Scheduler, pods: Mapping[PodClass, int]) -> float:
    """The cost of the resources that the existing nodes lack, each taken on its own and cut into thin slices."""
    compiled = scheduler.compiled
    lacking = list(vector(compiled, pods.items()))
    shapes = {pod.shape: pod for pod in pods}.values()
    for number in bits(scheduler.schedulable):
        node = scheduler.nodes[number]
        if any(scheduler.fitting(node, pod) for pod in shapes):
            for dimension, whole in enumerate(compiled.hosts.capacity[number]):
                lacking[dimension] -= max(whole - node.used[dimension], 0)
    if max(lacking) <= 0:
        return 0.0
    offers = union(map(compiled.offers_for, shapes))
    numbers = Numbers(compiled, [(Load(tuple(max(amount, 0) for amount in lacking), offers), 1)], [])
    amounts, allowed = numbers.items[0].size, numbers.items[0].bins
    slices = [max(max(each.capacity[d] for each in numbers.bins) // _SLICES, 1) for d in range(len(amounts))]
    # Capacity is rounded up and demand down, which keeps the bound true.
    bins = [
        Bin(tuple(-(-room // size) for room, size in zip(each.capacity, slices, strict=True)), each.price)
        for each in numbers.bins
    ]
    items = [
        Item(tuple(int(d == own) for d in range(len(amounts))), amount // slices[own], allowed)
        for own, amount in enumerate(amounts)
        if amount >= slices[own]
    ]
    return lower_bound(items, bins) if items else 0.0
