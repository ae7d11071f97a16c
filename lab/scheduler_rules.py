"""kube-scheduler's filters, restated over raw manifests. It imports nothing from podqos, so they share no mistake."""

import functools
import json
import math
import re
from collections import Counter
from fractions import Fraction

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
UNITS = {"": 1, "m": Fraction(1, 1000), "k": 10**3, "M": 10**6, "G": 10**9, "Ki": 2**10, "Mi": 2**20, "Gi": 2**30}


@functools.cache
def amount(name, quantity):
    number, unit = re.fullmatch(r"([\d.]+)(\w*)", str(quantity)).groups()
    return math.ceil(Fraction(number) * UNITS[unit] * (1000 if name == "cpu" else 1))


def amounts(quantities):
    return Counter({name: amount(name, quantity) for name, quantity in quantities.items()})


def effective_requests(spec, status):
    states = {
        each["name"]: each for key in ("containerStatuses", "initContainerStatuses") for each in status.get(key, ())
    }
    reasons = [each.get("reason") for each in status.get("conditions", ()) if each["type"] == "PodResizePending"]

    def wanted(container):
        resources = container.get("resources", {})
        return amounts(resources.get("limits", {}) | resources.get("requests", {}))

    def of(container):
        state = states.get(container["name"], {})
        if "resources" not in state:
            return wanted(container)
        held = amounts(state["resources"].get("requests", {})) | amounts(state.get("allocatedResources", {}))
        return held if "Infeasible" in reasons else held | wanted(container)

    sidecars, peak = Counter(), Counter()
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            sidecars += of(container)
        else:
            peak |= sidecars + wanted(container)
    total = sum(map(of, spec["containers"]), sidecars) | peak
    total = Counter({**total, **amounts(spec.get("resources", {}).get("requests", {}))})
    return total + amounts(spec.get("overhead", {})) + Counter(pods=1)


