"""Leaves the chart's objects to whoever applies them."""

from contextlib import suppress
from typing import Any

from webhook.cluster.client import AGENT, TIMEOUT, Client
from webhook.cluster.errors import ClusterError


def disown(client: Client, path: str, metadata: dict[str, Any], timeout: float = TIMEOUT) -> None:
    """A write makes podqos its fields' manager, and a server-side apply, as in Helm 4, would then conflict with it.

    The values stay. Failing to give them up harms nothing else, so it is no error.
    """
    entries = metadata.get("managedFields") or []
    others = [entry for entry in entries if entry.get("manager") != AGENT]
    if others and others != entries:  # To the API server, an empty list means no change.
        changes = {"resourceVersion": metadata["resourceVersion"], "managedFields": others}
        with suppress(ClusterError):
            client.patch(path, {"metadata": changes}, timeout=timeout)
