"""Two replicas manage their certificate through a real API server, with no more rights than the chart gives."""

import json
import ssl
import time
from base64 import b64decode
from contextlib import ExitStack, closing

import pytest
from cryptography import x509

from lab.control_plane import free_ports
from lab.webhook import POD_RULE, Webhook, eventually
from tests.admission.service_proxy import ServiceProxy
from webhook.admission.tls_store import Snapshot
from webhook.cluster.client import Client, ClusterError
from webhook.core.asks import QOS_CLASS

NAME = "managed-tls"
OWN, TENANT = f"/api/v1/namespaces/{NAME}", f"/api/v1/namespaces/{NAME}-tenant"
RBAC, GROUP = "/apis/rbac.authorization.k8s.io/v1", "admissionregistration.k8s.io"
KINDS = {"mutatingwebhookconfigurations": "mutate", "validatingwebhookconfigurations": "validate"}
PATHS = [f"/apis/{GROUP}/v1/{kind}/{NAME}" for kind in KINDS]
FOREIGN = {"key": "control-plane", "operator": "DoesNotExist"}
POD = {"metadata": {"name": "web"}, "spec": {"containers": [{"name": "app", "image": "app"}]}}


class Install:
    def __init__(self, plane, stack):
        self.plane, self.stack = plane, stack

    def create(self, path, name=NAME, **body):
        made = self.plane.http.post(path, json={"metadata": {"name": name}, **body}).raise_for_status().json()
        self.stack.callback(self.plane.http.delete, f"{path}/{name}")
        return made

    def get(self, path):
        return self.plane.http.get(path).raise_for_status().json()

    def patch(self, path, *operations):
        headers = {"Content-Type": "application/json-patch+json"}
        self.plane.http.patch(path, content=json.dumps(operations), headers=headers).raise_for_status()

    def grant(self, path, kind, *rules):
        self.create(f"{path}/{kind.lower()}s", rules=rules)
        account = {"kind": "ServiceAccount", "name": NAME, "namespace": NAME}
        self.create(f"{path}/{kind.lower()}bindings", subjects=[account], roleRef={"kind": kind, "name": NAME})

    def register(self, port):
        tenant = {"key": "kubernetes.io/metadata.name", "operator": "In", "values": [f"{NAME}-tenant"]}
        for kind, path in KINDS.items():
            hook = {
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "failurePolicy": "Fail",
                "rules": [POD_RULE],
                "namespaceSelector": {"matchExpressions": [tenant]},
                "clientConfig": {"service": {"namespace": NAME, "name": NAME, "port": port, "path": f"/{path}"}},
            }
            self.create(f"/apis/{GROUP}/v1/{kind}", webhooks=[hook | {"name": f"{n}.podqos.io"} for n in "ab"])

    def hooks(self):
        """The webhooks without their bundles, and the set of those."""
        hooks = [hook for path in PATHS for hook in self.get(path)["webhooks"]]
        return hooks, {hook["clientConfig"].pop("caBundle", None) for hook in hooks}

    def review(self):
        response = self.plane.http.post(f"{TENANT}/pods?dryRun=All", json=POD)
        assert response.is_success, response.text
        return QOS_CLASS in response.json()["metadata"].get("annotations", {})


@pytest.fixture
def install(control_plane, tmp_path):
    with ExitStack() as stack:
        install = Install(control_plane, stack)
        for namespace in (NAME, f"{NAME}-tenant"):
            install.create("/api/v1/namespaces", namespace)
        control_plane.http.post(f"{TENANT}/serviceaccounts", json={"metadata": {"name": "default"}})
        install.create(f"{OWN}/serviceaccounts")
        install.create(f"{OWN}/secrets", type="Opaque")
        install.grant(
            f"{RBAC}/namespaces/{NAME}",
            "Role",
            {"apiGroups": [""], "resources": ["secrets"], "resourceNames": [NAME], "verbs": ["get", "update"]},
        )
        install.grant(
            RBAC,
            "ClusterRole",
            {"apiGroups": [GROUP], "resources": list(KINDS), "resourceNames": [NAME], "verbs": ["get", "patch"]},
            {"apiGroups": [""], "resources": ["nodes", "limitranges"], "verbs": ["list", "watch"]},
        )
        config = json.loads(control_plane.kubeconfig.read_text())
        config["users"][0]["user"]["token"] = control_plane.kubectl("create", "token", NAME, "-n", NAME).stdout.strip()
        config["contexts"][0]["context"]["namespace"] = NAME
        install.kubeconfig = tmp_path / "kubeconfig"
        install.kubeconfig.write_text(json.dumps(config))
        yield install


def served(replica):
    return x509.load_pem_x509_certificate(ssl.get_server_certificate(("127.0.0.1", replica.port)).encode())


def test_no_review_fails_across_a_renewal_and_a_change_of_ca(install):
    flags = [f"--managed-tls-{what}={NAME}" for what in ("secret", "service", "webhooks")]
    flags += ["--managed-tls-lifetime=12", f"--kubeconfig={install.kubeconfig}"]
    replicas = [install.stack.enter_context(Webhook(*flags, managed_tls=True)) for _ in range(2)]
    [port] = free_ports(1)
    address = install.create(f"{OWN}/services", spec={"ports": [{"port": port}]})["spec"]["clusterIP"], port
    proxy = install.stack.enter_context(closing(ServiceProxy(address, [replica.port for replica in replicas])))
    failing = 'podqos_reload_failed{file="certificate"} 1.0'

    # As in a Helm install, the configurations come last.
    eventually(lambda: failing in replicas[0].http.get("/metrics").text)
    waiting = replicas[0].http.get("/readyz")
    assert waiting.status_code == 503 and "not found" in waiting.json()["certificate"]["error"]
    install.register(port)
    eventually(lambda: all(replica.http.get("/readyz").is_success for replica in replicas))
    assert install.review()

    for path in PATHS:  # as AKS does
        install.patch(path, {"op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions/-", "value": FOREIGN})
    hooks, _ = install.hooks()
    seen, reviews, deadline = [set(), set()], 0, time.monotonic() + 60
    while not all(len(each) > len({one.issuer for one in each}) > 1 for each in seen):
        assert time.monotonic() < deadline
        for each, replica in zip(seen, replicas, strict=True):
            each.add(served(replica))
        proxy.hang_up()
        assert install.review()
        reviews += 1
        time.sleep(0.05)
    print(f"{reviews} pods, {len(seen[0] | seen[1])} certificates")

    install.patch(PATHS[0], {"op": "remove", "path": "/webhooks/1/clientConfig/caBundle"})
    eventually(lambda: len(install.hooks()[1]) == 1)
    eventually(install.review)
    assert install.hooks()[0] == hooks
    key = b64decode(install.get(f"{OWN}/secrets/{NAME}")["data"]["tls.key"]).decode().splitlines()[1]
    for replica in replicas:
        assert failing not in replica.http.get("/metrics").text
        assert key not in replica.log() and "PRIVATE" not in replica.log()

    # A replica that read before a change can write neither object.
    for replica in replicas:
        replica.process.kill()
        replica.process.wait()
    install.patch(PATHS[0], {"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"})
    stale = Snapshot(Client.connect(str(install.kubeconfig)), NAME, NAME, NAME)
    install.patch(PATHS[0], {"op": "move", "from": "/webhooks/0", "path": "/webhooks/-"})
    install.patch(f"{OWN}/secrets/{NAME}", {"op": "remove", "path": "/data"})
    for write in (stale.publish, lambda: stale.store(stale.state)):
        with pytest.raises(ClusterError) as refusal:
            write()
        assert refusal.value.status == 409
