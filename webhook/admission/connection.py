"""One connection: uvicorn's, with limits, and with a short cut for reviews.

An ASGI call costs more than a decision does, so a review is answered as soon as it is parsed. The rest goes to FastAPI.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Any, cast

import msgspec
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol
from uvicorn.server import ServerState

from webhook.admission.metrics import Metrics
from webhook.admission.reviewer import NotAReview, Reviewer

MAX_HEAD_BYTES = 64 << 10
MAX_HEADERS = 100
# The API server takes bodies of up to 3 MiB, and a review holds two objects.
MAX_BODY_BYTES = 8 << 20
MAX_HELD_BYTES = 64 << 20
BODY_SECONDS = 30  # no API server waits longer for a webhook

_LARGE_ANSWER_BYTES = 16 << 10
_RESPONSE = b"%b%bcontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"


class Connection(HttpToolsProtocol):
    def __init__(self, config: Config, state: ServerState, reviewer: Reviewer, metrics: Metrics) -> None:
        super().__init__(config, state, {})
        self.since = time.monotonic()  # when it began to wait for a request, or for a review's body
        self.lost = asyncio.Event()
        self._metrics = metrics
        self._routes = {
            b"/mutate": (reviewer.mutate, metrics.seconds["/mutate"].observe),
            b"/validate": (reviewer.validate, metrics.seconds["/validate"].observe),
        }
        self._route: tuple[Callable[[bytearray], bytes], Callable[[float], None]] | None = None
        self._body: bytearray | None = None  # of a review that has been neither answered nor refused
        self._unparsed = 0  # bytes since the end of a head or the last piece of a body
        self._kept = 0  # what TLS and the transport hold on to after a large answer

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        transport.set_write_buffer_limits(_LARGE_ANSWER_BYTES)  # it counts what waits behind an unsent answer

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost.set()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > MAX_HEAD_BYTES or len(self.headers or ()) > MAX_HEADERS:
            self.transport.abort()  # uvicorn would keep a head of any size
        elif self._body:
            self._make_room()

    def on_headers_complete(self) -> None:
        self._unparsed, self.since = 0, time.monotonic()
        self._route = self._routes.get(self.url.partition(b"?")[0])
        if self.cycle and not self.cycle.response_complete:
            self.transport.abort()  # uvicorn would queue any number of requests that come before their turn
        if self.transport.is_closing():
            raise ConnectionAbortedError  # the only way to stop the parser
        if self._route is None:
            super().on_headers_complete()
        elif self.parser.get_method() != b"POST":
            self._refuse(405, "POST an AdmissionReview")
        else:
            self._body = bytearray()
            for name, value in self.headers:
                if name == b"content-length" and int(value) > MAX_BODY_BYTES:
                    self._refuse_size()
            if self.expect_100_continue and self._body is not None:
                self.transport.write(STATUS_LINE[100] + b"\r\n")

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        if self._body is not None:
            self._body += body
            if len(self._body) > MAX_BODY_BYTES:
                self._refuse_size()
        elif self._route is None:
            super().on_body(body)

    def on_message_complete(self) -> None:
        if self._route is None:
            super().on_message_complete()
        elif self._body is not None:
            answer, observe = self._route
            self.since = started = time.monotonic()
            try:
                reply = answer(self._body)
            except NotAReview as error:
                self._refuse(400, str(error))
            else:
                observe(time.monotonic() - started)
                self._respond(200, reply)

    def pause_writing(self) -> None:
        """The client asks for more while it leaves its answers unread."""
        self.transport.abort()

    def shutdown(self) -> None:
        if self._body is None:
            super().shutdown()
        else:
            self.retire(0)

    def check_time(self, now: float) -> None:
        if self._body is not None and now - self.since > BODY_SECONDS:
            self._refuse(408, f"the body took more than {BODY_SECONDS} s")
        elif now - self.since > self.timeout_keep_alive:
            self.transport.close()

    def _make_room(self) -> None:
        """The oldest holder goes, so that stalled requests cannot keep good ones out."""
        everyone = cast(set[Connection], self.connections)
        held = {each: len(each._body or b"") + each._kept for each in everyone if each._body or each._kept}
        while sum(held.values()) > MAX_HELD_BYTES:
            del held[oldest := min(held, key=lambda each: each.since)]
            if oldest._kept:
                oldest.transport.abort()
            else:
                oldest._refuse(429, f"unfinished bodies hold {MAX_HELD_BYTES >> 20} MiB, and this was the oldest")

    def _refuse_size(self) -> None:
        self._refuse(413, f"a review may be {MAX_BODY_BYTES >> 20} MiB at most")

    def _refuse(self, code: int, message: str) -> None:
        """What is left of the body is read and dropped: a reset could reach the client before this answer does."""
        self._metrics.refused.labels(code).inc()
        content = b"" if self.parser.get_method() == b"HEAD" else msgspec.json.encode({"detail": message})
        self._respond(code, content, b"allow: POST\r\n")

    def _respond(self, code: int, content: bytes, headers: bytes = b"") -> None:
        self._body = None
        last = self.since >= self.deadline or not self.parser.should_keep_alive()
        if last:
            headers += b"connection: close\r\n"
        self.transport.write(_RESPONSE % (STATUS_LINE[code], headers, len(content), content))
        if len(content) > _LARGE_ANSWER_BYTES:
            self._kept = max(self._kept, 2 * len(content))
            self._make_room()
        if last:
            self.transport.close()
