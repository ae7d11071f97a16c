"""Nodes whose kubelet, files and systemd are not where kubeadm has them."""

import json
import shutil

import pytest

from lab.fake_node import GI, FakeNode, container, put
from webhook.enforcer.systemd import SystemdError, SystemdTimeout

DEDICATED = {"exclusive-cpus": "dedicated"}
KUBELET = "system.slice/kubelet.service"


@pytest.mark.parametrize(
    ("cgroup", "command"),
    [
        ("runtime.slice/kubelet.service", "kubelet"),
        ("kubereserved.slice/containerd.service", "containerd"),
        ("podruntime/runtime", "containerd"),
        ("a.slice/a-b.slice/agent.service", "kubelet"),
        ("podruntime/kubelet", "not visible"),
    ],
)
def test_the_cgroup_that_holds_the_kubelet_or_the_runtime_is_protected(node, cgroup, command):
    node.add_process(cgroup, 7, command)
    node.add_process("other.slice/web.service", 8, "nginx")
    node.add_pod("p", container(memory="2Gi"))
    node.run()
    top = cgroup.partition("/")[0]
    assert [node.read(each, "low") for each in (top, "system.slice", "other.slice")] == [str(GI), str(GI), "0"]


def test_a_kubelet_beside_kubepods_counts_in_their_parent(tmp_path):
    node = FakeNode(tmp_path, kind=True)
    node.add_process("kubelet.slice/kubelet.service", 7, "kubelet")
    node.add_pod("p", container(memory="2Gi"))
    node.run()
    assert [node.read(f"kubelet.slice{each}", "low") for each in ("", "/kubelet.service")] == [str(3 * GI), str(GI)]


@pytest.mark.parametrize(
    ("flags", "files"),
    [
        (["--config", "/etc/k/config.json"], {"etc/k/config.json": "2-3"}),
        (
            ["--config=/etc/k/c", "--config-dir=/etc/k/d"],
            {"etc/k/c": "6", "etc/k/d/1.conf": "7", "etc/k/d/2.conf": "2-3"},
        ),
        (["--config=/etc/k/c", "--v=2", "--reserved-cpus", "2-3"], {"etc/k/c": "6"}),
        (["--root-dir=/data/k", "--config=/data/k/c"], {"var/lib/kubelet/c": "2-3"}),
    ],
)
def test_the_kubelets_configuration_is_found_from_its_command_line(node, flags, files):
    for path, cpus in files.items():
        put(node.paths.root / path, json.dumps({"reservedSystemCPUs": cpus}))
    node.add_process(KUBELET, 7, "/usr/bin/kubelet", *flags)
    done = node.run()
    assert (done.node.reserved_cpus, done.notes, done.problems) == ({2, 3}, {}, [])


def test_a_configuration_that_cannot_be_seen_is_named(node):
    (node.paths.kubelet / "config.yaml").unlink()
    assert "config.yaml" in node.run().notes["KubeletConfigUnknown"]
    put(node.paths.kubelet / "config.yaml", "reservedSystemCPUs: 6")  # not the one in use
    node.add_process("runtime.slice/kubelet.service", 7, "kubelet", "--config=/etc/kubernetes/kubelet.yaml")
    done = node.run()
    assert "/etc/kubernetes/kubelet.yaml" in done.notes["KubeletConfigUnknown"] and done.node.reserved_cpus == {0}


def test_a_restarted_kubelets_flags_are_read_again_and_held_meanwhile(node):
    node.add_process(KUBELET, 7, "kubelet", "--reserved-cpus=2")
    node.run()
    shutil.rmtree(node.paths.proc / "7")
    assert node.run().node.reserved_cpus == {2}
    node.add_process(KUBELET, 8, "kubelet", "--reserved-cpus=4")
    assert node.run().node.reserved_cpus == {4}


def test_a_tenant_cannot_pose_as_the_kubelet(node):
    node.add_pod("p", container())
    node.add_process(node.cgroups["p/app"], 7, "kubelet", "--reserved-cpus=0-7")
    assert node.run().node.reserved_cpus == {0}


@pytest.mark.parametrize(("named", "reserved"), [("64-65", {0, 1}), ("64", {0}), ("7-8", {0, 7})])
@pytest.mark.parametrize("fence", ["exclusive", "reserved"])
def test_reserved_cpus_that_the_node_lacks_are_a_problem(node, named, reserved, fence):
    node.set_policy(nodes=[{"name": "all", "reservedCpus": named, "hostFence": fence}])
    node.add_pod("p", container(cpu="2/2"), asks=DEDICATED)
    done = node.run()
    [problem] = done.problems
    assert "reservedCpus" in problem and done.node.reserved_cpus == reserved
    assert (node.read("p/app", "cpus"), node.read("system.slice", "cpus")) == ("2-3", "0-1,4-7")


def test_where_systemd_refuses_every_call_all_is_enforced_and_restored(node):
    node.systemd.failure = SystemdError("refused")
    node.add_pod("p", container(cpu="2/2", memory="1Gi"), asks=DEDICATED)
    original = node.snapshot()
    done = node.run()
    assert (done.problems, done.result.differences, node.read(node.root, "low")) == ([], {}, str(GI))
    assert "refused" in done.notes["SystemdUnavailable"]
    node.set_policy(enforcement="restore")
    assert (node.run().journal_entries, node.snapshot(), node.enforcer.journal.path.exists()) == (0, original, False)


@pytest.mark.parametrize("first", [None, SystemdTimeout("timed out")])
def test_a_restore_waits_for_a_systemd_that_may_hold_a_value(node, first):
    node.add_pod("p", container(memory="1Gi"))
    node.systemd.failure = first
    node.run()
    node.systemd.failure = SystemdError("down")
    node.set_policy(enforcement="restore")
    done = node.run()
    assert done.journal_entries == len(done.result.differences) == 3
    node.systemd.failure = None
    assert (node.run().journal_entries, node.systemd.units["kubepods.slice"]) == (0, {"low": "0"})
