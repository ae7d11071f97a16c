"""Without NRI, the kubelet's files show that a resize is under way."""

import pytest

from lab.fake_node import GI, MI, container
from lab.webhook import eventually
from webhook.enforcer import pauses


@pytest.fixture
def resizing(node):
    pod = node.add_pod("p", container(cpu="1", memory="1Gi/2Gi"))
    for file in ("allocated_pods_state", "actuated_pods_state"):
        node.admit("p", file)
    node.run()
    node.overwrite("p/app", "memory.swap.current", MI)
    node.overwrite("p/app", "memory.stat", f"anon {2 * GI}")
    node.run()
    assert not frozen(node)
    pod["spec"]["containers"] = [container(cpu="2", memory="1Gi/2Gi")]
    node.admit("p")
    return node


def frozen(node):
    return node.enforcer.cgroups.is_frozen(node.cgroups["p/app"])


def test_it_is_paused_until_the_resize_is_applied_and_its_swap_is_back(resizing):
    resizing.run()
    assert frozen(resizing)
    resizing.overwrite("p/app", "memory.swap.max", 0)
    resizing.admit("p", "actuated_pods_state")
    resizing.run()
    assert (frozen(resizing), resizing.read("p/app", "swap")) == (False, str(256 * MI))


def test_the_same_amounts_spelt_differently_are_no_resize(resizing):
    [app] = resizing.pods["p"]["spec"]["containers"]
    resizing.admit("p", "actuated_pods_state")
    app["resources"] = {"requests": {"cpu": "2000m", "memory": str(GI)}, "limits": {"cpu": "0", "memory": "2048Mi"}}
    resizing.admit("p")
    resizing.run()
    assert not frozen(resizing)


def test_one_that_fits_without_its_swap_is_not_paused(resizing):
    resizing.overwrite("p/app", "memory.stat", f"anon {GI}")
    resizing.run()
    assert not frozen(resizing)


def test_one_that_someone_else_has_frozen_stays_so(resizing):
    resizing.overwrite("p/app", "cgroup.freeze", 1)
    resizing.run()
    resizing.admit("p", "actuated_pods_state")
    resizing.run()
    assert frozen(resizing)


def test_a_resize_that_is_never_applied_costs_one_short_pause(resizing, monkeypatch):
    monkeypatch.setattr(pauses, "LONGEST_SECONDS", 0.05)
    resizing.run()
    eventually(lambda: not resizing.enforcer.journal.record.paused)
    resizing.run()
    assert not frozen(resizing)


@pytest.mark.parametrize("then", ["admitted", "observe", "--restore"])
def test_a_pause_does_not_outlast_a_crash(resizing, then):
    resizing.run()
    for timer in resizing.enforcer.pauses._timers.values():
        timer.cancel()
    resizing.restart()
    resizing.admit("p", "actuated_pods_state")
    if then == "--restore":
        resizing.enforcer.restore()
    else:
        resizing.set_policy(enforcement=then)
        resizing.run()
    assert not frozen(resizing)
