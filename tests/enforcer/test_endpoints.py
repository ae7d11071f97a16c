"""Any pod can reach the metrics port, and the liveness probe shares it."""

import http.client
import socket
from contextlib import ExitStack, closing, suppress

import pytest

from webhook.enforcer.endpoints import MOST_BYTES, MOST_CONNECTIONS, serve_http


@pytest.fixture
def port():
    return serve_http("127.0.0.1", 0, {"/bad": lambda: 1 / 0, "/good": lambda: (200, "text/plain", b"")})


def get(port, path, padding=0):
    """The status, or None if the server hangs up."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection, suppress(ConnectionError):
        connection.request("GET", path, headers={"X": "x" * padding})
        return connection.getresponse().status


def test_a_failing_route_answers_and_leaves_the_others_working(port):
    assert [get(port, path) for path in ("/bad", "/good?x", "/other")] == [500, 200, 404]


def test_idle_clients_give_way_to_a_good_one(port):
    with ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port), 5)) for _ in range(2 * MOST_CONNECTIONS)
        ]
        assert get(port, "/good") == 200
        assert idle[0].recv(1) == b""


def test_an_oversized_request_is_dropped(port):
    assert [get(port, "/good", padding) for padding in (MOST_BYTES, MOST_BYTES // 2)] == [None, 200]
