"""Server CPU time a review, over TLS with keep-alive."""

import base64
import json
import socket
import ssl
from collections import defaultdict
from contextlib import ExitStack
from http.client import HTTPResponse
from typing import NamedTuple

import jsonpatch

from benchmarks.admission.reviews import Template
from benchmarks.process import cpu_seconds
from lab.webhook import eventually
from webhook.core.asks import DECISION, QOS_CLASS

_BATCH = {"minimal": 300, "typical": 200, "large": 25}
_HEAD = b"%b HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"


class Server(NamedTuple):
    name: str
    pid: int
    port: int


def measure_cpu(
    servers: list[Server], tls: ssl.SSLContext, templates: dict[str, Template], rounds: int
) -> dict[tuple[str, str], list[float]]:
    """Each round's seconds a review, by server and size."""
    seconds = defaultdict(list)
    with ExitStack() as stack:
        connections = {
            server: stack.enter_context(eventually(lambda port=server.port: connect(port, tls), 60))
            for server in servers
        }
        for turn in range(1 + rounds):
            for size, template in templates.items():
                bodies = [template.fresh() for _ in range(_BATCH[size])]
                for server in servers[:: 1 if turn % 2 else -1]:
                    before = cpu_seconds(server.pid)
                    replies = [call(connections[server], b"POST /mutate", body) for body in bodies]
                    spent = cpu_seconds(server.pid) - before
                    _verify(server, template, replies)
                    if turn:  # the first round warms up
                        seconds[server.name, size].append(spent / len(bodies))
    return seconds


def connect(port: int, tls: ssl.SSLContext) -> ssl.SSLSocket | None:
    try:
        connection = socket.create_connection(("127.0.0.1", port), timeout=30)
    except ConnectionRefusedError:
        return None
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return tls.wrap_socket(connection, server_hostname="127.0.0.1")


def call(connection: ssl.SSLSocket, target: bytes, body: bytes) -> bytes:
    connection.sendall(_HEAD % (target, len(body)) + body)  # Go's client, too, sends no packet of headers alone
    with HTTPResponse(connection) as response:
        response.begin()
        reply = response.read()
    assert response.status == 200, (response.status, reply)
    return reply


def _verify(server: Server, template: Template, replies: list[bytes]) -> None:
    # Without the spec, an operation outside the annotations fails to apply.
    pod = {"metadata": {k: v for k, v in template.request["object"]["metadata"].items() if k == "annotations"}}
    decisions = set()
    for reply in replies:
        response = json.loads(reply)["response"]
        assert response["allowed"] and response["uid"] == template.request["uid"], reply
        assert not response.get("warnings"), reply
        annotations = jsonpatch.apply_patch(pod, base64.b64decode(response["patch"]).decode())["metadata"][
            "annotations"
        ]
        containers = json.loads(annotations[DECISION])["containers"]
        assert annotations[QOS_CLASS] == "Burstable" and len(containers) == template.containers, annotations
        if server.name == "podqos":
            assert all("swapRangeBytes" in container for container in containers), f"no Nodes used: {annotations}"
        decisions.add(annotations[DECISION])
    assert len(decisions) == len(replies), f"{server.name} gave two different pods one decision"
