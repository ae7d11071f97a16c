"""Accepts connections, up to a limit. uvicorn sees none, and so can close none, until its TLS handshake ends."""

import asyncio
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from webhook.admission.connection import Connection

MAX_CONNECTIONS = 500  # each can take 0.5 MB, and an API server keeps 25
HANDSHAKE_SECONDS = 30
# The kernel's buffers count towards a container's limit, and TLS keeps its own at the size of the largest read.
_SOCKET_BYTES = 32 << 10

_log = structlog.get_logger()


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    bound = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::", backlog=2048)
    for buffer in (socket.SO_RCVBUF, socket.SO_SNDBUF):
        bound.setsockopt(socket.SOL_SOCKET, buffer, _SOCKET_BYTES)
    bound.setblocking(False)
    return bound


class Listener:
    """At the limit the connection that has waited longest goes, so that stalled ones cannot keep good ones out."""

    def __init__(
        self, protocol: Callable[[], Connection], tls: Callable[[], ssl.SSLContext], dropped: Callable[[], object]
    ) -> None:
        self._protocol = protocol
        self._tls = tls
        self._dropped = dropped
        self._open: dict[Connection, socket.socket] = {}

    def start(self, bound: socket.socket, tasks: asyncio.TaskGroup) -> None:
        self._accepting = tasks.create_task(self._accept(bound))
        self._accepting.add_done_callback(lambda _: bound.close())

    def close(self) -> None:
        self._accepting.cancel()

    async def wait_closed(self) -> None:
        await asyncio.wait([self._accepting])

    async def _accept(self, bound: socket.socket) -> None:
        async with asyncio.TaskGroup() as connections:
            while True:
                try:
                    client, _ = await asyncio.get_running_loop().sock_accept(bound)
                except OSError as error:
                    _log.warning("cannot accept a connection", error=str(error))
                    await asyncio.sleep(0.1)
                else:
                    self._make_room()
                    self._open[connection := self._protocol()] = client
                    connections.create_task(self._serve(connection, client))

    def check_times(self) -> None:
        now = time.monotonic()
        for connection in self._open:
            if connection.transport and not connection.transport.is_closing():
                connection.check_time(now)

    async def _serve(self, connection: Connection, client: socket.socket) -> None:
        with suppress(Exception):  # uvloop logs any cause but a client that left, stalled or spoke no TLS
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: connection, client, ssl=self._tls(), ssl_handshake_timeout=HANDSHAKE_SECONDS
            )
            await connection.lost.wait()
        self._open.pop(connection, None)  # at once: its TLS buffers go only with it

    def _make_room(self) -> None:
        if len(self._open) >= MAX_CONNECTIONS:
            oldest = min(self._open, key=lambda connection: connection.since)
            with suppress(OSError):
                self._open.pop(oldest).shutdown(socket.SHUT_RDWR)
            self._dropped()
