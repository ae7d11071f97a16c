"""The plugin's side of the conversation.

It only ever replies. An error reply would stop the container from starting, and an update that the runtime did not
ask for can deadlock containerd.
"""

import re
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import structlog

from webhook.enforcer.cgroups import Knob
from webhook.enforcer.kubelet import ContainerName
from webhook.enforcer.nri.protobuf import Malformed, Message, encode
from webhook.enforcer.nri.replies import Replies, Start, Update, Values
from webhook.enforcer.nri.wire import PLUGIN_CALLS, REQUEST, RESPONSE, RUNTIME_CALLS, Decoder, Frame

REDIAL_SECONDS = 1
HANDSHAKE_SECONDS = 30

_UNIFIED: dict[Knob, str] = {"swap": "memory.swap.max", "low": "memory.low", "min": "memory.min"}
_EVENTS = {6: "StartContainer", 8: "UpdateContainer", 9: "PostUpdateContainer"}  # by their number in NRI
# How a container asks the hooks of NVIDIA, AMD, Habana and Ascend for devices: in its environment, or with a mount.
_ASKS_FOR_DEVICES = re.compile(rb"_VISIBLE_DEVICES=|DOCKER_RESOURCE_|nvidia-container-devices")
_ALIVE = (1, 2, 3)  # created, paused, running
_UNIMPLEMENTED = encode(1, encode(1, 12))  # newer runtimes fall back on exactly this status
_INDEX = "99"  # last, so that other plugins have had their say
_REGISTRATION = b"".join(
    (
        encode(1, "nri.pkg.api.v1alpha1.Runtime"),
        encode(2, "RegisterPlugin"),
        encode(3, encode(1, "podqos") + encode(2, _INDEX)),
    )
)

_log = structlog.get_logger()


class Plugin:
    def __init__(self, path: Path, replies: Replies, on_change: Callable[[], None] = lambda: None) -> None:
        self.synchronized = False
        self.may_answer = True  # until a dial fails, so that a restore does not seem done during a redial
        self._path = path
        self._replies = replies
        self._on_change = on_change
        self._socket: socket.socket | None = None
        self._alive: dict[str, bool] = {}  # by container id: whether a hook may have given it devices
        self._thread = threading.Thread(target=self._run, name="nri", daemon=True)

    def start(self) -> None:
        if not self._thread.is_alive():
            self._thread.start()

    def resynchronize(self) -> None:
        """Connecting anew is the only safe way to be asked for updates."""
        if self.synchronized and (connection := self._socket):
            self.synchronized = False
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _run(self) -> None:
        logged = ""
        while True:
            try:
                self.converse()
                logged = ""
            except Exception as error:  # whatever it was, the next dial starts afresh
                if self.may_answer:
                    self.may_answer = False
                    self._on_change()
                if str(error) != logged and not isinstance(error, FileNotFoundError):  # many nodes have no socket
                    logged = str(error)
                    _log.warning("NRI is not in use; the loop acts alone", socket=str(self._path), cause=logged)
            time.sleep(REDIAL_SECONDS)

    def converse(self, *, once: bool = False) -> None:
        """Until the runtime hangs up or, with `once`, has had its Synchronize answered."""
        decoder, self._alive = Decoder(), {}
        try:
            with socket.socket(socket.AF_UNIX) as self._socket:
                self._socket.settimeout(HANDSHAKE_SECONDS)
                self._socket.connect(str(self._path))
                self._socket.sendall(Frame(PLUGIN_CALLS, 1, REQUEST, _REGISTRATION).encode())
                while data := self._socket.recv(1 << 16):
                    for frame in decoder.feed(data):
                        self._handle(self._socket, frame)
                    if self.synchronized and once:
                        time.sleep(1)  # a runtime that sees the hang-up first drops the reply
                        return
        finally:
            if self.synchronized:  # not for each failed dial, or a node without NRI would never be idle
                self.synchronized = False
                self._on_change()

    def _handle(self, connection: socket.socket, frame: Frame) -> None:
        message = Message(frame.body)
        if frame.connection == PLUGIN_CALLS and (status := message.child(1)).number(1):
            raise ConnectionRefusedError(f"the runtime refused the plugin: {status.text(2)[:200]}")
        if (frame.connection, frame.type) != (RUNTIME_CALLS, REQUEST):
            return
        method, request = message.text(2), message.child(3)
        try:
            payload = self._answer(method, request)
        except Malformed:
            raise
        except Exception:
            _log.exception("an NRI call is answered without a plan", method=method)
            self._replies.abandon()
            payload = b""
            if method == "UpdateContainer" and (values := self._replies.in_force(key := request.child(2).text(1))):
                payload = _update(key, values)
        body = _UNIMPLEMENTED if payload is None else encode(2, payload)
        connection.sendall(Frame(RUNTIME_CALLS, frame.stream, RESPONSE, body).encode())
        self._replies.delivered()
        if method == "Synchronize" and not request.number(3):
            connection.settimeout(None)
            self.synchronized = self.may_answer = True
            _log.info("NRI is in use")
        self._on_change()

    def _answer(self, method: str, request: Message) -> bytes | None:
        match method:
            case "Configure":
                return encode(2, sum(1 << (event - 1) for event in _EVENTS))
            case "Synchronize":
                alive = (each for each in request.children(2) if each.number(4) in _ALIVE)
                self._alive |= {each.text(1): _may_have_hook_devices(each) for each in alive}
                if request.number(3):  # more parts follow
                    return encode(2, 1)
                return b"".join(_update(*each) for each in self._replies.synchronize(self._alive).items())
            case "StartContainer" | "PostUpdateContainer":
                return self._hear(method, request.child(1), request.child(2))
            case "StateChange":  # how those come before NRI 0.12
                return self._hear(_EVENTS.get(request.number(1)), request.child(2), request.child(3))
            case "UpdateContainer":
                asked = _asked(request.child(2), request.child(3))
                values = self._replies.update(asked)
                return _update(asked.id, values) if values else b""
            case "StopContainer" | "Shutdown":
                return b""
        return None

    def _hear(self, event: str | None, pod: Message, container: Message) -> bytes:
        """Act on an event, which takes an empty reply."""
        if event == "StartContainer":
            self._replies.start(_start(pod, container))
        elif event == "PostUpdateContainer":
            self._replies.updated(container.text(1))
        return b""


def _start(pod: Message, container: Message) -> Start:
    return Start(container.text(1), pod.text(3), ContainerName(pod.text(2), pod.text(4), container.text(3)))


def _may_have_hook_devices(container: Message) -> bool:
    """Say whether a container has OCI hooks, or asks for devices from a wrapper of runc that adds one."""
    environment_and_mounts = (*container.blobs(8), *container.blobs(9))
    return bool(container.blob(10)) or any(map(_ASKS_FOR_DEVICES.search, environment_and_mounts))


def _asked(container: Message, resources: Message) -> Update:
    shares, limit = resources.child(2).child(1).number(1), resources.child(1).child(1).number(1)
    return Update(container.text(1), resize=shares > 0, memory_limit=limit or None, shown=bool(resources.blob(6)))


def _resources(values: Values) -> bytes:
    cpus = encode(2, encode(6, values["cpus"])) if "cpus" in values else b""
    entries = (encode(1, file) + encode(2, values[knob]) for knob, file in _UNIFIED.items() if knob in values)
    return cpus + b"".join(encode(6, entry) for entry in entries)


def _update(container_id: str, values: Values) -> bytes:
    """Marked so that its failure fails nothing else."""
    return encode(1, encode(1, container_id) + encode(2, encode(1, _resources(values))) + encode(3, 1))
