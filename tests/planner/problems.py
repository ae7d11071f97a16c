"""Small planning problems, written as manifests would be."""

import msgspec

from webhook.core.nodes import Shape
from webhook.core.objects import PodSpec
from webhook.planner.model import HOSTNAME, ZONE, ExistingNode, NodeType, PodGroup

GI = 1 << 30
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def pods(name, count=1, cpu=1000, memory=GI, *, spec=None, labels=None, requests=None, namespace="default", **fields):
    amounts = {"cpu": cpu, "memory": memory, **(requests or {})}
    spec = msgspec.convert(spec or {}, PodSpec)
    return PodGroup(f"{namespace}/{name}", namespace, spec, amounts, count, labels or {"app": name}, **fields)


def _machine(cpus, swap, extra):
    return {"cpu": cpus * 1000, "memory": cpus * 4 * GI, "pods": 110, **(extra or {})}, Shape(cpus * 4 * GI, swap, cpus)


def node_type(name, cpus, price, *, swap=0, extra=None, zones=("a", "b", "c"), **fields):
    return NodeType(name, price, *_machine(cpus, swap, extra), zones=zones, **fields)


def node(name, *running, cpus=10, zone="a", labels=None, **fields):
    labels = {HOSTNAME: name, ZONE: zone, **(labels or {})}
    return ExistingNode(name, *_machine(cpus, 0, None), labels, pods=running, **fields)


def term(app, key, **fields):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key, **fields}


def near(app, key, **fields):
    return {"affinity": {"podAffinity": {REQUIRED: [term(app, key, **fields)]}}}


def apart(app, key, **fields):
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term(app, key, **fields)]}}}


def spread(app, key, max_skew=1, **fields):
    return {
        "topologySpreadConstraints": [term(app, key, maxSkew=max_skew, whenUnsatisfiable="DoNotSchedule", **fields)]
    }


def port(number, **fields):
    return {"containers": [{"ports": [{"containerPort": 80, "hostPort": number, **fields}]}]}
