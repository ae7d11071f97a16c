import queue
import threading
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from lab.fake_node import SETTINGS, container
from webhook.cluster.errors import ClusterError
from webhook.core.decide import MIRROR
from webhook.enforcer import events
from webhook.enforcer.events import Event, Recorder, standing_events
from webhook.enforcer.loop import Loop


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(events, "PER_SECOND", 1e6)
    monkeypatch.setattr(events, "RETRY_SECONDS", 0)
    api = SimpleNamespace(sent=queue.Queue(), failures=[], open=threading.Event())
    api.open.set()

    def request(method, path, body):
        api.open.wait()
        if api.failures:
            raise ClusterError("refused", api.failures.pop())
        api.sent.put(body["reason"])

    api.request = request
    return api


def event(reason):
    return Event("Pod", "team", "p", "uid", reason, reason)


def test_one_event_and_one_log_line_for_each_changed_reason(node, api):
    loop = Loop(node.enforcer, api, SETTINGS)
    node.add_pod("p", container(memory="1Gi"), admitted=False)
    node.refused.add((node.cgroups["p/app"], "swap"))
    with capture_logs() as logs:
        for enforcement in ("admitted", "admitted", "all", "all"):
            node.set_policy(enforcement=enforcement)
            loop.step(node.inputs())
    assert [log["reason"] for log in logs] == [api.sent.get(timeout=30) for _ in logs] == ["Missed", "Unsupported"]


def test_an_event_names_its_pod_as_kubectl_describe_looks_for_it(node):
    node.set_policy(enforcement="all")
    plain, mirror = (node.add_pod(name, container(), asks={"swap": "?"}, static=name == "s") for name in "ps")
    uids = {each.name: each.uid for each in standing_events(node.run(), {})}
    assert uids == {"p": plain["metadata"]["uid"], "s": mirror["metadata"]["annotations"][MIRROR]}


@pytest.mark.parametrize(("status", "first"), [(None, "A"), (429, "A"), (503, "A"), (403, "B"), (409, "B")])
def test_only_a_passing_failure_is_retried(api, status, first):
    api.failures.append(status)
    Recorder(api, "n").update([event("A"), event("B")])
    assert api.sent.get(timeout=30) == first


def test_an_event_that_finds_the_queue_full_is_sent_later(api, monkeypatch):
    monkeypatch.setattr(events, "MOST_QUEUED", 1)
    api.open.clear()
    recorder, sent = Recorder(api, "n"), []
    recorder.update(map(event, "ABC"))
    api.open.set()
    for _ in "ABC":
        sent.append(api.sent.get(timeout=30))
        recorder.update(map(event, "ABC"))
    assert sent == ["A", "B", "C"]


def test_metrics(node, api):
    loop = Loop(node.enforcer, api, SETTINGS)
    node.add_pod("p", container(memory="1Gi"))
    node.add_pod("missed", container(), admitted=False)
    loop.step(node.inputs())
    for file, value in {"swap.max": "max", "swap.current": 1 << 29, "events": "low 3"}.items():
        node.overwrite("p/app", f"memory.{file}", value)
    loop.step(node.inputs())
    loop._scrape()
    lines = {line.removeprefix("podqos_enforcer_") for line in loop._scrape()[2].decode().splitlines()}
    assert lines >= {
        'drift_repaired_total{setting="swap"} 1.0',
        'containers{state="pending"} 1.0',
        "missed_pods 1.0",
        "reservation_breaches_total 3.0",
        "swap_used_bytes 5.36870912e+08",
    }


def test_a_refused_policy_brings_one_pass_forward(node, api, tmp_path):
    file = tmp_path / "policy.yaml"
    file.write_text("apiVersion: podqos.io/v1alpha1\nkind: Policy\n")
    loop = Loop(node.enforcer, api, replace(SETTINGS, policy=file))
    file.write_text("enforcement: [")
    assert [loop.policy_changed() for _ in range(3)] == [False, True, False]


@pytest.mark.parametrize("worked_before", [False, True])
def test_failing_passes_make_it_unready_and_say_why(node, api, monkeypatch, worked_before):
    loop = Loop(node.enforcer, api, SETTINGS)
    monkeypatch.setattr(loop, "_inputs", node.inputs)
    if worked_before:
        loop._turn()
    with monkeypatch.context() as patch:
        patch.setattr(node.enforcer, "plan", lambda _: 1 / 0)
        loop._turn()
    assert (loop._health()[0], loop._readiness()[0]) == (200, 503)
    assert b"nothing is enforced: ZeroDivisionError" in loop._status()[2]
    assert b"podqos_enforcer_failing 1.0" in loop._scrape()[2]
    assert api.sent.get(timeout=30) == "EnforcementProblem"
    loop._turn()
    assert loop._readiness()[0] == 200 and b"ZeroDivisionError" not in loop._status()[2]
    assert b"podqos_enforcer_failing 0.0" in loop._scrape()[2]
