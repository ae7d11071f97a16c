"""Reads request bodies, within limits on each one's size and time and on the memory of all together."""

import asyncio

from starlette.types import Receive, Scope

# The API server takes bodies of up to 3 MiB, and a review holds two objects.
MAX_BODY_BYTES = 8 << 20
MAX_HELD_BYTES = 64 << 20
BODY_SECONDS = 30  # no API server waits longer for a webhook


class Refusal(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Bodies:
    """When memory runs out the oldest unfinished body goes, so that stalled ones cannot keep good ones out."""

    def __init__(self) -> None:
        self._unfinished: dict[asyncio.Timeout, list[bytes]] = {}
        self._held = 0

    async def read(self, scope: Scope, receive: Receive) -> bytes:
        if scope["method"] != "POST":
            raise Refusal(405, "POST an AdmissionReview")
        for name, value in scope["headers"]:
            if name == b"content-length":
                _check_size(int(value))
        timeout = asyncio.timeout(BODY_SECONDS)
        chunks = self._unfinished.setdefault(timeout, [])
        size = 0
        try:
            async with timeout:
                while True:
                    message = await receive()
                    if timeout not in self._unfinished:
                        raise TimeoutError
                    chunks.append(chunk := message.get("body", b""))
                    self._held += len(chunk)
                    _check_size(size := size + len(chunk))
                    if not message.get("more_body"):
                        return b"".join(chunks)
                    self._make_room()
        except TimeoutError:
            if timeout in self._unfinished:
                raise Refusal(408, f"the body took more than {BODY_SECONDS} s") from None
            raise Refusal(429, f"unfinished bodies hold {MAX_HELD_BYTES >> 20} MiB, and this was the oldest") from None
        finally:
            self._release(timeout)

    def _make_room(self) -> None:
        while self._held > MAX_HELD_BYTES:
            oldest = next(iter(self._unfinished))
            self._release(oldest)
            if not oldest.expired():
                oldest.reschedule(0)

    def _release(self, timeout: asyncio.Timeout) -> None:
        chunks = self._unfinished.pop(timeout, [])
        self._held -= sum(map(len, chunks))
        chunks.clear()


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise Refusal(413, f"a review may be {MAX_BODY_BYTES >> 20} MiB at most")
