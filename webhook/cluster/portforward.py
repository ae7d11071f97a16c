"""HTTP to a pod's loopback port, through the API server's port-forward.

The upgrade goes through `Client`, so credentials, TLS, proxies and errors are those of any other request.
"""

import base64
import http.client
import io
import os
import socket
import time
from typing import Any, cast

from websocket import ABNF, WebSocketException, frame_buffer

from webhook.cluster.client import Client
from webhook.cluster.errors import ClusterError

MAX_BYTES = 32 << 20  # a node's report is well under 1 MiB
_DATA, _ERROR = 0, 1


class _Tunnel(io.RawIOBase):
    """Each message starts with its channel's number, and each channel with two bytes that name the port."""

    def __init__(self, sock: socket.socket, deadline: float) -> None:
        self._sock = sock
        self._deadline = deadline
        self._frames = frame_buffer(self._receive, skip_utf8_validation=True)
        self._channels = {_DATA: bytearray(), _ERROR: bytearray()}
        self._channel = _DATA
        self._position = 2
        self._received = 0

    def send(self, data: bytes, opcode: int = ABNF.OPCODE_BINARY) -> None:
        self._sock.sendall(ABNF.create_frame(data, opcode).format())

    def makefile(self, mode: str) -> io.BufferedReader:
        """All that `http.client` asks of a socket."""
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while len(self._channels[_DATA]) <= self._position:
            self._next_frame()
        chunk = self._channels[_DATA][self._position : self._position + len(buffer)]
        buffer[: len(chunk)] = chunk
        self._position += len(chunk)
        return len(chunk)

    def _next_frame(self) -> None:
        frame = self._frames.recv_frame()
        data = cast(bytes, frame.data)
        if frame.opcode == ABNF.OPCODE_CLOSE:
            raise EOFError
        if frame.opcode == ABNF.OPCODE_PING:
            self.send(data, ABNF.OPCODE_PONG)
        elif frame.opcode == ABNF.OPCODE_BINARY and data:
            self._channel = data[0]
            self._channels.setdefault(self._channel, bytearray()).extend(data[1:])
        elif frame.opcode == ABNF.OPCODE_CONT:
            self._channels[self._channel] += data
        if message := self._channels[_ERROR][2:]:
            raise ClusterError(message[:500].decode(errors="replace"))

    def _receive(self, size: int) -> bytes:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._sock.settimeout(left)
        if not (data := self._sock.recv(min(size, 1 << 16))):
            raise EOFError
        self._received += len(data)
        if self._received > MAX_BYTES:
            raise ClusterError(f"the answer is over {MAX_BYTES >> 20} MiB")
        return data


def get_from_pod(client: Client, pod_path: str, port: int, path: str, timeout: float) -> bytes:
    """The body of a 200 answer that states its length."""
    deadline = time.monotonic() + timeout
    headers = {
        "Accept": "*/*",  # the kubelet refuses a request for JSON
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
        "Sec-WebSocket-Protocol": "v4.channel.k8s.io",
    }
    with client.upgrade(f"{pod_path}/portforward?ports={port}", headers, timeout) as sock:
        tunnel = _Tunnel(sock, deadline)
        try:
            tunnel.send(bytes([_DATA]) + f"GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
            answer = http.client.HTTPResponse(cast(socket.socket, tunnel))
            answer.begin()
            body = answer.read(MAX_BYTES)
        except TimeoutError:
            raise ClusterError(f"timed out after {timeout:g} s") from None
        except EOFError:
            raise ClusterError(f"the port-forward to {port} closed before the whole answer came") from None
        except (http.client.HTTPException, WebSocketException) as error:
            raise ClusterError(f"cannot read the answer from port {port}: {type(error).__name__}") from error
    if answer.status != 200:
        raise ClusterError(f"{path} answered {answer.status}: {body[:200].decode(errors='replace')}")
    return body
