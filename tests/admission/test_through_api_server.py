"""A real API server admits pods through podqos."""

import json
import random

import pytest

from lab.tools import KUBERNETES_VERSION
from lab.webhook import BYPASS, Webhook, eventually
from tests.admission.builders import (
    CLASS,
    DECISION,
    POLICY,
    SOFT,
    WORKLOADS,
    container,
    limit_of,
    patch_of,
    pod,
    record_of,
    review,
    workload,
)
from tests.admission.injector import injector, with_sidecar
from webhook.core.defaulting import parse_version
from webhook.core.quantity import parse_bytes

RANGES = {
    "granted-max": [{"type": "Container", "max": {"memory": "1Gi"}}],
    "granted-ratio": [{"type": "Container", "maxLimitRequestRatio": {"memory": "4"}}],
    "granted-pod-max": [{"type": "Pod", "max": {"memory": "1G"}}],
    "granted-pod-ratio": [{"type": "Pod", "maxLimitRequestRatio": {"memory": "4"}}],
    "granted-defaults": [
        {"type": "Container", "default": {"memory": "300M"}},
        {"type": "Pod", "max": {"memory": "2G"}, "maxLimitRequestRatio": {"memory": "7.3"}},
    ],
    "granted-odd": [{"type": "Container", "max": {"memory": "1Pi"}, "maxLimitRequestRatio": {"memory": "4.009"}}],
}
NAMESPACES = ["granted", "granted-live", "granted-stored", "ungranted", "strict", *RANGES]
VERSION = parse_version(KUBERNETES_VERSION)
ORDERS = ["before", "after"]


def limit_range(items):
    return {"metadata": {"name": "bounds"}, "spec": {"limits": items}}


@pytest.fixture(scope="module")
def plane(control_plane):
    http = control_plane.http
    for name in NAMESPACES:
        http.post("/api/v1/namespaces", json={"metadata": {"name": name}}).raise_for_status()
        http.post(f"/api/v1/namespaces/{name}/serviceaccounts", json={"metadata": {"name": "default"}})
    for name, items in RANGES.items():
        http.post(f"/api/v1/namespaces/{name}/limitranges", json=limit_range(items)).raise_for_status()
    with (
        Webhook("--kubeconfig", control_plane.kubeconfig, policy=POLICY) as webhook,
        injector(control_plane, webhook.dir),
        webhook.registered(control_plane),
    ):
        yield control_plane
    for name in NAMESPACES:
        http.delete(f"/api/v1/namespaces/{name}/limitranges")
        http.delete(f"/api/v1/namespaces/{name}")


def submit(plane, namespace, manifest):
    return plane.http.post(f"/api/v1/namespaces/{namespace}/pods?dryRun=All", json=manifest)


def admit(plane, namespace, manifest):
    response = submit(plane, namespace, manifest)
    assert response.is_success, response.text
    return response.json()


def apply(plane, namespace, manifest, *flags, check=True):
    return plane.kubectl("apply", "-n", namespace, "-f", "-", *flags, input=json.dumps(manifest), check=check)


def pods_of(plane, namespace):
    return plane.http.get(f"/api/v1/namespaces/{namespace}/pods?labelSelector=app").json()["items"]


def test_a_granted_soft_limit_takes_a_worker_to_12gi(plane):
    stored = json.loads(apply(plane, "granted-stored", pod(annotations=SOFT), "-o", "json").stdout)
    assert limit_of(stored) == "12Gi"
    assert stored["metadata"]["annotations"][CLASS] == stored["status"]["qosClass"] == "Burstable"
    assert record_of(stored)["declaredMemoryLimitBytes"] == 200_000_000


def test_an_ungranted_pod_keeps_its_limit_with_a_warning(plane):
    result = apply(plane, "ungranted", pod(annotations=SOFT), "-o", "json")
    assert limit_of(json.loads(result.stdout)) == "200M"
    assert result.stderr.count("grants no soft limit") == 1


def test_a_deployments_pods_are_patched_and_its_template_is_not(plane):
    stored = json.loads(apply(plane, "granted", workload("Deployment", pod(annotations=SOFT)), "-o", "json").stdout)
    assert limit_of(stored["spec"]["template"]) == "200M"
    assert stored["spec"]["template"]["metadata"]["annotations"] == SOFT
    [made] = eventually(lambda: pods_of(plane, "granted"))
    assert (limit_of(made), made["metadata"]["annotations"][CLASS]) == ("12Gi", "Burstable")


