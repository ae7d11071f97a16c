"""Each webhook replica's own account of itself. A dry run reaches only one of them."""

from typing import Literal

from msgspec import field

from webhook.cluster.client import Client
from webhook.cluster.errors import ClusterError
from webhook.core.objects import LabelSelector, Model
from webhook.core.status import Report
from webhook.status.install import Install, path_of
from webhook.status.pods import OwnPod, for_each, select_pods


class Replica(Report):
    name: str
    state: Literal["ok", "notReady", "unreachable"]
    policy_hash: str | None = None
    problems: list[str] = field(default_factory=list)


class _ServiceSpec(Model):
    selector: dict[str, str | None] = field(default_factory=dict)


class _Service(Model):
    spec: _ServiceSpec


class _Part(Model):
    hash: str | None = None
    error: str | None = None


class _Readiness(Model):
    policy: _Part
    certificate: _Part


def ask_replicas(client: Client, install: Install, timeout: float) -> list[Replica]:
    """Through the API server's proxy, which takes the way that reviews do. A port-forward reaches only loopback."""
    service = client.get(path_of(install.namespace, "services", install.service), _Service).spec
    if not service.selector:
        raise ClusterError(f"Service {install.namespace}/{install.service} selects no pods")
    pods = select_pods(client, install.namespace, LabelSelector(match_labels=service.selector))
    staying = [pod for pod in pods if not (pod.metadata.deletion_timestamp or pod.status.phase == "Failed")]

    def visit(pod: OwnPod) -> Replica:
        name = pod.metadata.name or ""
        if not pod.ready:
            return Replica(name, "notReady", problems=[pod.not_running or "its /readyz says why"])
        target = f"https:{name}:"  # with no port, the pod's first
        said = client.get(f"{path_of(install.namespace, 'pods')}/{target}/proxy/readyz", _Readiness, timeout=timeout)
        errors = {"its policy file is refused": said.policy.error, "its certificate": said.certificate.error}
        return Replica(name, "ok", said.policy.hash, [f"{what}: {error}" for what, error in errors.items() if error])

    replicas = []
    for pod, answer in for_each(staying, visit):
        if isinstance(answer, ClusterError):
            answer = Replica(pod.metadata.name or "", "unreachable", problems=[str(answer)])
        replicas.append(answer)
    return sorted(replicas, key=lambda replica: replica.name)
