"""The one function that decides. Every command carries its input or applies its output."""

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec
from msgspec import Struct, field

from webhook.core import asks as keys
from webhook.core import limitrange, memory
from webhook.core.asks import Notice, read_asks
from webhook.core.cpu import Cpus, decide_cpus
from webhook.core.defaulting import (
    DEFAULT_VERSION,
    POD_LEVEL_ALPHA,
    POD_LEVEL_FIXED,
    POD_LEVEL_SINCE,
    Version,
    default_pod_level,
    uses_pod_level,
)
from webhook.core.labels import has_labels
from webhook.core.nodes import NodeIndex, selects_only
from webhook.core.objects import Pod, PodSpec, StringMap
from webhook.core.policy import NamespaceRules, Policy, Rules, matches_any
from webhook.core.qos import QosClass, classify
from webhook.core.quantity import ceil_units
from webhook.core.record import VERSION, ContainerRecord, Record, read_record
from webhook.core.resources import ContainerResources, InvalidPod, PodResources, read_resources
from webhook.core.swap import Swap, decide_swap
from webhook.core.text import quoted
from webhook.core.validation import validate

MIRROR = "kubernetes.io/config.mirror"
_CRITICAL_PRIORITY = 2_000_000_000
_CRITICAL_CLASSES = ("system-node-critical", "system-cluster-critical")

# How far the pod has come. The API server's defaulting and validation lie ahead of a manifest only,
# and a running pod's limits can no longer be raised.
Stage = Literal["manifest", "admission", "running"]


class Cluster(Struct):
    version: Version = DEFAULT_VERSION
    nodes: NodeIndex = field(default_factory=NodeIndex)
    limit_ranges: Mapping[str, Sequence[limitrange.Bounds]] | None = {}  # by namespace; None until they are known
    own_namespace: str | None = None


class ContainerDecision(Struct, gc=False):
    resources: ContainerResources
    swap: Swap
    reservation: memory.Reservation
    limit: memory.Limit
    cpus: Cpus

    def record(self) -> ContainerRecord:
        least, most = self.swap.least, self.swap.most
        return ContainerRecord(
            self.resources.name,
            least if least == most else None,
            self.reservation.size,
            self.cpus.count,
            None if least is None or most is None or least == most else (least, most),
            self.limit.declared and self.limit.size,
            self.limit.declared,
        )


class Decision(Struct, gc=False):
    qos_class: QosClass
    qos_reason: str
    resources: PodResources
    containers: list[ContainerDecision]
    notices: list[Notice]
    policy_hash: str
    rules: Rules | None  # None in an excluded namespace
    skipped: str | None  # why the pod gets no figures

    def annotation(self) -> str:
        containers = [] if self.skipped else [container.record() for container in self.containers]
        return msgspec.json.encode(Record(VERSION, self.policy_hash, containers, self.skipped)).decode()


