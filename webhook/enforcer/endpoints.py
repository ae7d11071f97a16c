"""A small HTTP server. FastAPI would take half of the enforcer's memory."""

import io
import socket
import socketserver
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import Any

import structlog

Reply = tuple[int, str, bytes]  # status, content type, body

MOST_CONNECTIONS = 32
MOST_BYTES = 16 << 10  # of a request; http.server would hold 6 MB of headers for each

_log = structlog.get_logger()


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = MOST_CONNECTIONS

    def server_activate(self) -> None:
        self._open: dict[socket.socket, None] = {}  # oldest first
        super().server_activate()

    def verify_request(self, request: Any, client_address: object) -> bool:
        """The oldest give way, or idle clients could fail the liveness probe."""
        self._open[request] = None
        for oldest in list(self._open)[:-MOST_CONNECTIONS]:
            with suppress(OSError):
                oldest.shutdown(socket.SHUT_RDWR)
        return len(self._open) <= 4 * MOST_CONNECTIONS  # their threads take a moment to end

    def close_request(self, request: Any) -> None:
        self._open.pop(request, None)
        super().close_request(request)

    def handle_error(self, request: object, client_address: object) -> None:
        """A client that goes away is not worth a traceback."""


def _answer(route: Callable[[], Reply]) -> Reply:
    try:
        return route()
    except Exception:
        _log.exception("a request failed")
        return 500, "text/plain", b"failed; the enforcer's log says why\n"


def serve_http(host: str, port: int, routes: Mapping[str, Callable[[], Reply]]) -> int:
    """Returns the port."""
    one_at_a_time = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def handle(self) -> None:
            head = bytearray()
            with self.rfile as source:
                while not head.endswith((b"\n\r\n", b"\n\n")):
                    if not (line := source.readline(MOST_BYTES - len(head))):
                        return
                    head += line
            self.rfile = io.BytesIO(head)
            super().handle()

        def do_GET(self) -> None:
            route = routes.get(self.path.partition("?")[0])
            with one_at_a_time:
                status, content_type, body = _answer(route) if route else (404, "text/plain", b"not found\n")
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(_Server):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    server = Server((host, port), Handler)
    # It is never shut down, so it need not wake to check.
    threading.Thread(target=server.serve_forever, args=(3600,), name=f"http {port}", daemon=True).start()
    return server.server_address[1]
