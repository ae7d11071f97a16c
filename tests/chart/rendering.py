import json

import yaml

from lab.chart import CHART
from lab.node.host import call
from lab.tools import bin_dir

HELM = {"3": "helm3", "4": "kubernetes"}  # tool sets
EVERYTHING = {
    "commonLabels": {"team": "platform"},
    "nameOverride": "qos",
    "image": {"digest": "sha256:" + "0" * 64},
    "imagePullSecrets": [{"name": "pull"}],
    "policy": {"exclude": ["kube-*", "a.b?"], "defaults": {"swap": {"max": 4294967296}}},
    "tls": {"lifetimeSeconds": 31536000},
    "webhook": {
        "hostNetwork": True,
        "port": 10260,
        "dryRunPreviews": False,
        "namespaceSelector": {"matchExpressions": [{"key": "skip", "operator": "DoesNotExist"}]},
        "objectSelector": {"matchLabels": {"a": "b"}},
        "matchConditions": [{"name": "always", "expression": "true"}],
        "configurationAnnotations": {"admissions.enforcer/disabled": "true"},
        "podDisruptionBudget": {"minAvailable": "50%"},
        "autoscaling": {"enabled": True},
        "serviceAccount": {"name": "mine", "annotations": {"a": "b"}},
        "podAnnotations": {"a": "b"},
        "extraArgs": ["--kubernetes-version=1.34"],
        "extraEnv": [{"name": "A", "value": "b"}],
        "extraVolumes": [{"name": "more", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "more", "mountPath": "/more"}],
    },
    "enforcer": {"hostPID": False, "priorityClassName": "system-node-critical", "podLabels": {"a": "b"}},
    "networkPolicy": {"enabled": True, "metricsFrom": [{"namespaceSelector": {}}]},
    "serviceMonitor": {"enabled": True, "additionalLabels": {"release": "prometheus"}},
    "prometheusRule": {"enabled": True},
    "grafanaDashboard": {"enabled": True},
}
VARIANTS = {
    "default": {},
    "everything": EVERYTHING,
    "cert-manager": {"certManager": {"enabled": True}},
    "issuer": {"certManager": {"enabled": True, "issuerRef": {"name": "ours", "kind": "ClusterIssuer"}}},
    "secret": {"tls": {"existingSecret": "ours", "caBundle": "a CA"}},
}


def helm(*args, values=None, version="4", check=True):
    command = [bin_dir(HELM[version]) / "helm", *args, "--namespace=podqos"]
    if values is None:
        return call(command, check=check)
    return call([*command, CHART, "--values=-"], input=json.dumps(values), check=check)


def template(values, **options):
    return helm("template", "podqos", "--kube-version=1.34.0", values=values, **options)


def render(values, **options):
    return [each for each in yaml.safe_load_all(template(values, **options).stdout) if each]


def named(objects, kind, suffix=""):
    [found] = [each for each in objects if each["kind"] == kind and each["metadata"]["name"].endswith(suffix)]
    return found
