"""Checks the planner's answers against the raw manifests and catalog, by replaying them pod by pod.

Like `scheduler_rules`, it imports nothing from podqos. Catalogs must state what is allocatable, and budgets their
`disruptionsAllowed`.
"""

import csv
import json
import math
import re
from collections import Counter
from types import SimpleNamespace

from lab.scheduler_rules import Cluster, Node, Pod, amounts, selects

HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
ROUNDING = 1e-6


class BrokenPlan(AssertionError):
    pass


def require(condition, fault):
    if not condition:
        raise BrokenPlan(fault)


def key_of(item):
    return f"{item['metadata'].get('namespace', 'default')}/{item['metadata']['name']}"


def read_catalog(text):
    return {row["name"]: row for row in csv.DictReader(text.splitlines())}


def _cells(row, column):
    return re.findall(r"[^\s;]+", row.get(column, ""))


def new_node(name, row, zone):
    labels = {
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": row.get("arch", "amd64"),
        "node.kubernetes.io/instance-type": row["name"],
        HOSTNAME: name,
        **({ZONE: zone} if zone else {}),
        **dict(cell.split("=") for cell in _cells(row, "labels")),
    }
    taints = [re.fullmatch(r"(?P<key>[^=]+)=?(?P<value>.*):(?P<effect>\w+)", cell) for cell in _cells(row, "taints")]
    allocatable = {
        "cpu": int(row["allocatable_cpu_milli"]),
        "memory": int(row["allocatable_memory_mib"]) << 20,
        "pods": int(row["max_pods"]),
        "nvidia.com/gpu": int(row.get("gpus") or 0),
    }
    return Node(name, labels, [taint.groupdict() for taint in taints], +Counter(allocatable))


def _live_cluster(objects):
    cluster = Cluster()
    for item in objects:
        if item["kind"] == "Node":
            meta, spec, status = item["metadata"], item.get("spec", {}), item["status"]
            ready = any(each["type"] == "Ready" and each["status"] == "True" for each in status["conditions"])
            takes_pods = ready and not spec.get("unschedulable")
            allocatable = amounts(status["allocatable"])
            cluster.add_node(Node(meta["name"], meta["labels"], spec.get("taints", []), allocatable, takes_pods))
    for item in objects:
        if item["kind"] == "Pod" and "nodeName" in item["spec"] and not _has_ended(item):
            cluster.bind(Pod(key_of(item), item), cluster.nodes[item["spec"]["nodeName"]])
    return cluster


def _has_ended(pod):
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def _likeness(pod):
    meta = pod["metadata"]
    return json.dumps([meta.get("namespace"), meta.get("labels"), pod["spec"] | {"nodeName": None}], sort_keys=True)


def workloads(objects):
    """The pods to place by key, how many of each, and the DaemonSets' pods. Twin Pods go by the first one's name."""
    pods, counts, daemons, twins = {}, Counter(), [], {}
    for item in objects:
        kind, key, spec = item["kind"], key_of(item), item.get("spec", {})
        if kind == "DaemonSet":
            daemons.append(Pod(key, spec["template"]))
        elif kind == "Pod" and "nodeName" not in spec and not _has_ended(item) and not Pod(key, item).terminating:
            if twins.setdefault(_likeness(item), key) == key:
                pods[key] = Pod(key, item)
            counts[twins[_likeness(item)]] += 1
        elif kind in ("Deployment", "StatefulSet", "Job"):
            pods[key] = Pod(key, spec["template"])
            counts[key] = min(spec.get("replicas", spec.get("parallelism", 1)), spec.get("completions", math.inf))
    return pods, counts, daemons


def _place(cluster, pod, name, count=1):
    require(name in cluster.nodes, f"{pod.key} goes to {name}, which is not in the cluster")
    for _ in range(count):
        objections = list(cluster.objections(pod, cluster.nodes[name]))
        require(not objections, f"{pod.key} cannot go on {name}: {', '.join(objections)}")
        cluster.bind(pod, cluster.nodes[name])


def bought_cluster(objects, catalog, plan):
    """The existing nodes with their pods, and the plan's with only their DaemonSets."""
    cluster, rows, (_, _, daemons) = _live_cluster(objects), read_catalog(catalog), workloads(objects)
    for planned in plan.nodes:
        require(planned.name not in cluster.nodes, f"two nodes are named {planned.name}")
        require(planned.type.name in rows, f"{planned.type.name} is not in the catalog")
        row = rows[planned.type.name]
        require(planned.zone in (_cells(row, "zones") or [planned.zone]), f"{row['name']} is not in {planned.zone}")
        node = new_node(planned.name, row, planned.zone)
        cluster.add_node(node)
        for daemon in daemons:
            if daemon.selects(node) and daemon.tolerates(node):
                _place(cluster, daemon, node.name)
    return cluster


