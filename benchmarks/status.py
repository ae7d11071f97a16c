"""`podqos status` as a whole command, on a cluster and on one ten times its size. Exits with 1 on a miss."""

import argparse
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from benchmarks.process import Finished, run_measured
from benchmarks.report import describe_machine, print_table, verdict
from lab.fake_install import Cluster, fake_install
from lab.fake_kubelet import http
from lab.fake_node import FakeNode, container
from lab.webhook import PODQOS, Webhook
from webhook.enforcer.report import node_report
from webhook.manifests.policy_file import parse_policy

FORMATS = ("table", "wide", "json", "yaml")
GROWTH = 10
MESSAGE_BYTES = 32 << 10  # what a container runtime copies at a time
# The images are most of a real Node's 15 KB.
_IMAGES = [{"names": [f"registry.example/{'x' * 150}-{n}@sha256:{'0' * 64}"], "sizeBytes": 10**8} for n in range(50)]
_NODE = {"metadata": {"labels": {f"example.com/label-{n}": "value" for n in range(24)}}, "status": {"images": _IMAGES}}


def _answer(cluster: Cluster, pods: int) -> list[bytes]:
    """A real enforcer's report, of pods with two containers."""
    with tempfile.TemporaryDirectory() as folder:
        node = FakeNode(Path(folder))
        node.policy = parse_policy(cluster.policy.encode(), "policy")
        for index in range(pods):
            sizes = container(memory=f"{64 + index}Mi/1Gi"), container("proxy", memory="32Mi/128Mi")
            node.add_pod(f"service-{index}-7d9c8b6f54-x2k4q", *sizes)
        return http(msgspec.json.encode(node_report(node.run(), node.enforcer.cgroups)), size=MESSAGE_BYTES)


def _add_nodes(cluster: Cluster, indexes: range, answer: list[bytes]) -> None:
    def add(index: int) -> None:
        cluster.add_node(f"node-{index}", like=_NODE)
        cluster.kubelet.answers[f"on-node-{index}"] = lambda _: answer

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add, indexes))


def _run(cluster: Cluster, format: str, pods: int) -> Finished:
    usage = run_measured(PODQOS, "status", "--kubeconfig", cluster.plane.kubeconfig, "-o", format)
    lines_a_pod = {"table": 2, "wide": 6}.get(format, 1)
    if usage.output.count("-x2k4q") != pods * lines_a_pod:
        sys.exit(f"-o {format} does not show {pods} pods:\n{usage.output[-1000:]}")
    return usage._replace(output="")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=50, help="in the smaller cluster")
    parser.add_argument("--pods", type=int, default=30, help="on each node")
    options = parser.parse_args()
    print(describe_machine(), flush=True)
    sizes, usages = (options.nodes, options.nodes * GROWTH), {}
    with fake_install() as cluster, Webhook(policy=cluster.policy) as hook, hook.registered(cluster.plane):
        cluster.register()
        answer = _answer(cluster, options.pods)
        for present, nodes in zip((0, *sizes), sizes, strict=False):
            _add_nodes(cluster, range(present, nodes), answer)
            if not present:
                _run(cluster, "yaml", nodes * options.pods)  # writes the bytecode
            usages |= {(format, nodes): _run(cluster, format, nodes * options.pods) for format in FORMATS}
    rows = [
        [f"{format}, {nodes:,} nodes", f"{usage.wall:.1f}", f"{usage.cpu:.2f}", f"{usage.megabytes:.0f}"]
        for format in FORMATS
        for nodes in sizes
        for usage in [usages[format, nodes]]
    ]
    print_table(f"{options.pods} pods a node", ["Output", "Wall, s", "CPU, s", "Peak MB"], rows)
    pairs = [(usages[format, sizes[0]], usages[format, sizes[1]]) for format in FORMATS]
    cpu = max(large.cpu / small.cpu for small, large in pairs)
    memory = max(large.megabytes / small.megabytes for small, large in pairs)
    met = max(cpu, memory) <= GROWTH
    print("\n" + verdict(f"Linear growth (at most {cpu:.1f} times the CPU and {memory:.1f} times the memory)", met))
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
