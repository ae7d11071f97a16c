"""Short ways to write a pod and have it decided."""

import msgspec

from webhook.core.decide import Cluster, decide
from webhook.core.limitrange import read_bounds
from webhook.core.nodes import NodeIndex, NodeInfo, Shape
from webhook.core.objects import LimitRange, Pod
from webhook.core.policy_schema import build_policy

MI, GI = 1 << 20, 1 << 30
NODE = NodeInfo("n", Shape(32 * GI, 8 * GI))


def container(name="app", *, sidecar=False, **resources):
    """Each resource is "request", "request/limit" or "/limit"."""
    sides = {"requests": {}, "limits": {}}
    for resource, text in resources.items():
        for amounts, value in zip(sides.values(), text.split("/"), strict=False):
            if value:
                amounts[resource] = value
    return {"name": name, "resources": sides, "restartPolicy": "Always" if sidecar else None}


def decided(
    *containers, asks=None, rules=None, policy=None, nodes=(NODE,), bounds=(), version=(1, 34), stage="manifest", **spec
):
    """An ask's key is a whole annotation key, or a setting's name for its pod-wide one."""
    annotations = {key if "/" in key else f"podqos.io/{key}": value for key, value in (asks or {}).items()}
    pod = msgspec.convert({"metadata": {"annotations": annotations}, "spec": {"containers": containers, **spec}}, Pod)
    ranges = {"team": read_bounds(msgspec.convert({"spec": {"limits": bounds}}, LimitRange))}
    cluster = Cluster(version, NodeIndex(nodes), None if bounds is None else ranges)
    return decide(pod, "team", build_policy(policy or {"defaults": rules}), cluster, stage)


def swaps(decision):
    return [each.record().swap_range_bytes or each.record().swap_bytes for each in decision.containers]


def notices(decision):
    return [notice.rule for notice in decision.notices]
