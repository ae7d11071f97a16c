"""The workloads and quotas that a cluster holds, as manifests."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from webhook.cluster.client import Client
from webhook.core.workloads import TEMPLATE_PATHS

# A PodTemplate runs nothing.
_KINDS = [*(key for key in TEMPLATE_PATHS if key[1] != "PodTemplate"), ("", "ResourceQuota")]


def live_objects(client: Client, namespace: str | None) -> Iterator[dict[str, Any]]:
    """Leaves out finished pods, and what a listed controller stands for. No namespace means all."""
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    for group, kind in _KINDS:
        root, version = ("apis", f"{group}/v1") if group else ("api", "v1")
        for item in client.list(f"/{root}/{version}{scope}/{kind.lower()}s", dict[str, Any]):
            if not _is_owned(item) and (item.get("status") or {}).get("phase") not in ("Succeeded", "Failed"):
                yield {**item, "apiVersion": version, "kind": kind}


def _is_owned(item: dict[str, Any]) -> bool:
    return any(
        owner.get("controller") and (owner.get("apiVersion", "").rpartition("/")[0], owner.get("kind")) in _KINDS
        for owner in (item.get("metadata") or {}).get("ownerReferences") or ()
    )
