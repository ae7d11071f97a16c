"""Every replica is asked. The API server will not proxy to loopback, so that one hop is made here."""

import re

import pytest

from lab.fake_install import SPEC
from lab.webhook import Webhook, eventually
from webhook.cluster.client import Client, ClusterError
from webhook.status.survey import take_survey

PODS = "/api/v1/namespaces/podqos/pods"


def add_replica(cluster, name, *, ready=True, phase="Running"):
    cluster.create(PODS, name, {"labels": {"app": "webhook"}}, spec=SPEC)
    status = {"phase": phase, "conditions": [{"type": "Ready", "status": str(ready)}]}
    cluster.patch(f"{PODS}/{name}/status", {"status": status})


def survey(kubeconfig, replicas=None):
    class Proxying(Client):
        def request(self, method, path, **options):
            if replicas and (found := re.fullmatch(rf"{PODS}/https:(\w+):/proxy(.*)", path)):
                if found[1] not in replicas:
                    raise ClusterError("no route to host", 503)
                return replicas[found[1]].http.get(found[2]).content
            return super().request(method, path, **options)

    client = Proxying.connect(str(kubeconfig))
    return take_survey(client, namespace=None, node=None, intruders=False, timeout=20, progress=lambda *_: None)


@pytest.fixture
def good(cluster):
    with Webhook(policy=cluster.policy) as hook, hook.registered(cluster.plane):
        add_replica(cluster, "good")
        yield hook


def test_a_replica_that_the_dry_run_missed_is_a_problem(cluster, good):
    add_replica(cluster, "starting", ready=False, phase="Pending")
    add_replica(cluster, "evicted", ready=False, phase="Failed")
    found = survey(cluster.plane.kubeconfig, {"good": good})
    assert (found.clean, found.notes) == (True, ["webhook replica starting is not ready: Pending"])

    with Webhook(policy=cluster.policy + "exclude: []\n") as stale:
        (stale.dir / "policy.yaml").write_text("broken: [")
        eventually(lambda: stale.http.get("/readyz").json()["policy"]["error"])
        for name in ("stale", "lost"):
            add_replica(cluster, name)
        found = survey(cluster.plane.kubeconfig, {"good": good, "stale": stale})
    assert (found.webhook.state, found.clean) == ("ok", False)
    starts = ["lost cannot be reached: no route", "stale: its policy file is refused", "stale has policy"]
    for problem, start in zip(found.problems, starts, strict=True):
        assert problem.startswith(f"webhook replica {start}")


def test_with_no_way_to_the_replicas_only_a_single_one_passes_since_the_dry_run_asked_it(cluster, good):
    found = survey(cluster.plane.kubeconfig)
    assert (found.clean, [replica.state for replica in found.replicas]) == (True, ["unreachable"])
    add_replica(cluster, "stale")
    found = survey(cluster.plane.kubeconfig)
    assert (found.clean, len(found.problems)) == (False, 2)


def test_each_check_that_a_missing_right_prevents_is_a_problem(cluster):
    add_replica(cluster, "good")
    viewer = cluster.account("viewer", "podqos", ("daemonsets", "get"), ("pods", "list"), ("services", "get"))
    kubectl = cluster.plane.kubectl
    kubectl("create", "clusterrole", "finder", "--verb=list", "--resource=mutatingwebhookconfigurations")
    kubectl("create", "clusterrolebinding", "finder", "--clusterrole=finder", "--serviceaccount=podqos:viewer")
    found = survey(viewer)
    assert (found.clean, found.webhook.state, found.notes) == (False, "unchecked", [])
    for problem, resource in zip(found.problems, ["configmaps", "pods/proxy", "nodes"], strict=True):
        assert f'resource "{resource}"' in problem
