"""An update of a running container leaves it with the values that it is due."""

import pytest

from lab.fake_node import GI, MI
from tests.enforcer.nri.runtime import SWAP, add, originals
from webhook.enforcer.nri.protobuf import encode


def test_an_update_carries_swap_and_keeps_what_is_in_use(node, runtime):
    pod = add(node, "p", pinned=True)
    runtime.start("p")
    node.run()
    assert runtime.update("p") == SWAP
    pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = "512Mi"
    node.admit("p")
    node.overwrite("p/app", "memory.swap.current", 200 * MI)
    assert runtime.update("p") == {"swap": str(200 * MI)}
    node.overwrite("p/app", "memory.swap.current", 0)
    assert runtime.update("p") == {"swap": str(128 * MI)}
    node.run()
    assert originals(node, "p") == {"swap": "0", "low": "0", "cpus": ""}


def test_the_runtime_is_not_given_the_swap_that_it_has_anyway(node, runtime):
    node.set_policy(defaults={"swap": {"mode": "none"}})
    add(node, "p")
    runtime.start("p")
    assert runtime.update("p") == {} and not node.enforcer.journal.record.stored


def test_a_value_first_set_by_an_update_is_ours(node, runtime):
    node.set_policy(defaults={"swap": {"mode": "unmanaged"}})
    add(node, "p")
    assert "swap" not in runtime.start("p")
    node.run()
    node.set_policy()
    assert runtime.update("p") == SWAP
    node.run()
    assert originals(node, "p") == {"swap": "0", "low": "0"}


@pytest.mark.parametrize("updated_before", [False, True])
def test_an_update_that_cannot_be_planned_keeps_what_is_in_force(node, runtime, updated_before):
    add(node, "p")
    runtime.start("p")
    if updated_before:
        runtime.update("p")
    node.run()
    with node.enforcer.lock:
        assert runtime.update("p") == SWAP


@pytest.mark.parametrize(
    ("files", "update", "answered"),
    [
        pytest.param({"min": 2 * GI}, {"shown": {"min": str(GI)}}, True, id="the runtime keeps the kubelet's values"),
        pytest.param({"min": 2 * GI}, {"shares": 0, "limit": 0}, True, id="only CPUs change"),
        pytest.param({"min": GI, "high": GI + MI}, {}, True, id="memory is not resized"),
        pytest.param({"low": GI}, {"limit": 3 * GI}, True, id="a new limit, with no throttling"),
        pytest.param({"min": 2 * GI}, {}, False, id="a new reservation would be lost"),
        pytest.param({"min": GI, "high": GI + MI}, {"limit": 3 * GI}, False, id="a new memory.high would be lost"),
        pytest.param({"high": GI + MI}, {"limit": 3 * GI}, False, id="the same, with podqos's reservation"),
    ],
)
def test_beside_memory_qos_swap_is_kept_unless_that_costs_the_kubelets_new_values(
    node, runtime, files, update, answered
):
    add(node, "p", started=True)
    for file, value in files.items():
        node.overwrite("p/app", f"memory.{file}", value)
    node.run()
    assert runtime.update("p", **update) == (SWAP if answered else {})


@pytest.mark.parametrize("method", ["StateChange", "PostUpdateContainer"])
def test_a_container_that_lives_on_its_swap_is_paused_until_that_is_back(node, runtime, method):
    add(node, "p")
    runtime.start("p")
    node.overwrite("p/app", "memory.swap.current", MI)
    node.overwrite("p/app", "memory.stat", f"anon {2 * GI}")
    runtime.update("p")
    assert node.enforcer.cgroups.is_frozen(node.cgroups["p/app"])
    runtime.apply("p", {"swap": "0"})
    runtime.call(method, encode(1, 9) + runtime.describe("p", 2) if method == "StateChange" else runtime.describe("p"))
    assert (node.enforcer.cgroups.is_frozen(node.cgroups["p/app"]), node.read("p/app", "swap")) == (False, SWAP["swap"])
