"""Connections to the API server: TLS, proxies, and upgrades to another protocol."""

import http.client
import ipaddress
import os
import socket
import ssl
import warnings
from contextlib import suppress
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3.exceptions import InsecureRequestWarning, NewConnectionError, ProtocolError
from urllib3.util import create_urllib3_context, make_headers

from webhook.cluster.errors import ClusterError

if TYPE_CHECKING:
    from kubernetes.client.configuration import Configuration

CONNECTIONS = 32
LEGACY_CA = "PODQOS_LEGACY_CA"
# OpenSSL's X509_V_ERR codes for missing key identifiers, non-critical basic constraints and missing key usage.
_STRICT_FAILURES = (85, 86, 89, 92)


def proxy_for(server: str, proxy_url: str | None) -> str | None:
    """As Go chooses it: a kubeconfig's always, and the environment's never for loopback."""
    from kubernetes.client.rest import should_bypass_proxies

    if proxy_url:
        return proxy_url
    url = urlsplit(server)
    with suppress(ValueError):
        if url.hostname == "localhost" or ipaddress.ip_address(url.hostname or "").is_loopback:
            return None
    proxy, exempt = (
        os.environ.get(f"{name}_proxy".upper()) or os.environ.get(f"{name}_proxy") for name in (url.scheme, "no")
    )
    if not proxy or should_bypass_proxies(server, (exempt or "").replace("*.", ".")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def new_pool(configuration: "Configuration", proxy_url: str | None) -> urllib3.PoolManager:
    from kubernetes.client.rest import RESTClientObject

    configuration.connection_pool_maxsize = CONNECTIONS
    try:
        _set_proxy(configuration, proxy_for(configuration.host, proxy_url))
        pool = RESTClientObject(configuration).pool_manager
    except ImportError as error:
        raise ClusterError("a SOCKS proxy needs the Python package PySocks") from error
    except ValueError as error:  # It may quote the proxy's password.
        raise ClusterError(f"cannot use the proxy for {configuration.host}: {type(error).__name__}") from None
    if not configuration.verify_ssl:
        warnings.simplefilter("ignore", InsecureRequestWarning)  # It was asked for, and would come with each request.
    elif os.environ.get(LEGACY_CA, "").lower() in ("1", "true"):
        context = create_urllib3_context()
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not configuration.ssl_ca_cert:
            context.load_default_certs()
        pool.connection_pool_kw["ssl_context"] = context
    return pool


def _set_proxy(configuration: "Configuration", proxy: str | None) -> None:
    url = urlsplit(proxy or "")
    if url.scheme == "socks5":  # Go leaves names to the proxy, which may be alone in knowing them.
        proxy = url._replace(scheme="socks5h").geturl()
    elif url.username and url.scheme in ("http", "https"):  # urllib3 would ignore them.
        login = f"{unquote(url.username)}:{unquote(url.password or '')}"
        configuration.proxy_headers = make_headers(proxy_basic_auth=login)
    configuration.proxy, configuration.no_proxy = proxy, None


class _HeadOnly(http.client.HTTPResponse):
    """Buffers nothing, so that what follows a 101 is still in the socket."""

    def __init__(self, sock: socket.socket, *args: Any, **options: Any) -> None:
        unbuffered = SimpleNamespace(makefile=lambda mode: sock.makefile(mode, 1))
        super().__init__(cast(socket.socket, unbuffered), *args, **options)


def for_upgrades(manager: urllib3.PoolManager) -> urllib3.PoolManager:
    def adapted(pool: Any) -> type:
        connection = type("Connection", (pool.ConnectionCls,), {"response_class": _HeadOnly})
        return type("Pool", (pool,), {"ConnectionCls": connection})

    manager.pool_classes_by_scheme = {scheme: adapted(pool) for scheme, pool in manager.pool_classes_by_scheme.items()}
    return manager


def describe(error: Exception, timeout: float) -> str:
    """The cause, without the object addresses that urllib3 adds and that would make each failure look new."""
    if isinstance(error, urllib3.exceptions.ProxyError):
        return f"proxy: {describe(error.original_error, timeout)}"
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
        hint = f"; set {LEGACY_CA}=true for an older cluster CA" if cause.verify_code in _STRICT_FAILURES else ""
        return f"cannot verify the server's certificate: {cause.verify_message}{hint}"
    return str(error)
