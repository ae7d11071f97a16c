"""Pod templates inside custom resources, found by their shape."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from webhook.core.resources import FieldPath

# These describe or match pods, and run none.
_PASSIVE_GROUPS = ("apiextensions.k8s.io", "auto.gke.io", "kyverno.io", "gatekeeper.sh", "kustomize.config.k8s.io")
_ITEM_NAMES = ("name", "groupName")
_CONTAINERS = ("containers", "initContainers")


class Embedded(NamedTuple):
    path: FieldPath
    label: str
    replicas: int
    template: dict[str, Any] | None  # None where the operator's part is needed to judge it


def count(value: object) -> int:
    return value if type(value) is int and value >= 0 else 1


def find_templates(group: str, body: dict[str, Any]) -> list[Embedded]:
    spec = body.get("spec")
    if not isinstance(spec, dict) or not group or group.endswith(_PASSIVE_GROUPS):
        return []
    return list(_walk(spec, ("spec",), "", 1))


def _walk(value: dict[str, Any], path: FieldPath, label: str, replicas: int) -> Iterator[Embedded]:
    if _is_pod_spec(value.get("spec")):
        yield Embedded(path, label, replicas, _usable(value))
        return
    if _is_pod_spec(value):
        yield Embedded(path, label, replicas, None)
        return
    for key in ("replicas", "parallelism", "count", "numOfHosts"):
        replicas *= count(value.get(key))
    for key, child in value.items():
        inner = label if key in ("spec", "template") else f"{label}.{key}".lstrip(".")
        if isinstance(child, dict):
            # A LeaderWorkerSet's size counts the leader, which is a worker unless it has a template.
            workers = count(value.get("size")) - ("leaderTemplate" in value) if key == "workerTemplate" else 1
            yield from _walk(child, (*path, key), inner, replicas * max(workers, 0))
        elif isinstance(child, list):
            for index, item in enumerate(child):
                if isinstance(item, dict):
                    name = next((item[each] for each in _ITEM_NAMES if isinstance(item.get(each), str)), index)
                    yield from _walk(item, (*path, key, index), f"{inner}[{name}]", replicas)


def _is_pod_spec(value: object) -> bool:
    return isinstance(value, dict) and any(
        isinstance(item, dict) and ("image" in item or "resources" in item)
        for key in _CONTAINERS
        if isinstance(value.get(key), list)
        for item in value[key]
    )


def _usable(template: dict[str, Any]) -> dict[str, Any] | None:
    """An operator merges a container without an image into its own, which may bring resources."""
    spec = template["spec"]
    containers = spec.get("containers")
    if not containers:
        return None
    if not isinstance(containers, list) or not all(isinstance(each, dict) for each in containers):
        return template
    if not all(each.get("image") or each.get("resources") for each in containers):
        return None
    # Knative and others name the containers themselves.
    named = [{**each, "name": each.get("name") or f"container-{index}"} for index, each in enumerate(containers)]
    return {**template, "spec": {**spec, "containers": named}}
