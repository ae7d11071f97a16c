"""ttrpc frames inside NRI's multiplexer, which carries one connection for each direction of call."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from webhook.enforcer.nri.protobuf import Malformed

RUNTIME_CALLS, PLUGIN_CALLS = 1, 2
REQUEST, RESPONSE = 1, 2
MAX_BODY = 4 << 20  # ttrpc's own limit

_MUX = struct.Struct(">II")
_TTRPC = struct.Struct(">IIBB")


class Frame(NamedTuple):
    connection: int
    stream: int
    type: int
    body: bytes

    def encode(self) -> bytes:
        """Header and body go apart: the runtime fails on a mux frame larger than the read that it has ready."""
        parts = (_TTRPC.pack(len(self.body), self.stream, self.type, 0), self.body)
        return b"".join(_MUX.pack(self.connection, len(part)) + part for part in parts if part)


class Decoder:
    def __init__(self) -> None:
        self._input = bytearray()
        self._connections = {RUNTIME_CALLS: bytearray(), PLUGIN_CALLS: bytearray()}

    def feed(self, data: bytes) -> Iterator[Frame]:
        """Sizes are judged from headers, before the bytes that they announce are waited for."""
        self._input += data
        while len(self._input) >= _MUX.size:
            connection, size = _MUX.unpack_from(self._input)
            if connection not in self._connections or size > MAX_BODY + _TTRPC.size:
                raise Malformed("a mux frame is too large, or for an unknown connection")
            if (part := _take(self._input, _MUX.size, size)) is None:
                return
            pending = self._connections[connection]
            pending += part
            while len(pending) >= _TTRPC.size:
                size, stream, type, _ = _TTRPC.unpack_from(pending)
                if size > MAX_BODY:
                    raise Malformed("a ttrpc frame is too large")
                if (body := _take(pending, _TTRPC.size, size)) is None:
                    break
                yield Frame(connection, stream, type, body)


def _take(buffer: bytearray, header: int, size: int) -> bytes | None:
    if len(buffer) < header + size:
        return None
    taken = bytes(buffer[header : header + size])
    del buffer[: header + size]
    return taken