def check_plan(objects, catalog, plan):
    """Raises BrokenPlan unless kube-scheduler would accept each step of `plan.order` with all the nodes present."""
    pods, wanted, daemons = workloads(objects)
    cluster, rows = bought_cluster(objects, catalog, plan), read_catalog(catalog)
    placed, accounted, ordered = Counter(), Counter(), Counter()
    for node in (*plan.nodes, *plan.existing):
        placed.update({(key, node.name): count for key, count in node.pods.items()})
        accounted.update(node.pods)
    for each in plan.unplaced:
        require(each.reason, f"{each.key} is unplaced for no reason")
        accounted[each.key] += each.count
    require(accounted == wanted, f"pods missing: {dict(wanted - accounted)}; extra: {dict(accounted - wanted)}")
    for key, name, count in plan.order:
        require(count > 0, f"{count} pods of {key} go to {name}")
        ordered[key, name] += count
    require(ordered == placed, "the order and the nodes hold different pods")
    for key, name, count in plan.order:
        _place(cluster, pods[key], name, count)

    for planned in plan.nodes:
        require(planned.pods, f"{planned.name} is empty")
        if planned.used is not None:
            require(Counter(planned.used) == cluster.nodes[planned.name].used, f"{planned.name} misstates its use")
        for name in planned.fallbacks:
            _check_fallback(planned, rows[name], pods, daemons)
    cost = sum(float(rows[node.type.name]["usd_per_hour"]) for node in plan.nodes)
    require(abs(cost - plan.cost) < ROUNDING, f"the nodes cost {cost}, not {plan.cost}")
    require(plan.lower_bound < cost + ROUNDING, f"the bound {plan.lower_bound} is above the cost {cost}")
    require(cost < plan.first_fit_cost + ROUNDING, f"the cost {cost} is above first-fit's {plan.first_fit_cost}")


def _check_fallback(planned, row, pods, daemons):
    node, fault = new_node(planned.name, row, planned.zone), f"{planned.name}'s fallback {row['name']}"
    require(planned.zone in (_cells(row, "zones") or [planned.zone]), f"{fault} is not in {planned.zone}")
    held = [daemon for daemon in daemons if daemon.selects(node) and daemon.tolerates(node)]
    held += [pods[key] for key in Counter(planned.pods).elements()]
    for pod in held:
        node.used.update(pod.requests)
    require(node.used <= node.allocatable, f"{fault} is too small")
    require(all(pod.selects(node) and pod.tolerates(node) for pod in set(held)), f"{fault} repels a pod")


def plan_from_json(document):
    """What `podqos plan -o json` printed, for `check_plan`. The order is by node, so it must not matter."""
    nodes = [
        SimpleNamespace(
            name=node["name"],
            type=SimpleNamespace(name=node["type"]),
            zone=node.get("zone"),
            pods=node["pods"],
            used=None,
            fallbacks=node.get("fallbacks", ()),
        )
        for node in document["nodes"]
    ]
    return SimpleNamespace(
        nodes=nodes,
        existing=(),
        unplaced=[SimpleNamespace(key=each["workload"], **each) for each in document["unplaced"]],
        order=[(key, node.name, count) for node in nodes for key, count in node.pods.items()],
        cost=document["usdPerHour"],
        lower_bound=document["lowerBoundUsdPerHour"],
        first_fit_cost=document["firstFitUsdPerHour"],
    )


def _controller(pod):
    return next((each for each in pod.template["metadata"].get("ownerReferences", ()) if each.get("controller")), {})


def _goes_with_node(pod):
    annotations = pod.template["metadata"].get("annotations", {})
    return (
        pod.terminating or _controller(pod).get("kind") == "DaemonSet" or "kubernetes.io/config.mirror" in annotations
    )


def _blocker(pod):
    safe = pod.template["metadata"].get("annotations", {}).get(SAFE_TO_EVICT)
    if safe is not None:
        return safe == "false" and "is not safe to evict"
    if not _controller(pod):
        return "has no controller"
    volumes = pod.spec.get("volumes", ())
    local = any("hostPath" in v or ("emptyDir" in v and v["emptyDir"].get("medium") != "Memory") for v in volumes)
    return local and "has local storage"


def _goes_by(pod, name, by_key):
    """An answer names a running pod by its controller, or by a twin if it has none."""
    if owner := _controller(pod):
        return name in (pod.key, f"{pod.namespace}/{owner['name']}")
    return name in by_key and _likeness(by_key[name]) == _likeness(pod.template)


def check_scale_down(objects, answer, sizes=None):
    """Raises BrokenPlan unless the nodes can be drained in order, each pod moving once, to a node that stays.

    A resize makes one controller's pods differ. `sizes` then gives the requests of those that each move's key means.
    """
    cluster = _live_cluster(objects)
    going = {removal.node for removal in answer.removals}
    named = [each.node for each in (*answer.removals, *answer.kept)]
    require(sorted(named) == sorted(cluster.nodes), "not every node is removed or kept once")
    require(all(each.reason for each in answer.kept), "a node is kept for no reason")
    evicted, by_key = [], {key_of(item): item for item in objects if item["kind"] == "Pod"}
    for removal in answer.removals:
        left = [pod for pod in cluster.nodes[removal.node].pods if not _goes_with_node(pod)]
        for pod in left:
            require(not _blocker(pod), f"{pod.key} {_blocker(pod)}")
        evicted += [pod for pod in left if not pod.pending]  # The API server asks no budget about those.
        cluster.remove_node(removal.node)
        uneven = f"not every pod of {removal.node} moves once"
        for move in removal.moves:
            require(move.to not in going, f"{move.key} goes to {move.to}, which is removed")
            for _ in range(move.count):
                sized = (pod for pod in left if not sizes or pod.requests == Counter(sizes[move.key], pods=1))
                pod = next((pod for pod in sized if _goes_by(pod, move.key.partition("#")[0], by_key)), None)
                require(pod, uneven)
                left.remove(pod)
                _place(cluster, pod, move.to)
        require(not left, uneven)
    for item in objects:
        if item["kind"] == "PodDisruptionBudget":
            namespace, selector = key_of(item).partition("/")[0], item["spec"].get("selector")
            count = sum(pod.namespace == namespace and selects(selector, pod.labels) for pod in evicted)
            require(count <= item["status"]["disruptionsAllowed"], f"{count} evictions break budget {key_of(item)}")
