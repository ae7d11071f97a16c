"""Stalled and oversized requests neither hold up good ones nor use up the memory. `pytest -s` prints the figures."""

import asyncio
import http.client
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
import uvicorn
from uvicorn.server import ServerState

from benchmarks.process import peak_rss_bytes
from lab.webhook import Webhook
from tests.admission.builders import container, patch_of, pod, review
from webhook.admission import bodies
from webhook.admission.connection import Connection

START = b"POST /mutate HTTP/1.1\r\nHost: localhost\r\n"
STALLS = {
    "silence": b"",
    "a header": START + b"X-Unfinished: ",
    "a body": START + b"Content-Length: 1000\r\n\r\n{",
    "an oversized body": START + b"Content-Length: 1000000000\r\n\r\n" + b" " * 100_000,
}


@pytest.fixture
def webhook():
    with Webhook() as running:
        yield running


def send(webhook, data):
    plain = socket.create_connection(("127.0.0.1", webhook.port), timeout=20)
    connection = webhook.tls.wrap_socket(plain, server_hostname="127.0.0.1")
    with suppress(OSError):  # the server may hang up
        connection.sendall(data)
    return connection


def seconds_to_answer(webhook, size=0):
    started = time.monotonic()
    assert patch_of(webhook.http.post("/mutate", json=review(pod(container(args=["x" * size])))).json()["response"])
    return time.monotonic() - started


def test_stalled_requests_do_not_hold_up_good_ones(webhook):
    with ExitStack() as stack:
        for data in list(STALLS.values()) * 50:
            stack.enter_context(send(webhook, data))
        slowest = max(seconds_to_answer(webhook) for _ in range(50))
    print(f"slowest of 50 reviews beside 200 stalled requests: {slowest * 1000:.0f} ms")
    assert slowest < 2


def test_many_large_bodies_take_bounded_memory_and_keep_no_good_one_out(webhook):
    unfinished = START + b"Content-Length: %d\r\n\r\n" % (8 << 20) + b" " * (7 << 20)
    with ExitStack() as stack, ThreadPoolExecutor(64) as pool:
        connections = [stack.enter_context(each) for each in pool.map(send, [webhook] * 64, [unfinished] * 64)]
        seconds = [seconds_to_answer(webhook, size) for size in (0, 7 << 20)]
        peak = peak_rss_bytes(webhook.process.pid)
        print(f"beside 64 bodies of 7 MiB: {peak / 1e6:.0f} MB, reviews in {[round(s, 3) for s in seconds]} s")
        assert peak < 300e6 and max(seconds) < 10
        with http.client.HTTPResponse(connections[0]) as response:
            response.begin()
            assert response.status == 429


@pytest.mark.parametrize(
    "start", [b"POST /", STALLS["a header"], START + b"Transfer-Encoding: chunked\r\n\r\n0\r\nX: "]
)
def test_an_endless_path_header_or_trailer_ends_its_connection(webhook, start):
    with send(webhook, start + b"x" * (1 << 20)) as connection, suppress(ConnectionError):
        assert connection.recv(1) == b""
    assert seconds_to_answer(webhook) < 2


@pytest.mark.parametrize("answered", [False, True])
@pytest.mark.parametrize("stall", ["silence", "a header"])
def test_a_connection_that_sends_no_whole_head_is_closed(stall, answered):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    async def stall_one():
        config = uvicorn.Config(app, timeout_keep_alive=1, log_config=None)
        loop = asyncio.get_running_loop()
        async with await loop.create_server(lambda: Connection(config, ServerState(), {}), "127.0.0.1", 0) as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            if answered:
                writer.write(START + b"\r\n")
                await reader.readuntil(b"\r\n\r\n")
            writer.write(STALLS[stall])
            assert await asyncio.wait_for(reader.read(), 10) == b""
            writer.close()

    asyncio.run(stall_one())


def test_a_stalled_body_gets_408_and_gives_its_memory_back(monkeypatch):
    monkeypatch.setattr(bodies, "BODY_SECONDS", 0.05)
    monkeypatch.setattr(bodies, "MAX_HELD_BYTES", 15)
    reader = bodies.Bodies()

    async def stall():
        messages = asyncio.Queue()
        messages.put_nowait({"body": b"0123456789", "more_body": True})
        with pytest.raises(bodies.Refusal) as refusal:
            await reader.read({"method": "POST", "headers": []}, messages.get)
        return refusal.value.code

    async def one_then_two():
        return [await stall(), *await asyncio.gather(stall(), stall())]

    assert asyncio.run(one_then_two()) == [408, 429, 408]
