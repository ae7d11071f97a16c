"""A busy container that needs its swap survives whatever rewrites its cgroup. `pytest -rP` shows the dips."""

import json

import pytest

from lab.node import container, pod
from lab.node.probes import oom_kills, scope
from lab.webhook import eventually
from tests.node.dips import polled

MIB = 1 << 20
POLICY = "defaults: {swap: {max: 256Mi}}"
# It goes round twice its limit for ever, so it dies within moments of losing its swap.
CHURN = """
import mmap, time
held = mmap.mmap(-1, 128 << 20, mmap.MAP_PRIVATE)
while True:
    for page in range(0, len(held), 4096):
        held[page] = 1
    print("round", flush=True)
"""
TIME_TO_DIE = """
import sys, time
def kills():
    return open("/proc/vmstat").read().split("oom_kill")[1].split()[0]
before, started = kills(), time.monotonic()
with open(sys.argv[1] + "/memory.swap.max", "w") as file:
    file.write("0")
while kills() == before:
    time.sleep(0.002)
print(round((time.monotonic() - started) * 1000))
"""


@pytest.mark.parametrize("nri", [True, False], ids=["nri", "loop"])
def test_it_survives_reloads_and_resizes(node, enforcer, nri):
    node.configure(nri=nri)
    enforcer.start(policy=POLICY)
    app = container(
        requests={"cpu": "1", "memory": "32Mi"},
        limits={"cpu": "1", "memory": "64Mi"},
        command=["sh", "-c", 'sleep 5; exec python3 -c "$0"', CHURN],
    )
    asks = {"podqos.io/swap": "256Mi", "podqos.io/exclusive-cpus": "dedicated"}
    with node.webhook(policy=POLICY):
        node.start_pods(pod("swapper", app, container("side"), annotations=asks))
    cgroup, kills = node.cgroup("swapper"), oom_kills(node)
    files = [f"{cgroup}/{name}" for name in ("memory.swap.max", "memory.low", "cpuset.cpus.effective")]

    def rounds():
        return node.kubectl("logs", "swapper").stdout.count("round")

    def assert_it_works_on():
        before = rounds()
        eventually(lambda: oom_kills(node) > kills or rounds() > before, 90, 1)
        assert oom_kills(node) == kills
        assert int(node.read(f"{cgroup}/memory.swap.current")) > 48 * MIB

    assert_it_works_on()
    with polled(node, files) as after_reloads:
        for _ in range(3):
            node.run("systemctl daemon-reload")
            # Some versions of systemd write a scope's files only when its sibling next starts.
            side = node.cgroup("swapper", "side")
            node.run(f"echo 1 >{side}/cgroup.kill")
            eventually(lambda side=side: node.cgroup("swapper", "side") != side, 90, 1)
        assert_it_works_on()

    with polled(node, [*files, f"{scope(cgroup)}/cgroup.freeze"]) as after_resizes:
        for limit in (66 * MIB, 68 * MIB, 70 * MIB):
            change = {"name": "app", "resources": {"limits": {"memory": str(limit)}}}
            patch = json.dumps({"spec": {"containers": [change]}})
            node.kubectl("patch", "pod", "swapper", "--subresource=resize", "-p", patch)
            eventually(lambda limit=limit: node.read(f"{cgroup}/memory.max") == str(limit), 90, 1)
            assert_it_works_on()

    *after_resizes, pauses = after_resizes
    assert after_reloads[0] == [] and len(pauses) >= 3 and max(pauses) < 3000
    assert max(milliseconds for dips in (*after_reloads, *after_resizes) for milliseconds in (0, *dips)) < 2000

    enforcer.stop()
    print("with no repair it dies after", node.python(TIME_TO_DIE, cgroup, timeout=60).stdout.strip(), "ms")
    assert oom_kills(node) > kills, "inconclusive: it does not need its swap"
    node.delete_pods()  # a restore would leave it its swap
