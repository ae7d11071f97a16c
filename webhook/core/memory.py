"""Memory reservations and soft limits."""

from collections.abc import Sequence

from msgspec import Struct

from webhook.core.asks import LIMIT, Ask, Asks, Notice, Percent
from webhook.core.limitrange import Bounds, memory_ceiling
from webhook.core.policy import WHOLE, Rules
from webhook.core.quantity import approximate_bytes, ceil_units
from webhook.core.record import ContainerRecord
from webhook.core.resources import ContainerResources, PodResources, aggregate


class Reservation(Struct, gc=False):
    size: int | None  # None where podqos leaves it alone
    reason: str


class Limit(Struct, gc=False):
    size: int | None  # None where the container has no limit
    reason: str
    declared: int | None = None  # set where podqos raised it
    changed: bool = False  # the pod as given has another figure


def decide_reservation(
    container: ContainerResources, rules: Rules, ask: Ask | None, notices: list[Notice]
) -> Reservation:
    request = max(ceil_units(container.requests.get("memory", 0)), 0)
    if rules.reservation is None:
        default = Reservation(None, "the policy leaves reservations unmanaged")
    elif not request:
        default = Reservation(0, "it has no memory request")
    elif rules.reservation == WHOLE:
        default = Reservation(request, "its whole memory request")
    else:
        share = f"{rules.reservation / 1000:g}% of its memory request"
        default = Reservation(request * rules.reservation // WHOLE, share)
    if ask is None or ask.value == "auto":
        return default
    if isinstance(ask.value, Percent):
        wanted = request * ask.value.thousandths // WHOLE
    else:
        wanted = ask.value if isinstance(ask.value, int) else 0
    if wanted <= (default.size or 0):
        return default if default.size is None else Reservation(wanted, f"asked for in {ask.key}")
    if not ask.inherited:
        gets = f"{approximate_bytes(default.size)}, {default.reason}," if default.size else f"none ({default.reason}),"
        notices.append(ask.notice("ask-not-granted", container, f"gets {gets} not {approximate_bytes(wanted)}"))
    return default


def declared_limit(container: ContainerResources) -> Limit:
    limit = container.limits.get("memory", 0)
    return Limit(ceil_units(limit), "as declared") if limit > 0 else Limit(None, "none is declared")


def raise_limits(
    pod: PodResources,
    rules: Rules,
    asks: Asks,
    notices: list[Notice],
    ranges: Sequence[Bounds] | None,
    earlier: dict[str, ContainerRecord],
    *,
    running: bool,
) -> list[Limit]:
    """Raise the granted limits in `pod`. With `ranges` unknown, no limit can safely change.

    A limit that an earlier call raised is worked out again from the declared one. That makes a second call
    agree with the first, and makes room under a pod-wide bound for a container injected in between.
    """
    limits = [declared_limit(container) for container in pod.containers]
    wishes = []
    for container, limit in zip(pod.containers, limits, strict=True):
        ask = asks.get((LIMIT, container.name))
        if ask is None or ask.inherited or ask.value == "hard":
            continue
        if limit.size is None:
            notices.append(ask.notice("ask-has-no-effect", container, "has no memory limit to raise"))
        elif (request := container.requests.get("memory", 0)) <= container.limits["memory"]:
            current, record = limit.size, earlier.get(container.name)
            declared = record.declared_memory_limit_bytes if record and record.memory_limit_bytes == current else None
            # It was the declared limit that stood in for the request. Tenants can forge the record.
            if declared and declared > 0 and not container.states_memory_request:
                request = container.requests["memory"] = min(declared * 1000, request)
            limit.size = declared if declared and max(ceil_units(request), 1) <= declared < current else current
            wishes.append((container, limit, ask, limit.size, current))

    used = aggregate((c.role, limit.size or 0) for c, limit in zip(pod.containers, limits, strict=True))
    pod_request = pod.requests["memory"] if "memory" in pod.requests else pod.total_requests("memory")
    for container, limit, ask, declared, current in wishes:
        wanted = max(_granted(container, ask, declared, rules, notices), current)
        ceilings = [(wanted, "")]
        if pod.memory_bound is not None:
            ceilings.append((pod.memory_bound // 1000, "the pod-level limit"))
        for bounds in ranges or ():
            if not bounds.per_pod:
                if (ceiling := memory_ceiling(bounds, container.requests.get("memory", 0))) is not None:
                    ceilings.append((ceiling, str(bounds)))
            elif "memory" not in pod.limits and (ceiling := memory_ceiling(bounds, pod_request)) is not None:
                ceilings.append((ceiling - used + declared, str(bounds)))
        if ranges is None:
            cause = "the limit that it was created with" if running else "LimitRanges, which podqos cannot see just now"
            ceilings = [(wanted, ""), (current, cause)]
        ceiling, cause = min(ceilings, key=lambda pair: pair[0])
        limit.size = size = max(ceiling, declared)
        used += size - declared
        if size != current:
            limit.changed = True
            container.limits["memory"] = size * 1000
        if cause:
            message = f"gets {approximate_bytes(size)}, not {approximate_bytes(wanted)}, to stay within {cause}"
            notices.append(ask.notice("soft-limit-capped", container, message))
        if size > declared:
            limit.declared = declared
            limit.reason = f"raised from {approximate_bytes(declared)}" + (f", within {cause}" if cause else "")
            message = f"is raised from {approximate_bytes(declared)} to {approximate_bytes(size)}"
            notices.append(ask.notice("soft-limit-raised", container, f"{message}, which limits.memory quota counts"))
    return limits


def _granted(container: ContainerResources, ask: Ask, declared: int, rules: Rules, notices: list[Notice]) -> int:
    if isinstance(ask.value, int) and ask.value <= declared:
        if ask.value < declared:
            message = f"keeps {approximate_bytes(declared)}: podqos never lowers a limit"
            notices.append(ask.notice("ask-has-no-effect", container, message))
        return declared
    if not rules.max_limit:
        message = f"keeps {approximate_bytes(declared)}: the policy grants no soft limit (memory.maxLimit)"
        notices.append(ask.notice("ask-not-granted", container, message))
        return declared
    if isinstance(ask.value, int) and ask.value > rules.max_limit:
        message = f"asks past the policy's ceiling of {approximate_bytes(rules.max_limit)} (memory.maxLimit)"
        notices.append(ask.notice("ask-not-granted", container, message))
    return min(ask.value, rules.max_limit) if isinstance(ask.value, int) else rules.max_limit
