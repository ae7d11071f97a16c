"""Whatever the runtime says or does, the plugin only replies, and never with an error."""

import struct
from contextlib import nullcontext
from unittest.mock import Mock

import pytest

from lab.fake_node import Killed
from tests.enforcer.nri.runtime import MEMORY, add
from webhook.enforcer.nri import plugin
from webhook.enforcer.nri.protobuf import encode


def test_the_handshake(runtime):
    request = runtime.registration
    assert (request.text(1), request.text(2)) == ("nri.pkg.api.v1alpha1.Runtime", "RegisterPlugin")
    assert (request.child(3).text(1), request.child(3).text(2)) == ("podqos", "99")
    assert runtime.events == 0x1A0 and runtime.plugin.synchronized


def test_synchronize_in_parts(node, runtime):
    for name in "ab":
        add(node, name, started=True)
        runtime.update(name)
    node.set_policy(enforcement="restore")
    node.run()
    runtime.accept()
    part = runtime.call("Synchronize", runtime.describe("a") + encode(3, 1))
    assert part.number(2) == 1 and not list(part.children(1)) and not runtime.plugin.synchronized
    assert runtime.synchronize("b") == {"a": {"swap": "0"}, "b": {"swap": "0"}}


@pytest.mark.parametrize("method", ["RunPodSandbox", "ValidateContainerAdjustment", ""])
def test_an_unknown_method_is_unimplemented(runtime, method):
    assert runtime.ask(method).child(1).number(1) == 12


@pytest.mark.parametrize("fault", ["decision", "journal", "lock"])
def test_a_fault_gives_an_empty_reply(node, runtime, monkeypatch, fault):
    add(node, "new")
    add(node, "old", started=True)
    with monkeypatch.context() as patch:
        if fault == "decision":
            patch.setattr(node.enforcer, "plan", lambda *_: 1 / 0)
        elif fault == "journal":
            patch.setattr(node.enforcer.journal, "path", node.paths.state / "missing/journal.json")
        with node.enforcer.lock if fault == "lock" else nullcontext():
            assert (runtime.start("new"), runtime.synchronize("old")) == ({}, {})
            assert runtime.ask("UpdateContainer", runtime.describe("old")).blob(1) == b""
    assert runtime.start("new") == MEMORY


def test_it_redials_a_runtime_that_restarts_or_refuses_it(node, runtime):
    runtime.accept()
    runtime.send(2, 1, 2, encode(1, encode(1, 2) + encode(2, "no")))
    assert runtime.reader.read() == b""
    runtime.connect()
    add(node, "p")
    assert runtime.start("p") == MEMORY and runtime.plugin.may_answer


@pytest.mark.parametrize(
    "damage",
    [
        lambda runtime: runtime.connection.sendall(struct.pack(">II", 1, 5 << 20)),
        lambda runtime: runtime.connection.sendall(struct.pack(">II", 9, 0)),
        lambda runtime: runtime.connection.sendall(struct.pack(">IIIIBB", 1, 10, 5 << 20, 1, 1, 0)),
        lambda runtime: runtime.send(1, 99, 1, b"\xff"),
        lambda runtime: runtime.send(1, 99, 1, encode(2, "StartContainer") + encode(3, encode(2, b"\x0a\x7f"))),
    ],
    ids=["large mux frame", "unknown connection", "large ttrpc frame", "bad request", "bad container"],
)
def test_a_bad_frame_closes_the_connection_and_harms_nothing(node, runtime, damage):
    add(node, "p")
    runtime.start("p")
    node.run()
    before = node.snapshot(), node.enforcer.journal.path.read_bytes()
    damage(runtime)
    assert runtime.reader.read() == b""
    assert runtime.connect("p") == {}
    node.run()
    assert (node.snapshot(), node.enforcer.journal.path.read_bytes()) == before


def test_a_node_without_nri_wakes_the_loop_once_however_often_it_dials(node, monkeypatch):
    wake, pauses = Mock(), Mock(side_effect=[None, None, Killed])
    monkeypatch.setattr(plugin, "time", Mock(sleep=pauses))
    with pytest.raises(Killed):
        plugin.Plugin(node.paths.nri, Mock(), wake)._run()
    assert (pauses.call_count, wake.call_count) == (3, 1)