@pytest.mark.parametrize("kind", ["Pod", *WORKLOADS])
def test_a_server_dry_run_shows_a_preview_and_stores_nothing(plane, kind):
    manifest = pod(annotations=SOFT) if kind == "Pod" else workload(kind, pod(annotations=SOFT))
    warnings = apply(plane, "granted-max", manifest, "--dry-run=server").stderr
    assert warnings.count("Warning: podqos: Burstable") == 1
    assert warnings.count("worker: memory limit 1Gi") == 1
    assert not plane.kubectl("get", kind, "-n", "granted-max", "-o", "name").stdout


@pytest.mark.parametrize("order", ORDERS)
def test_an_injected_sidecar_changes_the_class(plane, order):
    guaranteed = pod(container(request="200M"))
    assert admit(plane, "granted", guaranteed)["metadata"]["annotations"][CLASS] == "Guaranteed"
    admitted = admit(plane, "granted", with_sidecar(guaranteed, order, container("proxy", limit=None)))
    assert admitted["metadata"]["annotations"][CLASS] == admitted["status"]["qosClass"] == "Burstable"
    assert '"proxy"' in admitted["metadata"]["annotations"][DECISION]


@pytest.mark.parametrize("order", [None, *ORDERS])
@pytest.mark.parametrize(
    ("namespace", "spec", "alone", "beside_sidecar"),
    [
        ("granted-max", {}, "1Gi", "1Gi"),
        ("granted-ratio", {}, "400M", "400M"),
        ("granted-pod-max", {}, "1G", "800M"),
        ("granted-pod-ratio", {}, "400M", "600M"),
        (
            "granted",
            {"resources": {"requests": {"memory": "500M", "cpu": "1"}, "limits": {"memory": "2Gi", "cpu": "1"}}},
            "2Gi",
            "2Gi",
        ),
    ],
)
def test_a_soft_limit_stops_at_each_bound(plane, order, namespace, spec, alone, beside_sidecar):
    if spec and VERSION < (1, 32):
        pytest.skip("this API server has no pod-level resources")
    manifest = pod(annotations=SOFT, **spec)
    admitted = admit(plane, namespace, with_sidecar(manifest, order, container("proxy")) if order else manifest)
    assert parse_bytes(limit_of(admitted)) == parse_bytes(beside_sidecar if order else alone)


def test_limit_ranges_are_followed_as_they_come_and_go(plane):
    def limit():
        return limit_of(admit(plane, "granted-live", pod(annotations=SOFT)))

    path = "/api/v1/namespaces/granted-live/limitranges"
    plane.http.post(path, json=limit_range(RANGES["granted-max"])).raise_for_status()
    eventually(lambda: limit() == "1Gi")
    plane.http.delete(path).raise_for_status()
    eventually(lambda: limit() == "12Gi")


def test_absurd_figures_stop_no_watch_and_hide_no_bound(plane):
    path = "/api/v1/namespaces/granted-live/limitranges"
    absurd = [{"type": "Pod", "max": {"memory": "1Gi", "cpu": "1e9999"}}]
    node = {"metadata": {"name": "absurd"}, "status": {"capacity": {"memory": "1e9999"}}}
    try:
        plane.http.post(path, json=limit_range(absurd)).raise_for_status()
        plane.http.post("/api/v1/nodes", json=node).raise_for_status()
        with Webhook("--kubeconfig", plane.kubeconfig, policy=POLICY) as webhook:
            eventually(lambda: webhook.http.get("/readyz").is_success)
            response = webhook.http.post("/mutate", json=review(pod(annotations=SOFT), "granted-live"))
        assert patch_of(response.json()["response"])[-1]["value"] == "1Gi"
    finally:
        plane.http.delete(path)
        plane.http.delete("/api/v1/nodes/absurd")


@pytest.mark.skipif(VERSION < (1, 33), reason="this API server's Nodes have no swap")
def test_swap_is_in_bytes_while_nodes_agree_and_otherwise_a_range(plane):
    def add_node(name, swap):
        status = {"capacity": {"memory": "8Gi", "cpu": "4"}, "nodeInfo": {"swap": {"capacity": swap}}}
        node = {"metadata": {"name": name, "labels": {"pool": "admission"}}, "status": status}
        plane.http.post("/api/v1/nodes", json=node).raise_for_status()

    def record():
        return record_of(admit(plane, "granted", pod(nodeSelector={"pool": "admission"})))

    try:
        add_node("admission-a", 2 << 30)
        eventually(lambda: record()["swapBytes"] == 25_000_000)
        add_node("admission-b", 4 << 30)
        eventually(lambda: record().get("swapRangeBytes") == [25_000_000, 50_000_000])
        assert record()["swapBytes"] is None
        plane.http.delete("/api/v1/nodes/admission-a")
        eventually(lambda: record()["swapBytes"] == 50_000_000)
    finally:
        plane.http.delete("/api/v1/nodes?labelSelector=pool=admission")


