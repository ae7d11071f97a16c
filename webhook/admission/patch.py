"""The JSON Patch for a decision. One that fails to apply rejects the pod, so it assumes nothing."""

from webhook.admission.review import Operation
from webhook.core.asks import DECISION, QOS_CLASS
from webhook.core.decide import ContainerDecision, Decision
from webhook.core.objects import Pod, StringMap
from webhook.core.quantity import format_bytes

_ANNOTATION_BYTES = 256 << 10  # the API server's limit on all of an object's annotations
_PATHS = {key: "/metadata/annotations/" + key.replace("/", "~1") for key in (QOS_CLASS, DECISION)}


class NoRoom(ValueError):
    """Our annotations would make a valid pod invalid."""

    def __init__(self, message: str, undo: list[Operation]) -> None:
        super().__init__(message)
        self.undo = undo


def build_patch(pod: Pod, decision: Decision) -> list[Operation]:
    ours = {QOS_CLASS: decision.qos_class, DECISION: decision.annotation()}
    present = pod.metadata.annotations if pod.metadata else None
    merged = {**present, **ours} if present else ours
    if sum([len(key) + len((value or "").encode()) for key, value in merged.items()]) > _ANNOTATION_BYTES:
        raise NoRoom("its annotations leave no room for podqos's within 256 KiB", _undo(present or {}, decision))
    if pod.metadata is None:
        patch = [Operation("add", "/metadata", {"annotations": ours})]
    elif not present:
        patch = [Operation("add", "/metadata/annotations", ours)]
    else:
        patch = [Operation("add", _PATHS[key], value) for key, value in ours.items() if present.get(key) != value]
    for container in decision.containers:
        if container.limit.changed and container.limit.size:
            patch.append(_set_limit(container, container.limit.size))
    return patch


def _undo(present: StringMap, decision: Decision) -> list[Operation]:
    """Takes back an earlier call's patch, for when a later webhook has used up the room."""
    patch = [Operation("remove", path) for key, path in _PATHS.items() if key in present]
    for container in decision.containers if DECISION in present else ():
        limit = container.limit
        if declared := limit.declared or (limit.changed and limit.size):
            patch.append(_set_limit(container, declared))
    return patch


def _set_limit(container: ContainerDecision, size: int) -> Operation:
    path = "/".join(map(str, ("", *container.resources.path, "resources", "limits", "memory")))
    return Operation("add", path, format_bytes(size))
