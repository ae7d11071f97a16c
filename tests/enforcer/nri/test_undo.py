"""The runtime stores what it is told, so that is journalled, outlasts a restart, and can be taken back."""

import msgspec
import pytest

from tests.enforcer.nri.runtime import MEMORY, add, container_id
from webhook.enforcer.journal import parse_journal
from webhook.enforcer.loop import run_restore


def test_a_restart_updates_nothing_and_forgets_what_has_ended(node, runtime):
    for name in ("p", "ended"):
        add(node, name, pinned=True)
        runtime.run(name)
    node.run()
    runtime.stop()
    node.restart()
    node.run()
    runtime.launch()
    assert runtime.connect("p") == {}
    assert list(node.enforcer.journal.record.stored) == [container_id("p")]


@pytest.mark.parametrize("seen", [False, True])
def test_restore_takes_stored_values_back(node, runtime, seen):
    add(node, "p", pinned=True)
    runtime.run("p")
    if seen:
        node.run()
    node.set_policy(enforcement="restore")
    node.run()
    back = {"swap": "0", "low": "0", "cpus": node.online}
    assert {knob: node.read("p/app", knob) for knob in back} == back
    assert node.enforcer.journal.undone_but_stored
    runtime.plugin.resynchronize()
    assert runtime.connect("p") == {"p": back}
    assert not node.enforcer.journal.path.exists() and runtime.update("p") == {}


def test_observe_adds_nothing_and_takes_nothing_away(node, runtime):
    add(node, "old")
    runtime.run("old")
    node.run()
    node.set_policy(enforcement="observe")
    add(node, "new", pinned=True)
    journal = node.enforcer.journal.path.read_bytes()
    assert (runtime.run("new"), runtime.update("new"), runtime.update("old")) == ({}, {}, MEMORY)
    assert runtime.connect("old", "new") == {} and node.enforcer.journal.path.read_bytes() == journal


FROZEN = b"""{"version": 1, "values": {}, "pins": {"u/app": "2-3"}, "admitted": ["u"], "stored": {"c": {
  "uid": "u", "name": {"pod": "p", "namespace": "team", "container": "app"}, "at": 12.5,
  "adopted": ["kubepods/podu/c"],
  "values": {"swap": {"original": "0", "ours": ["4096"]}, "cpus": {"original": "", "ours": ["2-3"]}}}}}"""


def test_a_journal_with_stored_values_stays_readable():
    """Nodes hold journals like this one across upgrades: never edit it."""
    record = parse_journal(FROZEN)
    assert (record.stored["c"].name.container, record.stored["c"].values["swap"].ours) == ("app", ["4096"])
    assert msgspec.json.decode(msgspec.json.encode(record))["stored"] == msgspec.json.decode(FROZEN)["stored"]
    with pytest.raises(ValueError):
        parse_journal(FROZEN.replace(b"4096", b"much"))


def test_a_restore_that_cannot_reach_the_runtime_says_what_is_left(node, runtime):
    add(node, "p")
    runtime.run("p")
    node.run()
    restored, [problem] = run_restore(node.enforcer)
    assert restored == 6 and "would bring them back" in problem
