"""The parts of Kubernetes objects that podqos reads.

Decoding skips every other field, so env and secrets are never held and new fields break nothing.
Most fields take None because Go reads a JSON null as the zero value.
"""

from msgspec import Struct, field

from webhook.core.quantity import RawQuantity

ResourceList = dict[str, RawQuantity]
StringMap = dict[str, str | None]


class Model(Struct, rename="camel", gc=False):
    """Decoded JSON holds no cycles, so the garbage collector need not track it."""


class OwnerReference(Model):
    kind: str = ""
    name: str = ""
    controller: bool | None = None


class ObjectMeta(Model):
    name: str | None = None
    generate_name: str | None = None
    namespace: str | None = None
    uid: str | None = None
    resource_version: str | None = None
    deletion_timestamp: str | None = None
    labels: StringMap | None = None
    annotations: StringMap | None = None
    owner_references: list[OwnerReference] | None = None

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references or () if owner.controller), None)


class ResourceRequirements(Model):
    requests: ResourceList | None = None
    limits: ResourceList | None = None


class Container(Model):
    name: str = ""
    resources: ResourceRequirements | None = None
    restart_policy: str | None = None


class Requirement(Model):
    key: str = ""
    operator: str = ""
    values: list[str] | None = None


class NodeSelectorTerm(Model):
    match_expressions: list[Requirement] | None = None
    match_fields: list[Requirement] | None = None


class NodeSelector(Model):
    node_selector_terms: list[NodeSelectorTerm] | None = None


class NodeAffinity(Model):
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")


class Affinity(Model):
    node_affinity: NodeAffinity | None = None


class Toleration(Model):
    key: str | None = None
    operator: str | None = None
    value: str | None = None
    effect: str | None = None


class PodOS(Model):
    name: str = ""


class PodSpec(Model):
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None
    resources: ResourceRequirements | None = None
    overhead: ResourceList | None = None
    node_name: str | None = None
    node_selector: StringMap | None = None
    affinity: Affinity | None = None
    tolerations: list[Toleration] | None = None
    restart_policy: str | None = None
    priority: int | None = None
    priority_class_name: str | None = None
    runtime_class_name: str | None = None
    os: PodOS | None = None


class Pod(Model):
    """A Pod, or the pod template of a workload."""

    spec: PodSpec
    metadata: ObjectMeta | None = None


class LimitRangeItem(Model):
    type: str = ""
    max: ResourceList | None = None
    min: ResourceList | None = None
    default: ResourceList | None = None
    default_request: ResourceList | None = None
    max_limit_request_ratio: ResourceList | None = None


class LimitRangeSpec(Model):
    limits: list[LimitRangeItem] | None = None


class LimitRange(Model):
    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: LimitRangeSpec = field(default_factory=LimitRangeSpec)


class Taint(Struct, frozen=True, gc=False):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Model):
    taints: list[Taint] | None = None
    unschedulable: bool | None = None


class NodeSwapStatus(Model):
    capacity: int | None = None


class NodeSystemInfo(Model):
    kubelet_version: str = ""
    operating_system: str = ""
    swap: NodeSwapStatus | None = None


class NodeStatus(Model):
    capacity: ResourceList = {}
    allocatable: ResourceList = {}
    node_info: NodeSystemInfo = field(default_factory=NodeSystemInfo)


class Node(Model):
    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)
