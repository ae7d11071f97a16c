"""Fills the lab's control plane."""

from lab.control_plane import ControlPlane

REGISTRATION = "/apis/admissionregistration.k8s.io"


def create(plane: ControlPlane, path: str, body: dict) -> dict:
    response = plane.http.post(path, json=body)
    assert response.is_success, response.text
    return response.json()


def add_nodes(plane: ControlPlane) -> None:
    """Several shapes, so that each container's swap is worked out at both ends of a range."""
    for index, (memory, swap) in enumerate([(16, 2), (32, 8), (64, 32)] * 2):
        status = {
            "capacity": {"cpu": str(memory // 4), "memory": f"{memory}Gi"},
            "nodeInfo": {"operatingSystem": "linux", "swap": {"capacity": swap << 30}},
        }
        create(plane, "/api/v1/nodes", {"metadata": {"name": f"node-{index}"}, "status": status})


def add_namespace(plane: ControlPlane, name: str) -> None:
    create(plane, "/api/v1/namespaces", {"metadata": {"name": name}})
    create(plane, f"/api/v1/namespaces/{name}/serviceaccounts", {"metadata": {"name": "default"}})


def only_in(*namespaces: str) -> dict:
    requirement = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces}
    return {"namespaceSelector": {"matchExpressions": [requirement]}}


def pod_creations() -> list[dict]:
    return [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}]
