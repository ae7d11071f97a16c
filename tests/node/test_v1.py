"""Swap and pinning on cgroup v1, where both work differently."""

import json

import pytest

from lab.node import NODE, container, pod
from lab.webhook import eventually
from tests.node.cpu_probe import busy_service, host_cpus, pod_cpus
from webhook.enforcer.tree import HOST_CPUSET

pytestmark = pytest.mark.cgroup("v1")

ALL, PINNED = {0, 1, 2, 3}, {2, 3}  # CPU 0 is reserved, so this is the only whole core
OVERHEAD = 16  # MiB: the interpreter, page tables and the container's own process

GROW = """
import mmap
held = []
while len(held) < 512:
    held.append(mmap.mmap(-1, 1 << 20, mmap.MAP_PRIVATE))
    held[-1][::4096] = b"x" * 256
    print(len(held), flush=True)
"""
SQUEEZE = """
import pathlib, sys
cgroup = pathlib.Path(sys.argv[1])
(cgroup / "cgroup.procs").write_text("0")
held = b"x" * (16 << 20)
(cgroup / "memory.force_empty").write_text("1")
print(int(open("/proc/self/status").read().split("VmSwap:")[1].split()[0]) >> 10)
"""


def assert_killed_at(node, name, mib):
    result = node.kubectl("exec", name, "--", "python3", "-c", GROW, check=False)
    assert result.returncode == 137, result.stderr
    held = int(result.stdout.split()[-1])
    print(f"{name} was killed holding {held} of {mib:.0f} MiB")
    assert mib - OVERHEAD <= held <= mib


def swapped(node, name):
    """The MiB that a process in the container loses to swap when the kernel reclaims all that it may."""
    return int(node.python(SQUEEZE, node.cgroup(name)).stdout)


def test_swap_and_pinning_from_start_to_restore(node, enforcer):
    status = node.get("node", NODE)["status"]
    ratio = status["nodeInfo"]["swap"]["capacity"] / (int(status["capacity"]["memory"].removesuffix("Ki")) << 10)
    with node.webhook():
        node.start_pods(
            pod("burstable", container(requests={"memory": "96Mi"}, limits={"memory": "104Mi"})),
            pod("unlimited", container(requests={"memory": "96Mi"})),
            pod("best-effort"),
            pod(
                "guaranteed",
                container(limits={"cpu": "2", "memory": "64Mi"}),
                annotations={"podqos.io/exclusive-cpus": "dedicated"},
            ),
        )
    extra_cpuset = f"/sys/fs/cgroup/cpuset/{HOST_CPUSET}"

    with busy_service(node, "early") as early:
        assert early() == ALL
        enforcer.start()

        assert_killed_at(node, "burstable", 104 + 96 * ratio)
        assert_killed_at(node, "guaranteed", 64)
        assert swapped(node, "unlimited") == swapped(node, "best-effort") == swapped(node, "guaranteed") == 0

        assert pod_cpus(node, "guaranteed") == PINNED
        assert pod_cpus(node, "burstable") == pod_cpus(node, "best-effort") == ALL - PINNED
        with busy_service(node, "late") as late:
            assert early() == late() == host_cpus(node) == ALL - PINNED
        node.run(f"test -d {extra_cpuset}")

        # The runtime answers a resize by taking all swap away.
        resources = {"requests": {"memory": "160Mi"}, "limits": {"memory": "168Mi"}}
        patch = {"spec": {"containers": [{"name": "app", "resources": resources}]}}
        node.kubectl("patch", "pod", "burstable", "--subresource=resize", "-p", json.dumps(patch))
        memsw = f"{node.cgroup('burstable')}/memory.memsw.limit_in_bytes"
        resized = 168 + 160 * ratio
        eventually(lambda: int(node.read(memsw)) >> 20 == int(resized), 60, 0.5)
        assert_killed_at(node, "burstable", resized)

        enforcer.stop()
        enforcer.once("--restore")
        node.run(f"test ! -e {extra_cpuset}")
        assert early() == host_cpus(node) == pod_cpus(node, "guaranteed") == pod_cpus(node, "burstable") == ALL
        assert_killed_at(node, "burstable", 168)
        assert swapped(node, "unlimited") > 8
        assert swapped(node, "best-effort") > 8