def meets(labels, requirement):
    value, values = labels.get(requirement["key"]), requirement.get("values", ())
    match requirement["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt":
            return value is not None and value.isdigit() and int(value) > int(values[0])
        case "Lt":
            return value is not None and value.isdigit() and int(value) < int(values[0])
    raise ValueError(requirement)


def selects(selector, labels):
    return (
        selector is not None
        and selector.get("matchLabels", {}).items() <= labels.items()
        and all(meets(labels, each) for each in selector.get("matchExpressions", ()))
    )


class Pod:
    def __init__(self, key, template):
        self.key, self.namespace = key, key.partition("/")[0]
        self.template, self.spec = template, template["spec"]
        self.labels = template.get("metadata", {}).get("labels", {})
        self.requests = effective_requests(self.spec, template.get("status", {}))
        self.terminating = "deletionTimestamp" in template.get("metadata", {})
        self.pending = template.get("status", {}).get("phase") == "Pending"
        affinity = self.spec.get("affinity", {})
        self.node_terms = affinity.get("nodeAffinity", {}).get(REQUIRED, {}).get("nodeSelectorTerms")
        self.near = affinity.get("podAffinity", {}).get(REQUIRED, [])
        self.apart = affinity.get("podAntiAffinity", {}).get(REQUIRED, [])
        spread = self.spec.get("topologySpreadConstraints", ())
        self.spread = [each for each in spread if each["whenUnsatisfiable"] == "DoNotSchedule"]
        sidecars = [each for each in self.spec.get("initContainers", ()) if each.get("restartPolicy") == "Always"]
        self.ports = [
            (port.get("hostIP", "0.0.0.0"), port.get("protocol", "TCP"), number)
            for container in self.spec["containers"] + sidecars
            for port in container.get("ports", ())
            if (number := port.get("hostPort") or (self.spec.get("hostNetwork") and port["containerPort"]))
        ]

    def selects(self, node):
        def holds(term):
            checks = [meets(node.labels, each) for each in term.get("matchExpressions", ())]
            checks += [meets({"metadata.name": node.name}, each) for each in term.get("matchFields", ())]
            return checks and all(checks)

        return self.spec.get("nodeSelector", {}).items() <= node.labels.items() and (
            self.node_terms is None or any(map(holds, self.node_terms))
        )

    def tolerates(self, node):
        return all(
            any(
                each.get("effect", "") in ("", taint["effect"])
                and each.get("key", "") in ("", taint["key"])
                and (each.get("operator") == "Exists" or each.get("value", "") == taint.get("value", ""))
                for each in self.spec.get("tolerations", ())
            )
            for taint in node.taints
            if taint["effect"] != "PreferNoSchedule"
        )

    def target(self, term):
        """The namespaces (None for all) and the selector of the pods that a term is about."""
        selector = term.get("labelSelector")
        if selector is not None:
            own = [
                {"key": key, "operator": operator, "values": [self.labels[key]]}
                for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn"))
                for key in term.get(field, ())
                if key in self.labels
            ]
            selector = selector | {"matchExpressions": selector.get("matchExpressions", []) + own}
        if term.get("namespaceSelector"):
            raise ValueError("the checker knows no namespace's labels")
        return None if "namespaceSelector" in term else term.get("namespaces") or [self.namespace], selector

    def is_in(self, target):
        namespaces, selector = target
        return (namespaces is None or self.namespace in namespaces) and selects(selector, self.labels)


class Node:
    def __init__(self, name, labels, taints, allocatable, takes_pods=True):
        self.name, self.labels, self.taints, self.allocatable = name, labels, taints, allocatable
        self.takes_pods = takes_pods
        self.pods, self.ports, self.used = [], [], Counter()


class Tally:
    """Matching pods by domain, over the nodes that count."""

    def __init__(self, key, targets, nodes, for_spread):
        self.key, self.targets, self.for_spread = key, targets, for_spread
        self.nodes = {node for node in nodes if key in node.labels}
        self.counts = {node.labels[key]: 0 for node in self.nodes}
        for node in self.nodes:
            for pod in node.pods:
                self.add(pod, node)

    def add(self, pod, node):
        if node in self.nodes and not (self.for_spread and pod.terminating) and all(map(pod.is_in, self.targets)):
            self.counts[node.labels[self.key]] += 1

    def at(self, node):
        return self.counts.get(node.labels.get(self.key), 0)


class Cluster:
    def __init__(self):
        self.nodes = {}
        self._tallies = {}  # a cache: each can be counted again from the nodes
        self._repelled = {}  # by anti-affinity term: its key, its target, and the nodes of the pods that have it

    def add_node(self, node):
        self.nodes[node.name] = node
        self._tallies.clear()

    def remove_node(self, name):
        node = self.nodes.pop(name)
        self._tallies.clear()
        for pod in node.pods:
            self._repel(pod, node, -1)

    def bind(self, pod, node):
        node.pods.append(pod)
        node.ports += pod.ports
        node.used.update(pod.requests)
        self._repel(pod, node, 1)
        for tally in self._tallies.values():
            tally.add(pod, node)

    def objections(self, pod, node):
        """Every filter that would keep the pod off the node now."""
        if not node.takes_pods:
            yield "unschedulable node"
        for name, wanted in pod.requests.items():
            if node.used[name] + wanted > node.allocatable[name]:
                yield f"insufficient {name}"
        if not pod.selects(node):
            yield "node selector or affinity"
        if not pod.tolerates(node):
            yield "taint"
        if any(a[1:] == b[1:] and (a[0] == b[0] or "0.0.0.0" in (a[0], b[0])) for a in pod.ports for b in node.ports):
            yield "host port"
        if not all(self._spreads(pod, node, each) for each in pod.spread):
            yield "topology spread"
        if pod.near and not self._is_near(pod, node):
            yield "pod affinity"
        if any(self._tally(term["topologyKey"], [pod.target(term)]).at(node) for term in pod.apart):
            yield "its anti-affinity"
        if any(held[node.labels.get(key)] and pod.is_in(target) for key, target, held in self._repelled.values()):
            yield "another pod's anti-affinity"

    def _repel(self, pod, node, step):
        for term in pod.apart:
            key, target = term["topologyKey"], pod.target(term)
            if key in node.labels:
                _, _, held = self._repelled.setdefault(json.dumps([key, target]), (key, target, Counter()))
                held[node.labels[key]] += step

    def _tally(self, key, targets, scope=None, counts=None):
        name = json.dumps([key, targets, scope])
        if name not in self._tallies:
            self._tallies[name] = Tally(key, targets, filter(counts, self.nodes.values()), scope is not None)
        return self._tallies[name]

    def _is_near(self, pod, node):
        targets = [pod.target(term) for term in pod.near]  # Only a pod that matches every term counts.
        tallies = [self._tally(term["topologyKey"], targets) for term in pod.near]
        if any(tally.key not in node.labels for tally in tallies):
            return False
        if all(tally.at(node) for tally in tallies):
            return True
        return all(map(pod.is_in, targets)) and not any(any(tally.counts.values()) for tally in tallies)

    def _spreads(self, pod, node, constraint):
        key, keys = constraint["topologyKey"], [each["topologyKey"] for each in pod.spread]
        if key not in node.labels:
            return False
        by_affinity = constraint.get("nodeAffinityPolicy") != "Ignore"
        by_taints = constraint.get("nodeTaintsPolicy") == "Honor"

        def counts(other):
            return (
                all(each in other.labels for each in keys)
                and (not by_affinity or pod.selects(other))
                and (not by_taints or pod.tolerates(other))
            )

        scope = [
            keys,
            by_affinity and [pod.spec.get("nodeSelector"), pod.node_terms],
            by_taints and pod.spec.get("tolerations", []),
        ]
        target = pod.target(constraint)
        tally = self._tally(key, [target], scope, counts)
        skew = tally.at(node) + pod.is_in(target)
        if skew > constraint["maxSkew"] and len(tally.counts) >= constraint.get("minDomains", 1):
            skew -= min(tally.counts.values())
        return skew <= constraint["maxSkew"]
