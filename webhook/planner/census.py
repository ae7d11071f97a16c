"""One pass over the input: its nodes, pods, workloads and the objects that bear on them."""

from collections.abc import Iterable
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from webhook.core.asks import DEFAULT_CONTAINER
from webhook.core.decide import MIRROR
from webhook.core.objects import LabelSelector, Model, ObjectMeta, PodSpec, ResourceList, StringMap, Toleration
from webhook.manifests.inventory import Inventory, Workload
from webhook.manifests.reader import Document, NotChecked, Unreadable
from webhook.planner.existing import Condition, blocks_drain, read_existing
from webhook.planner.model import DisruptionBudget, ExistingNode
from webhook.planner.resizes import PodStatus, count_resizes

Identity = tuple[str, str, str]  # kind, namespace, name
_Count = Annotated[int, Meta(ge=0)]


class _Status(Model):
    succeeded: _Count | None = None
    disruptions_allowed: int | None = None
    conditions: list[Condition] | None = None


class _Object(Model):
    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    status: _Status | None = None


class _Pod(Model):
    spec: PodSpec
    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    status: PodStatus | None = None


class _Size(Model):
    replicas: _Count | None = None
    parallelism: _Count | None = None
    completions: _Count | None = None
    suspend: bool | None = None


class _Target(Model):
    kind: str
    name: str


class Autoscaler(Model):
    scale_target_ref: _Target
    max_replicas: _Count
    min_replicas: _Count | None = None


class _Budget(Model):
    selector: LabelSelector | None = None


class _Overhead(Model):
    pod_fixed: ResourceList | None = None


class _Scheduling(Model):
    node_selector: StringMap | None = None
    tolerations: list[Toleration] | None = None


class RuntimeClass(Model):
    overhead: _Overhead | None = None
    scheduling: _Scheduling | None = None


class FoundPod(Struct, gc=False):
    name: str
    namespace: str
    template: Workload | None  # shared by all pods that decide alike; None where the pod cannot be read
    labels: StringMap
    node: str | None
    owner: Identity | None
    node_bound: bool = False
    leaving: bool = False
    pending: bool = False
    blocks_drain: str | None = None


class Controller(Struct, gc=False):
    templates: list[Workload]
    owner: Identity | None


