"""Pods, workloads and reviews in few words."""

import base64
import json

from webhook.core.workloads import TEMPLATE_PATHS

HEADER = "apiVersion: podqos.io/v1alpha1\nkind: Policy\n"
POLICY = f"""{HEADER}namespaces:
  - {{match: [granted*], memory: {{maxLimit: 12Gi}}, swap: {{max: 4Gi}}}}
  - {{match: [strict*], onViolation: deny}}
"""
SOFT = {"podqos.io/memory-limit": "soft"}
CLASS, DECISION = "podqos.io/qos-class", "podqos.io/decision"
GROUPS = {kind: group for group, kind in TEMPLATE_PATHS}
WORKLOADS = ["Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "CronJob"]


def container(name="worker", request="100M", limit="200M", **fields):
    sides = {"requests": request, "limits": limit}
    resources = {side: {"cpu": "100m", "memory": size} for side, size in sides.items() if size}
    return {"name": name, "image": "app", "resources": resources, **fields}


def pod(*containers, annotations=None, labels=None, **spec):
    metadata = {"name": "worker", "annotations": dict(annotations or {}), "labels": dict(labels or {})}
    spec = {"containers": list(containers) or [container()], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def workload(kind, source):
    labels = {"app": "worker"}
    template = {"metadata": {"annotations": source["metadata"]["annotations"], "labels": labels}}
    if GROUPS[kind] == "apps":
        spec = {"selector": {"matchLabels": labels}, "template": template | {"spec": source["spec"]}}
    else:
        spec = {"template": template | {"spec": source["spec"] | {"restartPolicy": "Never"}}}
    if kind == "CronJob":
        spec = {"schedule": "@daily", "jobTemplate": {"spec": spec}}
    return {"apiVersion": f"{GROUPS[kind]}/v1", "kind": kind, "metadata": {"name": "worker"}, "spec": spec}


def review(subject, namespace="default", **fields):
    kind = {"group": GROUPS[subject["kind"]], "version": "v1", "kind": subject["kind"]}
    request = {"uid": "u-1", "kind": kind, "operation": "CREATE", "namespace": namespace, "object": subject, **fields}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


def patch_of(response):
    return json.loads(base64.b64decode(response["patch"])) if "patch" in response else []


def limit_of(admitted):
    return admitted["spec"]["containers"][0]["resources"]["limits"]["memory"]


def record_of(admitted):
    return json.loads(admitted["metadata"]["annotations"][DECISION])["containers"][0]
