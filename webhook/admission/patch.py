"""The JSON Patch for a decision. One that fails to apply rejects the pod, so it assumes nothing."""

from webhook.admission.review import Operation
from webhook.core.asks import DECISION, QOS_CLASS
from webhook.core.decide import Decision
from webhook.core.objects import Pod
from webhook.core.quantity import format_bytes

_ANNOTATION_BYTES = 256 << 10  # the API server's limit on all of an object's annotations


class NoRoom(ValueError):
    """Our annotations would make a valid pod invalid."""


def build_patch(pod: Pod, decision: Decision) -> list[Operation]:
    ours = {QOS_CLASS: decision.qos_class, DECISION: decision.annotation()}
    present = pod.metadata.annotations if pod.metadata else None
    merged = {**present, **ours} if present else ours
    if sum([len(key) + len((value or "").encode()) for key, value in merged.items()]) > _ANNOTATION_BYTES:
        raise NoRoom("its annotations leave no room for podqos's within 256 KiB")
    if pod.metadata is None:
        patch = [Operation("add", "/metadata", {"annotations": ours})]
    elif not present:
        patch = [Operation("add", "/metadata/annotations", ours)]
    else:
        patch = [
            Operation("add", "/metadata/annotations/" + key.replace("/", "~1"), value)
            for key, value in ours.items()
            if present.get(key) != value
        ]
    for container in decision.containers:
        if container.limit.changed and container.limit.size:
            path = "/".join(map(str, ("", *container.resources.path, "resources", "limits", "memory")))
            patch.append(Operation("add", path, format_bytes(container.limit.size)))
    return patch
