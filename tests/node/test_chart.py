"""The built image and the chart, from install to uninstall. The steps share one install, which is slow to make."""

import json

import pytest

from lab.chart import CHART
from lab.node import container, pod
from lab.node.probes import daemon, leftovers, memory, reachable_cpus, reservations, snapshot, swap_figure
from lab.webhook import eventually
from tests.node.release import EXAMPLES, settings
from tests.node.stream import Stream
from webhook.core.asks import DECISION, QOS_CLASS

MIB = 1 << 20


def tiers(node):
    form = "kubepods.slice/kubepods-{}.slice" if node.settings.driver == "systemd" else "kubepods/{}"
    return [form.format(name) for name in ("burstable", "besteffort")]


def pages(size):
    return size // 4096 * 4096


def test_from_install_to_uninstall(node, release, done):
    original = snapshot(node, node.kubepods)

    release.deploy("install", "--create-namespace")
    address = release.connect()
    cgroups = examples_get_their_figures(node, release)
    done("install")
    a_policy_change_needs_no_restart(node, release, cgroups)
    a_broken_policy_is_refused(node, release, cgroups)
    done("policy")
    an_upgrade_and_a_renewal_disturb_nothing(node, release, cgroups, address)
    done("upgrade")

    def assert_restored():
        assert snapshot(node, node.kubepods) == original
        assert {memory(node, cgroup) for cgroup in cgroups.values()} == {(0, 0)}
        assert {node.read(f"{cgroup}/cpuset.cpus.effective") for cgroup in cgroups.values()} == {"0-3"}
        assert reservations(node) == []
        assert leftovers(node) == []
        return True

    release.set_policy(enforcement="restore")
    release.wait_for(assert_restored)
    release.set_policy(enforcement="admitted")
    release.wait_for(lambda: memory(node, cgroups["app"])[0] == 256 * MIB)
    done("enforcement: restore")
    pods_are_admitted_without_the_webhook(node, release)
    done("outage")

    assert snapshot(node, node.kubepods) != original
    assert release.leftovers()
    release.helm("uninstall", "podqos")
    eventually(lambda: release.leftovers() == [], 120, 2)
    node.run("systemctl daemon-reload")
    assert_restored()
    done("uninstall")


def examples_get_their_figures(node, release):
    node.kubectl("apply", "-f", EXAMPLES)
    [worker] = eventually(lambda: node.kubectl("get", "pod", "-l", "app=queue-worker", "-o", "name").stdout.split())
    worker = worker.removeprefix("pod/")
    owners = {"c1": "web", "app": "idle-service", "cache": "idle-service", "engine": "low-latency"}
    owners |= {"task": "best-effort", "worker": worker}
    node.wait_ready(*set(owners.values()))
    for name in set(owners.values()):
        assert {DECISION, QOS_CLASS} <= node.get("pod", name)["metadata"]["annotations"].keys()
    cgroups = {name: node.cgroup(owner, name) for name, owner in owners.items()}

    status = eventually(lambda: release.clean_status("--intruders"), 60, 2)
    held = {name: memory(node, cgroup) for name, cgroup in cgroups.items()}
    assert held["c1"] == pytest.approx((swap_figure(node, 512_000_000) * 2 / 3, 512_000_000), abs=8192)
    assert (held["app"], held["cache"], held["task"]) == ((512 * MIB, 50 * MIB), (0, 32 * MIB), (0, 0))
    assert node.read(f"{cgroups['worker']}/memory.max") == str(12 << 30)
    [cpu] = reachable_cpus(node, cgroups["engine"])
    assert reachable_cpus(node, daemon(node)) == reachable_cpus(node, cgroups["c1"]) == {0, 1, 2, 3} - {cpu}

    for name, owner in owners.items():
        shown = settings(status, owner, name)
        for side in ("wanted", "observed"):
            assert (pages(shown["swap"][side]), pages(shown["reservation"][side])) == held[name]
    assert settings(status, "low-latency", "engine")["cpus"]["observed"] == str(cpu)
    assert {group["kind"] for group in status["intruders"]["lab-node"]["groups"]} == {"kernel", "irq"}
    release.helm("test", "podqos")
    return cgroups


