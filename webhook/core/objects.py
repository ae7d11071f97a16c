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


class Present(Model):
    """An object of which only the presence matters."""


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


class ContainerPort(Model):
    container_port: int | None = None
    host_port: int | None = None
    host_ip: str | None = field(default=None, name="hostIP")
    protocol: str | None = None


class ExitCodes(Model):
    operator: str = ""
    values: list[int] | None = None


class ContainerRestartRule(Model):
    exit_codes: ExitCodes | None = None


class Container(Model):
    name: str = ""
    resources: ResourceRequirements | None = None
    restart_policy: str | None = None
    restart_policy_rules: list[ContainerRestartRule] | None = None
    ports: list[ContainerPort] | None = None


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
    preferred: list[Present] | None = field(default=None, name="preferredDuringSchedulingIgnoredDuringExecution")


class LabelSelector(Model):
    match_labels: StringMap | None = None
    match_expressions: list[Requirement] | None = None


class PodAffinityTerm(Model):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: list[str] | None = None
    namespace_selector: LabelSelector | None = None
    match_label_keys: list[str] | None = None
    mismatch_label_keys: list[str] | None = None


class PodAffinity(Model):
    required: list[PodAffinityTerm] | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: list[Present] | None = field(default=None, name="preferredDuringSchedulingIgnoredDuringExecution")


class Affinity(Model):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class TopologySpreadConstraint(Model):
    max_skew: int | None = None
    topology_key: str = ""
    when_unsatisfiable: str | None = None
    label_selector: LabelSelector | None = None
    min_domains: int | None = None
    match_label_keys: list[str] | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None


class Volume(Model):
    name: str | None = None
    persistent_volume_claim: Present | None = None
    ephemeral: Present | None = None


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
    host_network: bool | None = None
    topology_spread_constraints: list[TopologySpreadConstraint] | None = None
    volumes: list[Volume] | None = None
    resource_claims: list[Present] | None = None
    scheduler_name: str | None = None
    scheduling_gates: list[Present] | None = None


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
