"""What a pod holds on its node while it is being resized in place."""

from collections.abc import Iterable
from contextlib import suppress

from webhook.core.objects import Model, PodSpec, ResourceList, ResourceRequirements
from webhook.core.quantity import QuantityError, parse_milli
from webhook.planner.existing import Condition


class _ContainerStatus(Model):
    name: str = ""
    resources: ResourceRequirements | None = None
    allocated_resources: ResourceList | None = None


class PodStatus(Model):
    phase: str | None = None
    conditions: list[Condition] | None = None
    container_statuses: list[_ContainerStatus] | None = None
    init_container_statuses: list[_ContainerStatus] | None = None


def count_resizes(spec: PodSpec, status: PodStatus) -> None:
    """Make the spec what kube-scheduler counts: the most of what is wanted, allocated and in force."""
    sidecars = [each for each in spec.init_containers or () if each.restart_policy == "Always"]
    containers = {each.name: each for each in (*sidecars, *(spec.containers or ()))}
    for state in (*(status.container_statuses or ()), *(status.init_container_statuses or ())):
        if state.resources is None or (container := containers.get(state.name)) is None:
            continue
        wanted = container.resources or ResourceRequirements()
        if state.resources == wanted and state.allocated_resources in (None, wanted.requests):
            continue
        if any(each.type == "PodResizePending" and each.reason == "Infeasible" for each in status.conditions or ()):
            wanted = ResourceRequirements()  # the node will never give it
        with suppress(QuantityError):  # one in the spec is reported with its line later
            container.resources = ResourceRequirements(
                _most((wanted.requests, state.resources.requests, state.allocated_resources)),
                _most((wanted.limits, state.resources.limits)),
            )


def _most(lists: Iterable[ResourceList | None]) -> ResourceList:
    most: ResourceList = {}
    for amounts in lists:
        for name, amount in (amounts or {}).items():
            most[name] = max(most.get(name, amount), amount, key=parse_milli)
    return most
