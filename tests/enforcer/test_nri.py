import hashlib
import socket
import struct
import tempfile
import threading
from contextlib import nullcontext, suppress
from pathlib import Path

import msgspec
import pytest

from lab.fake_node import GI, MI, FakeNode, Killed, container, put
from webhook.core.cpuset import parse_cpus
from webhook.enforcer.journal import parse_journal
from webhook.enforcer.nri import plugin, replies
from webhook.enforcer.nri.protobuf import Message, encode

FILES = {"swap": "memory.swap.max", "low": "memory.low", "min": "memory.min", "cpus": "cpuset.cpus"}
PINNED = {"exclusive-cpus": "dedicated"}
MEMORY = {"swap": str(256 * MI), "low": str(GI)}


def container_id(pod):
    return hashlib.sha256(f"{pod}/app".encode()).hexdigest()


def values_of(resources):
    knobs = {file: knob for knob, file in FILES.items()}
    values = {knobs[entry.text(1)]: entry.text(2) for entry in resources.children(6)}
    return values | ({"cpus": cpus} if (cpus := resources.child(2).text(6)) else {})


class Runtime:
    """Fails any test in which the plugin replies with an error, or says anything that it was not asked for."""

    def __init__(self, node, path):
        self.node, self.path, self.stream, self.connection = node, path, 1, None
        self.inputs = node.inputs
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.settimeout(20)
        self.listener.bind(str(path))
        self.listener.listen()
        self.launch()

    def launch(self):
        self.plugin = plugin.Plugin(self.path, replies.Replies(self.node.enforcer, lambda: self.inputs()))

        def run():
            with suppress(Killed):
                self.plugin._run()

        self.thread = threading.Thread(target=run, daemon=True)
        self.thread.start()

    def stop(self):
        def kill():
            raise Killed

        self.plugin.converse = kill
        self.connection.shutdown(socket.SHUT_WR)
        unasked = self.reader.read()
        self.hang_up()
        self.thread.join(20)
        assert unasked == b"" and not self.thread.is_alive()

    def hang_up(self):
        self.reader.close()
        self.connection.close()

    def accept(self):
        if self.connection:
            self.hang_up()
        self.connection, _ = self.listener.accept()
        self.connection.settimeout(20)
        self.reader = self.connection.makefile("rb")
        self.registration = self.receive(2, 1, 1)

    def connect(self, *alive):
        self.accept()
        self.send(2, 1, 2, b"")
        self.events = self.call("Configure").number(2)
        return self.synchronize(*alive)

    def send(self, connection, stream, kind, body):
        data = struct.pack(">IIBB", len(body), stream, kind, 0) + body
        self.connection.sendall(struct.pack(">II", connection, len(data)) + data)

    def receive(self, connection, stream, kind):
        assert struct.unpack(">II", self.reader.read(8)) == (connection, 10)
        size, *header = struct.unpack(">IIBB", self.reader.read(10))
        assert header == [stream, kind, 0]
        assert not size or struct.unpack(">II", self.reader.read(8)) == (connection, size)
        return Message(self.reader.read(size))

    def ask(self, method, payload=b""):
        self.stream += 2
        self.send(1, self.stream, 1, encode(1, "nri.pkg.api.v1alpha1.Plugin") + encode(2, method) + encode(3, payload))
        return self.receive(1, self.stream, 2)

    def call(self, method, payload=b""):
        response = self.ask(method, payload)
        assert response.blob(1) == b""
        # The plugin is serial, so this waits for what it does after a reply.
        assert self.ask("StateChange").blob(1) == b""
        return response.child(2)

    def describe(self, pod, given=None):
        sandbox = encode(2, pod) + encode(3, self.node.pods[pod]["metadata"]["uid"]) + encode(4, "team")
        unified = b"".join(encode(6, encode(1, FILES[knob]) + encode(2, text)) for knob, text in (given or {}).items())
        linux = encode(11, encode(3, unified))
        return encode(1, sandbox) + encode(2, encode(1, container_id(pod)) + encode(3, "app") + encode(4, 3) + linux)

    def apply(self, pod, values):
        for knob, value in values.items():
            self.node.overwrite(f"{pod}/app", FILES[knob], value)

    def create(self, pod, given=None):
        reply = self.call("CreateContainer", self.describe(pod, given))
        assert not list(reply.children(2))
        return values_of(reply.child(1).child(6).child(2))

    def start(self, pod, values):
        self.node.start(pod, "app")
        self.apply(pod, values)
        return values

    def run(self, pod):
        return self.start(pod, self.create(pod))

    def updates(self, reply):
        pods = {container_id(pod): pod for pod in self.node.pods}
        assert all(each.number(3) for each in reply.children(1))
        found = {pods[each.text(1)]: values_of(each.child(2).child(1)) for each in reply.children(1)}
        for pod, values in found.items():
            self.apply(pod, values)
        return found

    def update(self, pod):
        return self.updates(self.call("UpdateContainer", self.describe(pod))).get(pod, {})

    def synchronize(self, *pods):
        return self.updates(self.call("Synchronize", b"".join(map(self.describe, pods))))


@pytest.fixture
def node(request, tmp_path):
    node = FakeNode(tmp_path, **getattr(request, "param", {}))
    node.run()
    return node


