"""The QoS class, with its cause."""

from typing import Literal

from webhook.core.resources import Amounts, PodResources

QosClass = Literal["Guaranteed", "Burstable", "BestEffort"]


def classify(pod: PodResources, *, pod_level: bool) -> tuple[QosClass, str]:
    """The class and a clause that follows "because"."""
    if pod_level:
        if not _sets_any(pod.requests, pod.limits):
            return "BestEffort", "spec.resources is present and sets no cpu or memory"
        if gap := shortfall(pod.requests, pod.limits):
            return "Burstable", f"spec.resources {gap}"
        return "Guaranteed", "spec.resources has cpu and memory requests equal to its limits"
    if not any(_sets_any(container.requests, container.limits) for container in pod.containers):
        return "BestEffort", "no container sets cpu or memory"
    for container in pod.containers:
        if gap := shortfall(container.requests, container.limits):
            return "Burstable", f"{container} {gap}"
    return "Guaranteed", "every container's cpu and memory requests equal its limits"


def shortfall(requests: Amounts, limits: Amounts) -> str | None:
    """What keeps one container from being Guaranteed."""
    for name in ("cpu", "memory"):
        limit = limits.get(name, 0)
        if limit <= 0:
            return f"has no {name} limit"
        if requests.get(name) != limit:
            return f"requests less {name} than its limit"
    return None


def _sets_any(requests: Amounts, limits: Amounts) -> bool:
    return max(requests.get("cpu", 0), requests.get("memory", 0), limits.get("cpu", 0), limits.get("memory", 0)) > 0
