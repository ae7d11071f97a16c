"""Stalled and oversized requests neither hold up good ones nor use up the memory. `pytest -s` prints the figures."""

import http.client
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

from benchmarks.process import peak_rss_bytes
from lab.webhook import Webhook, eventually
from tests.admission.builders import container, patch_of, pod, review
from webhook.admission.listener import MAX_CONNECTIONS

START = b"POST /mutate HTTP/1.1\r\nHost: localhost\r\n"
STALLS = {
    "silence": b"",
    "a header": START + b"X-Unfinished: ",
    "a body": START + b"Content-Length: 1000\r\n\r\n{",
    "an oversized body": START + b"Content-Length: 1000000000\r\n\r\n" + b" " * 100_000,
}
MOST_BYTES = 400e6  # the chart's limit is 512Mi, and the kernel's buffers come on top


def request(body):
    return START + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


FLOODS = {
    "unfinished bodies of 1 MiB": (700, request(b" " * (2 << 20))[: 1 << 20]),
    "heads of 15,000 headers": (300, START + b"a:\r\n" * 15_000),
    "3,000 requests at once": (100, b"GET /healthz HTTP/1.1\r\n\r\n" * 3000),
    "3,000 reviews at once, left unread": (100, request(b"") * 3000),
    "answers of 2 MiB, left unread": (200, request(json.dumps(review(pod(), uid="u" * (2 << 20))).encode())),
}


@pytest.fixture
def webhook():
    with Webhook() as running:
        running.http.get("/healthz", headers={"connection": "close"})  # an idle one would be the first to go
        yield running


def connect(webhook):
    return socket.create_connection(("127.0.0.1", webhook.port), timeout=60)


def send(webhook, data):
    connection = webhook.tls.wrap_socket(connect(webhook), server_hostname="127.0.0.1", do_handshake_on_connect=False)
    with suppress(OSError):  # the server may hang up
        connection.do_handshake()
        connection.sendall(data)
    return connection


@contextmanager
def flood(webhook, count, data):
    with ExitStack() as stack, ThreadPoolExecutor(min(count, 400)) as pool:
        yield [stack.enter_context(each) for each in pool.map(send, [webhook] * count, [data] * count)]


def seconds_to_answer(webhook, size=0):
    started = time.monotonic()
    assert patch_of(webhook.http.post("/mutate", json=review(pod(container(args=["x" * size])))).json()["response"])
    return time.monotonic() - started


def status_of(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        response.read()
        return response.status


def test_stalled_requests_do_not_hold_up_good_ones(webhook):
    with ExitStack() as stack:
        for data in list(STALLS.values()) * 50:
            stack.enter_context(send(webhook, data))
        slowest = max(seconds_to_answer(webhook) for _ in range(50))
    print(f"slowest of 50 reviews beside 200 stalled requests: {slowest * 1000:.0f} ms")
    assert slowest < 2


def test_many_large_bodies_take_bounded_memory_and_keep_no_good_one_out(webhook):
    with flood(webhook, 64, request(b" " * (8 << 20))[: 7 << 20]) as connections:
        seconds = [seconds_to_answer(webhook, size) for size in (0, 7 << 20)]
        peak = peak_rss_bytes(webhook.process.pid)
        print(f"beside 64 bodies of 7 MiB: {peak / 1e6:.0f} MB, reviews in {[round(s, 3) for s in seconds]} s")
        assert peak < 300e6 and max(seconds) < 10
        assert status_of(connections[0]) == 429


@pytest.mark.parametrize("name", FLOODS)
def test_a_flood_of_connections_takes_bounded_memory(webhook, name):
    with flood(webhook, *FLOODS[name]):
        seconds, peak = seconds_to_answer(webhook), peak_rss_bytes(webhook.process.pid)
    print(f"beside {FLOODS[name][0]} connections with {name}: {peak / 1e6:.0f} MB, a review in {seconds:.3f} s")
    assert peak < MOST_BYTES and "Traceback" not in webhook.log()


def test_past_the_limit_the_longest_waiting_connections_go_and_a_busy_one_stays(webhook):
    good = request(json.dumps(review(pod())).encode())
    with ExitStack() as stack:
        busy, silent = stack.enter_context(send(webhook, b"")), []
        for _ in range(MAX_CONNECTIONS // 100 + 1):
            silent += [stack.enter_context(connect(webhook)) for _ in range(99)]
            silent.append(stack.enter_context(send(webhook, b"")))  # its handshake shows that all are accepted
            busy.sendall(good)
            assert status_of(busy) == 200
        assert silent[0].recv(1) == b""
        eventually(lambda: "podqos_dropped_connections_total 102" in webhook.http.get("/metrics").text, 10)
        silent[-1].settimeout(0.1)
        with pytest.raises(TimeoutError):
            silent[-1].recv(1)


@pytest.mark.parametrize(
    "start", [b"POST /", STALLS["a header"], START + b"Transfer-Encoding: chunked\r\n\r\n0\r\nX: "]
)
def test_an_endless_path_header_or_trailer_ends_its_connection(webhook, start):
    with send(webhook, start + b"x" * (1 << 20)) as connection, suppress(ConnectionError):
        assert connection.recv(1) == b""
    assert seconds_to_answer(webhook) < 2
