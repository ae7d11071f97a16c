"""Manifests, dumps and live objects as a `Problem`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from webhook.core.decide import Cluster
from webhook.core.labels import Labels
from webhook.core.policy import Policy
from webhook.core.text import quoted
from webhook.manifests.findings import Finding
from webhook.manifests.inventory import Workload
from webhook.manifests.reader import Document, NotChecked, Unreadable
from webhook.planner.census import Census, FoundPod, Identity
from webhook.planner.demand import read_demands
from webhook.planner.model import INSTANCE_TYPE, ExistingNode, NodeType, PodGroup, Problem

MAX_PODS = 150_000  # to be placed; the most that Kubernetes supports in one cluster
Hpa = Literal["min", "max"]


class Loaded(Struct):
    problem: Problem
    objects: int
    findings: list[Finding]
    not_checked: list[NotChecked]
    assumptions: list[str]
    workloads: dict[str, str]  # by group key: "namespace/name", which several groups may share
    bare_pods: dict[tuple[str | None, str], list[str]]  # by node (None to be placed) and group key: each pod's name


def load(
    items: Iterable[Document | Unreadable | NotChecked],
    types: Sequence[NodeType],
    policy: Policy,
    cluster: Cluster,
    *,
    namespace: str = "default",
    hpa: Hpa = "min",
    prices: Mapping[str, float] | None = None,
) -> Loaded:
    """`prices` is for existing nodes, whose types need not be on offer. Raises ValueError past MAX_PODS."""
    census = Census(items, namespace)
    groups = _Groups(census, read_demands(census, policy, cluster))
    for pod in census.pods.values():
        groups.add_pod(pod)
    groups.add_controllers(hpa)
    wanted = groups.on(None)
    if (total := sum(group.count for group in wanted)) > MAX_PODS:
        largest = max(wanted, key=lambda group: group.count)
        raise ValueError(
            f"a plan places at most {MAX_PODS:,} pods, and the input has {total:,}: "
            f"{quoted(groups.workloads[largest.key])} has {largest.count:,}"
        )

    def reserved(labels: Labels) -> int:
        return len(policy.for_node(labels).reserved_cpus or ())

    prices = {each.name: each.price for each in types} if prices is None else prices

    def occupied(node: ExistingNode) -> ExistingNode:
        price = prices.get(node.labels.get(INSTANCE_TYPE) or "")
        node = replace(node, pods=groups.on(node.name), price=price, reserved_cpus=reserved(node.labels))
        if node.name in groups.unread_nodes:
            return replace(node, unschedulable=True, blocks_removal="runs a pod that could not be read")
        return node

    problem = Problem(
        wanted,
        tuple(
            replace(each, reserved_cpus=reserved({**each.labels, INSTANCE_TYPE: each.name}) or each.reserved_cpus)
            for each in types
        ),
        tuple(groups.daemon_sets.values()),
        tuple(map(occupied, census.nodes.values())),
        tuple(census.budgets.values()),
    )
    assumptions = [text.format(f"{count:,}") for text, count in groups.assumed.items()]
    if census.budgets_without_status:
        assumptions.append(f"PodDisruptionBudgets with no status ({census.budgets_without_status}) allow no eviction")
    inventory = census.inventory
    return Loaded(
        problem,
        census.objects,
        inventory.findings,
        inventory.not_checked,
        assumptions,
        groups.workloads,
        groups.bare_pods,
    )


class _Groups:
    """Counts each pod once: where it runs, or as one to be placed."""

    def __init__(self, census: Census, demands: dict[int, PodGroup]) -> None:
        self._census = census
        self._demands = demands
        self._keys: dict[object, str] = {}
        self._groups: dict[str, PodGroup] = {}
        self._counts: dict[str | None, Counter[str]] = {}
        self._has: Counter[Identity] = Counter()
        self._kinds: dict[str, str] = {}
        self.daemon_sets: dict[Identity, PodGroup] = {}
        self.workloads: dict[str, str] = {}
        self.bare_pods: dict[tuple[str | None, str], list[str]] = {}
        self.unread_nodes: set[str | None] = set()
        self.assumed: Counter[str] = Counter()

    def on(self, node: str | None) -> tuple[PodGroup, ...]:
        return tuple(replace(self._groups[key], count=count) for key, count in self._counts.get(node, {}).items())

    def _count(self, node: str | None, key: str, count: int) -> None:
        if node not in self._counts:
            self._counts[node] = Counter()
        self._counts[node][key] += count

    def _new(self, kind: str, name: str, template: Workload, **changes: Any) -> str:
        """Register a group and return its key."""
        name = f"{template.source.namespace}/{name}"
        if self._kinds.setdefault(name, kind) != kind:
            name = f"{name} ({kind})"
        key = name if name not in self._groups else f"{name}#{len(self._groups)}"
        self._groups[key] = replace(self._demands[id(template)], key=key, **changes)
        self.workloads[key] = name
        return key

    def add_pod(self, pod: FoundPod) -> None:
        census, template = self._census, pod.template
        if template is None or id(template) not in self._demands:
            self.unread_nodes.add(pod.node)
            return
        lineage = census.lineage(pod.owner, pod.labels)
        if not pod.leaving:
            for owner in lineage:
                self._has[owner] += 1
        if (
            pod.owner
            and pod.owner[0] == "DaemonSet"
            and not (pod.owner in census.controllers or pod.owner in self.daemon_sets)
        ):
            self.daemon_sets[pod.owner] = self._groups[
                self._new("DaemonSet", pod.owner[2], template, labels=pod.labels)
            ]
            self.assumed["DaemonSets known only by their pods ({}) run on every new node that those tolerate"] += 1
        node = pod.node if pod.node in census.nodes else None
        goes = pod.node_bound or pod.leaving
        if node is None and goes:
            return
        held_to = None
        if pod.node and node is None:
            if not template.admitted:
                held_to = pod.node
            elif census.nodes:
                self.assumed["pods on nodes that are not in the input ({}) stay there"] += 1
                return
            else:
                self.assumed["running pods ({}) need new nodes, since the input has no Nodes"] += 1
        starting = pod.pending and node is not None
        blocks = pod.blocks_drain if node and not goes else None
        # A pod that blocks a drain is named in the reason, so a bare one must not stand for its twins elsewhere.
        alone = node if blocks and not lineage else None
        likeness = (
            id(template),
            tuple(pod.labels.items()),
            pod.owner,
            goes,
            pod.leaving,
            starting,
            blocks,
            held_to,
            alone,
        )
        if (key := self._keys.get(likeness)) is None:
            kind, _, name = lineage[-1] if lineage and lineage[-1][0] != "Node" else ("Pod", "", pod.name)
            spec = self._demands[id(template)].spec
            spec = replace(spec, node_name=held_to) if held_to else spec
            state = {"node_bound": goes, "terminating": pod.leaving, "starting": starting, "blocks_drain": blocks}
            key = self._new(kind, name, template, spec=spec, labels=pod.labels, **state)
            self._keys[likeness] = key
        self._count(node, key, 1)
        if not lineage:
            self.bare_pods.setdefault((node, key), []).append(f"{pod.namespace}/{pod.name}")

    def add_controllers(self, hpa: Hpa) -> None:
        """Add the pods that each workload still lacks."""
        census = self._census
        for identity, controller in census.controllers.items():
            if controller.owner in census.controllers:
                continue
            has = self._has[identity]
            if has and identity[0] != "DaemonSet":
                self.assumed["workloads that already have pods ({}) keep them as they are"] += 1
            for template in controller.templates:
                if id(template) not in self._demands:
                    continue
                source, replicas = template.source, template.replicas
                if (autoscaler := census.autoscalers.get(identity)) and len(controller.templates) == 1:
                    least = 1 if autoscaler.min_replicas is None else autoscaler.min_replicas
                    replicas = least if hpa == "min" else autoscaler.max_replicas
                    self.assumed[f"autoscaled workloads ({{}}) are at their {hpa}imum (--hpa)"] += 1
                name = f"{source.name}/{source.template}" if source.template else source.name
                labels = (template.pod.metadata and template.pod.metadata.labels) or {}
                if source.kind == "Job":  # the API server adds these, and Jobs' anti-affinity selects by them
                    labels = {"job-name": source.name, "batch.kubernetes.io/job-name": source.name, **labels}
                if source.kind == "DaemonSet":
                    if census.nodes and not has:
                        self.assumed["DaemonSets with no pods yet ({}) take room on new nodes only"] += 1
                    self.daemon_sets[identity] = self._groups[self._new(source.kind, name, template, labels=labels)]
                elif replicas > has:
                    self._count(None, self._new(source.kind, name, template, labels=labels), replicas - has)
                has = max(has - replicas, 0)
