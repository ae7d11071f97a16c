"""Nodes that are already there, and what keeps them and their pods in place."""

from collections.abc import Iterable
from typing import Any

from webhook.core.nodes import Shape, read_node
from webhook.core.objects import Model, Node, StringMap
from webhook.core.quantity import ceil_units
from webhook.core.resources import Amounts, FieldError, read_amounts
from webhook.core.text import quoted
from webhook.manifests.findings import Finding
from webhook.manifests.inventory import Inventory
from webhook.manifests.reader import Document
from webhook.planner.model import ExistingNode, Resources

_AUTOSCALER = "cluster-autoscaler.kubernetes.io/"
_SAFE_TO_EVICT = f"{_AUTOSCALER}safe-to-evict"
_DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")


class Condition(Model):
    type: str = ""
    status: str = ""
    reason: str | None = None


class _Health(Model):
    conditions: list[Condition] | None = None


def in_scheduler_units(amounts: Amounts) -> Resources:
    return {name: milli if name == "cpu" else ceil_units(milli) for name, milli in amounts.items() if milli > 0}


def read_existing(document: Document, inventory: Inventory) -> ExistingNode | None:
    """A Node without its pods, or None with a finding."""
    if not (node := inventory.read(document, Node)) or not (health := inventory.read(document, _Health, ("status",))):
        return None
    errors: list[FieldError] = []
    capacity = read_amounts(node.status.capacity, ("status", "capacity"), errors)
    allocatable = read_amounts(node.status.allocatable, ("status", "allocatable"), errors) or capacity
    for error in errors:
        inventory.findings.append(
            Finding(document.file, document.line_of(error.path), error.rule, "error", error.message)
        )
    if errors:
        return None
    node.status.capacity = node.status.capacity or node.status.allocatable
    info, size = read_node(node), in_scheduler_units(capacity or allocatable)
    labels = node.metadata.labels or {}
    ready = all(each.status == "True" for each in health.conditions or () if each.type == "Ready")
    return ExistingNode(
        node.metadata.name or "",
        in_scheduler_units(allocatable),
        info.shape if info else Shape(size.get("memory", 0), 0, ceil_units(size.get("cpu", 0))),
        labels,
        frozenset(node.spec.taints or ()),
        unschedulable=bool(node.spec.unschedulable) or not ready,
        blocks_removal=_blocks_removal(labels, node.metadata.annotations or {}),
    )


def _blocks_removal(labels: StringMap, annotations: StringMap) -> str | None:
    if any(key in labels for key in _CONTROL_PLANE):
        return "is a control-plane node"
    keys = (f"{_AUTOSCALER}scale-down-disabled", _DO_NOT_DISRUPT)
    return next((f"is annotated {key}=true" for key in keys if annotations.get(key) == "true"), None)


def blocks_drain(annotations: StringMap, volumes: Iterable[dict[str, Any]], *, owned: bool) -> str | None:
    """Why a pod may not be evicted, by Cluster Autoscaler's rules and Karpenter's annotation."""
    if annotations.get(_DO_NOT_DISRUPT) == "true":
        return f"is annotated {_DO_NOT_DISRUPT}=true"
    if (safe := annotations.get(_SAFE_TO_EVICT)) in ("true", "false"):
        return None if safe == "true" else f"is annotated {_SAFE_TO_EVICT}=false"
    if not owned:
        return "has no controller"
    for volume in volumes:
        scratch = volume.get("emptyDir")
        if "hostPath" in volume or (isinstance(scratch, dict) and scratch.get("medium") != "Memory"):
            disposable = (annotations.get(f"{_SAFE_TO_EVICT}-local-volumes") or "").split(",")
            if volume.get("name") not in disposable:
                return f"has local storage (volume {quoted(volume.get('name'))})"
    return None
