"""Seeded inputs shaped like users' own: a repository of mixed manifests, and what kubectl prints of a cluster."""

import json
import random
import uuid
from pathlib import Path

import yaml

from lab.plan_checker import HOSTNAME, ZONE
from lab.plan_workloads import apart, budget, node, pod, spread, term, workload

POLICY = """\
apiVersion: podqos.io/v1alpha1
kind: Policy
namespaces:
  - match: [team-*]
    swap: {max: 1Gi}
    memory: {maxLimit: 12Gi}
"""
_ASKS = [{}] * 12 + [{"podqos.io/swap": "none"}, {"podqos.io/memory-limit": "8Gi"}, {"podqos.io/memory-limit": "64Gi"}]
_SCRIPT = 'set -e\nwhile [ "$(cat /tmp/state)" != ready ]; do\n  sleep 1\ndone\nexec /app --listen 0.0.0.0:8080\n'
_ZONES = ("us-east-1a", "us-east-1b", "us-east-1c")
_CREATED = "2026-03-01T09:30:00Z"


class _Dumper(yaml.CSafeDumper):
    """Writes scripts as blocks, and a mapping that is used twice as an anchor and an alias."""


_Dumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)
)


def _container(rng: random.Random, name: str) -> dict:
    cpu, memory = rng.choice([10, 50, 100, 150, 250, 500, 1000]), rng.randrange(32, 2048, 32)
    requests = {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}
    limits = rng.choice([{}, dict(requests), {"memory": f"{memory * 2}Mi"}, {"memory": f"{memory}Mi"}])
    return {
        "name": name,
        "image": f"example.com/{name}@sha256:{rng.getrandbits(256):064x}",
        **rng.choice([{}, {}, {"args": ["--verbose", "--workers", "4"]}, {"command": ["sh", "-c", _SCRIPT]}]),
        "env": [{"name": f"OPTION_{n}", "value": str(rng.randrange(9999))} for n in range(rng.randrange(12))],
        "ports": [{"containerPort": 8080, "protocol": "TCP"}],
        "resources": {"requests": requests, "limits": limits} if rng.random() < 0.95 else {},
        "livenessProbe": {"httpGet": {"path": "/healthz", "port": 8080}, "timeoutSeconds": 3},
    }


def _workload(rng: random.Random, number: int) -> dict:
    name = f"app-{number}"
    own = {"name": name}
    spec = rng.choice(
        [{}] * 6 + [{"affinity": apart(term(HOSTNAME, own))}, {"topologySpreadConstraints": [spread(ZONE, own)]}]
    )
    containers = [_container(rng, each) for each in ("app", "proxy", "logs")[: rng.choice((1, 1, 2, 3))]]
    kind, replicas = rng.choice(["Deployment"] * 4 + ["StatefulSet"]), rng.choice([1, 1, 2, 2, 3, 3, 5, 12])
    made = workload(name, replicas, *containers, kind=kind, namespace=f"team-{number // 20}", **spec)
    made["spec"]["template"]["metadata"]["annotations"] = {"example.com/owner": "Zoë", **rng.choice(_ASKS)}
    return made


def write_repository(folder: Path, apps: int) -> None:
    """A folder for each team, and a file for each app with its workload, Service and ConfigMap."""
    rng = random.Random(1)
    for number in range(apps):
        app = _workload(rng, number)
        metadata, labels = app["metadata"], app["spec"]["template"]["metadata"]["labels"]
        if rng.random() < 0.05:
            app["spec"]["selector"]["matchLabels"] = labels
        settings = "".join(f"option_{n} = {rng.random():.3f}\n" for n in range(rng.randrange(2, 60)))
        others = {"Service": {"spec": {"selector": labels, "ports": [{"port": 80, "targetPort": 8080}]}}}
        others["ConfigMap"] = {"data": {"app.toml": settings}}
        if number % 100 == 19:
            others["LimitRange"] = {"spec": {"limits": [{"type": "Container", "defaultRequest": {"cpu": "10m"}}]}}
        objects = [app, *({"apiVersion": "v1", "kind": k, "metadata": metadata, **rest} for k, rest in others.items())]
        path = folder / metadata["namespace"] / f"{metadata['name']}.yaml"
        path.parent.mkdir(parents=True, exist_ok=True)
        text = yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
        path.write_text(f"# Ask {metadata['namespace']} before changing this.\n{text}", encoding="utf-8")


def _running(rng: random.Random, app: dict, node_name: str) -> dict:
    """One of a workload's pods, with what the API server and the kubelet add."""
    template, name, token = app["spec"]["template"], app["metadata"]["name"], f"{rng.getrandbits(20):05x}"
    spec = dict(template["spec"])
    mount = {"name": f"kube-api-access-{token}", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}
    containers = [{**each, "volumeMounts": [mount]} for each in spec.pop("containers")]
    root = {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}}
    spec["volumes"] = [{"name": mount["name"], "projected": {"defaultMode": 420, "sources": [root]}}]
    spec["tolerations"] = [
        {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for key in ("not-ready", "unreachable")
    ]
    owner, namespace = (app["kind"].replace("Deployment", "ReplicaSet"), name), app["metadata"]["namespace"]
    made = pod(
        f"{name}-{token}", *containers, node=node_name, owner=owner, namespace=namespace, **template["metadata"], **spec
    )
    made["metadata"] |= {"uid": str(uuid.UUID(int=rng.getrandbits(128))), "creationTimestamp": _CREATED}
    made["status"]["conditions"] = [
        {"type": each, "status": "True", "lastProbeTime": None, "lastTransitionTime": _CREATED}
        for each in ("Initialized", "Ready", "ContainersReady", "PodScheduled")
    ]
    made["status"]["containerStatuses"] = [
        {"name": each["name"], "imageID": each["image"], "ready": True, "state": {"running": {"startedAt": _CREATED}}}
        for each in containers
    ]
    return made


def write_cluster(path: Path, nodes: int) -> None:
    """As `kubectl get nodes,pods,pdb -A -o json` prints it, with about 15 pods a node."""
    rng = random.Random(2)
    names = [f"node-{number}" for number in range(nodes)]
    kind = {"node.kubernetes.io/instance-type": "m6a.8xlarge"}
    items = [node(name, "32", "128Gi", labels={ZONE: rng.choice(_ZONES), **kind}) for name in names]
    for number in range(nodes * 4):
        app = _workload(rng, number)
        items += [_running(rng, app, name) for name in rng.sample(names, min(app["spec"]["replicas"], nodes))]
        if rng.random() < 0.2:
            items.append(budget(f"app-{number}", {"name": f"app-{number}"}, rng.choice([0, 1, 1, 1, 2])))
            items[-1]["metadata"]["namespace"] = app["metadata"]["namespace"]
    with path.open("w", encoding="utf-8") as file:
        json.dump({"apiVersion": "v1", "items": items, "kind": "List"}, file, indent=4, ensure_ascii=False)
