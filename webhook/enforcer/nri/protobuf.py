"""As much protobuf as NRI takes. The library would add 12 MiB to every node, and need generated code."""

from collections.abc import Iterator


class Malformed(ValueError):
    pass


class Message:
    """Nested messages are parsed only when asked for, so depth costs nothing."""

    def __init__(self, data: bytes) -> None:
        self._numbers: dict[int, int] = {}
        self._blobs: dict[int, list[bytes]] = {}
        at = 0
        while at < len(data):
            tag, at = _read_varint(data, at)
            match tag & 7:
                case 0:
                    self._numbers[tag >> 3], at = _read_varint(data, at)
                case 2:
                    size, at = _read_varint(data, at)
                    self._blobs.setdefault(tag >> 3, []).append(data[at : at + size])
                    at += size
                case 1:
                    at += 8
                case 5:
                    at += 4
                case _:
                    raise Malformed("a field has an unknown wire type")
        if at > len(data):
            raise Malformed("a field is cut short")

    def number(self, field: int) -> int:
        return self._numbers.get(field, 0)

    def blob(self, field: int) -> bytes:
        return self._blobs[field][-1] if field in self._blobs else b""

    def blobs(self, field: int) -> list[bytes]:
        return self._blobs.get(field, [])

    def text(self, field: int) -> str:
        return self.blob(field).decode(errors="replace")

    def child(self, field: int) -> "Message":
        return Message(self.blob(field))

    def children(self, field: int) -> Iterator["Message"]:
        return map(Message, self.blobs(field))


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise Malformed("a number is cut short or too long")


def _varint(value: int) -> bytes:
    out = bytearray()
    while value >= 0x80:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*out, value])


def encode(field: int, value: int | str | bytes) -> bytes:
    """One field. A message is its fields, joined."""
    if isinstance(value, int):
        return _varint(field << 3) + _varint(value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(field << 3 | 2) + _varint(len(data)) + data
