"""What gains a pod nothing, and the Events that say why a pod is not as it asked."""

import json
from collections import Counter

import pytest

from lab.node import NODE, container, pod
from lab.node.probes import reachable_cpus, swap_figure, swappable
from lab.webhook import eventually

MIB = 1 << 20
APP = container(requests={"memory": "64Mi"}, limits={"memory": "128Mi"})
MANIFEST = "/etc/kubernetes/manifests/static.json"


@pytest.fixture
def static_pod(node):
    node.write(MANIFEST, json.dumps(pod("static", APP, annotations={"podqos.io/swap": "16Mi"})))
    yield f"static-{NODE}"
    node.run(f"rm {MANIFEST}")


def patch(node, name, subresource, body):
    node.kubectl("patch", "pod", name, f"--subresource={subresource}", "-p", json.dumps(body))


def reasons(node, uid):
    events = node.http.get("/api/v1/events", params={"fieldSelector": f"involvedObject.uid={uid}"}).json()["items"]
    return Counter(each["reason"] for each in events if each["source"].get("component") == "podqos-enforcer")


def test_forgery_and_an_unadmitted_resize_gain_nothing(node, enforcer):
    enforcer.start(wait=False)
    with node.webhook():
        node.start_pods(pod("forger", APP))
        enforcer.wait_ready()
        found, cgroup, figure = node.get("pod", "forger"), node.cgroup("forger"), swap_figure(node, 64 * MIB)
        decision = json.loads(found["metadata"]["annotations"]["podqos.io/decision"])
        decision["containers"][0] |= {"swapBytes": 1 << 30, "memoryReservationBytes": 1 << 30, "exclusiveCpus": 2}
        forged = {"decision": json.dumps(decision), "swap": "unlimited", "memory-reservation": "1Gi"}
        annotations = {f"podqos.io/{key}": value for key, value in forged.items()}
        patch(node, "forger", "status", {"metadata": {"annotations": annotations}})
        uid = found["metadata"]["uid"]
        assert eventually(lambda: reasons(node, uid) == {"DecisionDiffers": 1, "PolicyViolation": 2})

        resources = {"requests": {"memory": "8Gi"}, "limits": {"memory": "16Gi"}}
        patch(node, "forger", "resize", {"spec": {"containers": [{"name": "app", "resources": resources}]}})
    assert eventually(lambda: "PodResizePending" in json.dumps(node.get("pod", "forger")["status"]), 60, 1)
    node.run("systemctl stop kubelet")  # or it would correct the status
    try:
        claim = {"name": "app", "allocatedResources": {"memory": "8Gi"}, "resources": resources}
        status = node.get("pod", "forger")["status"]["containerStatuses"][0] | claim
        passes = enforcer.metric("podqos_enforcer_pass_seconds_count")
        patch(node, "forger", "status", {"status": {"containerStatuses": [status]}})
        assert eventually(lambda: enforcer.metric("podqos_enforcer_pass_seconds_count") > passes)
        assert figure - MIB < swappable(node, cgroup) <= figure
        assert node.read(f"{cgroup}/memory.low") == str(64 * MIB)
        assert reachable_cpus(node, cgroup) == {0, 1, 2, 3}
    finally:
        node.restart_kubelet()


def test_each_reason_is_one_event_and_a_static_pod_never_swaps(node, enforcer, static_pod):
    node.apply(pod("missed", APP))
    with node.webhook():
        node.start_pods(pod("web", APP))
    node.wait_ready("missed", static_pod)
    web, missed, static = map(node.cgroup, ("web", "missed", static_pod))
    uids = {name: node.get("pod", name)["metadata"]["uid"] for name in ("web", "missed", static_pod)}
    problems = reasons(node, NODE)["EnforcementProblem"]
    swap = f"{web}/memory.swap.max"
    node.run(f"echo 1M >{web}/memory.low; mount -o bind,ro {swap} {swap}")
    try:
        enforcer.start()
        assert eventually(lambda: reasons(node, uids["web"]) == {"Yielded": 1, "Unsupported": 1})
    finally:
        node.run(f"umount {swap}")
    assert eventually(lambda: swappable(node, web) > 0, 60)
    assert swappable(node, missed) == swappable(node, static) == 0
    assert enforcer.metric("podqos_enforcer_missed_pods") == 1

    # Shared memory outlives its writer, so the container goes on using swap.
    node.run(f"""(echo $BASHPID >{web}/cgroup.procs; head -c 16M /dev/zero | tr '\\0' x >/dev/shm/lab-held)
        echo 64M >{web}/memory.reclaim || true""")
    try:
        node.kubectl("annotate", "pod", "web", "podqos.io/swap=4Mi")
        assert eventually(lambda: reasons(node, uids["web"])["Pending"])
    finally:
        node.run("rm /dev/shm/lab-held")
    node.run(f"for _ in $(seq 8); do echo 1G >{swap}; sleep 0.5; done")
    assert eventually(lambda: reasons(node, uids["web"])["Contested"])

    enforcer.set_policy(f"apiVersion: podqos.io/v1alpha1\nkind: Policy\n{uids['web']}: an unknown key\n")
    assert eventually(lambda: reasons(node, NODE)["EnforcementProblem"] == problems + 1, 15)  # not at the next resync
    enforcer.set_policy("apiVersion: podqos.io/v1alpha1\nkind: Policy\nenforcement: all\n")
    assert eventually(lambda: swappable(node, missed) > 0)
    assert node.read(f"{static}/memory.low") == str(64 * MIB)
    assert swappable(node, static) == 0

    once = ("Yielded", "Unsupported", "Pending", "Contested", "DecisionDiffers")
    assert reasons(node, uids["web"]) == dict.fromkeys(once, 1)
    assert reasons(node, uids["missed"]) == {"Missed": 1}
    assert "Missed" not in reasons(node, uids[static_pod])
