"""An upgrade from 0.2.0, whose journal has one container that the loop set over D-Bus, and one that NRI set."""

import json

import pytest

from lab.fake_node import GI, put
from tests.enforcer.nri.runtime import FILES, MEMORY, add
from tests.released import RELEASE
from webhook.enforcer.systemd import unit_of

PINS = {"loop": "2-3", "nri": "4-5"}


@pytest.fixture
def original(node, runtime):
    """Puts the node as that release left it, and gives the snapshot from before."""
    for name in PINS:
        add(node, name, pinned=True, started=True)
    put(node.paths.lru_switch, "0x0007\n")
    before, journal = node.snapshot(), (RELEASE / "journal.json").read_text()
    put(node.enforcer.journal.path, journal)
    for cgroup, entries in json.loads(journal)["values"].items():
        for knob, entry in entries.items():
            node.overwrite(cgroup, FILES[knob], entry["ours"][-1])
    runtime.stop()
    node.restart()
    node.run()
    runtime.launch()
    assert runtime.connect(*PINS) == {}
    return before


def test_it_moves_no_cpu_and_takes_memory_min_back_without_a_call_on_a_container(node, runtime, original):
    assert [write for write in node.writes if write[1] == "cpus"] == []
    assert {name: runtime.held(name) for name in PINS} == {name: MEMORY | {"cpus": PINS[name]} for name in PINS}
    assert {file.read_text() for file in node.memory.rglob("memory.min")} == {"0"}
    assert node.systemd.units["kubepods.slice"] == {"low": str(2 * GI), "min": "0"}
    assert node.systemd.units["system.slice"] == {"min": "0"}
    assert not [unit for unit in node.systemd.units if unit.startswith("cri-")]


@pytest.mark.parametrize("name", PINS)
def test_memory_min_that_a_reload_brings_back_is_taken_back_again(node, runtime, original, name):
    node.restart()
    node.overwrite(f"{name}/app", "memory.min", GI)
    assert (node.cgroups[f"{name}/app"], "min") in node.run().released
    assert runtime.held(name) == MEMORY | {"cpus": PINS[name]}


def test_a_resize_keeps_the_pin_and_drops_memory_min(runtime, original):
    assert runtime.update("nri") == {"swap": MEMORY["swap"], "min": "0", "cpus": "4-5"}


def test_a_restore_leaves_nothing_in_systemd_or_the_runtime(node, runtime, original):
    node.set_policy(enforcement="restore")
    node.run()
    assert node.systemd.units[unit_of(node.cgroups["loop/app"])] == {"swap": "0", "min": "0", "cpus": ""}
    assert unit_of(node.cgroups["nri/app"]) not in node.systemd.units
    assert runtime.connect(*PINS) == {"nri": {"swap": "0", "min": "0", "cpus": node.online}}
    node.run()
    assert (node.snapshot(), node.enforcer.journal.path.exists()) == (original, False)
