"""The chart on a real API server. It has no kubelet, so the webhook is always down."""

import base64
import json
from contextlib import contextmanager

import pytest

from lab.control_plane import ControlPlane
from lab.webhook import eventually
from tests.chart.rendering import HELM, VARIANTS, helm, render
from webhook.admission.managed_tls import Managed, ManagedCertificate
from webhook.cluster.client import Client
from webhook.status.install import find_install, read_policy
from webhook.status.restore import set_restore

WITHOUT_CRD = {"Certificate", "Issuer", "PrometheusRule", "ServiceMonitor"}
POD = {"metadata": {"name": "probe"}, "spec": {"containers": [{"name": "app", "image": "app"}]}}
NAMESPACES = ("default", "kube-system", "podqos", "team-a")


@pytest.fixture(scope="module")
def plane():
    """Its own, because a webhook that fails closed would stop other tests' pods."""
    with ControlPlane(controllers=True, apiserver_flags=["--allow-privileged"]) as plane:
        for name in ("podqos", "team-a"):
            plane.kubectl("create", "namespace", name)
        eventually(lambda: admitting(plane) == set(NAMESPACES))
        yield plane


def admitting(plane):
    path = "/api/v1/namespaces/{}/pods?dryRun=All"
    return {name for name in NAMESPACES if plane.http.post(path.format(name), json=POD).is_success}


@contextmanager
def installed(plane, values, version="4"):
    def run(verb, *flags, **options):
        helm(verb, "podqos", f"--kubeconfig={plane.kubeconfig}", *flags, version=version, **options)

    run("install", values=values)
    try:
        yield run
    finally:
        run("uninstall", "--no-hooks")


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_api_server_accepts_every_object(plane, variant):
    objects = [each for each in render(VARIANTS[variant]) if each["kind"] not in WITHOUT_CRD]
    text = "\n".join(map(json.dumps, objects))
    assert not plane.kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", input=text).stderr


def test_the_enforcer_reads_pods_and_nodes_and_makes_events(plane):
    def rights():
        user = {"Impersonate-User": "system:serviceaccount:podqos:podqos-enforcer"}
        path, review = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", {"spec": {"namespace": "podqos"}}
        rules = plane.http.post(path, json=review, headers=user).json()["status"]["resourceRules"]
        return {(verb, name) for rule in rules for verb in rule["verbs"] for name in rule["resources"]}

    everyones = rights()
    with installed(plane, {}):
        reads = {(verb, name) for verb in ("get", "list", "watch") for name in ("pods", "nodes")}
        assert eventually(lambda: rights() - everyones) == reads | {
            ("create", "events"),
            ("use", "securitycontextconstraints"),
        }


def test_pods_are_admitted_while_the_webhook_is_down(plane):
    with installed(plane, {"webhook": {"failurePolicy": "Fail"}}) as run:
        eventually(lambda: admitting(plane) == {"kube-system", "podqos"})
        run("upgrade", "--reset-values", values={})
        eventually(lambda: admitting(plane) == set(NAMESPACES))


def test_patterns_exclude_namespaces(plane):
    values = {"webhook": {"failurePolicy": "Fail"}, "policy": {"exclude": ["team-?", "d.fault", "*-public", "kube"]}}
    with installed(plane, values):
        eventually(lambda: admitting(plane) == {"team-a", "podqos"})


@pytest.mark.parametrize("version", HELM)
def test_an_upgrade_keeps_the_certificate_and_an_uninstall_removes_it(plane, version):
    secret, hook = ("-n", "podqos", "secret", "podqos-tls"), ("mutatingwebhookconfiguration", "podqos")
    with installed(plane, {}, version) as run:
        bundle = {"webhooks": [{"name": "mutate.podqos.io", "clientConfig": {"caBundle": "Y2E="}}]}
        plane.kubectl("patch", *hook, "-p", json.dumps(bundle))
        plane.kubectl("patch", *secret, "-p", json.dumps({"data": {"tls.key": "a2V5"}}))
        run("upgrade", values={"commonLabels": {"a": "b"}, "webhook": {"timeoutSeconds": 3}})
        assert "Y2E=" in plane.kubectl("get", *hook, "-o", "json").stdout
        assert "a2V5" in plane.kubectl("get", *secret, "-o", "json").stdout
    for each in (secret, hook):
        assert "NotFound" in plane.kubectl("get", *each, check=False).stderr


@pytest.mark.parametrize("version", HELM)
def test_aks_leaves_the_selectors_alone_so_an_upgrade_does_not_conflict(plane, version):
    term = {"key": "control-plane", "operator": "NotIn", "values": ["true"]}
    patch = json.dumps([{"op": "add", "path": "/webhooks/0/namespaceSelector/matchExpressions/-", "value": term}])

    def as_aks():
        for kind in ("mutatingwebhookconfiguration", "validatingwebhookconfiguration"):
            annotations = json.loads(plane.kubectl("get", kind, "podqos", "-ojson").stdout)["metadata"]["annotations"]
            if annotations.get("admissions.enforcer/disabled") != "true":
                plane.kubectl("patch", kind, "podqos", "--type=json", "--field-manager=admissionsenforcer", "-p", patch)

    plane.kubectl("label", "namespace", "team-a", "kubernetes.azure.com/managedby=aks")
    try:
        with installed(plane, {"webhook": {"failurePolicy": "Fail"}}, version) as run:
            as_aks()
            run("upgrade", "--reuse-values", values={})
            eventually(lambda: admitting(plane) == {"kube-system", "podqos", "team-a"})
    finally:
        plane.kubectl("label", "namespace", "team-a", "kubernetes.azure.com/managedby-")


def test_its_pods_rank_above_tenants_and_preempt_none(plane):
    def webhook_pods():
        return plane.http.get("/api/v1/namespaces/podqos/pods").json()["items"]

    with installed(plane, {}):
        for each in eventually(webhook_pods):
            assert (each["spec"]["priority"], each["spec"]["preemptionPolicy"]) == (1_000_000_000, "Never")


@pytest.mark.parametrize("version", HELM)
def test_an_upgrade_undoes_a_restore(plane, version):
    client = Client.connect(str(plane.kubeconfig))
    with installed(plane, {}, version) as run:
        install = find_install(client)
        set_restore(client, install)
        assert read_policy(client, install).enforcement == "restore"
        run("upgrade", "--reuse-values", values={})
        assert read_policy(client, install).enforcement == "admitted"


def test_an_upgrade_keeps_the_webhooks_own_ca_until_it_brings_one(plane):
    def bundle():
        path = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/podqos"
        return base64.b64decode(plane.http.get(path).json()["webhooks"][0]["clientConfig"]["caBundle"]).decode()

    settings = Managed("podqos", "podqos-tls", "podqos-webhook", "podqos", 86400)
    with installed(plane, {}) as run:
        ManagedCertificate(Client.connect(str(plane.kubeconfig)), settings)._reconcile()
        own = bundle()
        run("upgrade", values={"webhook": {"timeoutSeconds": 3}})
        assert bundle() == own
        run("upgrade", values={"tls": {"existingSecret": "mine", "caBundle": "my CA"}})
        assert bundle() == "my CA"
