"""What each of the node's pods is due. Annotations are asks, so every pod is decided again here."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct, field

from webhook.core.asks import DECISION, DEFAULT_CONTAINER, is_ours
from webhook.core.decide import MIRROR, Cluster, ContainerDecision, Decision, decide
from webhook.core.objects import Container, Model, ObjectMeta, Pod, ResourceList, ResourceRequirements
from webhook.core.policy import Policy, magnitude
from webhook.core.quantity import parse_milli
from webhook.core.record import ContainerRecord, read_record
from webhook.core.status import INSTALL_LABEL
from webhook.enforcer.kubelet import Allocation, ContainerName
from webhook.enforcer.tree import PodCgroup


class _Terminated(Model):
    exit_code: int = 0


class _Running(Model):
    pass


class _State(Model):
    running: _Running | None = None
    terminated: _Terminated | None = None


class ContainerStatus(Model):
    name: str = ""
    container_id: str = field(default="", name="containerID")
    state: _State = field(default_factory=_State)
    allocated_resources: ResourceList | None = None

    @property
    def id(self) -> str:
        return self.container_id.rpartition("/")[2]


class PodStatus(Model):
    phase: str = ""
    container_statuses: list[ContainerStatus] = field(default_factory=list)
    init_container_statuses: list[ContainerStatus] = field(default_factory=list)


class NodePod(Pod):
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def meta(self) -> ObjectMeta:
        return self.metadata or ObjectMeta()

    @property
    def statuses(self) -> dict[str, ContainerStatus]:
        return {each.name: each for each in (*self.status.init_container_statuses, *self.status.container_statuses)}

    @property
    def key(self) -> str:
        """Its UID. A static pod's cgroup is named for its config hash instead, which any pod could claim."""
        if config_hash := (self.meta.annotations or {}).get(MIRROR):
            return _static_key(config_hash, self.meta.namespace, self.meta.name)
        return self.meta.uid or ""

    def is_part_of_podqos(self, own_namespace: str | None) -> bool:
        return self.meta.namespace == own_namespace and INSTALL_LABEL in (self.meta.labels or ())

    def slimmed(self) -> "NodePod":
        """Without what cannot change the outcome, so that most updates compare equal. Annotations can hold secrets."""
        meta = self.meta
        kept = {k: v for k, v in (meta.annotations or {}).items() if is_ours(k) or k in (MIRROR, DEFAULT_CONTAINER)}
        labels = {key: value for key, value in (meta.labels or {}).items() if key == INSTALL_LABEL}
        slim = ObjectMeta(name=meta.name, namespace=meta.namespace, uid=meta.uid, labels=labels, annotations=kept)
        return msgspec.structs.replace(self, metadata=slim)


class Due(Struct, gc=False):
    pod: NodePod
    decision: Decision
    containers: dict[str, ContainerDecision]
    cpu_request: int
    ended: frozenset[str]  # containers that will not run again
    carries_decision: bool
    differs: list[str]  # containers for which the pod's annotation says something else

    @property
    def is_static(self) -> bool:
        return MIRROR in (self.pod.meta.annotations or ())


def decide_due(pod: NodePod, allocated: Allocation, policy: Policy, cluster: Cluster) -> Due:
    """`allocated` is what the kubelet has admitted, so a pending resize counts for nothing."""
    statuses, recorded = pod.statuses, allocated.containers or {}

    def admitted(containers: list[Container] | None) -> list[Container]:
        return [
            msgspec.structs.replace(c, resources=recorded.get(c.name) or _reported(c, statuses.get(c.name)))
            for c in containers or ()
        ]

    spec = msgspec.structs.replace(
        pod.spec,
        containers=admitted(pod.spec.containers),
        init_containers=admitted(pod.spec.init_containers),
        resources=allocated.pod_level or pod.spec.resources,
        node_selector=None,  # it runs here, whatever has become of the node's labels
        affinity=None,
    )
    decision = decide(Pod(spec, pod.metadata), pod.meta.namespace or "", policy, cluster, "running")
    containers = {container.resources.name: container for container in decision.containers}
    annotation = (pod.meta.annotations or {}).get(DECISION)
    record = read_record(annotation)
    claims = record.containers if record and not decision.skipped else []
    return Due(
        pod,
        decision,
        containers,
        decision.resources.effective_request("cpu"),
        frozenset(name for name, each in containers.items() if _has_ended(pod, each, statuses.get(name))),
        annotation is not None,
        [claim.name for claim in claims if claim.name in containers and _differs(claim, containers[claim.name])],
    )


