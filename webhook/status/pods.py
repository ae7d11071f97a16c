"""podqos's own pods, and asking many at once."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

from msgspec import field

from webhook.cluster.client import Client
from webhook.cluster.errors import ClusterError
from webhook.cluster.transport import CONNECTIONS
from webhook.core.objects import LabelSelector, Model, ObjectMeta, PodSpec
from webhook.status.install import path_of

P = TypeVar("P")
T = TypeVar("T")

_OPERATORS = {
    "In": "{key} in ({values})",
    "NotIn": "{key} notin ({values})",
    "Exists": "{key}",
    "DoesNotExist": "!{key}",
}


class _Waiting(Model):
    reason: str = ""


class _State(Model):
    waiting: _Waiting | None = None


class _ContainerStatus(Model):
    state: _State = field(default_factory=_State)


class _Condition(Model):
    type: str
    status: str


class _Status(Model):
    phase: str = "Pending"
    conditions: list[_Condition] = field(default_factory=list)
    container_statuses: list[_ContainerStatus] = field(default_factory=list)


class OwnPod(Model):
    metadata: ObjectMeta
    spec: PodSpec
    status: _Status = field(default_factory=_Status)

    @property
    def not_running(self) -> str | None:
        """Why, if it is not."""
        waiting = (each.state.waiting.reason for each in self.status.container_statuses if each.state.waiting)
        return next(waiting, None) or (None if self.status.phase == "Running" else self.status.phase)

    @property
    def ready(self) -> bool:
        return any((each.type, each.status) == ("Ready", "True") for each in self.status.conditions)


def select_pods(client: Client, namespace: str, selector: LabelSelector) -> Iterator[OwnPod]:
    terms = [f"{key}={value}" for key, value in (selector.match_labels or {}).items()]
    for each in selector.match_expressions or ():
        terms.append(_OPERATORS[each.operator].format(key=each.key, values=",".join(each.values or ())))
    return client.list(path_of(namespace, "pods"), OwnPod, query={"labelSelector": ",".join(terms)})


def for_each(pods: Sequence[P], job: Callable[[P], T]) -> Iterator[tuple[P, T | ClusterError]]:
    """Results as they come."""

    def attempt(pod: P) -> tuple[P, T | ClusterError]:
        try:
            return pod, job(pod)
        except ClusterError as error:
            return pod, ClusterError(str(error), error.status)  # its traceback would keep a connection's buffers

    pool = ThreadPoolExecutor(CONNECTIONS)
    try:
        yield from (future.result() for future in as_completed([pool.submit(attempt, pod) for pod in pods]))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C should not wait for every node's turn
