"""The webhook's start-up and each of its paths, on reviews that grow tenfold. Exits with 1 if a cost grows faster."""

import argparse
import json
import sys
import time
from collections.abc import Callable

from benchmarks.admission.cpu import call, connect
from benchmarks.admission.pods import replica
from benchmarks.process import cpu_seconds
from benchmarks.report import MOST_GROWTH, describe_machine, print_table, verdict
from lab.webhook import Webhook

SIZES = (3, 30, 300)
POLICY = """
defaults: {swap: {max: 4Gi}, memory: {maxLimit: 12Gi}, onViolation: deny}
nodes: [{name: small, memory: 64Gi, swap: 8Gi}, {name: large, memory: 256Gi, swap: 64Gi}]
"""
ASKS = {"swap": "8Gi", "memory-limit": "soft", "memory-reservation": "50%", "exclusive-cpus": "dedicated"}


def _review(subject: dict, group: str = "", kind: str = "Pod", **fields: object) -> dict:
    request = {"uid": "u", "kind": {"group": group, "kind": kind}, "operation": "CREATE", "namespace": "shop"}
    request |= {"object": subject, **fields}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


def _asking(pod: dict) -> dict:
    names = [container["name"] for container in pod["spec"]["containers"]]
    asks = {f"{setting}.podqos.io/{name}": value for name in names for setting, value in ASKS.items()}
    return pod | {"metadata": {"annotations": asks}}


def _update(pod: dict) -> dict:
    deployment = {"spec": {"template": pod}}
    return _review(deployment, "apps", "Deployment", operation="UPDATE", oldObject=deployment)


CASES: list[tuple[str, str, Callable[[dict], dict]]] = [
    ("/mutate", "a pod", _review),
    ("/mutate", "a dry run", lambda pod: _review(pod, dryRun=True)),
    ("/mutate", "four asks a container", lambda pod: _review(_asking(pod))),
    ("/validate", "a pod", _review),
    ("/validate", "a Deployment's update", _update),
    ("/validate", "the same, with the asks", lambda pod: _update(_asking(pod))),
]


def _microseconds(webhook: Webhook, target: str, body: bytes = b"") -> float:
    """The cheapest of some rounds: other work on the machine only ever adds."""
    rounds = []
    with connect(webhook.port, webhook.tls) as connection:
        for _ in range(5):
            before, end, replies = cpu_seconds(webhook.process.pid), time.monotonic() + 0.1, []
            while time.monotonic() < end:
                replies.append(call(connection, target.encode(), body))
            rounds.append((cpu_seconds(webhook.process.pid) - before) / len(replies))
            assert b"admitted unchanged" not in replies[0], replies[0]
    return min(rounds) * 1e6


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(describe_machine(), flush=True)
    rows, met = [], []
    with Webhook(policy=POLICY) as webhook:
        print(f"\nFrom start to the first answer: {cpu_seconds(webhook.process.pid):.2f} s of CPU")
        for path, name, review in CASES:
            bodies = [json.dumps(review(replica(size, settings=4))).encode() for size in SIZES]
            costs = [_microseconds(webhook, f"POST {path}", body) for body in bodies]
            growth = max(costs[1] / costs[0], costs[2] / costs[1])
            met.append(growth <= MOST_GROWTH)
            figures = [*(f"{cost:,.0f}" for cost in costs), f"{growth:.1f}"]
            rows.append([f"{path}, {name}", *figures, verdict(f"{MOST_GROWTH}", met[-1])])
        probes = {path: _microseconds(webhook, f"GET {path}") for path in ("/healthz", "/readyz", "/metrics")}
    header = ["Review", *(f"{size} containers" for size in SIZES), "Worst growth", "At most"]
    print_table("Server CPU a review, µs", header, rows)
    print_table("Server CPU a request", ["Path", "µs"], [[path, f"{cost:,.0f}"] for path, cost in probes.items()])
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
