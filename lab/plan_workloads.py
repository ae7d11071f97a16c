"""Manifests for the planner: small builders, and seeded mixes of every constraint that it models."""

import copy
import random
import tempfile
from pathlib import Path

from lab.plan_checker import HOSTNAME, SAFE_TO_EVICT, ZONE
from lab.scheduler_rules import REQUIRED
from webhook.core.decide import Cluster
from webhook.core.policy import Policy
from webhook.manifests.reader import from_objects
from webhook.planner.catalog import read_catalog
from webhook.planner.inputs import load

GPU = "nvidia.com/gpu"
CATALOG = """\
name,arch,vcpus,memory_mib,max_pods,gpus,usd_per_hour,allocatable_cpu_milli,allocatable_memory_mib,zones,labels,taints
small,amd64,2,4096,8,0,0.08,1930,3100,a b c,tier=1,
medium,amd64,4,16384,20,0,0.19,3920,14000,a b c,tier=2 disk=ssd,
large,amd64,16,32768,40,0,0.61,15890,28000,a b,tier=3,
roomy,amd64,8,65536,30,0,0.5,7910,59000,b c,tier=3 disk=ssd,
arm,arm64,4,8192,20,0,0.13,3920,6500,a c,tier=2,
batch,amd64,8,16384,30,0,0.2,7910,14000,a b c,tier=2,team=batch:NoSchedule
gpu,amd64,8,32768,30,2,1.2,7910,29000,a b,tier=4,nvidia.com/gpu=true:NoSchedule
"""
APPS = ("red", "green", "blue", "grey")


def node_types(catalog=CATALOG):
    """A catalog's text as the planner reads it."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "catalog.csv")
        path.write_text(catalog)
        return read_catalog(path).types


def problem_from_objects(objects, types):
    """Raises ValueError if an object is invalid."""
    loaded = load(from_objects(objects, "<objects>", live=False), types, Policy(), Cluster())
    for finding in loaded.findings:
        if finding.severity == "error":
            raise ValueError(finding.message)
    return loaded.problem


def container(cpu="100m", memory="128Mi", name="app", **fields):
    return {"name": name, "image": "app", "resources": {"requests": {"cpu": cpu, "memory": memory}}, **fields}


def workload(name, replicas, *containers, kind="Deployment", namespace="default", labels=None, **spec):
    labels = {"name": name, **(labels or {})}
    template = {"metadata": {"labels": labels}, "spec": {"containers": list(containers or [container()]), **spec}}
    body = {"selector": {"matchLabels": {"name": name}}, "template": template}
    if kind != "DaemonSet":
        body["replicas"] = replicas
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": body}


def daemon_set(name, *containers, **spec):
    return workload(name, None, *containers, kind="DaemonSet", **{"tolerations": [{"operator": "Exists"}], **spec})


def pod(name, *containers, node=None, owner=None, labels=None, annotations=None, namespace="default", **spec):
    """`owner` is the controller's kind and name."""
    meta = {"name": name, "namespace": namespace, "labels": labels or {}, "annotations": annotations or {}}
    if owner:
        reference = {"apiVersion": "apps/v1", "kind": owner[0], "name": owner[1], "uid": owner[1], "controller": True}
        meta["ownerReferences"] = [reference]
    spec = {"containers": list(containers or [container()]), **spec, **({"nodeName": node} if node else {})}
    status = {"phase": "Running" if node else "Pending"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec, "status": status}


def node(name, cpu="8", memory="32Gi", pods="110", labels=None, **spec):
    resources = {"cpu": cpu, "memory": memory, "pods": pods}
    labels = {HOSTNAME: name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", **(labels or {})}
    status = {"capacity": resources, "allocatable": resources, "conditions": [{"type": "Ready", "status": "True"}]}
    meta = {"name": name, "labels": labels}
    return {"apiVersion": "v1", "kind": "Node", "metadata": meta, "spec": spec, "status": status}


def budget(name, labels, allowed):
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"selector": {"matchLabels": labels}, "maxUnavailable": allowed},
        "status": {"disruptionsAllowed": allowed, "expectedPods": 99, "currentHealthy": 99},
    }


