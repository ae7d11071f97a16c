"""What the operator, the kubelet and other agents have set is respected, whenever they set it."""

import pytest

from lab.fake_node import GI, MI, FakeNode, container
from webhook.enforcer.report import node_report, troubles
from webhook.enforcer.systemd import unit_of

DEDICATED = {"exclusive-cpus": "dedicated"}


@pytest.mark.parametrize("cgroup", ["system.slice", "kubepods.slice", "kubepods.slice/kubepods-burstable.slice", "p"])
@pytest.mark.parametrize("protection", ["low", "min"])
@pytest.mark.parametrize("theirs", [MI, 8 * GI])
def test_a_protection_set_later_is_never_lowered_and_is_the_new_original(node, cgroup, protection, theirs):
    node.set_policy(nodes=[{"name": "all", "protection": protection}])
    node.add_pod("p", container(memory="1Gi"))
    node.run()
    node.overwrite(cgroup, f"memory.{protection}", theirs)
    node.run()
    assert node.read(cgroup, protection) == str(max(theirs, GI))
    node.restart()
    node.enforcer.restore()
    assert node.read(cgroup, protection) == str(theirs)
    assert node.systemd.units.get(unit_of(node.cgroups.get(cgroup, cgroup)), {protection: str(theirs)}) == {
        protection: str(theirs)
    }


def test_an_older_sum_that_systemd_brings_back_is_not_taken_for_the_operators(node):
    node.add_pod("p", container(memory="1Gi"))
    node.add_pod("gone", container(memory="1Gi"))
    node.run()
    node.remove_pod("gone")
    node.enforcer.write_files(node.enforcer.plan(node.inputs()))
    node.overwrite(node.root, "memory.low", 2 * GI)
    node.run()
    assert node.read(node.root, "low") == str(GI)


def test_a_call_costs_a_slice_no_setting_that_was_written_to_its_files(node):
    theirs = {"memory.min": str(MI), "memory.high": str(GI), "memory.swap.max": "0"}
    for name, value in theirs.items():
        node.overwrite(node.root, name, value)

    def as_systemd(unit, values):
        for name in theirs if unit == node.root else ():
            node.overwrite(node.root, name, "0" if name == "memory.min" else "max")

    node.systemd.set = as_systemd
    node.add_pod("p", container(memory="1Gi"))
    node.run()
    assert {name: node.file(node.root, name).read_text() for name in theirs} == theirs


@pytest.mark.parametrize("version", [1, 2])
def test_the_hosts_cpus_set_later_are_never_widened(tmp_path, version):
    node = FakeNode(tmp_path, version=version)
    node.add_pod("p", container(cpu="2/2"), asks=DEDICATED)
    node.run()
    node.overwrite("system.slice", "cpuset.cpus", "0-2")
    node.run()
    assert node.read("system.slice", "cpus") == "0-1"
    node.enforcer.restore()
    assert node.read("system.slice", "cpus") == "0-2"


@pytest.mark.parametrize("layout", [{}, {"version": 1}, {"driver": "cgroupfs"}, {"runtime": "crun"}])
@pytest.mark.parametrize("later", [False, True])
@pytest.mark.parametrize("level", ["theirs/app", "theirs"])
def test_cpus_that_another_agent_has_given_are_left_alone(tmp_path, layout, later, level):
    node = FakeNode(tmp_path, **layout)
    node.add_pod("theirs", container(cpu="2/2"), admitted=False)
    node.add_pod("p", container(cpu="2/2"), asks=DEDICATED)
    if later:
        assert node.run().wanted.exclusive == {2, 3}
    cgroup = node.cgroups[level] + ("/container" if node.runtime == "crun" and "/" in level else "")
    node.overwrite(cgroup, "cpuset.cpus", "2-3")
    for _ in range(2):
        assert node.run().wanted.exclusive == {4, 5}
        assert node.read(cgroup, "cpus") == "2-3"
    node.enforcer.restore()
    assert node.read(cgroup, "cpus") == "2-3"


def test_an_ask_yields_to_the_agent_that_has_pinned_its_container(node):
    pod = node.add_pod("p", container(cpu="2/2"), asks=DEDICATED)
    node.overwrite("p/app", "cpuset.cpus", "6-7")
    done = node.run()
    assert [each.state for each in troubles(done, pod["metadata"]["uid"])] == ["yielded"]
    assert (done.wanted.pins, node.read("p/app", "cpus")) == ({}, "6-7")


def test_a_pin_of_podqos_that_is_overwritten_is_repaired(node):
    node.add_pod("p", container(cpu="2/2"), asks=DEDICATED)
    node.run()
    node.overwrite("p/app", "cpuset.cpus", "6")
    node.run()
    assert node.read("p/app", "cpus") == "2-3"


@pytest.mark.parametrize(
    ("policy", "asks", "expected"),
    [
        ({}, {}, 256 * MI),
        ({}, {"swap": "8Gi"}, 256 * MI),
        ({}, {"swap": "8Mi"}, 8 * MI),
        ({}, {"swap": "none"}, 0),
        ({"mode": "none"}, {}, 0),
        ({"max": "1Gi"}, {"swap": "1Gi"}, GI),
    ],
)
def test_only_a_choice_gives_less_swap_than_a_limited_swap_kubelet(node, policy, asks, expected):
    node.set_policy(defaults={"swap": policy})  # pod-share, which is 128Mi here
    node.add_pod("p", container(memory="1Gi"), container("side", memory="1Gi"), asks=asks)
    node.overwrite("p/app", "memory.swap.max", 256 * MI)
    for _ in range(2):
        done = node.run()
        swap = node_report(done, node.enforcer.cgroups).pods[0].containers[0].settings[0]
        assert (swap.wanted, swap.observed, swap.state) == (expected, expected, "ok")
    assert "SwapOwnership" in done.notes
