"""The workloads and quotas that a cluster holds, as manifests."""

from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

from webhook.cluster.client import Client
from webhook.core.workloads import TEMPLATE_PATHS

# A PodTemplate runs nothing.
_KINDS = [*(key for key in TEMPLATE_PATHS if key[1] != "PodTemplate"), ("", "ResourceQuota")]
_SCHEDULING = [
    ("", "Node"),
    ("", "Pod"),
    ("apps", "DaemonSet"),
    ("policy", "PodDisruptionBudget"),
    ("node.k8s.io", "RuntimeClass"),
]
_AUTOSCALED = [("apps", "Deployment"), ("apps", "StatefulSet"), ("autoscaling", "HorizontalPodAutoscaler")]


def live_objects(client: Client, namespace: str | None) -> Iterator[dict[str, Any]]:
    """Leaves out finished pods, and what a listed controller stands for. No namespace means all."""
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    for item in _list(client, _KINDS, scope):
        if not _is_owned(item) and (item.get("status") or {}).get("phase") not in ("Succeeded", "Failed"):
            yield item


def scheduling_objects(client: Client, *, autoscaled: bool) -> Iterator[dict[str, Any]]:
    """What a plan needs of the whole cluster. `autoscaled` adds the autoscalers and what they scale."""
    return _list(client, [*_SCHEDULING, *(_AUTOSCALED if autoscaled else ())], "")


def _list(client: Client, kinds: Iterable[tuple[str, str]], scope: str) -> Iterator[dict[str, Any]]:
    for group, kind in kinds:
        root, version = ("apis", f"{group}/v1") if group else ("api", "v1")
        plural = kind.lower() + ("es" if kind.endswith("s") else "s")
        for item in client.list(f"/{root}/{version}{scope}/{plural}", dict[str, Any]):
            yield {**item, "apiVersion": version, "kind": kind}


def _is_owned(item: dict[str, Any]) -> bool:
    return any(
        owner.get("controller") and (owner.get("apiVersion", "").rpartition("/")[0], owner.get("kind")) in _KINDS
        for owner in (item.get("metadata") or {}).get("ownerReferences") or ()
    )