class Census:
    """Of two objects with one name the later counts, as with `kubectl apply`."""

    def __init__(self, items: Iterable[Document | Unreadable | NotChecked], namespace: str) -> None:
        self.inventory = Inventory((), namespace)
        self.objects = 0
        self.nodes: dict[str, ExistingNode] = {}
        self.pods: dict[Identity, FoundPod] = {}
        self.controllers: dict[Identity, Controller] = {}
        self.autoscalers: dict[Identity, Autoscaler] = {}  # by what they scale
        self.budgets: dict[str, DisruptionBudget] = {}
        self.budgets_without_status = 0
        self.runtime_classes: dict[str, RuntimeClass] = {}
        self._namespace = namespace
        self._templates: dict[bytes, Workload | None] = {}
        readers = {
            ("", "Pod"): self._add_pod,
            ("", "Node"): self._add_node,
            ("autoscaling", "HorizontalPodAutoscaler"): self._add_autoscaler,
            ("policy", "PodDisruptionBudget"): self._add_budget,
            ("node.k8s.io", "RuntimeClass"): self._add_runtime_class,
        }
        for item in items:
            if isinstance(item, Document):
                self.objects += 1
                readers.get((item.body["apiVersion"].rpartition("/")[0], item.body["kind"]), self._add_other)(item)
            else:
                self.inventory.add(item)

    def _identity(self, kind: str, metadata: ObjectMeta) -> Identity:
        # Objects that share a generateName are still distinct.
        name = metadata.name or f"{metadata.generate_name or ''}\0{self.objects}"
        return kind, metadata.namespace or self._namespace, name

    def _owner(self, metadata: ObjectMeta) -> Identity | None:
        owner = metadata.controller if metadata.owner_references else None
        return (owner.kind, metadata.namespace or self._namespace, owner.name) if owner else None

    def _add_pod(self, document: Document) -> None:
        if (pod := self.inventory.read(document, _Pod)) is None:
            self._add_unreadable_pod(document)
            return
        metadata, spec, phase = pod.metadata, pod.spec, pod.status and pod.status.phase
        if phase in ("Succeeded", "Failed"):
            return
        identity, owner, node = self._identity("Pod", metadata), self._owner(metadata), spec.node_name
        annotations = metadata.annotations or {}
        node_bound = MIRROR in annotations or (owner is not None and owner[0] in ("DaemonSet", "Node"))
        admitted = bool(document.live or metadata.uid or phase)

        if pod.status and pod.status.container_statuses:
            count_resizes(spec, pod.status)

        # Take out what differs between the pods of one template.
        spec.node_name = None
        if spec.volumes:
            spec.volumes = [each for each in spec.volumes if each.persistent_volume_claim or each.ephemeral] or None
        if node_bound and spec.affinity:
            spec.affinity.node_affinity = None
        asks = {k: v for k, v in annotations.items() if "podqos" in k or k == DEFAULT_CONTAINER}
        key = msgspec.json.encode((identity[1], spec, asks, admitted, MIRROR in annotations))
        if key not in self._templates:
            self._templates[key] = template = next(iter(self.inventory.add(document)), None)
            if template:
                template.pod, template.admitted = replace(template.pod, spec=spec), admitted
        self.pods[identity] = FoundPod(
            metadata.name or metadata.generate_name or "",
            identity[1],
            self._templates[key],
            metadata.labels or {},
            node,
            owner,
            node_bound,
            bool(metadata.deletion_timestamp),
            phase == "Pending",
            blocks_drain(annotations, document.body["spec"].get("volumes") or (), owned=bool(owner)) if node else None,
        )

    def _add_unreadable_pod(self, document: Document) -> None:
        """Its node must not pass for emptier than it is."""
        spec = document.body.get("spec")
        if isinstance(spec, dict) and isinstance(node := spec.get("nodeName"), str):
            self.pods[self._identity("Pod", ObjectMeta())] = FoundPod("", "", None, {}, node, None)

    def _add_other(self, document: Document) -> None:
        templates = self.inventory.add(document)
        if not templates or document.body["kind"] == "PodTemplate":
            return
        metadata = msgspec.convert(document.body.get("metadata") or {}, ObjectMeta)  # the inventory has checked it
        if not templates[0].custom:
            templates[0].replicas = self._replicas(document, templates[0])
        self.controllers[self._identity(document.body["kind"], metadata)] = Controller(templates, self._owner(metadata))

    def _replicas(self, document: Document, template: Workload) -> int:
        """How many pods run at one time."""
        size = self.inventory.read(document, _Size, template.path[:-1])
        if size is None:
            return 0
        is_job = template.source.kind in ("Job", "CronJob")
        wanted = size.parallelism if is_job else size.replicas
        wanted = 1 if wanted is None else wanted
        if not is_job:
            return wanted
        outer = self.inventory.read(document, _Size, ("spec",)) if template.source.kind == "CronJob" else size
        status = self.inventory.read(document, _Status, ("status",))
        if outer is None or status is None or outer.suspend or size.suspend:
            return 0
        if any(each.type in ("Complete", "Failed") and each.status == "True" for each in status.conditions or ()):
            return 0
        if size.completions is None:  # a work queue, which starts no more pods once one has succeeded
            return 0 if status.succeeded else wanted
        return max(min(wanted, size.completions - (status.succeeded or 0)), 0)

    def _add_node(self, document: Document) -> None:
        if node := read_existing(document, self.inventory):
            self.nodes[node.name] = node

    def _add_autoscaler(self, document: Document) -> None:
        found = self.inventory.read(document, _Object)
        if found and (spec := self.inventory.read(document, Autoscaler, ("spec",))):
            target = spec.scale_target_ref
            self.autoscalers[target.kind, found.metadata.namespace or self._namespace, target.name] = spec

    def _add_budget(self, document: Document) -> None:
        found = self.inventory.read(document, _Object)
        if found and (spec := self.inventory.read(document, _Budget, ("spec",))):
            namespace = found.metadata.namespace or self._namespace
            key, allowed = f"{namespace}/{found.metadata.name}", found.status and found.status.disruptions_allowed
            self.budgets_without_status += allowed is None
            self.budgets[key] = DisruptionBudget(key, namespace, spec.selector, allowed or 0)

    def _add_runtime_class(self, document: Document) -> None:
        found = self.inventory.read(document, _Object)
        if found and (runtime_class := self.inventory.read(document, RuntimeClass)):
            self.runtime_classes[found.metadata.name or ""] = runtime_class

    def lineage(self, owner: Identity | None, labels: StringMap) -> list[Identity]:
        """An owner and its own owners, nearest first."""
        found: list[Identity] = []
        while owner and owner not in found:
            found.append(owner)
            kind, namespace, name = owner
            suffix = f"-{labels.get('pod-template-hash')}"
            if owner in self.controllers:
                owner = self.controllers[owner].owner
            elif kind == "ReplicaSet" and name.endswith(suffix):  # most dumps leave ReplicaSets out
                owner = "Deployment", namespace, name.removesuffix(suffix)
        return found
