"""An update of a running container leaves it with the values that it is due."""

import pytest

from lab.fake_node import GI, MI, put
from tests.enforcer.nri.runtime import MEMORY, add, originals


def test_an_update_carries_every_value_and_keeps_swap_in_use(node, runtime):
    pod = add(node, "p", pinned=True)
    values = runtime.run("p")
    node.run()
    assert runtime.update("p") == values
    pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = "512Mi"
    node.admit("p")
    node.overwrite("p/app", "memory.swap.current", 200 * MI)
    assert runtime.update("p") == values | {"swap": str(200 * MI), "low": str(512 * MI)}
    node.overwrite("p/app", "memory.swap.current", 0)
    assert runtime.update("p")["swap"] == str(128 * MI)
    node.run()
    assert originals(node, "p") == {"swap": "0", "low": "0", "cpus": ""}


def test_a_value_first_set_by_an_update_is_ours(node, runtime):
    node.set_policy(defaults={"swap": {"mode": "unmanaged"}})
    add(node, "p")
    assert "swap" not in runtime.run("p")
    node.run()
    node.set_policy()
    assert runtime.update("p") == MEMORY
    node.run()
    assert originals(node, "p") == {"swap": "0", "low": "0"}


def test_an_update_that_cannot_be_planned_keeps_what_is_in_force(node, runtime):
    add(node, "p", started=True)
    runtime.synchronize("p")
    node.run()
    with node.enforcer.lock:
        assert runtime.update("p") == MEMORY


def test_a_reservation_first_set_by_an_update_is_not_yielded(node, runtime):
    add(node, "p")
    runtime.run("p")
    node.run()
    put(node.paths.sys / "kernel/mm/lru_gen/enabled", "0x0007")
    assert runtime.update("p")["min"] == str(GI)
    assert not node.run().node.foreign_reservations and originals(node, "p")["min"] == "0"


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
    assert runtime.update("p", **update) == ({"swap": MEMORY["swap"]} if answered else {})
