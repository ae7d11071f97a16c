"""Why a pod has no place."""

from webhook.core.labels import union
from webhook.core.quantity import approximate_bytes
from webhook.planner.classes import PodClass, node_filters
from webhook.planner.hosts import CPU, DISK, EXCLUSIVE_CPUS, PODS, Size, bits
from webhook.planner.scheduler import Scheduler

_MILLION_CPUS = 10**9


def why_unplaced(scheduler: Scheduler, pod: PodClass, what: str) -> str:
    """The first constraint to leave no node, given that the scheduler has just found none."""
    hosts = scheduler.hosts
    left = hosts.offered | (scheduler.schedulable & hosts.existing)
    if not left:
        return f"there is no {what} that takes pods"
    narrowed = False
    for name, passing in node_filters(pod, hosts):
        if not left & passing:
            return f"no {what}{' that it may use' * narrowed} {name}"
        narrowed |= left != left & passing
        left &= passing

    subject = f"no {what}{' that it may use' * narrowed}"
    for need in pod.size:
        if not _with_room(scheduler, left, (need,)):
            return f"{subject} has {_amount(scheduler, *need)}"
    if not (left := _with_room(scheduler, left, pod.size)):
        needs = (_amount(scheduler, *need) for need in pod.size if need[0] != PODS)
        return f"{subject} has room for it with all of: {', '.join(needs)}"

    objections = {pool: scheduler.objection(pool) for pool in scheduler.compiled.pools if pool.offers & left}
    barred = [
        f"DaemonSet {daemon.example.key}, given {rule.name}" for daemon, rule in filter(None, objections.values())
    ]
    if barred and len(barred) == len(objections):
        return f"no new node that it may use could run {barred[0]}"

    names = [rule.name for rule in pod.rules]
    for rule in pod.rules:
        nodes, zones = scheduler.meeting([rule])
        fresh = any(zones >> pool.zone & 1 for pool in objections)
        if (not fresh or (rule.kind == "join" and not rule.zonal)) and not any(
            scheduler.fitting(scheduler.nodes[number], pod) for number in bits(nodes)
        ):
            names = [rule.name]
            break
    also = f" and could run {barred[0]}" if barred else ""
    return f"no {what} with room satisfies {' and '.join(dict.fromkeys(names))}{also}"


def _with_room(scheduler: Scheduler, among: int, size: Size) -> int:
    hosts = scheduler.hosts
    new = union(hosts.holding(pool.offers & among, pool.used, size) for pool in scheduler.compiled.pools)
    return new | union(hosts.holding(1 << n, scheduler.nodes[n].used, size) for n in bits(among & hosts.existing))


def _amount(scheduler: Scheduler, dimension: int, amount: int) -> str:
    name = scheduler.hosts.dimensions[dimension]
    if dimension == PODS:
        return "room for another pod"
    if dimension == EXCLUSIVE_CPUS:
        return f"{amount} exclusive CPU{'s' * (amount > 1)} free"
    if dimension == CPU:
        slip = " (was M written for m?)" * (amount >= _MILLION_CPUS)
        return f"{amount}m cpu free" if amount % 1000 else f"{amount // 1000} cpu free{slip}"
    in_bytes = name in ("memory", DISK) or name.startswith("hugepages-")
    return f"{approximate_bytes(amount) if in_bytes else amount} {name} free"
