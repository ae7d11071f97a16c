"""HTTP on one connection, byte by byte, with the clock in the test's hands."""

import asyncio
import json
import re
import weakref
from ssl import create_default_context
from unittest.mock import Mock

import pytest
import uvicorn
import uvloop
from hypothesis import given, settings
from hypothesis import strategies as st
from uvicorn.server import ServerState

from tests.admission.builders import pod, review
from webhook.admission.app import create_app
from webhook.admission.connection import Connection
from webhook.admission.listener import Listener, listen
from webhook.admission.metrics import Metrics
from webhook.admission.reviewer import Reviewer
from webhook.admission.tls import load_certificate, write_throwaway
from webhook.core.decide import Cluster
from webhook.core.policy import Policy

METRICS = Metrics()
REVIEWER = Reviewer(Policy(), Cluster(), METRICS)
CONFIG = uvicorn.Config(create_app(METRICS, lambda: (True, {})), timeout_keep_alive=120, log_config=None)
BODY = json.dumps(review(pod())).encode()
START = b"POST /mutate?timeout=5s HTTP/1.1\r\n"
GOOD = START + b"Content-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
REQUESTS = {
    GOOD: 200,
    START
    + b"Transfer-Encoding: chunked\r\n\r\n1\r\n%b\r\n%x\r\n%b\r\n0\r\n\r\n" % (BODY[:1], len(BODY) - 1, BODY[1:]): 200,
    b"POST /validate HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}": 400,
    b"PUT /mutate HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}": 405,
    b"POST /other HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}": 404,
    b"GET /healthz HTTP/1.1\r\n\r\n": 200,
}
ODD_HEADERS = st.sampled_from(
    [
        b"Connection: upgrade\r\nUpgrade: websocket\r\n",
        b"Content-Length: 1\r\n",
        b"Expect: 100-continue\r\n",
        b"Transfer-Encoding: gzip\r\n",
        b"Connection: close\r\n",
    ]
)


class Client:
    def __init__(self):
        self.received, self.closed = b"", False
        self.server = Connection(CONFIG, ServerState(), REVIEWER, METRICS)
        self.server.connection_made(
            Mock(
                write=lambda data: self.closed or setattr(self, "received", self.received + data),
                close=self._close,
                abort=self._close,
                is_closing=lambda: self.closed,
                get_extra_info=lambda *_: None,
            )
        )

    def _close(self):
        self.closed = True

    def codes(self):
        return [int(code) for code in re.findall(rb"HTTP/1.1 (\d+)", self.received)]


def talk(*steps):
    """Each step is bytes to send, seconds to let pass, or something to do to the server."""

    async def run():
        client = Client()
        for step in steps:
            if client.closed:
                break
            if isinstance(step, bytes):
                client.server.data_received(step)
            elif isinstance(step, int):
                client.server.check_time(client.server.since + step)
            else:
                step(client.server)
            await asyncio.gather(*client.server.tasks)
        return client

    return asyncio.run(run())


@given(st.lists(st.tuples(st.sampled_from(list(REQUESTS)), st.integers(1, 300)), max_size=5))
def test_requests_in_any_order_and_any_pieces_get_their_answers(requests):
    client = talk(*(data[at : at + size] for data, size in requests for at in range(0, len(data), size)))
    assert client.codes() == [REQUESTS[data] for data, _ in requests] and not client.closed
    assert client.received.count(REVIEWER.mutate(BODY)) == sum(BODY[1:] in data for data, _ in requests)


@settings(max_examples=500)
@given(st.sampled_from(list(REQUESTS)), st.integers(0, 90), st.integers(0, 9), st.binary(max_size=9) | ODD_HEADERS)
def test_a_damaged_request_gets_no_5xx_and_no_crash(data, at, cut, inserted):
    if inserted.endswith(b"\r\n"):
        at, cut = data.index(b"\n") + 1, 0
    assert all(code < 500 for code in talk(data[:at] + inserted + data[at + cut :], GOOD, 31, 121).codes())


@pytest.mark.parametrize("before", [b"", GOOD])
@pytest.mark.parametrize("stall", [b"", START + b"X-Unfinished: "])
def test_a_connection_that_sends_no_whole_head_outlasts_the_api_servers_90_s_and_is_then_closed(before, stall):
    assert not talk(before, stall, 100).closed
    assert talk(before, stall, 121).closed


def test_a_stalled_body_gets_408_once_and_the_connection_goes_on():
    assert talk(GOOD[:-1], 29, GOOD[-1:]).codes() == [200]
    assert talk(GOOD[:-1], 31, 32, GOOD[-1:], GOOD).codes() == [408, 200]


@pytest.mark.parametrize(("length", "codes"), [(2, [100]), (1 << 30, [413])])
def test_a_client_that_asks_first_is_told_whether_to_send_its_body(length, codes):
    assert talk(START + b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % length).codes() == codes


def test_the_answer_to_head_has_no_body():
    assert talk(b"HEAD /mutate HTTP/1.1\r\n\r\n").received.endswith(b"\r\n\r\n")


@pytest.mark.parametrize(
    "steps",
    [
        (GOOD.replace(START, START + b"Connection: close\r\n"),),
        (GOOD.replace(b"HTTP/1.1", b"HTTP/1.0"),),
        (lambda server: server.retire(1), GOOD),
        (GOOD[:-1], Connection.shutdown, GOOD[-1:]),
    ],
    ids=["asked", "HTTP/1.0", "draining", "stopping"],
)
def test_the_last_answer_says_so_and_closes_the_connection(steps):
    client = talk(*steps)
    assert client.codes() == [200] and b"connection: close" in client.received and client.closed


def test_answers_never_come_out_of_order():
    client = talk(b"GET /healthz HTTP/1.1\r\n\r\n" + GOOD)
    assert client.codes() == [] and client.closed


def test_a_closed_connection_is_freed_at_once_with_its_buffers(tmp_path):
    alive = weakref.WeakSet()
    context = load_certificate(*write_throwaway(tmp_path, "")).context

    def protocol():
        alive.add(connection := Connection(CONFIG, ServerState(), REVIEWER, METRICS))
        return connection

    async def visit():
        listener, trust = (
            Listener(protocol, lambda: context, Mock()),
            create_default_context(cafile=tmp_path / "ca.crt"),
        )
        async with asyncio.timeout(20), asyncio.TaskGroup() as tasks:
            listener.start(bound := listen("127.0.0.1", 0), tasks)
            for _ in range(5):
                reader, writer = await asyncio.open_connection(*bound.getsockname(), ssl=trust)
                writer.write(GOOD)
                assert alive and b" 200 " in await reader.readline()
                writer.close()
            while len(alive) > 1:  # the accepting loop still names the last
                await asyncio.sleep(0.01)
            listener.close()

    uvloop.run(visit())