def test_deny_refuses_new_violations_but_never_upkeep(plane):
    """A Deployment from before the policy can still be scaled, have its pods replaced, and be deleted."""
    deployment = workload("Deployment", pod(annotations=SOFT))
    for manifest in (pod(annotations=SOFT), deployment):
        refused = apply(plane, "strict", manifest, check=False)
        assert refused.returncode and "grants no soft limit" in refused.stderr
    deployment["metadata"] |= {"labels": {BYPASS: ""}, "finalizers": ["example.com/hold"]}
    apply(plane, "strict", deployment)
    path = "/apis/apps/v1/namespaces/strict/deployments/worker"

    def change(patch, subresource=""):
        headers = {"content-type": "application/merge-patch+json"}
        return plane.http.patch(path + subresource, json=patch, headers=headers).status_code

    assert change({"metadata": {"labels": None}}) == 200
    assert change({"spec": {"replicas": 2}}) == change({"spec": {"replicas": 3}}, "/scale") == 200
    eventually(lambda: len(pods_of(plane, "strict")) == 3)
    assert change({"spec": {"template": {"metadata": {"annotations": {"podqos.io/swap": "1Gi"}}}}}) == 403
    assert plane.http.delete(path).is_success
    assert change({"metadata": {"finalizers": None}}) == 200


@pytest.mark.parametrize("order", [None, *ORDERS])
def test_a_pod_with_nearly_256_kib_of_annotations_stays_valid(plane, order):
    annotated = set()
    for spare in (0, 100, 200, 400, 2000):
        manifest = pod(annotations=SOFT)
        if order:
            with_sidecar(manifest, order, container("proxy"))
        annotations = manifest["metadata"]["annotations"]
        used = len("".join([*annotations, *annotations.values(), "pad"])) + (508 if order else 0)
        annotations["pad"] = "é" * (((256 << 10) - used - spare) // 2)
        annotated.add(DECISION in admit(plane, "granted-pod-max", manifest)["metadata"]["annotations"])
    assert annotated == {True, False}


def random_pod(rng):
    def one(name, **fields):
        request = rng.choice([1, 33_333_333, 64 << 20, 100_000_000, rng.randrange(1, 10**8)])
        limit = request * rng.choice([1, 1, 2, 3])
        sizes = rng.choice([(request, limit)] * 5 + [(None, limit), (request, None), (None, None), ("1500m", "2500m")])
        return container(name, *(size and str(size) for size in sizes), **fields)

    apps = [one(f"app{n}") for n in range(rng.randint(1, 3))]
    inits = [one(f"init{n}", restartPolicy=rng.choice([None, "Always"])) for n in range(rng.randint(0, 2))]
    asks = {f"memory-limit.podqos.io/{each['name']}": rng.choice(["soft", "700M", "hard"]) for each in apps + inits}
    pod_level = rng.choice(
        [None] * 4 + [{"limits": "900M"}, {"requests": "400M"}, {"requests": "400M", "limits": "1G"}]
    )
    resources = pod_level and {side: {"memory": size, "cpu": "1"} for side, size in pod_level.items()}
    manifest = pod(*apps, annotations=asks | SOFT, initContainers=inits, resources=resources)
    order = rng.choice([None, *ORDERS])
    return with_sidecar(manifest, order, one("proxy")) if order else manifest


@pytest.mark.parametrize("namespace", ["granted", *RANGES])
def test_a_pod_that_is_valid_without_podqos_is_valid_with_it(plane, namespace):
    rng, raised = random.Random(namespace), 0
    for _ in range(60):
        manifest = random_pod(rng)
        manifest["metadata"]["labels"][BYPASS] = ""
        if submit(plane, namespace, manifest).is_success:
            del manifest["metadata"]["labels"][BYPASS]
            response = submit(plane, namespace, manifest)
            assert response.is_success, f"{response.text}\n{json.dumps(manifest)}"
            annotations = response.json()["metadata"]["annotations"]
            assert annotations[CLASS] == response.json()["status"]["qosClass"], json.dumps(manifest)
            raised += "declaredMemoryLimitBytes" in annotations[DECISION]
    assert raised >= 10
