import json
import threading
import time

import pytest
from structlog.testing import capture_logs

from webhook.core.objects import Pod

PATH = "/api/v1/pods"
TOO_LARGE = {"code": 504, "message": "Timeout: Too large resource version: 10, current: 3"}


def pod(name, version="1", **spec):
    return {"metadata": {"name": name, "resourceVersion": version}, "spec": spec}


def page(version, *items, **metadata):
    return {"metadata": {"resourceVersion": version, **metadata}, "items": items}


def event(type, object):
    return {"type": type, "object": object}


def versions(server):
    return [request.query.get("resourceVersion") for request in server.requests]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ({"code": 410}, 410),
        (event("ERROR", {"code": 410}), 200),
        (TOO_LARGE, 504),
        (event("ERROR", TOO_LARGE), 200),
        (event("ERROR", {"code": 500, "reason": "StorageReadError"}), 200),
        (b"not json\n", 200),
        (event("DELETED", pod("gone", containers=7)), 200),
        (event("DELETED", pod("fails the callback")), 200),
    ],
)
def test_a_gap_lists_again_and_forgets_what_was_deleted(server, follow, eventually, body, status):
    server.answer(page("10", pod("kept"), pod("gone")))
    server.answer(body, status=status, headers={"Retry-After": "1"} if status == 504 else {})
    server.answer(page("20", pod("kept")))
    watch, state = follow(server.client(), PATH, Pod)
    eventually(lambda: len(server.requests) == 4)
    assert versions(server) == [None, "10", None, "20"]
    assert list(state.objects) == ["kept"]
    assert watch.synced and watch.error is None


def test_an_expired_page_token_delivers_no_partial_list(server, follow, eventually):
    server.answer(page("10", pod("gone"), **{"continue": "next"}))
    server.answer({"code": 410}, status=410)
    server.answer(page("20", pod("kept")))
    watch, state = follow(server.client(), PATH, Pod)
    eventually(lambda: watch.synced)
    assert (list(state.objects), state.lists) == (["kept"], 1)


def test_a_broken_connection_resumes_from_the_last_bookmark(server, follow, eventually):
    line = json.dumps(event("ADDED", pod("split", "11"))).encode() + b"\n"
    server.answer(page("10"))
    server.answer(
        line[:20], line[20:], event("BOOKMARK", {"metadata": {"resourceVersion": "15"}}), line[:20], then="drop"
    )
    _, state = follow(server.client(), PATH, Pod, query={"fieldSelector": "spec.nodeName=a"})
    eventually(lambda: len(server.requests) == 3)
    assert versions(server) == [None, "10", "15"]
    assert list(state.objects) == ["split"]
    assert {request.query["fieldSelector"] for request in server.requests} == {"spec.nodeName=a"}


def test_a_silent_watch_reconnects_and_its_age_grows(server, follow, eventually):
    server.answer(page("10"))
    watch, _ = follow(server.client(), PATH, Pod, idle_timeout=0.3)
    eventually(lambda: len(server.requests) == 4)
    assert watch.age() > 0.6 and "timed out" in watch.error
    server.answer(event("ADDED", pod("new", "11")), then="hang")
    eventually(lambda: watch.age() < 0.3 and watch.error is None)


def test_an_unreadable_object_is_skipped(server, follow, eventually):
    server.answer(page("10", pod("bad", containers=7), pod("listed")))
    server.answer(event("ADDED", pod("worse", "11", containers=7)), event("ADDED", pod("added", "12")), then="hang")
    with capture_logs() as logs:
        _, state = follow(server.client(), PATH, Pod)
        eventually(lambda: "added" in state.objects)
    assert list(state.objects) == ["listed", "added"]
    assert [log["name"] for log in logs] == ["bad"]


def test_a_repeated_failure_backs_off_and_is_logged_once(server, follow, eventually):
    for _ in range(3):
        server.answer({"message": "pods is forbidden"}, status=403)
    with capture_logs() as logs:
        watch, _ = follow(server.client(), PATH, Pod)
        eventually(lambda: len(server.requests) == 4)
    assert not watch.synced
    assert [log["error"] for log in logs] == [watch.error] == [f"GET {PATH}: 403 Forbidden: pods is forbidden"]
    assert server.requests[3].at - server.requests[2].at >= 0.4


def test_a_watch_that_ends_at_once_is_no_busy_loop(server, follow, eventually):
    server.answer(page("10"))
    for _ in range(3):
        server.answer()
    follow(server.client(), PATH, Pod)
    eventually(lambda: len(server.requests) >= 4)
    assert server.requests[3].at - server.requests[1].at >= 0.3


def test_stop_interrupts_a_blocked_read(server, follow, eventually):
    server.answer(page("10"))
    server.answer(event("ADDED", pod("new", "11")), then="hang")
    watch, state = follow(server.client(), "/stopped", Pod)
    eventually(lambda: state.objects)
    started = time.monotonic()
    watch.stop()
    eventually(lambda: "watch /stopped" not in {thread.name for thread in threading.enumerate()})
    assert time.monotonic() - started < 2 and watch.error is None