@pytest.fixture
def runtime(node, monkeypatch):
    monkeypatch.setattr(plugin, "REDIAL_SECONDS", 0.01)
    monkeypatch.setattr(replies, "LOCK_SECONDS", 0.05)
    with tempfile.TemporaryDirectory() as folder:  # tmp_path can be too long for a socket
        runtime = Runtime(node, Path(folder, "nri.sock"))
        with runtime.listener:
            runtime.connect()
            yield runtime
            runtime.stop()


def add(node, name, *, pinned=False, started=False):
    asks, waiting = PINNED if pinned else {}, () if started else ("app",)
    return node.add_pod(name, container(memory="1Gi/2Gi", cpu="2/2" if pinned else "100m"), asks=asks, waiting=waiting)


def originals(node, pod):
    entries = parse_journal(node.enforcer.journal.path.read_bytes()).values[node.cgroups[f"{pod}/app"]]
    return {knob: entry.original for knob, entry in entries.items()}


def test_the_handshake(runtime):
    request = runtime.registration
    assert (request.text(1), request.text(2)) == ("nri.pkg.api.v1alpha1.Runtime", "RegisterPlugin")
    assert (request.child(3).text(1), request.child(3).text(2)) == ("podqos", "90")
    assert runtime.events == 0x88 and runtime.plugin.synchronized


def test_synchronize_in_parts(node, runtime):
    add(node, "a", started=True)
    add(node, "b", started=True)
    runtime.accept()
    part = runtime.call("Synchronize", runtime.describe("a") + encode(3, 1))
    assert part.number(2) == 1 and not list(part.children(1)) and not runtime.plugin.synchronized
    assert runtime.synchronize("b") == {"a": MEMORY, "b": MEMORY}
    node.run()
    assert originals(node, "a") == {"swap": "0", "low": "0"}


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
            assert (runtime.create("new"), runtime.synchronize("old")) == ({}, {})
            assert runtime.ask("UpdateContainer", runtime.describe("old")).blob(1) == b""
    assert runtime.create("new") == MEMORY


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
    add(node, "p")
    runtime.start("p", runtime.create("p", {"swap": str(MI)}))
    node.run()
    assert originals(node, "p")["swap"] == str(MI)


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


@pytest.mark.parametrize("node", [{"version": 1}], indirect=True)
def test_v1_gets_only_cpus(node, runtime):
    add(node, "p", pinned=True)
    assert runtime.run("p") == {"cpus": "2-3"}
    node.run()
    assert runtime.update("p") == {"cpus": "2-3"} and node.read("p/app", "soft") == str(GI)


@pytest.mark.parametrize("shown", [False, True])
def test_the_kubelets_reservation_is_yielded_to(node, runtime, shown):
    if not shown:
        put(node.paths.kubelet / "config.yaml", "memoryReservationPolicy: TieredReservation")
    add(node, "p")
    theirs = {"low": str(MI)}
    values = runtime.create("p", theirs if shown else None)
    assert values == {"swap": MEMORY["swap"]}
    runtime.start("p", values | theirs)
    node.run()
    assert "low" not in runtime.update("p") and node.read("p/app", "low") == str(MI)


def test_it_redials_a_runtime_that_restarts_or_refuses_it(node, runtime):
    runtime.accept()
    runtime.send(2, 1, 2, encode(1, encode(1, 2) + encode(2, "no")))
    assert runtime.reader.read() == b""
    add(node, "missed", started=True)
    assert runtime.connect("missed") == {"missed": MEMORY} and runtime.plugin.may_answer


@pytest.mark.parametrize(
    "damage",
    [
        lambda runtime: runtime.connection.sendall(struct.pack(">II", 1, 5 << 20)),
        lambda runtime: runtime.connection.sendall(struct.pack(">II", 9, 0)),
        lambda runtime: runtime.connection.sendall(struct.pack(">IIIIBB", 1, 10, 5 << 20, 1, 1, 0)),
        lambda runtime: runtime.send(1, 99, 1, b"\xff"),
        lambda runtime: runtime.send(1, 99, 1, encode(2, "CreateContainer") + encode(3, encode(2, b"\x0a\x7f"))),
    ],
    ids=["large mux frame", "unknown connection", "large ttrpc frame", "bad request", "bad container"],
)
def test_a_bad_frame_closes_the_connection_and_harms_nothing(node, runtime, damage):
    add(node, "p")
    runtime.run("p")
    node.run()
    before = node.snapshot(), node.enforcer.journal.path.read_bytes()
    damage(runtime)
    assert runtime.reader.read() == b""
    assert runtime.connect("p") == {}
    node.run()
    assert (node.snapshot(), node.enforcer.journal.path.read_bytes()) == before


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


def test_a_shared_container_is_widened_only_after_its_pod_is_narrowed(node, runtime):
    add(node, "pinned", pinned=True, started=True)
    node.run()
    add(node, "shared")
    node.overwrite("shared", "cpuset.cpus", node.online)
    runtime.run("shared")
    node.run()
    order = [cgroup for cgroup, knob, _ in node.writes if knob == "cpus"]
    assert order == [node.cgroups["shared"], node.cgroups["shared/app"]]


def test_a_reservation_first_set_by_an_update_is_not_yielded(node, runtime):
    add(node, "p")
    runtime.run("p")
    node.run()
    put(node.paths.sys / "kernel/mm/lru_gen/enabled", "0x0007")
    assert runtime.update("p")["min"] == str(GI)
    assert not node.run().node.foreign_reservations and originals(node, "p")["min"] == "0"
