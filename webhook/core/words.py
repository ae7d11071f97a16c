"""A decision in words, for dry runs and tables."""

from webhook.core.decide import ContainerDecision, Decision
from webhook.core.quantity import approximate_bytes
from webhook.core.swap import describe_size


def describe_class(decision: Decision) -> str:
    return f"{decision.qos_class} because {decision.qos_reason}"


def describe_figures(container: ContainerDecision) -> list[tuple[str, str, str]]:
    """Each figure's name, value and reason."""
    swap, reservation, limit = container.swap, container.reservation, container.limit
    ends = dict.fromkeys("-" if end is None else describe_size(end) for end in (swap.least, swap.most))
    return [
        ("swap", " to ".join(ends), swap.reason),
        ("reservation", "-" if reservation.size is None else approximate_bytes(reservation.size), reservation.reason),
        ("memory limit", "-" if limit.size is None else approximate_bytes(limit.size), limit.reason),
        ("exclusive CPUs", str(container.cpus.count), container.cpus.reason),
    ]
