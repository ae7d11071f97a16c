"""An install's enforcers: where they run, where they should, and asking one."""

from collections.abc import Callable
from typing import TypeVar

import msgspec
from msgspec import Struct

from webhook.cluster.client import Client
from webhook.cluster.errors import DECODE_ERRORS, ClusterError
from webhook.cluster.portforward import get_from_pod
from webhook.core.nodes import ASSUMED_SHAPE, NodeIndex, NodeInfo, required_terms
from webhook.core.objects import LabelSelector, Model, Node, Pod, PodSpec
from webhook.core.status import STATUS_PORT
from webhook.status.install import Install, path_of
from webhook.status.pods import select_pods

T = TypeVar("T")
Progress = Callable[[int, int], None]

_CONDITION_TAINTS = "node.kubernetes.io/"  # they tell of a node's health, not of the operator's choice


class _DaemonSetSpec(Model):
    selector: LabelSelector
    template: Pod


class _DaemonSetStatus(Model):
    desired_number_scheduled: int = 0


class _DaemonSet(Model):
    spec: _DaemonSetSpec
    status: _DaemonSetStatus


class EnforcerPod(Struct, frozen=True):
    node: str
    name: str
    path: str
    not_running: str | None  # why


class Enforcers(Struct):
    pods: list[EnforcerPod]  # one a node
    desired: int
    template: PodSpec

    def belong_on(self, node: Node) -> bool:
        taints = frozenset(each for each in node.spec.taints or () if not each.key.startswith(_CONDITION_TAINTS))
        alone = NodeIndex([NodeInfo(node.metadata.name or "", ASSUMED_SHAPE, node.metadata.labels or {}, taints)])
        return bool(alone.selected(self.template) & ~alone.untolerated(self.template))


def find_enforcers(client: Client, install: Install) -> Enforcers:
    daemonset = client.get(path_of(install.namespace, "daemonsets", install.daemonset, api="/apis/apps/v1"), _DaemonSet)
    found = []
    for pod in select_pods(client, install.namespace, daemonset.spec.selector):
        name, owner = pod.metadata.name or "", pod.metadata.controller
        ours = owner is None or (owner.kind, owner.name) == ("DaemonSet", install.daemonset)
        if ours and (node := _node(pod.spec)):
            enforcer = EnforcerPod(node, name, path_of(install.namespace, "pods", name), pod.not_running)
            found.append(((node, not pod.not_running, not pod.metadata.deletion_timestamp), enforcer))
    # During a roll-out a node can have two. The last one stays: running, and not on its way out.
    by_node = {enforcer.node: enforcer for _, enforcer in sorted(found, key=lambda each: each[0])}
    return Enforcers(list(by_node.values()), daemonset.status.desired_number_scheduled, daemonset.spec.template.spec)


def _node(spec: PodSpec) -> str:
    """Until it is scheduled, a DaemonSet's pod names its node only in its affinity."""
    fields = (each for term in required_terms(spec) or () for each in term.match_fields or ())
    return spec.node_name or next((name for each in fields for name in each.values or ()), "")


def ask(client: Client, pod: EnforcerPod, path: str, type: type[T], timeout: float) -> T:
    if pod.not_running:
        raise ClusterError(f"its enforcer {pod.name} is not running: {pod.not_running}")
    try:
        return msgspec.json.decode(get_from_pod(client, pod.path, STATUS_PORT, path, timeout), type=type)
    except DECODE_ERRORS as error:
        raise ClusterError(f"cannot read its report, which may be another release's: {error}") from error
