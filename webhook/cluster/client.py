"""Requests to the API server, as raw JSON over the `kubernetes` client's connection pool."""

import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Self, TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3
from urllib3.connection import HTTPConnection
from urllib3.exceptions import HTTPError, ProtocolError

from webhook import __version__
from webhook.cluster.errors import DECODE_ERRORS, ClusterError, ListMeta, Status
from webhook.cluster.transport import describe, for_upgrades, new_pool

if TYPE_CHECKING:
    from webhook.cluster.kubeconfig import Context

__all__ = ["Client", "ClusterError"]

T = TypeVar("T")
Query = Mapping[str, str | int]
Headers = Mapping[str, str]

AGENT = "podqos"  # The API server also takes this as the field manager.
TIMEOUT = 30.0
CONNECT_TIMEOUT = 10.0
PAGE_SIZE = 100  # A page is held whole, and a Node can weigh 30 KB.
METADATA_ONLY = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"}


class Page(msgspec.Struct):
    metadata: ListMeta
    items: list[msgspec.Raw] | None


class _Version(msgspec.Struct, rename="camel"):
    git_version: str
    emulation_major: str = ""
    emulation_minor: str = ""


class Client:
    """Safe to share between threads. Every failure is a `ClusterError`."""

    def __init__(self, context: "Context") -> None:
        self.namespace = context.namespace
        self.server = context.credentials.configuration.host
        self._context = context
        self._credentials = context.credentials
        self._lock = threading.Lock()
        self._renewals = 0
        self._pools: dict[bool, urllib3.PoolManager] = {}  # by whether they upgrade
        self._pool_certificate: str | None = None

    @classmethod
    def connect(cls, kubeconfig: str | None = None, context: str | None = None) -> Self:
        """Uses the given file, else KUBECONFIG or ~/.kube/config, else the pod's service account. Sends nothing."""
        from webhook.cluster.kubeconfig import discover  # Importing `kubernetes` costs 25 MB.

        return cls(discover(kubeconfig, context))

    @classmethod
    def in_cluster(cls) -> Self:
        from webhook.cluster.kubeconfig import in_cluster

        return cls(in_cluster())

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        body: object = None,
        content_type: str = "application/json",
        headers: Headers | None = None,
        timeout: float = TIMEOUT,
    ) -> bytes:
        """Returns the response's body. A `body` that is not bytes or text is sent as JSON."""
        if isinstance(body, str):
            body = body.encode()
        payload = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        headers = dict(headers or {})
        if payload is not None:
            headers["Content-Type"] = content_type
        if self._context.compression:
            headers["Accept-Encoding"] = "gzip"
        with self._exchange(method, path, query, payload, headers, timeout) as (response, deadline):
            return _read(response, deadline)

    def get(self, path: str, type: type[T], *, timeout: float = TIMEOUT) -> T:
        return _decode(self.request("GET", path, timeout=timeout), type, path)

    def patch(self, path: str, changes: object, *, timeout: float = TIMEOUT) -> bytes:
        return self.request("PATCH", path, body=changes, content_type="application/merge-patch+json", timeout=timeout)

    def list(
        self, path: str, type: type[T], *, query: Query | None = None, headers: Headers | None = None
    ) -> Iterator[T]:
        """Each object once. If the snapshot expires on the way, the rest come from a later one."""
        while True:
            try:
                for page in self.pages(path, query=query, headers=headers):
                    yield from (_decode(item, type, path) for item in page.items or ())
                return
            except ClusterError as error:
                if error.continue_token in (None, (query or {}).get("continue")):
                    raise
                query = {**(query or {}), "continue": str(error.continue_token)}

    def pages(self, path: str, *, query: Query | None = None, headers: Headers | None = None) -> Iterator[Page]:
        """One consistent snapshot of a collection, with its items left undecoded."""
        query = {"limit": PAGE_SIZE, **(query or {})}
        while True:
            page = _decode(self.request("GET", path, query=query, headers=headers), Page, path)
            yield page
            if not page.metadata.continue_token:
                return
            query = {**query, "continue": page.metadata.continue_token}

    def version(self) -> str:
        """The release whose behaviour the server has, which during an upgrade may be older than its binary."""
        found = self.get("/version", _Version)
        return f"v{found.emulation_major}.{found.emulation_minor}" if found.emulation_minor else found.git_version

    @contextmanager
    def upgrade(self, path: str, headers: Headers, timeout: float) -> Iterator[socket.socket]:
        """The connection, once the server has switched to the protocol in the Upgrade header."""
        with self._exchange("GET", path, None, None, {"Connection": "Upgrade", **headers}, timeout) as (response, _):
            connection = response.connection
            if response.status != 101 or not (isinstance(connection, HTTPConnection) and connection.sock):
                raise ClusterError("the connection was not upgraded: a proxy on the way may not carry websockets")
            yield connection.sock

    @contextmanager
    def stream(self, path: str, query: Query, timeout: float) -> Iterator[urllib3.BaseHTTPResponse]:
        """A successful response, unread. `timeout` bounds the wait for it, and then each read."""
        with self._exchange("GET", path, query, None, {}, timeout) as (response, _):
            yield response

    @contextmanager
    def _exchange(
        self, method: str, path: str, query: Query | None, body: bytes | None, headers: Headers, timeout: float
    ) -> Iterator[tuple[urllib3.BaseHTTPResponse, float]]:
        """A successful response, and when its time is up."""
        url = self.server + path + (("&" if "?" in path else "?") + urlencode(query) if query else "")
        sent = urllib3.HTTPHeaderDict(self._context.headers)
        sent.update({"Accept": "application/json", "User-Agent": f"{AGENT}/{__version__}", **headers})
        try:
            response, deadline = self._send(method, path, url, sent, body, time.monotonic() + timeout)
            try:
                yield response, deadline
            finally:
                _release(response)
        except (HTTPError, OSError) as error:
            raise ClusterError(f"{method} {self.server}{path}: {describe(error, timeout)}") from error

    def _send(
        self, method: str, path: str, url: str, headers: urllib3.HTTPHeaderDict, body: bytes | None, deadline: float
    ) -> tuple[urllib3.BaseHTTPResponse, float]:
        may_reconnect, may_renew = method == "GET", True
        while True:
            asked = time.monotonic()
            with self._lock:
                authorization, renewals = self._authorization(), self._renewals
                pool = self._pool(upgrading="Upgrade" in headers)
            deadline += time.monotonic() - asked  # Signing in may take a person longer than a request has.
            left = max(deadline - time.monotonic(), 0.01)
            try:
                response = pool.request(
                    method,
                    url,
                    body=body,
                    headers=headers | authorization,
                    timeout=urllib3.Timeout(total=left, connect=min(left, CONNECT_TIMEOUT)),
                    retries=False,
                    redirect=False,
                    preload_content=False,
                )
            except ProtocolError:
                if not may_reconnect:
                    raise
                may_reconnect = False  # The server may have closed an idle connection as it was reused.
                continue
            if response.status < 300:
                return response, deadline
            error = _refusal(f"{method} {path}", response, deadline)
            if error.status == 401 and may_renew:
                may_renew = False
                self._expire(renewals)
            elif error.retry_after and not error.expired and time.monotonic() + error.retry_after < deadline:
                time.sleep(error.retry_after)
            else:
                raise error

    def _authorization(self) -> dict[str, str]:
        header = (self._credentials.authorization() or "").strip()
        if not (header.isascii() and header.isprintable()):  # http.client's error would quote it.
            raise ClusterError("the token holds a line break or another character that HTTP forbids")
        return {"Authorization": header} if header else {}

    def _expire(self, renewals: int) -> None:
        """Requests that are refused together renew the credentials once."""
        with self._lock:
            if renewals == self._renewals:
                self._renewals += 1
                self._credentials.expire()

    def _pool(self, *, upgrading: bool) -> urllib3.PoolManager:
        configuration = self._credentials.configuration
        if configuration.cert_file != self._pool_certificate:
            self._pools, self._pool_certificate = {}, configuration.cert_file
        if upgrading not in self._pools:
            pool = new_pool(configuration, self._context.proxy_url)
            self._pools[upgrading] = for_upgrades(pool) if upgrading else pool
        return self._pools[upgrading]


