"""Pods of three sizes, whose reviews come to about 2.4, 9.5 and 120 KB."""

RESOURCES = {"limits": {"cpu": "1", "memory": "512Mi"}, "requests": {"cpu": "250m", "memory": "256Mi"}}


def _container(index: int, settings: int) -> dict:
    port = 8080 + index
    env = [{"name": f"SETTING_{n}", "value": f"value-{n}.svc.example:5432"} for n in range(settings)]
    return {
        "name": f"app-{index}",
        "image": f"registry.example/shop/app:1.{index}.0",
        "args": [f"--port={port}", "--log-level=info"],
        "ports": [{"name": f"http{index}", "containerPort": port}],
        "env": [*env, {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "resources": RESOURCES,
        "volumeMounts": [{"name": "config", "readOnly": True, "mountPath": "/etc/app"}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": port}},
    }


def replica(containers: int, settings: int) -> dict:
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "checkout", "controller": True}
    members = [_container(index, settings) for index in range(containers)]
    members[0]["livenessProbe"] = {"httpGet": {"path": "/healthz", "port": 8080}, "initialDelaySeconds": 10}
    return {
        "metadata": {
            "generateName": "checkout-",
            "labels": {"app": "checkout", "pod-template-hash": "7c9f6d54b8", "team": "payments"},
            "annotations": {"prometheus.io/port": "9090", "prometheus.io/scrape": "true"},
            "ownerReferences": [{**owner, "uid": "00000000-0000-4000-8000-000000000000"}],
        },
        "spec": {
            "containers": members,
            "volumes": [{"name": "config", "configMap": {"name": "checkout"}}, {"name": "tmp", "emptyDir": {}}],
            "securityContext": {"runAsNonRoot": True},
        },
    }


PODS = {
    "minimal": {
        "metadata": {"name": "minimal"},
        "spec": {"containers": [{"name": "app", "image": "app", "resources": RESOURCES}]},
    },
    "typical": replica(containers=3, settings=4),
    "large": replica(containers=12, settings=67),
}
