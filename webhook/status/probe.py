"""Whether the webhook really answers. It fails open, so only a pod that comes back annotated shows that."""

import re
from collections.abc import Iterable
from typing import Literal

import msgspec

from webhook.cluster.client import Client
from webhook.cluster.errors import DECODE_ERRORS, ClusterError
from webhook.core.asks import DECISION
from webhook.core.objects import Model, ObjectMeta
from webhook.core.record import read_record
from webhook.core.status import Report
from webhook.status.install import path_of

_SIZE = {"cpu": "100m", "memory": "128Mi"}
_FAILED_CLOSED = re.compile(r'failed calling webhook "[^"]*podqos\.io"')


class WebhookCheck(Report):
    state: Literal["ok", "down", "unchecked"]
    detail: str
    policy_hash: str | None = None


class Named(Model):
    metadata: ObjectMeta


def check_webhook(client: Client, namespaces: Iterable[str]) -> WebhookCheck:
    """In the first namespace that takes a pod."""
    refusal = None
    for namespace in namespaces:
        # Without resources a LimitRange's defaults apply, so it fits; but a quota may insist on some.
        for resources in ({}, {"requests": _SIZE, "limits": _SIZE}):
            try:
                return _dry_run(client, namespace, resources)
            except ClusterError as error:
                if _FAILED_CLOSED.search(str(error)):
                    return WebhookCheck("down", str(error))
                if error.status is None:
                    return WebhookCheck("unchecked", str(error))
                refusal = refusal or str(error)
    return WebhookCheck("unchecked", refusal or "found no namespace that the policy covers; -n names one")


def _dry_run(client: Client, namespace: str, resources: object) -> WebhookCheck:
    security = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    container = {
        "name": "probe",
        "image": "podqos-probe:never-run",
        "resources": resources,
        "securityContext": security,
    }
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "podqos-probe-"},
        "spec": {"automountServiceAccountToken": False, "containers": [container]},
    }
    answer = client.request("POST", path_of(namespace, "pods"), query={"dryRun": "All"}, body=pod)
    try:
        annotations = msgspec.json.decode(answer, type=Named).metadata.annotations or {}
    except DECODE_ERRORS as error:
        raise ClusterError(f"cannot read the dry run's answer: {error}") from error
    if record := read_record(annotations.get(DECISION)):
        return WebhookCheck("ok", f"a dry-run pod in {namespace} got a decision", record.policy)
    return WebhookCheck("down", f"a dry-run pod in {namespace} got no decision: it is down, or skips that namespace")
