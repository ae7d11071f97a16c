"""Requests to the API server, as raw JSON over the `kubernetes` client's connection pool."""

import os
import ssl
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Self, TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3
from urllib3.exceptions import HTTPError, NewConnectionError, ProtocolError
from urllib3.util import create_urllib3_context

from webhook import __version__
from webhook.cluster.errors import DECODE_ERRORS, ClusterError, Status

if TYPE_CHECKING:
    from webhook.cluster.credentials import Credentials

__all__ = ["Client", "ClusterError"]

T = TypeVar("T")
Query = Mapping[str, str | int]

TIMEOUT = 30.0
CONNECT_TIMEOUT = 10.0
PAGE_SIZE = 100  # A page is held whole, and a Node can weigh 30 KB.
LEGACY_CA = "PODQOS_LEGACY_CA"
# OpenSSL's X509_V_ERR codes for missing key identifiers, non-critical basic constraints and missing key usage.
STRICT_FAILURES = (85, 86, 89, 92)


class ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    continue_token: str | None = msgspec.field(default=None, name="continue")


class Page(msgspec.Struct):
    metadata: ListMeta
    items: list[msgspec.Raw] | None


class _Version(msgspec.Struct, rename="camel"):
    git_version: str


class Client:
    """Safe to share between threads. Every failure is a `ClusterError`."""

    def __init__(self, credentials: "Credentials") -> None:
        self.namespace = credentials.namespace
        self.server = credentials.configuration.host
        self._credentials = credentials
        self._lock = threading.Lock()
        self._pool: urllib3.PoolManager | None = None
        self._pool_certificate: str | None = None

    @classmethod
    def connect(cls, kubeconfig: str | None = None, context: str | None = None) -> Self:
        """Uses the given file, else KUBECONFIG or ~/.kube/config, else the pod's service account. Sends nothing."""
        from webhook.cluster.credentials import discover  # Importing `kubernetes` costs 25 MB.

        return cls(discover(kubeconfig, context))

    @classmethod
    def in_cluster(cls) -> Self:
        from webhook.cluster.credentials import in_cluster

        return cls(in_cluster())

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        body: object = None,
        content_type: str = "application/json",
        timeout: float = TIMEOUT,
    ) -> bytes:
        """Returns the response's body. A `body` that is not bytes or text is sent as JSON."""
        deadline = time.monotonic() + timeout
        if isinstance(body, str):
            body = body.encode()
        payload = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        with self.stream(method, path, query=query, body=payload, content_type=content_type, timeout=timeout) as answer:
            return _read(answer, deadline)

    def get(self, path: str, type: type[T]) -> T:
        return _decode(self.request("GET", path), type, path)

    def patch(self, path: str, changes: object) -> None:
        self.request("PATCH", path, body=changes, content_type="application/merge-patch+json")

    def list(self, path: str, type: type[T], *, query: Query | None = None) -> Iterator[T]:
        for page in self.pages(path, query=query):
            yield from (_decode(item, type, path) for item in page.items or ())

    def pages(self, path: str, *, query: Query | None = None) -> Iterator[Page]:
        """One consistent snapshot of a collection, with its items left undecoded."""
        query = {"limit": PAGE_SIZE, **(query or {})}
        while True:
            page = _decode(self.request("GET", path, query=query), Page, path)
            yield page
            if not page.metadata.continue_token:
                return
            # The token carries the version, and the server refuses both at once.
            query = {key: value for key, value in query.items() if not key.startswith("resourceVersion")}
            query["continue"] = page.metadata.continue_token

    def version(self) -> str:
        return self.get("/version", _Version).git_version

    @contextmanager
    def stream(
        self,
        method: str,
        path: str,
        *,
        query: Query | None = None,
        body: bytes | None = None,
        content_type: str = "application/json",
        headers: Mapping[str, str] | None = None,
        timeout: float = TIMEOUT,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """A successful response, unread. `timeout` bounds the wait for it, and then each read."""
        url = self.server + path + (("&" if "?" in path else "?") + urlencode(query) if query else "")
        headers = {"Accept": "application/json", "User-Agent": f"podqos/{__version__}", **(headers or {})}
        if body is not None:
            headers["Content-Type"] = content_type
        try:
            response = self._send(method, path, url, headers, body, time.monotonic() + timeout)
            try:
                yield response
            finally:
                _release(response)
        except (HTTPError, OSError) as error:
            raise ClusterError(f"{method} {self.server}{path}: {_describe(error, timeout)}") from error

    def _send(
        self, method: str, path: str, url: str, headers: dict[str, str], body: bytes | None, deadline: float
    ) -> urllib3.BaseHTTPResponse:
        may_reconnect, may_renew = method == "GET", True
        while True:
            pool, authorization = self._prepare()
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
                return response
            error = _refusal(f"{method} {path}", response, deadline)
            if error.status == 401 and may_renew:
                may_renew = False
                with self._lock:
                    self._credentials.expire()
            elif error.retry_after is not None and time.monotonic() + error.retry_after < deadline:
                time.sleep(error.retry_after)
            else:
                raise error

    def _prepare(self) -> tuple[urllib3.PoolManager, dict[str, str]]:
        with self._lock:
            authorization = self._credentials.authorization()
            certificate = self._credentials.configuration.cert_file
            if self._pool is None or certificate != self._pool_certificate:
                self._pool, self._pool_certificate = self._new_pool(), certificate
            pool = self._pool
        if authorization is None:
            return pool, {}
        authorization = authorization.strip()
        if not (authorization.isascii() and authorization.isprintable()):  # http.client's error would quote it.
            raise ClusterError("the token holds a line break or another character that HTTP forbids")
        return pool, {"Authorization": authorization}

    def _new_pool(self) -> urllib3.PoolManager:
        from kubernetes.client.rest import RESTClientObject

        configuration = self._credentials.configuration
        try:
            pool = RESTClientObject(configuration).pool_manager
        except (ImportError, ValueError) as error:
            raise ClusterError(f"cannot use the proxy for {self.server}: {error}") from error
        if configuration.verify_ssl and os.environ.get(LEGACY_CA, "").lower() in ("1", "true"):
            context = create_urllib3_context()
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
            if not configuration.ssl_ca_cert:
                context.load_default_certs()
            pool.connection_pool_kw["ssl_context"] = context
        return pool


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
    message = f"{call}: {response.status} {response.reason}"
    with suppress(HTTPError, OSError, *DECODE_ERRORS):  # A proxy's error page is no Status.
        detail = msgspec.json.decode(_read(response, deadline), type=Status).message
        if detail and detail != response.reason:
            message += f": {detail}"
    _release(response)
    wait = response.headers.get("Retry-After", "")
    retry_after = None
    if response.status == 429 or (response.status == 503 and wait):
        retry_after = max(float(wait), 0.1) if wait.isdecimal() else 1.0
    return ClusterError(message, response.status, retry_after=retry_after)


def _describe(error: Exception, timeout: float) -> str:
    """The cause, without the object addresses that urllib3 adds and that would make each failure look new."""
    if isinstance(error, urllib3.exceptions.ProxyError):
        return f"proxy: {_describe(error.original_error, timeout)}"
    if isinstance(error, NewConnectionError):
        return f"cannot connect: {getattr(error.__cause__, 'strerror', None) or error.__cause__}"
    if isinstance(error, urllib3.exceptions.ConnectTimeoutError):
        return "cannot connect: timed out"
    if isinstance(error, TimeoutError | urllib3.exceptions.TimeoutError):
        return f"timed out after {timeout:g} s"
    if isinstance(error, ProtocolError):
        return "the connection broke"
    cause = error.args[0] if error.args else None
    if isinstance(cause, ssl.SSLCertVerificationError):
        hint = f"; set {LEGACY_CA}=true for an older cluster CA" if cause.verify_code in STRICT_FAILURES else ""
        return f"cannot verify the server's certificate: {cause.verify_message}{hint}"
    return str(error)
