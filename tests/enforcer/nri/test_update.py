"""An update of a running container leaves it with the values that it is due."""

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
