"""A container's start is held until its files are right, and the runtime is given nothing to keep."""

import pytest

from lab.fake_node import GI, MI, container
from tests.enforcer.nri.runtime import MEMORY, add, originals
from webhook.core.cpuset import parse_cpus
from webhook.enforcer.nri import replies
from webhook.enforcer.systemd import SystemdError


def test_an_unknown_pod_is_left_to_the_loop(node, runtime, monkeypatch):
    monkeypatch.setattr(replies, "POD_SECONDS", 0.05)
    before = node.inputs()
    runtime.inputs = lambda: before
    add(node, "p")
    assert runtime.start("p") == {}
    node.run()
    assert runtime.held("p") == MEMORY


def test_a_late_pod_is_waited_for(node, runtime, monkeypatch):
    monkeypatch.setattr(replies, "POD_SECONDS", 10)
    stale = [node.inputs()] * 3
    runtime.inputs = lambda: stale.pop() if stale else node.inputs()
    add(node, "p")
    assert runtime.start("p") == MEMORY


@pytest.mark.parametrize("node", [{}, {"driver": "cgroupfs"}, {"runtime": "crio"}, {"runtime": "crun"}], indirect=True)
@pytest.mark.parametrize("method", ["StateChange", "StartContainer"])
@pytest.mark.parametrize("restarted", [False, True])
def test_the_loop_finds_a_started_container_right(node, runtime, method, restarted):
    add(node, "p", pinned=True)
    assert runtime.start("p", method=method) == MEMORY | {"cpus": "2-3"}
    assert (node.read(node.root, "low"), node.read("system.slice", "cpus")) == (str(GI), "0-1,4-7")
    assert not node.enforcer.journal.record.stored
    if restarted:
        node.restart()
    node.run()
    assert node.writes == []
    assert originals(node, "p") == {"swap": "0", "low": "0", "cpus": ""}


def test_a_start_does_not_wait_for_systemd_which_the_loop_then_tells(node, runtime):
    node.systemd.failure = AssertionError("a start must make no call")
    add(node, "p")
    assert runtime.start("p") == MEMORY
    node.systemd.failure = SystemdError("down")
    assert node.run().result.writes == 6
    node.systemd.failure = None
    node.run()
    assert node.systemd.units["kubepods.slice"] == {"low": str(GI)}


def test_the_kubelets_swap_is_the_original(node, runtime):
    node.add_pod("p", container(memory="1Gi/2Gi"), asks={"swap": "none"}, waiting=["app"])
    assert "swap" not in runtime.start("p", {"swap": str(256 * MI)})
    assert originals(node, "p")["swap"] == str(256 * MI)


@pytest.mark.parametrize("theirs", [{"cpus": "4-7"}, {"low": str(MI)}, {"swap": str(GI)}])
def test_what_the_kubelet_or_another_plugin_has_set_stays(node, runtime, theirs):
    add(node, "p", pinned=True)
    assert runtime.start("p", theirs) == MEMORY | {"cpus": "2-3"} | theirs


def test_no_cpu_is_pinned_twice(node, runtime):
    add(node, "loop", pinned=True, started=True)
    stale = node.inputs()
    add(node, "first", pinned=True)
    first = runtime.start("first")
    node.enforcer.run_pass(stale)
    add(node, "second", pinned=True)
    second = runtime.start("second")
    node.run()
    cpus = [node.read(f"{pod}/app", "cpus") for pod in ("first", "second", "loop")]
    assert cpus[:2] == [first["cpus"], second["cpus"]]
    assert sorted(cpu for each in cpus for cpu in parse_cpus(each)) == [2, 3, 4, 5, 6, 7]


def test_a_shared_container_starts_off_pinned_cpus(node, runtime):
    add(node, "pinned", pinned=True, started=True)
    node.run()
    add(node, "shared")
    runtime.start("shared")
    assert node.read("shared", "cpus") == "0-1,4-7"


@pytest.mark.parametrize("node", [{"version": 1}], indirect=True)
def test_on_v1_memory_is_in_place_too(node, runtime):
    add(node, "p", pinned=True)
    runtime.start("p")
    assert [node.read("p/app", knob) for knob in ("swap", "soft", "cpus")] == [str(256 * MI), str(GI), "2-3"]
    assert runtime.update("p") == {}
