"""An install's enforcer pods, and asking them."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

import msgspec
from msgspec import Struct, field

from webhook.cluster.client import Client
from webhook.cluster.errors import DECODE_ERRORS, ClusterError
from webhook.cluster.portforward import get_from_pod
from webhook.core.objects import Model, NodeAffinity, ObjectMeta, Requirement
from webhook.core.status import STATUS_PORT
from webhook.status.install import Install, path_of

T = TypeVar("T")
Progress = Callable[[int, int], None]

AT_ONCE = 32
_OPERATORS = {
    "In": "{key} in ({values})",
    "NotIn": "{key} notin ({values})",
    "Exists": "{key}",
    "DoesNotExist": "!{key}",
}


class _Affinity(Model):
    node_affinity: NodeAffinity = field(default_factory=NodeAffinity)


class _PodSpec(Model):
    node_name: str = ""
    node_selector: dict[str, str] = field(default_factory=dict)
    affinity: _Affinity = field(default_factory=_Affinity)


class _Waiting(Model):
    reason: str = ""


class _State(Model):
    waiting: _Waiting | None = None


class _ContainerStatus(Model):
    state: _State = field(default_factory=_State)


class _PodStatus(Model):
    phase: str = "Pending"
    container_statuses: list[_ContainerStatus] = field(default_factory=list)


class _Pod(Model):
    metadata: ObjectMeta
    spec: _PodSpec
    status: _PodStatus = field(default_factory=_PodStatus)


class _Selector(Model):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: list[Requirement] = field(default_factory=list)


class _DaemonSetSpec(Model):
    selector: _Selector
    template: _Pod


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
    node_selector: dict[str, str]


def find_enforcers(client: Client, install: Install) -> Enforcers:
    daemonset = client.get(path_of(install.namespace, "daemonsets", install.daemonset, api="/apis/apps/v1"), _DaemonSet)
    query = {"labelSelector": _selector(daemonset.spec.selector)}
    pods = client.list(path_of(install.namespace, "pods"), _Pod, query=query)
    by_node = {}
    # During a roll-out a node can have two. The last one stays: running, and not on its way out.
    for pod in sorted(pods, key=lambda pod: (not _not_running(pod), not pod.metadata.deletion_timestamp)):
        name, owner = pod.metadata.name or "", pod.metadata.controller
        if (node := _node(pod)) and (owner is None or (owner.kind, owner.name) == ("DaemonSet", install.daemonset)):
            by_node[node] = EnforcerPod(node, name, path_of(install.namespace, "pods", name), _not_running(pod))
    return Enforcers(
        [by_node[node] for node in sorted(by_node)],
        daemonset.status.desired_number_scheduled,
        daemonset.spec.template.spec.node_selector,
    )


def _selector(selector: _Selector) -> str:
    terms = [f"{key}={value}" for key, value in selector.match_labels.items()]
    for each in selector.match_expressions:
        terms.append(_OPERATORS[each.operator].format(key=each.key, values=",".join(each.values or ())))
    return ",".join(terms)


def _node(pod: _Pod) -> str:
    """Until it is scheduled, a DaemonSet's pod names its node only in its affinity."""
    required = pod.spec.affinity.node_affinity.required
    terms = (required and required.node_selector_terms) or ()
    names = (name for term in terms for each in term.match_fields or () for name in each.values or ())
    return pod.spec.node_name or next(names, "")


def _not_running(pod: _Pod) -> str | None:
    waiting = (each.state.waiting.reason for each in pod.status.container_statuses if each.state.waiting)
    return next(waiting, None) or (None if pod.status.phase == "Running" else pod.status.phase)


def ask(client: Client, pod: EnforcerPod, path: str, type: type[T], timeout: float) -> T:
    if pod.not_running:
        raise ClusterError(f"its enforcer {pod.name} is not running: {pod.not_running}")
    try:
        return msgspec.json.decode(get_from_pod(client, pod.path, STATUS_PORT, path, timeout), type=type)
    except DECODE_ERRORS as error:
        raise ClusterError(f"cannot read its report, which may be another release's: {error}") from error


def for_each(
    pods: Sequence[EnforcerPod], job: Callable[[EnforcerPod], T]
) -> Iterator[tuple[EnforcerPod, T | ClusterError]]:
    """Results as they come."""

    def attempt(pod: EnforcerPod) -> tuple[EnforcerPod, T | ClusterError]:
        try:
            return pod, job(pod)
        except ClusterError as error:
            return pod, error

    pool = ThreadPoolExecutor(AT_ONCE)
    try:
        yield from (future.result() for future in as_completed([pool.submit(attempt, pod) for pod in pods]))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C should not wait for every node's turn
