"""Bounds what a connection may do between requests. uvicorn buffers headers of any size, and waits for ever."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEAD_BYTES = 64 << 10


class Connection(HttpToolsProtocol):
    _unparsed = 0  # bytes since the end of a head or the last piece of a body
    _waiting: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > MAX_HEAD_BYTES:
            self.transport.abort()
        elif self._waiting is None and self.cycle.response_complete:
            self._await_head()  # any byte cancels uvicorn's own keep-alive timer

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        super().on_headers_complete()
        self._stop_waiting()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def _await_head(self) -> None:
        # No shorter than keep-alive: the API server may open a connection and first use it much later.
        self._waiting = self.loop.call_later(self.timeout_keep_alive, self.transport.abort)

    def _stop_waiting(self) -> None:
        if self._waiting:
            self._waiting.cancel()
            self._waiting = None
