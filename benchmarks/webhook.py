"""The webhook's CPU and memory beside kopf's and Go's, and its latency beside CEL's. Exits with 1 on a miss."""

import argparse
import itertools
import sys
from importlib.metadata import version
from statistics import median, quantiles

from benchmarks.admission.cluster import add_nodes
from benchmarks.admission.cpu import Server, measure_cpu
from benchmarks.admission.latency import APISERVER_FLAGS, BASELINE, measure_latency
from benchmarks.admission.peers import run_go, run_kopf
from benchmarks.admission.reviews import record
from benchmarks.process import peak_rss_bytes
from benchmarks.report import describe_machine, print_table, verdict
from lab.control_plane import ControlPlane
from lab.webhook import Webhook, eventually

TARGET_RATIOS = {"kopf": {"minimal": 3.5, "typical": 8, "large": 25}, "Go": {"typical": 1}}
TARGET_MB = 130


def compare_cpu(plane: ControlPlane, webhook: Webhook, rounds: int) -> bool:
    with run_kopf(plane, webhook.dir) as kopf, run_go(webhook.dir) as go:
        templates = record(plane, webhook.dir)
        podqos = Server("podqos", webhook.process.pid, webhook.port)
        seconds = measure_cpu([kopf, podqos, go], webhook.tls, templates, rounds)
    rows, met = [], []
    for (peer, targets), (size, template) in itertools.product(TARGET_RATIOS.items(), templates.items()):
        ours, theirs = seconds["podqos", size], seconds[peer, size]
        ratios = [their / our for our, their in zip(ours, theirs, strict=True)]
        met.append(median(ratios) >= targets.get(size, 0))
        body = f"{size}, {len(template.fresh()) / 1000:.1f} KB"
        times = [f"{median(each) * 1e6:.0f}" for each in (ours, theirs)]
        spread = f"{min(ratios):.2f}-{max(ratios):.2f}"
        target = verdict(f"{targets[size]}", met[-1]) if size in targets else ""
        rows.append([peer, body, *times, f"{median(ratios):.2f}", spread, target])
    header = ["Peer", "Review", "podqos, µs", "Peer, µs", "Ratio", "Range", "Target"]
    print_table(f"Server CPU a review, median of {rounds} rounds", header, rows)
    return all(met)


def compare_latency(plane: ControlPlane, webhook: Webhook, creates: int) -> None:
    seconds = measure_latency(plane, webhook, creates)
    rows = []
    for case, times in seconds.items():
        figures = median(times), median(times) - median(seconds[BASELINE]), quantiles(times, n=100)[-1]
        rows.append([case, *(f"{figure * 1000:.1f}" for figure in figures)])
    header = ["Admission", "Median, ms", "Added, ms", "p99, ms"]
    print_table(f"Dry-run creates of the typical pod, {creates} each", header, rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=25, help="rounds of the CPU comparison")
    parser.add_argument("--creates", type=int, default=1000, help="creates for each kind of admission")
    options = parser.parse_args()
    if options.rounds < 1 or options.creates < 100:
        parser.error("it takes at least 1 round and, for a p99, 100 creates")
    with ControlPlane(apiserver_flags=APISERVER_FLAGS) as plane:
        kubernetes = plane.http.get("/version").json()["gitVersion"]
        print(f"{describe_machine()}, Kubernetes {kubernetes}, kopf {version('kopf')}", flush=True)
        add_nodes(plane)
        with Webhook("--kubeconfig", plane.kubeconfig) as webhook:
            eventually(lambda: webhook.http.get("/readyz").is_success)
            fast = compare_cpu(plane, webhook, options.rounds)
            compare_latency(plane, webhook, options.creates)
            megabytes = peak_rss_bytes(webhook.process.pid) / 1e6
    small = megabytes <= TARGET_MB
    print(f"\nPeak RSS of podqos: {megabytes:.0f} MB. {verdict(f'At most {TARGET_MB}', small)}")
    return 0 if fast and small else 1


if __name__ == "__main__":
    sys.exit(main())
