"""docs/walk-throughs.md line by line, installed as docs/install.md says, with each promise checked in the kernel."""

import json
import re
from contextlib import contextmanager

import pytest
import yaml

from lab.node import NODE
from lab.node.image import REPOSITORY, TAG
from lab.node.probes import affinities, daemon, fill, memory, pod_cgroup, reachable_cpus, swap_figure, swappable
from tests.node.cpu_probe import busy_service
from tests.node.release import settings
from tests.pages import ROOT, WALKS_FOLDER, exit_code, section, shell_lines, uses
from webhook import __version__

VARIABLES = {"NODE": NODE, "REGISTRY": "localhost"}
MIB = 1 << 20


def test_the_walk_throughs_keep_their_promises(node, release, done):
    install(node, release)
    done("install")
    for title, namespace, promise in [
        ("Queue workers", "queues", a_worker_bursts_and_swaps_only_on_its_pool),
        ("A latency-critical pod", "trading", nothing_else_runs_on_the_engines_core),
        ("Swap", "tools", the_swap_figure_is_the_same_everywhere),
    ]:
        # The first waits for its policy as a user does, which shows that `until` waits for every replica.
        with followed(node, release, title, namespace, hurry=namespace != "queues") as results:
            promise(node, release, results)
        done(title)


def install(node, release):
    """Tagging the lab's image stands in for the build and the push."""
    node.run(f"ctr -n k8s.io images tag --force {REPOSITORY}:{TAG} {REPOSITORY}:{__version__}")
    for _, line, _ in uses("helm", section("docs/install.md", "Install the chart")):
        node.shell(line, variables=VARIABLES, cwd=ROOT)
        release.connect()


@contextmanager
def followed(node, release, title, namespace, *, hurry):
    """Yields each line's result. Each walk-through takes a fresh node, so afterwards this one is made fresh again."""
    results = {}
    try:
        for line, shown in shell_lines(section("docs/walk-throughs.md", title)):
            if hurry and line.startswith("until "):
                release.nudge()
            result = results[line] = node.shell(line, variables=VARIABLES, cwd=WALKS_FOLDER, check=False)
            print(f"$ {line}\n{result.stdout}{result.stderr}", flush=True)
            assert result.returncode == exit_code(line), line
            assert shown is None or steady(result.stdout) == steady(shown), line
        yield results
    finally:
        for kinds in ("deployments,replicasets", "pods"):  # `sleep` ignores SIGTERM
            node.kubectl("delete", kinds, "--all", "-n", namespace, "--cascade=orphan", "--grace-period=1")
        node.kubectl("delete", "namespace", namespace, "--ignore-not-found", "--wait=false")
        node.kubectl("taint", "node", NODE, "pool-", check=False)
        node.kubectl("label", "node", NODE, "pool-")


def steady(output):
    """Without what changes from run to run: a Deployment's pod names, and the kernel's threads and IRQs."""
    output = re.sub(r"-[a-z0-9]{8,10}-[a-z0-9]{5}\b", "", output)
    return re.sub(r"^  (kernel|irq)( +\S+ +\S+) .*", r"\1\2", output, flags=re.MULTILINE).split()


def only(results, pattern):
    [line] = [line for line in results if re.search(pattern, line)]
    return line, results[line]


def pod_names(node, namespace):
    return node.kubectl("get", "pods", "-n", namespace, "-o", "jsonpath={.items[*].metadata.name}").stdout.split()


def a_worker_bursts_and_swaps_only_on_its_pool(node, release, results):
    _, listing = only(results, "^kubectl get pods")
    assert [row.split()[1] for row in listing.stdout.splitlines()[1:]] == ["12G"] * 10
    template = node.get("deployment", "worker", "queues")["spec"]["template"]
    assert template["spec"]["containers"][0]["resources"]["limits"] == {"memory": "200M"}
    release.clean_status("-n", "queues")

    cgroup = node.cgroup(pod_names(node, "queues")[0], namespace="queues")
    figure = swap_figure(node, 200_000_000)
    assert int(node.read(f"{cgroup}/memory.max")) == pytest.approx(12_000_000_000, abs=4096)
    assert memory(node, cgroup) == pytest.approx((figure, 200_000_000), abs=4096)
    # The guest cannot hold 12G, so the worker stops short of the kubelet's eviction threshold.
    room = (int(node.run("awk '/^MemAvailable/ {print $2}' /proc/meminfo").stdout) << 10) - 400 * MIB
    assert fill(node, cgroup, room).returncode == 0
    peak, swapped = int(node.read(f"{cgroup}/memory.peak")), swappable(node, cgroup, 300_000_000)
    print(f"a worker held {peak // MIB} MiB, and swapped {swapped // MIB} MiB")
    assert peak > 5 * 200_000_000 and figure - 2 * MIB < swapped <= figure

    template = yaml.safe_load((WALKS_FOLDER / "workers" / "app.yaml").read_text())["spec"]["template"]
    del template["spec"]["nodeSelector"]
    template["metadata"] |= {"name": "stray", "labels": {}}
    stray = json.dumps(template | {"apiVersion": "v1", "kind": "Pod"})
    warned = node.kubectl("create", "-n", "queues", "-f", "-", input=stray).stderr
    print(warned)
    assert "pool=workers" in warned
    node.wait_ready("stray", namespace="queues")
    cgroup = node.cgroup("stray", namespace="queues")
    assert fill(node, cgroup, 210_000_000).returncode != 0
    assert "oom_kill 0" not in node.read(f"{pod_cgroup(cgroup)}/memory.events")


def nothing_else_runs_on_the_engines_core(node, release, results):
    core, rest = {2, 3}, {0, 1}
    assert node.read("/sys/devices/system/cpu/cpu2/topology/thread_siblings_list") == "2-3"
    engine = node.cgroup("engine", namespace="trading")
    assert reachable_cpus(node, engine) == core

    other_pod = node.cgroup(pod_names(node, "podqos")[-1], namespace="podqos")
    threads = affinities(node)
    assert {other_pod, daemon(node), "/sys/fs/cgroup/init.scope"} <= threads.keys()
    assert {cgroup: cpus for cgroup, cpus in threads.items() if cpus & core} == {engine: core}
    assert reachable_cpus(node, other_pod) == reachable_cpus(node, daemon(node)) == rest
    with busy_service(node, "latecomer") as cpus_visited:
        assert cpus_visited() == rest


def the_swap_figure_is_the_same_everywhere(node, release, results):
    wanted = {"app": 512 * MIB, "cache": 0}
    for command in ("preview", "audit"):
        line, _ = only(results, f"^podqos {command} .*--policy")
        printed = node.shell(f"{line} -o json", variables=VARIABLES, cwd=WALKS_FOLDER).stdout
        [workload] = json.loads(printed)["workloads"]
        assert {each["name"]: each["swapBytes"] for each in workload["containers"]} == wanted, command
    _, dry_run = only(results, "--dry-run=server")
    assert dict(re.findall(r"podqos: (\w+): swap (\S+)", dry_run.stderr)) == {"app": "512Mi", "cache": "0"}

    [wiki], status = pod_names(node, "tools"), release.clean_status("-n", "tools")
    cgroups = {name: node.cgroup(wiki, name, namespace="tools") for name in wanted}
    for name, size in wanted.items():
        swap = settings(status, wiki, name)["swap"]
        assert swap["wanted"] == swap["observed"] == memory(node, cgroups[name])[0] == size
    assert swappable(node, cgroups["app"], 560 * MIB) == pytest.approx(512 * MIB, abs=MIB)
    assert swappable(node, cgroups["cache"]) == 0
