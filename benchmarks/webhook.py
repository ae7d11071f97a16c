"""The webhook's CPU and memory beside kopf's, and its latency beside a CEL policy's. Exits with 1 on a miss."""

import argparse
import sys
from importlib.metadata import version
from statistics import median, quantiles

from benchmarks.admission.cluster import add_nodes
from benchmarks.admission.cpu import Server, measure_cpu
from benchmarks.admission.kopf_server import run_kopf
from benchmarks.admission.latency import APISERVER_FLAGS, BASELINE, measure_latency
from benchmarks.admission.reviews import record
from benchmarks.process import peak_rss_bytes
from benchmarks.report import describe_machine, print_table, verdict
from lab.control_plane import ControlPlane
from lab.webhook import Webhook, eventually

TARGET_RATIOS = {"minimal": 3.5, "typical": 8, "large": 25}
TARGET_MB = 130


def compare_cpu(plane: ControlPlane, webhook: Webhook, rounds: int) -> bool:
    with run_kopf(plane, webhook.dir) as kopf:
        templates = record(plane, webhook.dir)
        podqos = Server("podqos", webhook.process.pid, webhook.port)
        seconds = measure_cpu([podqos, kopf], webhook.tls, templates, rounds)
    rows, met = [], []
    for size, target in TARGET_RATIOS.items():
        ours, theirs = seconds["podqos", size], seconds["kopf", size]
        ratios = [their / our for our, their in zip(ours, theirs, strict=True)]
        met.append(median(ratios) >= target)
        body = f"{size}, {len(templates[size].fresh()) / 1000:.1f} KB"
        times = [f"{median(each) * 1e6:.0f}" for each in (ours, theirs)]
        spread = f"{min(ratios):.1f}-{max(ratios):.1f}"
        rows.append([body, *times, f"{median(ratios):.1f}", spread, verdict(f"{target}", met[-1])])
    header = ["Review", "podqos, µs", "kopf, µs", "Ratio", "Range", "Target"]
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
