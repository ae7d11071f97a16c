"""The webhook's Prometheus metrics."""

from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from webhook.admission.review import Outcome
from webhook.core.asks import NoticeRule
from webhook.core.qos import QosClass

PATHS = ("/mutate", "/validate")
_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.01, 0.05, 0.25, 1)


class Metrics:
    """Children are bound ahead: that shows them at zero, and spares each review the label look-up."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"podqos_{name}", text, labels, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"podqos_{name}", text, labels, registry=registry)

        reviews = counter(
            "reviews", "Reviews answered. An errored one admitted its object unchanged.", "path", "outcome"
        )
        self.reviews = {(path, how): reviews.labels(path, how) for path in PATHS for how in get_args(Outcome)}
        seconds = Histogram("podqos_review_seconds", "Time to answer.", ["path"], registry=registry, buckets=_BUCKETS)
        self.seconds = {path: seconds.labels(path) for path in PATHS}
        pods = counter("pod_reviews", "Pod creations decided, without dry runs.", "qos_class")
        self.pods = {qos_class: pods.labels(qos_class) for qos_class in get_args(QosClass)}
        notices = counter("notices", "Warnings given about asks.", "rule")
        self.notices = {rule: notices.labels(rule) for rule in get_args(NoticeRule)}
        self.refused = counter("refused_requests", "Requests that were no review.", "code")
        self.dropped = counter("dropped_connections", "Connections closed to make room for newer ones.")
        self.reload_failed = gauge("reload_failed", "1 while a file is refused and the last good one serves.", "file")
        self.policy = gauge("policy_info", "The policy in use.", "hash")
        self.watch_age = gauge("watch_age_seconds", "Time since the API server was last heard.", "resource")
        self.nodes = gauge("known_nodes", "Nodes whose shapes are known.")
        self.certificate_expiry = gauge("certificate_expiry_timestamp_seconds", "When the certificate expires.")
