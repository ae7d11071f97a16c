"""What the running server makes of good, bad and hostile requests."""

import http.client
import json
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families
from structlog.processors import format_exc_info
from structlog.testing import capture_logs

from lab.webhook import Webhook
from tests.admission.builders import SOFT, container, patch_of, pod, review

PATHS = ["/mutate", "/validate"]
SECRET = "hunter" + "2"
GOOD = json.dumps(review(pod())).encode()
NO_REVIEWS = {
    "empty": b"",
    "garbage": b"\x00garbage",
    "a list": b"[]",
    "cut short": GOOD[:-9],
    "no request": b'{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}',
    "another version": GOOD.replace(b"k8s.io/v1", b"k8s.io/v9"),
    "a wrong type": GOOD.replace(b'"u-1"', b"7"),
    "deep nesting": GOOD.replace(b'"app"', b"[" * 200_000 + b"]" * 200_000),
    "bad UTF-8": GOOD.replace(b"u-1", b"\xff\xfe"),
    "a lone surrogate": GOOD.replace(b"u-1", rb"\ud800"),
}


@pytest.fixture(scope="module")
def webhook():
    with Webhook("--log-level=debug") as running:
        yield running


def metric(webhook, name, **labels):
    families = text_string_to_metric_families(webhook.http.get("/metrics").text)
    return sum(s.value for family in families for s in family.samples if (s.name, s.labels) == (name, labels))


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("case", NO_REVIEWS)
def test_what_is_no_review_gets_400(webhook, path, case):
    response = webhook.http.post(path, content=NO_REVIEWS[case])
    assert response.status_code == 400
    assert "AdmissionReview" in response.json()["detail"]


def test_other_methods_and_paths_are_refused(webhook):
    assert webhook.http.get("/mutate").status_code == 405
    assert webhook.http.post("/other", content=GOOD).status_code == 404


@pytest.mark.parametrize("chunked", [False, True])
def test_413_comes_before_the_body_ends(webhook, chunked):
    with closing(http.client.HTTPSConnection("127.0.0.1", webhook.port, context=webhook.tls, timeout=20)) as connection:
        connection.putrequest("POST", "/mutate")
        connection.putheader(*(("transfer-encoding", "chunked") if chunked else ("content-length", str(1 << 30))))
        connection.endheaders((b"100000\r\n" + b" " * (1 << 20) + b"\r\n") * 9 if chunked else None)
        assert connection.getresponse().status == 413


def test_a_review_of_7_mib_is_answered(webhook):
    body = review(pod(container(args=["x" * (7 << 20)])))
    assert patch_of(webhook.http.post("/mutate?timeout=5s", json=body).json()["response"])


@pytest.mark.parametrize("subject", [pod(containers=7), pod(container(limit="lots")), {"kind": "Pod"}])
def test_a_pod_that_cannot_be_understood_is_admitted_with_a_warning_and_a_metric(webhook, subject):
    before = metric(webhook, "podqos_reviews_total", path="/mutate", outcome="errored")
    response = webhook.http.post("/mutate", json=review(subject)).json()["response"]
    assert response["allowed"] and "patch" not in response
    assert "admitted unchanged" in response["warnings"][0]
    assert metric(webhook, "podqos_reviews_total", path="/mutate", outcome="errored") == before + 1


def test_pods_are_counted_but_dry_runs_are_not(webhook):
    before = metric(webhook, "podqos_pod_reviews_total", qos_class="Burstable")
    for dry_run in (False, True):
        webhook.http.post("/mutate", json=review(pod(), dryRun=dry_run))
    assert metric(webhook, "podqos_pod_reviews_total", qos_class="Burstable") == before + 1


@pytest.mark.parametrize("path", PATHS)
def test_hostile_text_makes_short_printable_warnings(webhook, path):
    hostile = "\x1b[2J\r\nSet-Cookie: \u202e" + "é" * 500
    annotations = {"podqos.io/swap": hostile} | {f"podqos.io/{hostile}{n}": "" for n in range(100)}
    body = review(pod(container(hostile), annotations=annotations), dryRun=True)
    warnings = webhook.http.post(path, json=body).json()["response"]["warnings"]
    assert all(text.isprintable() and len(text) <= 256 for text in warnings)
    assert len("".join(warnings)) <= 4096 and "more" in warnings[-1]


def test_logs_are_short_json_lines_without_secrets(webhook):
    leaky = container(env=[{"name": "PASSWORD", "value": SECRET}], args=[SECRET])
    annotations = SOFT | {"kubectl.kubernetes.io/last-applied-configuration": SECRET}
    flood = [container(f"c{n}", limit="lots") for n in range(500)]
    for subject in (pod(leaky, annotations=annotations), pod(leaky, priority=SECRET), pod(leaky, *flood)):
        for path in PATHS:
            webhook.http.post(path, json=review(subject))
            webhook.http.post(path, content=json.dumps(review(subject))[:-5])
    lines = webhook.log().splitlines()
    assert {"violation", "admitted unchanged"} <= {json.loads(line)["event"] for line in lines}
    assert SECRET not in webhook.log()
    assert max(map(len, lines)) < 8192


def test_a_crash_admits_the_pod_and_logs_where_but_not_what(ask, monkeypatch):
    def crash(*_):
        raise KeyError(SECRET)

    monkeypatch.setattr("webhook.admission.reviewer.decide", crash)
    with capture_logs([format_exc_info]) as logs:
        response = ask("mutate", review(pod()))
    assert response["allowed"] and "KeyError" in response["warnings"][0]
    assert "in crash" in str(logs)
    assert SECRET not in str([logs, response])
