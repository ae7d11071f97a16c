"""Gives a plan's nodes and pods to a real kube-scheduler. Nodes are only objects, with no kubelet."""

import random
from collections import Counter

from lab.control_plane import ControlPlane, ControlPlaneError
from lab.plan_checker import bought_cluster, workloads

# These would taint the nodes as not ready, and refuse pods that set their own priority or overhead.
FLAGS = ["--disable-admission-plugins=TaintNodesByCondition,Priority,RuntimeClass,ServiceAccount"]
NAMESPACES = ("default", "other")
MOST_TOP_UPS = 8


def _hold(node):
    """A resource that only this node has. Unlike a selector or a taint, it leaves spread's domains as they are."""
    return f"lab.podqos.invalid/{node}"


class Replay:
    """Each run starts the scheduler after the pods exist, so that their priorities alone decide the order."""

    def __init__(self, plane: ControlPlane):
        self._plane, self._created = plane, 0
        self._post("/api/v1/namespaces", {"metadata": {"name": "other"}})

    def held(self, objects, catalog, plan):
        """Holds each pod to its planned node. Returns the scheduler's message for each that it refused."""
        pods = self._start_over(objects, catalog, plan, holds=True)
        for key, node, count in plan.order:
            for _ in range(count):
                self._add_pod(pods[key], hold=node)
        return [pod["status"]["conditions"][0]["message"] for pod in self.schedule()]

    def free(self, objects, catalog, plan, scoring="LeastAllocated"):
        """Lets the scheduler choose, with pods arriving in a seeded random order. Returns those left pending."""
        pods = self._start_over(objects, catalog, plan)
        keys = [key for key, _, count in plan.order for _ in range(count)]
        random.Random(0).shuffle(keys)
        for key in keys:
            self._add_pod(pods[key])
        return self.schedule(scoring)

    def top_up(self, objects, catalog, planner, scoring="LeastAllocated"):
        """Buys nodes for pending pods, as an autoscaler would, while that helps. Returns them, and the pods left.

        `planner` turns objects into a plan.
        """
        bought, pending = [], self.list("pods", fieldSelector="spec.nodeName=")
        for _ in range(MOST_TOP_UPS):
            live = [item for item in objects if item["kind"] == "DaemonSet"]
            for kind in ("Node", "Pod"):
                live += [{"apiVersion": "v1", "kind": kind, **item} for item in self.list(f"{kind.lower()}s")]
            if not pending or not (plan := planner(live)).nodes:
                break
            nodes = bought_cluster(live, catalog, plan).nodes
            self._add_nodes(nodes[node.name] for node in plan.nodes)
            bought += plan.nodes
            # Otherwise their old refusals would pass for new ones.
            for pod in pending:
                path = "/api/v1/namespaces/{namespace}/pods/{name}/status".format(**pod["metadata"])
                self._plane.http.put(path, json=pod | {"status": {}}).raise_for_status()
            pending = self.schedule(scoring)
        return bought, pending

    def _add_nodes(self, nodes, holds=False):
        for node in nodes:
            resources = {name: f"{value}{'m' * (name == 'cpu')}" for name, value in node.allocatable.items()}
            resources |= {_hold(node.name): "1000"} if holds else {}
            ready = [{"type": "Ready", "status": "True"}]
            body = {
                "metadata": {"name": node.name, "labels": node.labels},
                "spec": {"taints": node.taints, "unschedulable": not node.takes_pods},
                "status": {"capacity": resources, "allocatable": resources, "conditions": ready},
            }
            self._post("/api/v1/nodes", body)
            for pod in node.pods:
                self._add_pod(pod, bound=node.name)

    def schedule(self, scoring="LeastAllocated"):
        """Runs the scheduler until it has tried every pod and places no more. Returns the pending ones."""
        history, pending = [], []

        def settled():
            pending[:] = self.list("pods", fieldSelector="spec.nodeName=")
            tried = all(pod["status"].get("conditions") for pod in pending)
            history.append(len(pending) if tried else None)
            # A refused pod is tried again when another is bound, after a back-off of at most a second.
            return not pending or (tried and Counter(history)[len(pending)] > 12)

        with self._plane.scheduler(scoring) as wait_until:
            wait_until(settled)
        return pending

    def list(self, resource, **query):
        return self._plane.http.get(f"/api/v1/{resource}", params=query).raise_for_status().json()["items"]

    def _start_over(self, objects, catalog, plan, holds=False):
        for path in (*(f"namespaces/{name}/pods" for name in NAMESPACES), "nodes"):
            self._plane.http.delete(f"/api/v1/{path}", params={"gracePeriodSeconds": 0}).raise_for_status()
        self._add_nodes(bought_cluster(objects, catalog, plan).nodes.values(), holds)
        return workloads(objects)[0]

    def _add_pod(self, pod, hold=None, bound=None):
        self._created += 1
        spec = pod.spec | {"priority": -self._created, "preemptionPolicy": "Never", "nodeName": bound}
        if hold:
            holder = {"name": "hold", "image": "none", "resources": {"limits": {_hold(hold): "1"}}}
            spec["containers"] = [*spec["containers"], holder]
        meta = {"name": f"p{self._created}", "labels": pod.labels, "annotations": {"workload": pod.key}}
        self._post(f"/api/v1/namespaces/{pod.namespace}/pods", {"metadata": meta, "spec": spec})

    def _post(self, path, body):
        response = self._plane.http.post(path, json=body)
        if not response.is_success:
            raise ControlPlaneError(f"{path}: {response.text}")
