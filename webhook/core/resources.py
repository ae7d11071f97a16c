"""A pod's resources as numbers, and the sums that Kubernetes takes over them."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from webhook.core.objects import PodSpec, ResourceList, ResourceRequirements
from webhook.core.quantity import QuantityError, parse_milli, parse_nano
from webhook.core.text import quoted

Amounts = dict[str, int]  # resource name to thousandths of its unit
FieldPath = tuple[str | int, ...]  # from the pod or pod template down
Role = Literal["container", "sidecar", "init container"]


class FieldError(Struct, frozen=True):
    rule: Literal["invalid-quantity", "invalid-resources", "limit-range"]
    path: FieldPath
    message: str
    container: str = ""


class InvalidPod(ValueError):
    """The API server would reject the pod."""

    def __init__(self, errors: list[FieldError]) -> None:
        super().__init__(errors[0].message)
        self.errors = errors


class ContainerResources(Struct, gc=False):
    name: str
    role: Role
    index: int
    requests: Amounts
    limits: Amounts
    states_memory_request: bool = False

    @property
    def path(self) -> FieldPath:
        return ("spec", "containers" if self.role == "container" else "initContainers", self.index)

    def __str__(self) -> str:
        return f"{self.role} {quoted(self.name)}"


class PodResources(Struct, gc=False):
    containers: list[ContainerResources]  # in the order in which they start
    requests: Amounts
    limits: Amounts
    overhead: Amounts
    has_stanza: bool  # spec.resources is present, even if empty
    memory_bound: int | None = None  # its memory limit, even where a feature gate that we cannot see decides on it

    def total_requests(self, name: str) -> int:
        return aggregate((c.role, c.requests.get(name, 0)) for c in self.containers)

    def total_limits(self, name: str) -> int:
        return aggregate((c.role, c.limits.get(name, 0)) for c in self.containers)

    def effective_request(self, name: str) -> int:
        """What the scheduler counts."""
        request = self.requests[name] if name in self.requests else self.total_requests(name)
        return request + self.overhead.get(name, 0)


def dotted(path: FieldPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


def aggregate(amounts: Iterable[tuple[Role, int]]) -> int:
    """The most that runs at one time, given containers in starting order."""
    running = peak = 0
    for role, amount in amounts:
        if role != "init container":
            running += amount
        elif running + amount > peak:
            peak = running + amount
    return running if running > peak else peak


def read_resources(spec: PodSpec, *, pod_level: bool) -> PodResources:
    """Parse every quantity, and let a limit stand in for a missing request as the API server does."""
    errors: list[FieldError] = []
    pod = PodResources([], {}, {}, {}, pod_level and spec.resources is not None)
    for members, init in ((spec.init_containers, True), (spec.containers, False)):
        for index, member in enumerate(members or ()):
            role: Role = "container"
            if init:
                role = "sidecar" if member.restart_policy == "Always" else "init container"
            container = ContainerResources(member.name, role, index, {}, {})
            if member.resources is not None:
                requests, container.limits = _read(member.resources, container, errors)
                container.requests = container.limits | requests
                container.states_memory_request = "memory" in requests
            pod.containers.append(container)
    if spec.resources is not None:
        requests, limits = _read(spec.resources, None, errors)
        pod.memory_bound = limits.get("memory")
        if pod_level:
            pod.requests, pod.limits = requests, limits
    if spec.overhead:
        pod.overhead = read_amounts(spec.overhead, ("spec", "overhead"), errors)
    if errors:
        raise InvalidPod(errors)
    return pod


def unrounded_total(spec: PodSpec, pod: PodResources, name: str) -> int:
    """The containers' requests as written, summed first and rounded to a thousandth afterwards."""
    amounts = []
    for container, member in zip(
        pod.containers, (*(spec.init_containers or ()), *(spec.containers or ())), strict=True
    ):
        written = member.resources or ResourceRequirements()
        amounts.append((container.role, parse_nano(((written.limits or {}) | (written.requests or {})).get(name))))
    return -(-aggregate(amounts) // 10**6)


def _read(
    resources: ResourceRequirements, container: ContainerResources | None, errors: list[FieldError]
) -> tuple[Amounts, Amounts]:
    try:
        return _parse(resources.requests), _parse(resources.limits)
    except QuantityError:  # only now is it worth working out where
        path = (*(container.path if container else ("spec",)), "resources")
        name = container.name if container else ""
        return (
            read_amounts(resources.requests, (*path, "requests"), errors, name),
            read_amounts(resources.limits, (*path, "limits"), errors, name),
        )


def _parse(raw: ResourceList | None) -> Amounts:
    return {name: parse_milli(value) for name, value in raw.items()} if raw else {}


def read_amounts(raw: ResourceList | None, path: FieldPath, errors: list[FieldError], container: str = "") -> Amounts:
    """Parse a resource list, noting each bad quantity with its place."""
    amounts = {}
    for name, value in (raw or {}).items():
        try:
            amounts[name] = parse_milli(value)
        except QuantityError as error:
            errors.append(FieldError("invalid-quantity", (*path, name), f"{path[-1]}.{name}: {error}", container))
    return amounts
