"""A new container starts with its values, and the loop agrees with them."""

import pytest

from lab.fake_node import GI, MI, container, put
from tests.enforcer.nri.runtime import MEMORY, add, container_id, originals
from webhook.core.cpuset import parse_cpus
from webhook.enforcer.nri import replies


def test_an_unknown_pod_gets_an_empty_reply(node, runtime, monkeypatch):
    monkeypatch.setattr(replies, "POD_SECONDS", 0.05)
    before = node.inputs()
    runtime.inputs = lambda: before
    add(node, "p")
    assert runtime.create("p") == {} and not node.enforcer.journal.record.stored


def test_a_late_pod_is_waited_for(node, runtime, monkeypatch):
    monkeypatch.setattr(replies, "POD_SECONDS", 10)
    stale = [node.inputs()] * 3
    runtime.inputs = lambda: stale.pop() if stale else node.inputs()
    add(node, "p")
    assert runtime.create("p") == MEMORY


@pytest.mark.parametrize("node", [{}, {"driver": "cgroupfs"}, {"runtime": "crio"}], indirect=True)
@pytest.mark.parametrize("between", ["nothing", "a pass", "a restart"])
def test_the_loop_finds_a_created_container_right(node, runtime, between):
    add(node, "p", pinned=True)
    values = runtime.create("p")
    assert values == MEMORY | {"cpus": "2-3"}
    if between == "a restart":
        node.restart()
    if between != "nothing":
        node.run()
        assert node.read("p", "low") == str(GI)
    runtime.start("p", values)
    done, cgroup = node.run(), node.cgroups["p/app"]
    assert {knob: want.value for knob, want in done.wanted.values[cgroup].items()} == values
    assert cgroup not in [written for written, _, _ in node.writes]
    assert originals(node, "p") == {"swap": "0", "low": "0", "cpus": ""}


def test_the_kubelets_swap_is_the_original(node, runtime):
    node.add_pod("p", container(memory="1Gi/2Gi"), asks={"swap": "none"}, waiting=["app"])
    assert runtime.start("p", runtime.create("p", {"swap": str(256 * MI)}))["swap"] == "0"
    node.run()
    assert originals(node, "p")["swap"] == str(256 * MI)


@pytest.mark.parametrize("theirs", [{"swap": "max"}, {"swap": str(MI)}, {"cpus": "4-7"}, {"low": str(MI)}])
def test_a_value_that_another_plugin_has_set_is_left_to_the_loop(node, runtime, theirs):
    """The runtime refuses to create a container if two plugins set the same value."""
    add(node, "p", pinned=True)
    assert runtime.create("p", theirs).keys() == {"swap", "low", "cpus"} - theirs.keys()


def test_another_plugins_cpus_for_a_shared_container_are_left_to_the_loop(node, runtime):
    add(node, "pinned", pinned=True, started=True)
    node.run()
    add(node, "shared")
    node.overwrite("shared", "cpuset.cpus", node.online)
    assert runtime.create("shared", {"cpus": "0-7"}) == MEMORY


def test_no_swap_is_asked_of_a_kernel_that_does_not_account_for_it(node, runtime):
    """runc refuses to create a container if a file that it is to write is missing."""
    add(node, "p")
    node.file(node.cgroups["p"], "memory.swap.max").unlink()
    assert runtime.create("p") == {"low": str(GI)}


@pytest.mark.parametrize("stale", [False, True])
def test_no_cpu_is_pinned_twice(node, runtime, stale):
    add(node, "loop", pinned=True, started=True)
    before = node.inputs()
    add(node, "first", pinned=True)
    first = runtime.create("first")
    node.enforcer.run_pass(before if stale else node.inputs())
    add(node, "second", pinned=True)
    second = runtime.run("second")
    runtime.start("first", first)
    node.run()
    cpus = [node.read(f"{pod}/app", "cpus") for pod in ("first", "second", "loop")]
    assert cpus[:2] == [first["cpus"], second["cpus"]]
    assert sorted(cpu for each in cpus for cpu in parse_cpus(each)) == [2, 3, 4, 5, 6, 7]


def test_a_shared_container_starts_off_pinned_cpus(node, runtime):
    add(node, "pinned", pinned=True, started=True)
    node.run()
    add(node, "shared")
    node.overwrite("shared", "cpuset.cpus", node.online)  # the fake inherits nothing
    assert runtime.create("shared")["cpus"] == "0-1,4-7"
    node.run()
    assert node.read("shared", "cpus") == "0-1,4-7" and "cpus" not in runtime.create("shared")


@pytest.mark.parametrize("node", [{"version": 1}], indirect=True)
def test_v1_gets_only_cpus(node, runtime):
    add(node, "p", pinned=True)
    assert runtime.run("p") == {"cpus": "2-3"}
    node.run()
    assert runtime.update("p") == {"cpus": "2-3"} and node.read("p/app", "soft") == str(GI)


@pytest.mark.parametrize(
    "config", ["memoryReservationPolicy: TieredReservation", "featureGates: {MemoryQoS: true}", ""]
)
def test_the_kubelets_reservation_is_yielded_to(node, runtime, config):
    if config:
        put(node.paths.kubelet / "config.yaml", config)
    add(node, "p")
    theirs = {"low": str(MI)}
    values = runtime.create("p", None if config else theirs)
    assert values == {"swap": MEMORY["swap"]}
    runtime.start("p", values | theirs)
    node.run()
    assert "low" not in runtime.update("p") and node.read("p/app", "low") == str(MI)


def test_a_shared_container_is_widened_only_after_its_pod_is_narrowed(node, runtime):
    add(node, "pinned", pinned=True, started=True)
    node.run()
    add(node, "shared")
    node.overwrite("shared", "cpuset.cpus", node.online)
    runtime.run("shared")
    node.run()
    order = [cgroup for cgroup, knob, _ in node.writes if knob == "cpus"]
    assert order == [node.cgroups["shared"], node.cgroups["shared/app"]]


def test_a_new_attempt_replaces_one_that_never_started(node, runtime):
    add(node, "p")
    runtime.create("p")
    stored = node.enforcer.journal.record.stored
    stored["0" * 64] = stored.pop(container_id("p"))
    runtime.create("p")
    assert list(stored) == [container_id("p")]