def _reported(container: Container, status: ContainerStatus | None) -> ResourceRequirements | None:
    """Where the kubelet keeps no record: the lesser of spec and status, since a tenant can inflate either."""
    resources = container.resources
    if not (resources and resources.requests and status and status.allocated_resources):
        return resources
    allocated = status.allocated_resources
    requests = {name: min(raw, allocated.get(name, 0), key=parse_milli) for name, raw in resources.requests.items()}
    # A limit that equals its request goes down with it, or the gap would earn swap and cost the pinned CPUs.
    limits = {
        name: requests[name] if name in requests and parse_milli(raw) == parse_milli(resources.requests[name]) else raw
        for name, raw in (resources.limits or {}).items()
    }
    return ResourceRequirements(requests, limits)


def _has_ended(pod: NodePod, container: ContainerDecision, status: ContainerStatus | None) -> bool:
    if pod.status.phase in ("Succeeded", "Failed"):
        return True
    role = container.resources.role
    if not (status and status.state.terminated) or role == "sidecar":
        return False
    own = ((pod.spec.containers if role == "container" else pod.spec.init_containers) or [])[container.resources.index]
    code, policy = status.state.terminated.exit_code, own.restart_policy or pod.spec.restart_policy
    for rule in own.restart_policy_rules or ():  # every action restarts the container
        if rule.exit_codes and (code in (rule.exit_codes.values or ())) == (rule.exit_codes.operator == "In"):
            return False
    return policy == "Never" or (code == 0 and (policy == "OnFailure" or role == "init container"))


def _differs(claim: ContainerRecord, container: ContainerDecision) -> bool:
    due = container.record()
    ends = claim.swap_range_bytes or (claim.swap_bytes, claim.swap_bytes)
    if due.swap_bytes is not None and ends[0] is not None and ends[1] is not None:
        swap_agrees = magnitude(ends[0]) <= magnitude(due.swap_bytes) <= magnitude(ends[1])
    else:
        swap_agrees = ends[0] is None
    return not swap_agrees or (claim.memory_reservation_bytes, claim.exclusive_cpus) != (
        due.memory_reservation_bytes,
        due.exclusive_cpus,
    )


def _static_key(config_hash: str, namespace: str | None, name: str | None) -> str:
    return f"{config_hash}/{namespace}/{name}"


def owner(
    uid: str, cgroup: PodCgroup, pods: Mapping[str, NodePod], names: Mapping[str, ContainerName]
) -> NodePod | None:
    """A mirror pod counts only if the kubelet runs this cgroup's containers under its name."""
    if uid in pods:
        return pods[uid]
    name = next((names[key] for key in cgroup.containers if key in names), None)
    return pods.get(_static_key(uid, name.namespace, name.pod)) if name and "-" not in uid else None


def locate(due: Due, cgroup: PodCgroup, names: Mapping[str, ContainerName]) -> dict[str, str]:
    """Each running container's cgroup, looked for only within the pod's own."""
    found = {}
    for container_id, path in cgroup.containers.items():
        name = names.get(container_id)
        if name and name.container in due.containers:
            found[name.container] = path
    if len(found) < len(due.containers):
        unnamed = {key: path for key, path in cgroup.containers.items() if key not in names}
        for container, status in due.pod.statuses.items():
            if container in due.containers and container not in found and status.id in unnamed:
                found[container] = unnamed.pop(status.id)
    return found
