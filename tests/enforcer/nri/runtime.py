"""A container runtime's side of NRI, on a fake node."""

import hashlib
import socket
import struct
import threading
from contextlib import suppress

from lab.fake_node import GI, MI, Killed, container
from webhook.enforcer.journal import parse_journal
from webhook.enforcer.nri import plugin, replies
from webhook.enforcer.nri.protobuf import Message, encode

FILES = {"swap": "memory.swap.max", "low": "memory.low", "min": "memory.min", "cpus": "cpuset.cpus"}
PINNED = {"exclusive-cpus": "dedicated"}
SWAP = {"swap": str(256 * MI)}
MEMORY = SWAP | {"low": str(GI)}


def container_id(pod):
    return hashlib.sha256(f"{pod}/app".encode()).hexdigest()


def resources_of(values):
    unified = (encode(1, FILES[knob]) + encode(2, text) for knob, text in values.items() if knob != "cpus")
    return encode(2, encode(6, values.get("cpus", ""))) + b"".join(encode(6, entry) for entry in unified)


def values_of(resources):
    knobs = {file: knob for knob, file in FILES.items()}
    values = {knobs[entry.text(1)]: entry.text(2) for entry in resources.children(6)}
    return values | ({"cpus": cpus} if (cpus := resources.child(2).text(6)) else {})


class Runtime:
    """Fails any test in which the plugin replies with an error, or says anything that it was not asked for."""

    def __init__(self, node, path):
        self.node, self.path, self.stream, self.connection = node, path, 1, None
        self.inputs = node.inputs
        self.more = b""  # fields for each container's message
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

    def describe(self, pod, first_field=1):
        sandbox = encode(2, pod) + encode(3, self.node.pods[pod]["metadata"]["uid"]) + encode(4, "team")
        app = encode(1, container_id(pod)) + encode(3, "app") + encode(4, 3) + encode(8, "PATH=/bin") + self.more
        return encode(first_field, sandbox) + encode(first_field + 1, app)

    def apply(self, pod, values):
        scope = self.node.cgroups[f"{pod}/app"]
        for cgroup in (scope, f"{scope}/container") if self.node.runtime == "crun" else (scope,):
            for knob, value in values.items():
                self.node.overwrite(cgroup, FILES[knob], value)

    def held(self, pod):
        """What the container's files hold, where that is something."""
        files = {knob: self.node.file(self.node.cgroups[f"{pod}/app"], name) for knob, name in FILES.items()}
        values = {knob: file.read_text() for knob, file in files.items() if file.exists()}
        return {knob: value for knob, value in values.items() if value not in ("", "0", self.node.online)}

    def start(self, pod, given=None, method="StateChange"):
        """Return what the container's first instruction finds. The kubelet names it only afterwards."""
        self.node.create(pod, "app")
        self.apply(pod, given or {})
        request = encode(1, 6) + self.describe(pod, 2) if method == "StateChange" else self.describe(pod)
        assert self.call(method, request).blob(1) == b""
        self.node.report(pod, "app")
        return self.held(pod)

    def updates(self, reply):
        pods = {container_id(pod): pod for pod in self.node.pods}
        assert all(each.number(3) for each in reply.children(1))
        found = {pods[each.text(1)]: values_of(each.child(2).child(1)) for each in reply.children(1)}
        for pod, values in found.items():
            self.apply(pod, values)
        return found

    def update(self, pod, *, shares=102, limit=2 * GI, shown=None):
        """A resize. The CPU manager's updates have neither shares nor a limit."""
        sizes = encode(1, encode(1, encode(1, limit))) + encode(2, encode(1, encode(1, shares)))
        request = self.describe(pod) + encode(3, resources_of(shown or {}) + sizes)
        return self.updates(self.call("UpdateContainer", request)).get(pod, {})

    def synchronize(self, *pods):
        return self.updates(self.call("Synchronize", b"".join(map(self.describe, pods))))


def add(node, name, *, pinned=False, started=False):
    asks, waiting = PINNED if pinned else {}, () if started else ("app",)
    return node.add_pod(name, container(memory="1Gi/2Gi", cpu="2/2" if pinned else "100m"), asks=asks, waiting=waiting)


def originals(node, pod):
    entries = parse_journal(node.enforcer.journal.path.read_bytes()).values[node.cgroups[f"{pod}/app"]]
    return {knob: entry.original for knob, entry in entries.items()}