def a_policy_change_needs_no_restart(node, release, cgroups):
    processes, before = release.processes(), release.status()["policyHash"]
    [entry] = release.values["policy"]["namespaces"]
    release.set_policy(namespaces=[entry | {"swap": {"max": "256Mi"}}])
    assert release.wait_for(release.clean_status)["webhook"]["policyHash"] != before
    assert memory(node, cgroups["app"])[0] == 256 * MIB
    assert release.processes() == processes


def a_broken_policy_is_refused(node, release, cgroups):
    good, processes, enforced = release.status()["policyHash"], release.processes(), snapshot(node, *cgroups.values())
    refused = release.helm("upgrade", "podqos", CHART, "--reuse-values", "--set=policy.defaults.swop=1", check=False)
    assert refused.returncode and "swop" in refused.stderr

    def write(text):
        patch = json.dumps({"data": {"policy.yaml": text}})
        node.kubectl("patch", "-n", "podqos", "configmap", "podqos-policy", "--field-manager=helm", "-p", patch)

    def refusing():
        status = release.status()
        assert "the policy is refused" in str(status["nodes"][0]["problems"])
        logs = node.kubectl("logs", "-n", "podqos", "-l", "app.kubernetes.io/component=webhook", "--prefix").stdout
        assert len({line.split()[0] for line in logs.splitlines() if "swop" in line}) == 2
        return status

    text = node.get("configmap", "podqos-policy", "podqos")["data"]["policy.yaml"]
    write(text + "swop: 1\n")
    status = release.wait_for(refusing)
    assert not status["clean"]
    assert status["webhook"]["policyHash"] == status["nodes"][0]["policyHash"] == good
    assert snapshot(node, *cgroups.values()) == enforced
    assert release.processes() == processes
    release.deploy("upgrade", "--force-conflicts")
    release.wait_for(release.clean_status)


def an_upgrade_and_a_renewal_disturb_nothing(node, release, cgroups, address):
    processes, enforced = release.processes(), snapshot(node, *tiers(node), *cgroups.values())
    # A value that was changed and put back would escape the snapshots.
    files = " ".join(f"{cgroup}/memory.swap.max {cgroup}/cpuset.cpus" for cgroup in (cgroups["app"], cgroups["engine"]))
    node.write("/run/sample", f"while sleep 0.5; do echo $(cat {files} {daemon(node)}/cpuset.cpus.effective); done")
    node.run("systemd-run --unit sampler --collect -p StandardOutput=truncate:/run/samples sh /run/sample")
    try:
        with Stream(node, address).running() as stream:
            eventually(lambda: stream.certificates)
            release.deploy(logLevel="debug", tls={"lifetimeSeconds": 60})
            eventually(lambda: not release.processes() & processes, 120, 2)
            # The old CA's certificate, the new one's, and a renewal.
            eventually(lambda: len(stream.authorities) > 1 and len(stream.certificates) > 3, 180, 1)
    finally:
        node.run("systemctl stop sampler")
    print(f"{stream.created} pods, {len(stream.certificates)} certificates, {len(stream.authorities)} CAs")
    assert stream.failures == []
    assert len(set(node.read("/run/samples").splitlines())) == 1
    assert snapshot(node, *tiers(node), *cgroups.values()) == enforced
    release.connect()  # the new replicas have new addresses
    release.clean_status()


def pods_are_admitted_without_the_webhook(node, release):
    node.kubectl("scale", "-n", "podqos", "deployment/podqos-webhook", "--replicas=0")
    eventually(lambda: len(release.processes()) == 1, 120, 2)
    node.start_pods(pod("late", container(requests={"memory": "64Mi"})))
    assert DECISION not in node.get("pod", "late")["metadata"].get("annotations", {})

    def missed():
        status = release.status()
        assert '"missed"' in json.dumps(status)
        return status

    status = eventually(missed, 60, 2)
    assert settings(status, "late", "app")["swap"]["state"] == "missed"
    assert (status["webhook"]["state"], status["clean"]) == ("down", False)
