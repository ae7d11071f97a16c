"""Each running pod is counted once."""

from types import SimpleNamespace

from webhook.cluster.workloads import live_objects


def pod(name, version=None, kind=None, phase="Running"):
    owners = [{"apiVersion": version, "kind": kind, "controller": True}] if kind else []
    return {"metadata": {"name": name, "ownerReferences": owners}, "status": {"phase": phase}}


def test_owned_and_finished_pods_are_left_out():
    held = {
        "/api/v1/namespaces/a/pods": [
            pod("bare"),
            pod("done", phase="Succeeded"),
            pod("owned", "apps/v1", "ReplicaSet"),
            pod("operated", "apps.kruise.io/v1", "StatefulSet"),
        ],
        "/apis/apps/v1/namespaces/a/deployments": [{"metadata": {"name": "web"}}],
    }
    client = SimpleNamespace(list=lambda path, type: held.get(path, ()))
    assert [(each["apiVersion"], each["kind"], each["metadata"]["name"]) for each in live_objects(client, "a")] == [
        ("v1", "Pod", "bare"),
        ("v1", "Pod", "operated"),
        ("apps/v1", "Deployment", "web"),
    ]
