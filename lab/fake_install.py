"""A real API server with an install's objects, whose port-forwards reach a loopback mock of the kubelet."""

import json
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from lab.control_plane import ControlPlane
from lab.fake_kubelet import Kubelet
from lab.webhook import PODQOS

CONFIGURATION = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/install"
POLICY = "apiVersion: podqos.io/v1alpha1\nkind: Policy\n# ours\ndefaults: {swap: {formula: kubelet}}\n"
LABELS = {"app": "enforcer"}
SPEC = {"containers": [{"name": "enforcer", "image": "podqos"}]}


class Cluster:
    policy = POLICY

    def __init__(self, plane, kubelet):
        self.plane, self.kubelet = plane, kubelet

    def create(self, path, name, meta=None, **fields):
        self.plane.http.post(path, json={"metadata": {"name": name, **(meta or {})}, **fields}).raise_for_status()

    def patch(self, path, changes):
        headers = {"Content-Type": "application/merge-patch+json"}
        self.plane.http.patch(path, content=json.dumps(changes), headers=headers).raise_for_status()

    def register(self):
        """The webhook configuration has no rules: `lab.webhook` registers one that answers."""
        annotations = {"podqos.io/policy-configmap": "policy", "podqos.io/enforcer-daemonset": "enforcer"}
        hook = {
            "name": "mutate.podqos.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"service": {"namespace": "podqos", "name": "webhook"}},
        }
        meta = {"labels": {"podqos.io/install": "true"}, "annotations": annotations}
        self.create(*CONFIGURATION.rsplit("/", 1), meta, webhooks=[hook])
        self.set_policy(POLICY)

    def add_node(self, name, *, os="linux", phase="Running", like=None):
        """`like` is a Node to take labels, a spec and a status from."""
        like = {"metadata": {"labels": {}}, "spec": {}, "status": {}} | (like or {})
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.kubelet.port}},
        }
        labels = like["metadata"]["labels"] | {"kubernetes.io/os": os}
        self.create("/api/v1/nodes", name, {"labels": labels}, spec=like["spec"], status=like["status"] | status)
        if phase:
            self.create(
                "/api/v1/namespaces/podqos/pods", f"on-{name}", {"labels": LABELS}, spec=SPEC | {"nodeName": name}
            )
            self.patch(f"/api/v1/namespaces/podqos/pods/on-{name}/status", {"status": {"phase": phase}})

    def set_policy(self, text):
        self.patch("/api/v1/namespaces/podqos/configmaps/policy", {"data": {"policy.yaml": text}})

    def get_policy(self):
        return self.plane.http.get("/api/v1/namespaces/podqos/configmaps/policy").json()["data"]["policy.yaml"]

    def account(self, name, namespace, *rules):
        """A kubeconfig that may do only this, in one namespace."""
        kubectl, rbac = self.plane.kubectl, f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}"
        self.create(f"/api/v1/namespaces/{namespace}/serviceaccounts", name)
        rules = [{"apiGroups": ["", "apps"], "resources": [what], "verbs": verbs.split()} for what, verbs in rules]
        self.create(f"{rbac}/roles", name, rules=rules)
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": namespace}]
        self.create(f"{rbac}/rolebindings", name, roleRef={"kind": "Role", "name": name}, subjects=subjects)
        token = self.plane.http.post(f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token", json={})
        config = json.loads(kubectl("config", "view", "--raw", "--flatten", "-ojson").stdout)
        config["users"][0]["user"] = {"token": token.json()["status"]["token"]}
        path = self.kubelet.folder / f"{name}.json"
        path.write_text(json.dumps(config))
        return path

    def podqos(self, *args, kubeconfig=None, input=None):
        command = [PODQOS, *args, "--kubeconfig", kubeconfig or self.plane.kubeconfig]
        return subprocess.run(command, input=input, capture_output=True, text=True, timeout=90)


@contextmanager
def fake_install():
    """With no controllers, so that nothing but the caller makes or removes pods."""
    flags = ["--kubelet-preferred-address-types=InternalIP"]
    with (
        ControlPlane(apiserver_flags=flags) as plane,
        tempfile.TemporaryDirectory() as folder,
        Kubelet(Path(folder)) as kubelet,
    ):
        cluster = Cluster(plane, kubelet)
        cluster.create("/api/v1/namespaces", "podqos")
        cluster.create("/api/v1/namespaces", "team", {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}})
        for namespace in ("podqos", "team", "default"):
            plane.http.post(f"/api/v1/namespaces/{namespace}/serviceaccounts", json={"metadata": {"name": "default"}})
        cluster.create("/api/v1/namespaces/podqos/configmaps", "policy")
        spec = {"selector": {"matchLabels": LABELS}, "template": {"metadata": {"labels": LABELS}, "spec": SPEC}}
        cluster.create("/apis/apps/v1/namespaces/podqos/daemonsets", "enforcer", spec=spec)
        service = {"selector": {"app": "webhook"}, "ports": [{"port": 443, "targetPort": "https"}]}
        cluster.create("/api/v1/namespaces/podqos/services", "webhook", spec=service)
        yield cluster