def decide(pod: Pod, namespace: str, policy: Policy, cluster: Cluster, stage: Stage = "manifest") -> Decision:
    """Raises InvalidPod for a quantity that cannot be read, and for a manifest that the API server would reject."""
    spec, version = pod.spec, cluster.version
    annotations = (pod.metadata and pod.metadata.annotations) or {}
    ranges = None if cluster.limit_ranges is None or stage == "running" else cluster.limit_ranges.get(namespace, ())
    if spec.resources is not None and version < POD_LEVEL_ALPHA:
        spec = msgspec.structs.replace(spec, resources=None)
    # A stored pod has the field only where it counts.
    resources = read_resources(spec, pod_level=version >= POD_LEVEL_SINCE or stage == "running")
    if version < POD_LEVEL_FIXED:
        default_pod_level(resources, version, spec if stage == "manifest" else None)
    if stage == "manifest":
        limitrange.apply_defaults(resources, ranges or ())

    entry = None if namespace == cluster.own_namespace else policy.for_namespace(namespace)
    skipped = _skip_reason(spec, policy) if entry else "its namespace is excluded"
    rules, elsewhere = _rules(entry, spec, policy, cluster.nodes) if entry else (None, "")
    notices: list[Notice] = []
    containers = resources.containers
    asks = read_asks(annotations, containers, notices) if annotations and not skipped else {}
    if asks and rules:
        earlier = read_record(annotations.get(keys.DECISION))
        by_name = {record.name: record for record in earlier.containers} if earlier else {}
        limits = memory.raise_limits(resources, rules, asks, notices, ranges, by_name, running=stage == "running")
    else:
        limits = [memory.declared_limit(container) for container in containers]

    if version >= POD_LEVEL_FIXED:
        default_pod_level(resources, version)
    if stage == "manifest":
        _check(resources, spec, version, ranges or ())
    pod_level = uses_pod_level(resources, version)
    qos_class, qos_reason = classify(resources, pod_level=pod_level)
    if ranges and stage == "manifest" and version < POD_LEVEL_FIXED:
        # Reading the stored pod defaults it once more, now with what the LimitRanges gave its containers.
        default_pod_level(resources, version)

    if skipped or rules is None:
        figures = [_no_figures(each, limit, skipped or "") for each, limit in zip(containers, limits, strict=True)]
        return Decision(qos_class, qos_reason, resources, figures, notices, policy.hash, rules, skipped)

    size = ceil_units(resources.effective_request("memory"))
    span = cluster.nodes.span(spec, size) or policy.described_nodes.span(spec, size)
    swaps = decide_swap(containers, qos_class, span, rules, asks, notices, critical=_is_critical(spec, annotations))
    figures = [
        ContainerDecision(
            each,
            swap,
            memory.decide_reservation(each, rules, asks.get((keys.RESERVATION, each.name)), notices),
            limit,
            decide_cpus(each, qos_class, rules, asks.get((keys.CPUS, each.name)), notices, pod_level=pod_level),
        )
        for each, swap, limit in zip(containers, swaps, limits, strict=True)
    ]
    if elsewhere:
        notices = [_explained(notice, elsewhere) for notice in notices]
    return Decision(qos_class, qos_reason, resources, figures, notices, policy.hash, rules, None)


def _check(resources: PodResources, spec: PodSpec, version: Version, ranges: Sequence[limitrange.Bounds]) -> None:
    errors = list(validate(resources, version, windows=bool(spec.os and spec.os.name == "windows")))
    if errors := errors or list(limitrange.check_bounds(resources, ranges)):
        raise InvalidPod(errors)


def _skip_reason(spec: PodSpec, policy: Policy) -> str | None:
    if (spec.os and spec.os.name == "windows") or (spec.node_selector or {}).get("kubernetes.io/os") == "windows":
        return "it is a Windows pod"
    if spec.runtime_class_name and matches_any(spec.runtime_class_name, policy.sandboxes):
        return f"it runs in a sandbox, RuntimeClass {quoted(spec.runtime_class_name)}"
    return None


def _rules(entry: NamespaceRules, spec: PodSpec, policy: Policy, nodes: NodeIndex) -> tuple[Rules, str]:
    """The rules for this pod and, if it is not held to its namespace's dedicated nodes, their labels."""
    if entry.node_selector:
        node = nodes.get(spec.node_name) if spec.node_name else None
        if not (has_labels(node.labels, entry.node_selector) if node else selects_only(spec, entry.node_selector)):
            labels = ",".join(f"{key}={value}" for key, value in entry.node_selector.items())
            return entry.rules.without_grants(policy.defaults), labels
    return entry.rules, ""


def _explained(notice: Notice, labels: str) -> Notice:
    if notice.rule != "ask-not-granted":
        return notice
    return msgspec.structs.replace(notice, message=f"{notice.message} without nodeSelector {labels}")


def _is_critical(spec: PodSpec, annotations: StringMap) -> bool:
    priority = spec.priority or 0
    return priority >= _CRITICAL_PRIORITY or spec.priority_class_name in _CRITICAL_CLASSES or MIRROR in annotations


def _no_figures(container: ContainerResources, limit: memory.Limit, reason: str) -> ContainerDecision:
    return ContainerDecision(
        container, Swap(None, None, reason), memory.Reservation(None, reason), limit, Cpus(0, reason)
    )
