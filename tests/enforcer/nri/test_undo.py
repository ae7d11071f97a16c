"""The runtime stores what an update is told, so that is journalled, outlasts a restart, and can be taken back."""

import msgspec
import pytest

from lab.fake_node import GI, MI
from tests.enforcer.nri.runtime import MEMORY, SWAP, add, container_id
from webhook.enforcer.journal import parse_journal
from webhook.enforcer.loop import run_restore
from webhook.enforcer.nri.protobuf import encode


def resized(node, runtime, name):
    add(node, name)
    runtime.start(name)
    assert runtime.update(name) == SWAP


def test_connecting_updates_nothing_and_forgets_what_has_ended(node, runtime):
    for name in ("p", "ended"):
        resized(node, runtime, name)
    add(node, "missed", started=True)
    node.set_policy(defaults={"swap": {"mode": "none"}})
    runtime.stop()
    node.restart()
    node.run()
    runtime.launch()
    assert runtime.connect("p", "missed") == {}
    assert list(node.enforcer.journal.record.stored) == [container_id("p")]


def test_a_restore_updates_only_what_the_runtime_holds(node, runtime):
    resized(node, runtime, "p")
    add(node, "plain", pinned=True)
    runtime.start("plain")
    node.set_policy(enforcement="restore")
    node.run()
    assert runtime.held("p") == runtime.held("plain") == {}
    assert runtime.connect("p", "plain") == {"p": {"swap": "0"}}
    node.run()
    assert not node.enforcer.journal.path.exists() and runtime.update("p") == {}


@pytest.mark.parametrize(
    "sign",
    [
        encode(8, "NVIDIA_VISIBLE_DEVICES=all"),
        encode(8, "HABANA_VISIBLE_DEVICES=0"),
        encode(9, encode(1, "/var/run/nvidia-container-devices/0")),
        encode(10, encode(1, encode(1, "/usr/bin/hook"))),
    ],
)
def test_a_restore_sends_no_update_where_a_hook_may_have_given_devices(node, runtime, sign):
    resized(node, runtime, "p")
    runtime.more = sign
    node.set_policy(enforcement="restore")
    node.run()
    assert runtime.connect("p") == {}
    node.run()
    assert runtime.held("p") == {} and not node.enforcer.journal.path.exists()


def test_a_restore_sends_no_update_to_a_container_that_needs_its_swap(node, runtime):
    resized(node, runtime, "p")
    node.overwrite("p/app", "memory.swap.current", MI)
    node.overwrite("p/app", "memory.stat", f"anon {2 * GI}")
    node.set_policy(enforcement="restore")
    node.run()
    assert runtime.connect("p") == {} and runtime.held("p") == SWAP


def test_a_value_that_a_reload_brings_back_is_undone_again(node, runtime):
    resized(node, runtime, "p")
    node.set_policy(defaults={"swap": {"mode": "unmanaged"}})
    assert node.run().released == [(node.cgroups["p/app"], "swap")]
    runtime.apply("p", SWAP)
    node.run()
    assert "swap" not in runtime.held("p")
    assert runtime.update("p") == {"swap": "0"}
    assert node.run().released == []


def test_observe_adds_nothing_and_takes_nothing_away(node, runtime):
    resized(node, runtime, "old")
    node.run()
    node.set_policy(enforcement="observe")
    add(node, "new", pinned=True)
    journal = node.enforcer.journal.path.read_bytes()
    assert (runtime.start("new"), runtime.update("new"), runtime.update("old")) == ({}, {}, SWAP)
    assert runtime.connect("old", "new") == {} and node.enforcer.journal.path.read_bytes() == journal
    assert runtime.held("old") == MEMORY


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
    resized(node, runtime, "p")
    node.run()
    restored, [problem] = run_restore(node.enforcer)
    assert restored == 6 and "would bring them back" in problem
