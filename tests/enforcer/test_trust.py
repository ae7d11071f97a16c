"""Tenants can write annotations and status, and none of it gains them anything."""

import json

from lab.fake_node import GI, MI, container
from webhook.core.asks import DECISION
from webhook.core.decide import MIRROR
from webhook.enforcer.report import is_missed


def test_forged_annotations(node):
    claim = {"name": "app", "swapBytes": "unlimited", "memoryReservationBytes": 9 * GI, "exclusiveCpus": 4}
    asks = {DECISION: json.dumps({"version": 1, "policy": "", "containers": [claim]})}
    asks |= {"swap": "unlimited", "memory-reservation": "9Gi", "exclusive-cpus": "dedicated"}
    node.add_pod("p", container(memory="1Gi"), asks=asks, admitted=False)
    [pod] = node.run().node.pods.values()
    assert [node.read("p/app", knob) for knob in ("swap", "low", "cpus")] == [str(256 * MI), str(GI), ""]
    assert pod.due.differs == ["app"]


def test_a_pod_cannot_leave_by_dropping_its_decision(node):
    pod = node.add_pod("p", container(memory="1Gi"))
    node.run()
    pod["metadata"]["annotations"].clear()
    node.restart()
    node.run()
    assert node.writes == []


def test_a_pod_with_no_decision_is_missed_unless_all_are_enforced(node):
    node.add_pod("p", container(memory="1Gi"), admitted=False)
    assert ([is_missed(pod) for pod in node.run().node.pods.values()], node.writes) == ([True], [])
    node.set_policy(enforcement="all")
    node.run()
    assert node.read("p/app", "low") == str(GI)


def test_a_status_cannot_name_another_pods_container(node):
    other = node.add_pod("other", container(), admitted=False)
    node.add_pod("p", container(memory="1Gi"), waiting=["app"])["status"] = other["status"]
    node.run()
    assert node.writes == []


def test_a_status_cannot_inflate_a_request(node):
    pod = node.add_pod("p", container(memory="1Gi"))
    pod["status"]["containerStatuses"][0]["allocatedResources"] = {"memory": "9Gi"}
    node.run()
    assert node.read("p/app", "low") == str(GI)


def test_a_mirror_hash_cannot_claim_a_static_pods_cgroup(node):
    static = node.add_pod("static", container(), static=True)
    forged = node.add_pod("p", container(cpu="2/2", memory="1Gi"), asks={"exclusive-cpus": "dedicated"})
    forged["metadata"]["annotations"][MIRROR] = static["metadata"]["annotations"][MIRROR]
    pause = node.cgroups["static/POD"].removesuffix(".scope")[-64:]
    forged["status"]["containerStatuses"][0]["containerID"] = f"runtime://{pause}"
    [placed] = node.run().node.pods.values()
    assert placed.due.pod.meta.name == static["metadata"]["name"]
    assert node.writes == []


def test_a_mirror_hash_cannot_claim_an_ordinary_pods_cgroup(node):
    other = node.add_pod("other", container())
    node.add_pod("p", container(), asks={MIRROR: other["metadata"]["uid"]})
    assert node.inputs().pods[other["metadata"]["uid"]].meta.name == "other"


def test_an_unknown_pod_keeps_its_values_and_cpus(node):
    node.add_pod("p", container(cpu="2/2", memory="1Gi"), asks={"exclusive-cpus": "dedicated"})
    pins = node.run().wanted.pins
    del node.pods["p"]
    node.restart()
    assert node.run().wanted.pins == pins
    assert node.writes == []


def test_a_pending_pod_level_resize_cannot_keep_cpus_from_others(node):
    greedy = node.add_pod("greedy", container())
    greedy["spec"]["resources"] = {"requests": {"cpu": "1"}}
    node.admit("greedy")
    greedy["spec"]["resources"] = {"requests": {"cpu": "1000"}}
    node.add_pod("p", container(cpu="2/2"), asks={"exclusive-cpus": "dedicated"})
    assert len(node.run().wanted.exclusive) == 2
