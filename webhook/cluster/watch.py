"""Follows a collection: list it, then watch from the list's version, for as long as the process lives."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Generic, TypeVar

import msgspec
import structlog
import urllib3

from webhook.cluster.client import Client, Query
from webhook.cluster.errors import DECODE_ERRORS, ClusterError, Status

T = TypeVar("T")

IDLE_TIMEOUT = 90.0
FIRST_BACKOFF = 0.2
MAX_BACKOFF = 30.0
MAX_RETRY_AFTER = 300.0
SHORTEST_WATCH = 0.9  # The server's own timeout is a second or more, so an earlier end is a fault.
MAX_EVENT_BYTES = 32 << 20  # Far above what etcd stores.


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Meta(msgspec.Struct, rename="camel"):
    name: str | None = None
    resource_version: str | None = None


class _Header(msgspec.Struct):
    metadata: _Meta


class Watch(Generic[T]):
    """Callbacks run one at a time in the watch's own thread.

    `on_list` replaces everything known so far, and is called again whenever events may have been lost.
    `on_event` takes an object and whether it was deleted.
    """

    def __init__(
        self,
        client: Client,
        path: str,
        type: type[T],
        *,
        on_list: Callable[[list[T]], None],
        on_event: Callable[[T, bool], None],
        query: Query | None = None,
        idle_timeout: float = IDLE_TIMEOUT,
    ) -> None:
        self.synced = False
        """Whether a list has been delivered. It stays true through an outage; `age` and `error` tell of those."""
        self.error: str | None = None
        self._client = client
        self._path = path
        self._decoder = msgspec.json.Decoder(type)
        self._on_list = on_list
        self._on_event = on_event
        self._query = dict(query or {})
        self._idle_timeout = idle_timeout
        self._log = structlog.get_logger(path=path)
        self._version: str | None = None
        self._heard_at = time.monotonic()
        self._backoff = FIRST_BACKOFF
        self._logged_failure: str | None = None
        self._logged_skip: str | None = None
        self._response: urllib3.BaseHTTPResponse | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"watch {path}", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Returns promptly. A request that is still waiting for its answer ends by its timeout and delivers nothing."""
        self._stopped.set()
        if response := self._response:
            with suppress(OSError, RuntimeError, ValueError):  # It has just ended by itself.
                response.shutdown()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(0.2)

    def age(self) -> float:
        """Seconds since the server was last heard, or since creation. Below `idle_timeout` while all is well."""
        return time.monotonic() - self._heard_at

    def _run(self) -> None:
        while not self._stopped.is_set():
            wait = 0.0
            try:
                if self._version is None:
                    self._list()
                else:
                    self._watch(self._version)
                continue
            except ClusterError as error:
                if error.expired:
                    self._version = None
                if not error.expired or self._backoff > FIRST_BACKOFF:  # A single expiry is routine.
                    self._fail(str(error))
                wait = min(error.retry_after or 0, MAX_RETRY_AFTER)
            except Exception as error:  # A callback failed, so its state may lack a change.
                self._version = None
                self._fail(f"{type(error).__name__}: {error}", crashed=True)
            self._stopped.wait(wait + self._backoff * random.uniform(0.5, 1))
            self._backoff = min(self._backoff * 2, MAX_BACKOFF)

    def _list(self) -> None:
        objects: list[T] = []
        version = ""
        for page in self._client.pages(self._path, query=self._query):
            if self._stopped.is_set():
                return
            version = page.metadata.resource_version
            objects.extend(item for raw in page.items or () if (item := self._decode(raw)) is not None)
        if not version:
            raise ClusterError(f"GET {self._path}: the list has no resourceVersion")
        self._on_list(objects)
        self._version = version
        self._heard_at = time.monotonic()
        self.error = None
        self.synced = True

    def _watch(self, version: str) -> None:
        # Bookmarks are optional, so the server is asked to end a quiet watch before it would count as dead.
        seconds = max(1, int(self._idle_timeout * random.uniform(0.6, 0.8)))
        query = {
            **self._query,
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
        }
        query.pop("limit", None)
        started = time.monotonic()
        with self._client.stream(self._path, query, self._idle_timeout) as response:
            self._response = response
            if self._stopped.is_set():
                return
            if self.age() < self._idle_timeout:  # Headers alone do not show that stale data is flowing again.
                self.error = None
            for line in self._lines(response):
                if self._stopped.is_set():
                    return
                self._handle(line)
                self._heard()
        if time.monotonic() - started < SHORTEST_WATCH and self._version == version:
            raise ClusterError(f"watch {self._path}: the server ended it at once")
        if not self._stopped.is_set():
            self._heard()

    def _lines(self, response: urllib3.BaseHTTPResponse) -> Iterator[bytearray]:
        pending = bytearray()
        while chunk := response.read1(1 << 16):
            pending += chunk
            if b"\n" in chunk:
                *lines, pending = pending.split(b"\n")
                yield from (line for line in lines if line.strip())
            if len(pending) > MAX_EVENT_BYTES:
                raise self._lost(f"an event is over {MAX_EVENT_BYTES >> 20} MiB")
        if pending.strip():
            yield pending

    def _handle(self, line: bytearray) -> None:
        try:
            event = msgspec.json.decode(line, type=_Event)
            if event.type == "ERROR":
                status = msgspec.json.decode(event.object, type=Status)
                if status.code != 429:  # The same version may fail for ever, as at an event that cannot be decoded.
                    self._version = None
                # Versions in the message would make each expiry look like a new failure.
                message = "the resource version has expired" if status.code == 410 else status.message
                raise ClusterError(f"watch {self._path}: {status.code} {message}", status.code)
            version = msgspec.json.decode(event.object, type=_Header).metadata.resource_version
        except DECODE_ERRORS as error:
            raise self._lost("cannot read an event") from error
        if event.type in ("ADDED", "MODIFIED", "DELETED"):
            deleted = event.type == "DELETED"
            if (item := self._decode(event.object)) is not None:
                self._on_event(item, deleted)
            elif deleted:  # Its last readable state would otherwise be kept for ever.
                raise self._lost("cannot read a deleted object")
        self._version = version or self._version

    def _lost(self, reason: str) -> ClusterError:
        self._version = None
        return ClusterError(f"watch {self._path}: {reason}; listing again")

    def _decode(self, raw: msgspec.Raw) -> T | None:
        try:
            return self._decoder.decode(raw)
        except DECODE_ERRORS as error:
            if str(error) != self._logged_skip:
                self._logged_skip = str(error)
                name = None
                with suppress(*DECODE_ERRORS):
                    name = msgspec.json.decode(raw, type=_Header).metadata.name
                self._log.warning("skipped an unreadable object", name=name, error=str(error))
            return None

    def _heard(self) -> None:
        self._heard_at = time.monotonic()
        self._backoff = FIRST_BACKOFF
        self.error = None
        if self._logged_failure:
            self._logged_failure = None
            self._log.info("watch recovered")

    def _fail(self, message: str, *, crashed: bool = False) -> None:
        if self._stopped.is_set():
            return
        self.error = message
        if message != self._logged_failure:
            self._logged_failure = message
            (self._log.exception if crashed else self._log.warning)("watch failed", error=message)
