"""A one-node cluster whose kubelet runs in a QEMU guest. docs/lab.md describes it."""

from lab.node.enforcer import Enforcer
from lab.node.host import NODE, LabError
from lab.node.node import Node
from lab.node.pods import container, pod

__all__ = ["NODE", "Enforcer", "LabError", "Node", "container", "pod"]
