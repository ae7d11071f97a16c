"""Advice on QoS classes, and on the exclusive CPUs that depend on them."""

from collections.abc import Iterator

from webhook.audit.problem import Problem
from webhook.core.asks import CPUS, DOMAIN, Asks
from webhook.core.decide import Decision
from webhook.core.qos import shortfall
from webhook.core.quantity import format_milli, format_resource
from webhook.core.resources import ContainerResources, FieldPath
from webhook.manifests.inventory import Workload


def class_advice(workload: Workload, decision: Decision, asks: Asks, *, pod_level: bool) -> Iterator[Problem]:
    containers = decision.resources.containers
    if decision.qos_class == "BestEffort":
        # An operator often fills in the resources of the templates that it owns.
        if not workload.custom:
            yield _best_effort(workload, decision, pod_level)
    elif pod_level:
        return
    elif decision.qos_class == "Guaranteed":
        for container in containers:
            cpu = container.requests["cpu"]
            if cpu > 1000 and cpu % 1000 and _may_be_pinned(container, decision, asks):
                message = (
                    f"{container} shares its CPUs because {format_milli(cpu)} is not a whole number: "
                    f"request and limit it to {cpu // 1000} or {cpu // 1000 + 1}"
                )
                path = (*workload.path, *container.path, "resources", "limits", "cpu")
                yield Problem("almost-exclusive-cpus", path, message, container.name)
    # A soft limit is a choice to be Burstable.
    elif not (asks and any(each.limit.declared for each in decision.containers)):
        at_fault = [each for each in containers if shortfall(each.requests, each.limits)]
        if len(at_fault) == 1:
            yield from _one_short(workload, decision, asks, at_fault[0])


def _best_effort(workload: Workload, decision: Decision, pod_level: bool) -> Problem:
    cause = f"the pod is BestEffort because {decision.qos_reason}"
    if pod_level:
        return Problem("best-effort", (*workload.path, "spec", "resources"), f"{cause}: fill it in or remove it")
    first = next(each for each in decision.resources.containers if each.role == "container")
    path = (*workload.path, *first.path, "resources")
    return Problem("best-effort", path, f"{cause}: give {first} cpu and memory requests", first.name)


def _one_short(workload: Workload, decision: Decision, asks: Asks, culprit: ContainerResources) -> Iterator[Problem]:
    requests, limits = culprit.requests, culprit.limits
    gaps = [name for name in ("cpu", "memory") if not 0 < limits.get(name, 0) == requests.get(name)]
    apps = [each for each in decision.resources.containers if each.role == "container" and each is not culprit]
    if not apps and not _is_near(culprit, gaps):
        return
    name = gaps[0]
    field: FieldPath = ("requests" if limits.get(name) else "limits", name)
    path = (*workload.path, *culprit.path, "resources", *field)
    lack = shortfall(requests, limits)
    fix = " and ".join(_fix(culprit, gap) for gap in gaps)
    for each in decision.resources.containers:
        cpu = each.requests.get("cpu", 0)
        if _whole(cpu) and each.limits.get("cpu") == cpu and _may_be_pinned(each, decision, asks):
            who = "it" if each is culprit else culprit
            message = f"{each} gets no CPUs of its own because {who} {lack}: set {fix}"
            if decision.rules and decision.rules.pin != "none":
                message += f", or ask with {CPUS}.{DOMAIN}/{each.name}: dedicated"
            yield Problem("almost-exclusive-cpus", path, message, culprit.name)
            return
    message = f"the pod is Burstable only because {culprit} {lack}: set {fix}"
    yield Problem("almost-guaranteed", path, message, culprit.name)


def _is_near(container: ContainerResources, gaps: list[str]) -> bool:
    """Whether one edit is all that it lacks. A fraction of a CPU left free to burst follows common advice."""
    request = container.requests.get(gaps[0], 0)
    return len(gaps) == 1 and (_whole(request) if gaps == ["cpu"] else request > 0)


def _fix(container: ContainerResources, name: str) -> str:
    if limit := container.limits.get(name):
        return f"its {name} request to {format_resource(name, limit)}"
    if request := container.requests.get(name):
        return f"its {name} limit to {format_resource(name, request)}"
    return f"a {name} limit"


def _whole(cpu: int) -> bool:
    return cpu > 0 == cpu % 1000


def _may_be_pinned(container: ContainerResources, decision: Decision, asks: Asks) -> bool:
    """One that asks has had its answer from `decide`."""
    ask = asks.get((CPUS, container.name))
    answered = ask is not None and (ask.value == "none" or (ask.value == "dedicated" and not ask.inherited))
    return container.role != "init container" and not decision.skipped and not answered