def _decode(data: bytes | msgspec.Raw, type: type[T], path: str) -> T:
    try:
        return msgspec.json.decode(data, type=type)
    except DECODE_ERRORS as error:
        raise ClusterError(f"GET {path}: cannot read the answer: {error}") from error


def _read(response: urllib3.BaseHTTPResponse, deadline: float) -> bytes:
    chunks = []
    while chunk := response.read1(1 << 16):
        chunks.append(chunk)
        if time.monotonic() > deadline:  # A socket timeout alone lets a trickle run for ever.
            raise TimeoutError
    return b"".join(chunks)


def _release(response: urllib3.BaseHTTPResponse) -> None:
    """A response that was read to its end has already given its connection back for reuse."""
    response.close()
    response.release_conn()


def _refusal(call: str, response: urllib3.BaseHTTPResponse, deadline: float) -> ClusterError:
    status = Status()
    with suppress(HTTPError, OSError, *DECODE_ERRORS):  # A proxy's error page is no Status.
        body = _read(response, deadline)
        if response.headers.get("Content-Type", "").startswith("text/plain"):  # as from a kubelet
            status.message = body[:300].decode(errors="replace").strip()
        else:
            status = msgspec.json.decode(body, type=Status)
    _release(response)
    detail = f": {status.message}" if status.message not in ("", response.reason) else ""
    wait = response.headers.get("Retry-After", "")
    retry_after = None
    if response.status == 429 or (response.status >= 500 and wait):
        retry_after = max(float(wait), 0.1) if wait.isdecimal() else 1.0
    return ClusterError(
        f"{call}: {response.status} {response.reason}{detail}",
        response.status,
        retry_after=retry_after,
        continue_token=status.metadata.continue_token,
    )
