"""Builds pods of the test image: busybox, plus python3 and stress-ng from the guest's /usr."""

from typing import Any

IMAGE = "localhost/test:lab"

Object = dict[str, Any]


def container(
    name: str = "app", *, requests: Object | None = None, limits: Object | None = None, **more: Any
) -> Object:
    """It sleeps, unless given a `command`."""
    return {
        "name": name,
        "image": IMAGE,
        "imagePullPolicy": "Never",
        "resources": {"requests": requests or {}, "limits": limits or {}},
        "volumeMounts": [{"name": "usr", "mountPath": "/usr", "readOnly": True}],
    } | more


def pod(
    name: str, *containers: Object, annotations: Object | None = None, labels: Object | None = None, **spec: Any
) -> Object:
    """The host's network is the default, because setting up a pod's own is slow under emulation."""
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "annotations": annotations or {}, "labels": labels or {}},
        "spec": {
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "hostNetwork": True,
            "containers": list(containers) or [container()],
            "volumes": [{"name": "usr", "hostPath": {"path": "/usr"}}, *spec.pop("volumes", [])],
        }
        | spec,
    }