def term(key, labels, **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": labels}, **fields}


def spread(key, labels, skew=1, **fields):
    return term(key, labels, maxSkew=skew, whenUnsatisfiable="DoNotSchedule", **fields)


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def on_nodes(*requirements):
    """Nodes that meet any one of the requirements."""
    terms = [{"matchExpressions": [{"key": key, "operator": op, "values": values}]} for key, op, values in requirements]
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}


def _random_spec(rng, labels, rate):
    """A pod spec that has each kind of constraint with a chance of about `rate`."""

    def sometimes(weight=1.0):
        return rng.random() < rate * weight

    def sized(name="app", **fields):
        cpu, memory = rng.choice(["0", "50m", "250m", "0.5", "1", "1500m"]), rng.choice(["0", "64Mi", "500M", "2Gi"])
        return container(cpu, memory, name, **fields)

    def subject():
        return rng.choice([{"name": labels["name"]}] * 2 + [{"app": labels["app"]}, {"app": rng.choice(APPS)}])

    def pod_term():
        scope = rng.choice([{}, {}, {}, {"namespaces": ["default", "other"]}, {"namespaceSelector": {}}])
        return term(rng.choice([HOSTNAME, HOSTNAME, ZONE]), subject(), **scope)

    app = sized()
    spec = {"containers": [app], "affinity": {}, "tolerations": []}
    if sometimes():
        app["resources"] = {"limits": app["resources"]["requests"]}
    if sometimes():
        spec["initContainers"] = [
            sized(f"init{n}", **rng.choice([{}, {"restartPolicy": "Always"}])) for n in range(rng.randint(1, 3))
        ]
    if sometimes(0.5):
        spec["overhead"] = {"cpu": "120m", "memory": "100Mi"}
    if sometimes(0.3):
        app["resources"] = app["resources"] | {"limits": {**app["resources"].get("limits", {}), GPU: "1"}}
        spec["tolerations"].append({"key": GPU, "operator": "Exists"})
    if sometimes():
        spec["tolerations"].append({"key": "team", "value": rng.choice(["batch", "web"]), "effect": "NoSchedule"})
    if sometimes(0.7):
        where = rng.choice([{}, {}, {"protocol": "UDP"}, {"hostIP": "127.0.0.1"}, {"hostIP": "127.0.0.2"}])
        app["ports"] = [{"containerPort": 80, "hostPort": rng.choice([80, 443, 9100]), **where}]
    if sometimes():
        spec["nodeSelector"] = rng.choice([{"disk": "ssd"}, {ZONE: rng.choice("abc")}, {"kubernetes.io/arch": "amd64"}])
    if sometimes():
        choices = [(ZONE, "In", ["a", "b"]), (ZONE, "NotIn", ["a"]), ("tier", "Gt", ["1"]), ("tier", "Lt", ["3"])]
        choices += [("disk", "Exists", []), ("disk", "DoesNotExist", [])]
        spec["affinity"] |= on_nodes(*rng.sample(choices, rng.randint(1, 2)))
    if sometimes():
        spec["affinity"] |= apart(pod_term())
    if sometimes(0.7):
        spec["affinity"] |= near(*(pod_term() for _ in range(rng.choice([1, 1, 1, 2]))))
    options = [{}, {}, {}, {"minDomains": 3}, {"nodeAffinityPolicy": "Ignore"}, {"nodeTaintsPolicy": "Honor"}]
    options.append({"matchLabelKeys": ["track"]})
    spec["topologySpreadConstraints"] = [
        spread(key, subject(), rng.choice([1, 1, 2, 3]), **rng.choice(options))
        for key in (ZONE, HOSTNAME)
        if sometimes()
    ]
    return {field: value for field, value in spec.items() if value}


