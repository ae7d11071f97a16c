"""The chart's defaults on each kind of node, from install to uninstall."""

import time

import pytest

from lab.node import container, pod
from lab.node.probes import failed_pods, leftovers, oom_kills
from lab.node.settings import LAYOUTS
from lab.webhook import eventually
from tests.node.cpu_probe import host_cpus, pod_cpus
from tests.node.release import settings

MIB = 1 << 20
ALL, CORE = {0, 1, 2, 3}, {2, 3}
# Grows until it is killed, as a worker with a soft limit may.
HOG = """
import mmap
held = []
while True:
    held.append(mmap.mmap(-1, 4 << 20, mmap.MAP_PRIVATE))
    held[-1][::4096] = b"x" * 1024
"""


def memory_files(node, cgroup):
    if node.settings.cgroup == "v1":
        return node.run(f"cat {cgroup}/memory.{{memsw.limit,soft_limit}}_in_bytes").stdout.split()
    return node.run(f"cat {cgroup}/memory.{{swap.max,low}}").stdout.split()


@pytest.mark.parametrize(
    "guest", [pytest.param("v2", marks=pytest.mark.short), "v1", "scattered"], indirect=True, scope="session"
)
def test_an_uninstall_leaves_nothing(node, release):
    layout = LAYOUTS[node.settings.layout]
    app = container(requests={"cpu": "2", "memory": "64Mi"}, limits={"cpu": "2", "memory": "128Mi"})
    node.start_pods(pod("older", container(requests={"memory": "64Mi"}, limits={"memory": "128Mi"})))
    original = memory_files(node, node.cgroup("older"))

    del release.values["policy"]
    release.deploy("install", "--create-namespace")
    release.connect()
    node.delete_pods("older")
    node.start_pods(pod("web", app, annotations={"podqos.io/exclusive-cpus": "dedicated"}))
    status, cgroup = eventually(release.clean_status, 60, 2), node.cgroup("web")
    assert {each["state"] for each in settings(status, "web", "app").values()} == {"ok"}
    assert all(now != then for now, then in zip(memory_files(node, cgroup), original, strict=True))
    assert (pod_cpus(node, "web"), host_cpus(node)) == (CORE, ALL - CORE)
    if node.settings.cgroup == "v2":
        assert int(node.read(f"/sys/fs/cgroup/{layout.slice}/memory.low")) > 0
    notes = " ".join(status["nodes"][0]["notes"])
    assert (layout.config in notes) == (layout != LAYOUTS["kubeadm"])
    assert ("cannot reach systemd" in notes) == (not layout.dbus)
    the_enforcer_sees_no_secrets(node)

    release.helm("uninstall", "podqos")
    eventually(lambda: release.leftovers() == [], 120, 2)
    node.run("systemctl daemon-reload")
    assert (memory_files(node, cgroup), leftovers(node)) == (original, [])
    assert pod_cpus(node, "web") == host_cpus(node) == ALL


def the_enforcer_sees_no_secrets(node):
    assert node.run("find /var/lib/kubelet/pods -name token").stdout
    walk = "import glob; print(*glob.glob('/host/var/lib/kubelet/*/*'), *glob.glob('/host/var/lib/kubelet/cpu_*'))"
    seen = node.kubectl("exec", "-n", "podqos", "daemonset/podqos-enforcer", "--", "python3", "-c", walk).stdout
    assert seen.split() == ["/host/var/lib/kubelet/cpu_manager_state"]


def out_of_memory(node, release):
    """Install podqos, and start workers that grow until they are killed. Returns podqos's containers."""
    release.deploy("install", "--create-namespace")
    release.connect()
    scores = node.run("for pid in $(pgrep -x podqos); do cat /proc/$pid/oom_score_adj; done").stdout.split()
    assert scores == ["-997"] * 3
    processes = release.processes()
    worker = container(requests={"memory": "600Mi"}, limits={"memory": "3Gi"}, command=["python3", "-c", HOG])
    node.apply(*(pod(f"worker-{number}", worker) for number in range(3)))
    return processes


def losses(node):
    """Count OOM kills and evictions, since either may end a worker."""
    return oom_kills(node) + len(failed_pods(node))


@pytest.mark.node(kubelet={"kubeReserved": {"memory": "512Mi"}})
def test_podqos_stays_up_and_answers_while_the_pods_run_out_of_memory(node, release):
    before, answers = losses(node), []
    processes = out_of_memory(node, release)
    deadline = time.monotonic() + 300
    while len(answers) < 10 or losses(node) < before + 3:
        assert time.monotonic() < deadline, f"inconclusive: too few kills, or too few answers: {answers}"
        started, status = time.monotonic(), release.status()
        assert (status["unanswered"], status["webhook"]["state"]) == ([], "ok"), status
        answers.append(round(time.monotonic() - started, 1))
    print(f"{losses(node) - before} kills and evictions; {len(answers)} runs of status, the slowest {max(answers)} s")
    assert release.processes() == processes


def test_podqos_stays_up_while_a_node_that_reserves_nothing_runs_out_of_memory(node, release):
    """The kubelet itself stalls here, and `status` goes through it."""
    before = losses(node)
    processes = out_of_memory(node, release)
    eventually(lambda: losses(node) >= before + 3, 300, 2)
    node.delete_pods()
    eventually(release.clean_status, 60, 2)
    assert release.processes() == processes
