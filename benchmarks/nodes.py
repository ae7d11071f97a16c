"""The webhook beside thousands of changing Nodes, and across a restart of the API server. Exits with 1 on a miss."""

import argparse
import base64
import json
import random
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from statistics import median

from benchmarks.admission.cluster import create
from benchmarks.admission.cpu import Server, measure_cpu
from benchmarks.admission.reviews import Template, record
from benchmarks.process import cpu_seconds, peak_rss_bytes
from benchmarks.report import describe_machine, print_table, verdict
from lab.background import repeating
from lab.control_plane import ControlPlane
from lab.webhook import Webhook, eventually
from webhook.core.asks import DECISION

TARGET_RATIO = 1.1
TARGET_MB = 200
CHANGES_A_SECOND = 20  # 5,000 kubelets that report every five minutes make 17
_NODES = "/api/v1/nodes"
_MERGE = {"content-type": "application/merge-patch+json"}
_SHAPES = [(16, 2), (32, 8), (64, 32)]  # memory and swap, in GiB
# Without these, the webhook of an empty cluster would work out no swap at all.
_DESCRIBED = {"nodes": [{"name": f"m{size}", "memory": f"{size}Gi", "swap": f"{swap}Gi"} for size, swap in _SHAPES]}


def _node(index: int, shape: tuple[int, int] | None = None) -> dict:
    memory, swap = shape or _SHAPES[index % len(_SHAPES)]
    name = f"node-{index}.region-1.compute.internal"
    labels = {f"topology.example.com/label-{n}": f"value-{index % (n + 1)}" for n in range(24)}
    # Machines of one type differ a little in the memory that they report.
    resources = {"cpu": str(memory // 4), "memory": f"{(memory << 20) - 4 * (index % 100)}Ki", "pods": "110"}
    images = [f"registry.example/team-{n}/service-{n}-with-a-long-name" for n in range(50)]
    return {
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, **labels},
            "annotations": {f"node.example.com/annotation-{n}": "x" * 60 for n in range(6)},
        },
        "spec": {"taints": [] if index % 10 else [{"key": "pool", "value": f"p{index % 7}", "effect": "NoSchedule"}]},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "nodeInfo": {"operatingSystem": "linux", "swap": {"capacity": swap << 30}},
            "images": [{"names": [f"{each}@sha256:{'0' * 64}", f"{each}:1.0"], "sizeBytes": 10**8} for each in images],
        },
    }


@contextmanager
def _churning(plane: ControlPlane, count: int) -> Iterator[list[int]]:
    """Relabels Nodes, and replaces one in every ten changes. Yields the Nodes changed so far."""
    changed = []

    def change(turn: int) -> None:
        node = _node(index := random.randrange(count))
        path = f"{_NODES}/{node['metadata']['name']}"
        if turn % 10:
            labels = {"metadata": {"labels": {"example.com/turn": str(turn)}}}
            plane.http.patch(path, json=labels, headers=_MERGE).raise_for_status()
        else:
            plane.http.delete(path).raise_for_status()
            create(plane, _NODES, node)
        changed.append(index)

    with repeating(change, 1 / CHANGES_A_SECOND):
        yield changed


def _knows(webhook: Webhook, count: int) -> bool:
    return f"podqos_known_nodes {float(count)}\n" in webhook.http.get("/metrics").text


def _most_swap(webhook: Webhook, template: Template) -> int:
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": template.request}
    patch = json.loads(base64.b64decode(webhook.http.post("/mutate", json=review).json()["response"]["patch"]))
    [decision] = [step["value"] for step in patch if step["path"].endswith(DECISION.replace("/", "~1"))]
    return json.loads(decision)["containers"][0]["swapRangeBytes"][1]


def _recover(plane: ControlPlane, webhook: Webhook, template: Template, count: int) -> float:
    """Seconds from the new API server's readiness until a decision shows a new Node, and both watches are well."""
    before = _most_swap(webhook, template)
    plane.restart_apiserver()
    started = time.monotonic()
    assert webhook.is_ready() and _most_swap(webhook, template) == before
    create(plane, _NODES, _node(count * 10 + 1, (16, 64)))
    eventually(lambda: _most_swap(webhook, template) > before and _knows(webhook, count + 1), 120)
    eventually(lambda: not any(each["error"] for each in webhook.http.get("/readyz").json()["watches"].values()), 120)
    return time.monotonic() - started


def _compare(plane: ControlPlane, full: Webhook, empty: Webhook, templates: dict, count: int, rounds: int) -> bool:
    full.tls.load_verify_locations(empty.dir / "ca.crt")
    servers = [Server("full", full.process.pid, full.port), Server("empty", empty.process.pid, empty.port)]
    with _churning(plane, count) as changed:
        started = time.monotonic()
        seconds = measure_cpu(servers, full.tls, templates, rounds)
        rate = len(changed) / (time.monotonic() - started)
        spent, earlier = cpu_seconds(full.process.pid), len(changed)
        time.sleep(3)
        each_change = (cpu_seconds(full.process.pid) - spent) / (len(changed) - earlier)
    rows, met = [], []
    for size in templates:
        pair = seconds["empty", size], seconds["full", size]
        ratio = median(many / none for none, many in zip(*pair, strict=True))
        met.append(ratio <= TARGET_RATIO)
        times = [f"{median(each) * 1e6:.0f}" for each in pair]
        rows.append([size, *times, f"{ratio:.2f}", verdict(f"{TARGET_RATIO}", met[-1])])
    title = f"Process CPU a review, median of {rounds} rounds, with {rate:.0f} Node changes a second"
    print_table(title, ["Review", "No Nodes, µs", f"{count:,} Nodes, µs", "Ratio", "Target"], rows)
    print(f"\nCPU a Node change, with no reviews: {each_change * 1e6:.0f} µs")
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="how many Nodes")
    parser.add_argument("--rounds", type=int, default=40, help="rounds of the CPU comparison")
    options = parser.parse_args()
    if options.rounds < 1 or options.nodes < 10:
        parser.error("it takes at least 1 round and 10 Nodes")
    print(describe_machine(), flush=True)
    with ControlPlane() as plane, ExitStack() as stack:
        with ThreadPoolExecutor(8) as pool:
            sizes = pool.map(lambda index: len(json.dumps(create(plane, _NODES, _node(index)))), range(options.nodes))
            print(f"{options.nodes:,} Nodes of {median(sizes) / 1000:.0f} KB", flush=True)
        empty = stack.enter_context(Webhook(policy=json.dumps(_DESCRIBED)))
        started = time.monotonic()
        full = stack.enter_context(Webhook("--kubeconfig", plane.kubeconfig, policy=json.dumps(_DESCRIBED)))
        eventually(lambda: full.is_ready() and _knows(full, options.nodes), 120)
        print(f"Ready {time.monotonic() - started:.1f} s after its start", flush=True)
        templates = record(plane, full.dir)
        fast = _compare(plane, full, empty, templates, options.nodes, options.rounds)
        recovery = _recover(plane, full, templates["typical"], options.nodes)
        print(f"Watches recovered {recovery:.1f} s after the API server was back")
        megabytes = peak_rss_bytes(full.process.pid) / 1e6
    small = megabytes < TARGET_MB
    print(f"Peak RSS: {megabytes:.0f} MB. {verdict(f'Under {TARGET_MB}', small)}")
    return 0 if fast and small else 1


if __name__ == "__main__":
    sys.exit(main())