def _random_template(rng, name, rate):
    labels = {"name": name, "app": rng.choice(APPS), "track": rng.choice(["old", "new"])}
    spec = _random_spec(rng, labels, rate)
    namespace = rng.choice(["default", "default", "default", "other"])
    return spec.pop("containers"), {"labels": labels, "namespace": namespace, **spec}


def random_workloads(seed, count=None, most_replicas=9):
    rng = random.Random(seed)
    rate, objects = rng.choice([0.1, 0.2, 0.35]), [daemon_set("logs", container("50m", "64Mi"))]
    if rng.random() < 0.5:
        exporter = container(ports=[{"containerPort": 9100, "hostPort": 9100}])
        objects.append(daemon_set("disks", exporter, nodeSelector={"disk": "ssd"}, labels={"app": "grey"}))
    if rng.random() < 0.3:
        objects.append(daemon_set("agent", container("200m"), tolerations=[], nodeSelector={ZONE: "b"}))
    for number in range(count or rng.randint(1, 10)):
        containers, fields = _random_template(rng, f"w{number}", rate)
        kind = rng.choice(["Deployment", "StatefulSet"])
        objects.append(workload(f"w{number}", rng.randint(1, most_replicas), *containers, kind=kind, **fields))
    return objects


def unsettled(objects, seed):
    """The same cluster, with some of its pods terminating, Pending or being resized."""
    rng, objects = random.Random(f"states {seed}"), copy.deepcopy(objects)
    for each in (item for item in objects if item["kind"] == "Pod"):
        state = rng.choice(["terminating", "Pending", "Deferred", "Infeasible", "resizing", None, None])
        if state == "terminating":
            each["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
        elif state == "Pending":
            each["status"]["phase"] = state
        elif state:
            app = each["spec"]["containers"][0]["resources"]
            app["requests"] = app.get("limits", {}) | app.get("requests", {})  # as the API server stores it
            present, allocated = (container(rng.choice(["50m", "1", "2"]))["resources"] for _ in range(2))
            present["requests"] = app["requests"] | present["requests"]  # a GPU is never resized
            status = {"name": "app", "resources": present, "allocatedResources": allocated["requests"]}
            each["status"]["containerStatuses"] = [status]
            if state != "resizing":
                each["status"]["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": state}]
    return objects


def random_cluster(seed):
    """Nodes, running pods and budgets. As in a real cluster, a pod's constraints may have stopped holding."""
    rng = random.Random(f"cluster {seed}")
    templates, objects = [_random_template(rng, f"r{number}", 0.2) for number in range(6)], []
    for number in range(rng.randint(2, 10)):
        name = f"old{number}"
        labels = {ZONE: rng.choice("abc"), "tier": rng.choice("123"), **rng.choice([{}, {"disk": "ssd"}])}
        taints = [{"key": "team", "value": "batch", "effect": rng.choice(["NoSchedule", "PreferNoSchedule"])}]
        spec = rng.choice([{}] * 6 + [{"unschedulable": True}, {"taints": taints}])
        objects.append(node(name, rng.choice(["4", "8", "16"]), "32Gi", rng.choice(["6", "30"]), labels, **spec))
        objects.append(pod(f"logs-{name}", node=name, owner=("DaemonSet", "logs"), labels={"name": "logs"}))
        for index in range(rng.randint(0, 4)):
            containers, fields = rng.choice(templates)
            oddities = [{"owner": None}, {"annotations": {SAFE_TO_EVICT: "false"}}]
            oddities += [{"volumes": [{"name": "v", "emptyDir": {}}]}]
            oddities += [{"owner": None, "annotations": {SAFE_TO_EVICT: "true"}}]
            fields = {"owner": ("ReplicaSet", fields["labels"]["name"]), **fields, **rng.choice([{}] * 25 + oddities)}
            objects.append(pod(f"{name}-{index}", *containers, node=name, **fields))
    return objects + [budget(app, {"app": app}, rng.randint(0, 3)) for app in rng.sample(APPS, rng.randint(0, 2))]
