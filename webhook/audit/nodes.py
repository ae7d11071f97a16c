"""Asks that none of a pod's nodes can meet."""

from collections.abc import Iterator

from msgspec import Struct

from webhook.audit.problem import Problem, annotation_path, as_written
from webhook.core.asks import SWAP, Asks
from webhook.core.decide import Cluster, Decision
from webhook.core.nodes import ASSUMED_SHAPE, NodeIndex, Shape
from webhook.core.policy import UNLIMITED, Policy
from webhook.core.quantity import approximate_bytes, ceil_units, format_milli
from webhook.core.resources import FieldPath, PodResources
from webhook.manifests.inventory import Workload


class Size(Struct, frozen=True):
    """A shape, with None for what nobody has stated."""

    memory: int | None
    swap: int | None
    cpus: int | None
    threads_per_core: int | None


class KnownNodes:
    def __init__(self, policy: Policy, cluster: Cluster) -> None:
        self._nodes: NodeIndex = cluster.nodes
        self._described = policy.described_nodes
        # The nameless node stands for the flags, and takes what they leave out from the assumed shape.
        self._stand_in = cluster.nodes.get("")

    def __bool__(self) -> bool:
        return self._stand_in.shape != ASSUMED_SHAPE if self._stand_in else bool(self._nodes or self._described)

    def sizes(self, workload: Workload) -> list[Size]:
        if self._stand_in:
            return [_stated(self._stand_in.shape)]
        spec = workload.pod.spec
        shapes = self._nodes.shapes(spec) or self._described.shapes(spec)
        return [Size(shape.memory, shape.swap, shape.cpus, shape.threads_per_core) for shape in shapes]


def _stated(shape: Shape) -> Size:
    memory = None if shape.memory == ASSUMED_SHAPE.memory else shape.memory
    return Size(memory, None if shape.swap == ASSUMED_SHAPE.swap else shape.swap, None, None)


def unmet_asks(workload: Workload, decision: Decision, asks: Asks, sizes: list[Size]) -> Iterator[Problem]:
    if not sizes:  # a node pool may be scaled to zero
        return
    resources = decision.resources
    memory, cpu = ceil_units(resources.effective_request("memory")), resources.effective_request("cpu")
    roomy = [size for size in sizes if memory <= (size.memory or memory)]
    fitting = [size for size in roomy if not size.cpus or cpu <= size.cpus * 1000]
    if not roomy:
        most = approximate_bytes(max(size.memory or 0 for size in sizes))
        facts = f"{approximate_bytes(memory)} of memory, and its largest node has {most}"
        yield _too_large(workload, resources, "memory", facts)
    elif not fitting:
        facts = f"{format_milli(cpu)} CPUs, and no node with enough memory has over {max(s.cpus or 0 for s in roomy)}"
        yield _too_large(workload, resources, "cpu", facts)
    else:
        if asks:
            yield from _swap(workload, decision, asks, fitting)
        yield from _split_cores(workload, decision, fitting)


def _too_large(workload: Workload, resources: PodResources, name: str, facts: str) -> Problem:
    path: FieldPath
    if name in resources.requests:
        written = workload.pod.spec.resources
        path, container, owner = ("spec",), "", "spec.resources"
    else:
        largest = max(resources.containers, key=lambda each: each.requests.get(name, 0))
        written = as_written(workload.pod.spec, largest)
        path, container, owner = largest.path, largest.name, str(largest)
    side = "requests" if written and name in (written.requests or ()) else "limits"
    message = f"the pod requests {facts}: lower the {name} {side[:-1]} of {owner}, or select larger nodes"
    return Problem("pod-too-large", (*workload.path, *path, "resources", side, name), message, container)


def _swap(workload: Workload, decision: Decision, asks: Asks, sizes: list[Size]) -> Iterator[Problem]:
    if any(size.swap is None for size in sizes):
        return
    most = max(size.swap or 0 for size in sizes)
    for container in decision.resources.containers:
        ask = asks.get((SWAP, container.name))
        if ask is None or ask.inherited:
            continue
        if (isinstance(ask.value, int) and ask.value > most) or (ask.value == UNLIMITED and not most):
            has = f"more than {approximate_bytes(most)}" if most else "any"
            message = (
                f"{ask.key}: {container} asks for swap, and no node that it can land on has {has}: "
                "select nodes with more swap, or ask for less"
            )
            yield Problem("swap-unavailable", annotation_path(workload.path, ask.key), message, container.name)


def _split_cores(workload: Workload, decision: Decision, sizes: list[Size]) -> Iterator[Problem]:
    for each in decision.containers:
        count, container = each.cpus.count, each.resources
        if count and container.role != "init container" and all(count % (s.threads_per_core or 1) for s in sizes):
            threads = min(size.threads_per_core or 1 for size in sizes)
            message = (
                f"{container} shares a physical core, as its exclusive CPU count is {count} and a core has "
                f"{threads} threads: request and limit it to {count + -count % threads}"
            )
            path = (*workload.path, *container.path, "resources", "limits", "cpu")
            yield Problem("split-core", path, message, container.name)
