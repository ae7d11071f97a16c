"""Threads keep the affinity that they chose. The v1 guest's Linux 6.1 would wipe it at each change of a cpuset."""

import pytest

from lab.node import container, pod
from lab.webhook import eventually

SHOW = "import os, sys; print(*(''.join(map(str, sorted(os.sched_getaffinity(int(pid))))) for pid in sys.argv[1:]))"


@pytest.mark.cgroup("v2", "v1")
def test_a_fence_narrows_a_chosen_affinity_and_its_end_brings_it_back(node, enforcer):
    node.start_pods(pod("chooser", container(command=["taskset", "-c", "1,2", "sleep", "infinity"])))
    pids = node.read(f"{node.cgroup('chooser')}/cgroup.procs").split()
    try:
        for cpus in ("0", "1,2", "3"):
            unit = f"chooser-{cpus[0]}"
            node.run(f"systemd-run --unit {unit} --collect -p CPUAffinity={cpus} sleep infinity")
            pids.append(node.run(f"systemctl show --value -p MainPID {unit}").stdout.strip())

        def affinities():
            return node.python(SHOW, *pids).stdout.split()

        chosen = ["12", "0", "12", "3"]
        eventually(lambda: affinities() == chosen)
        enforcer.start()
        asks = {"podqos.io/exclusive-cpus": "dedicated"}
        with node.webhook():
            node.start_pods(pod("pinned", container(limits={"cpu": "2", "memory": "64Mi"}), annotations=asks))
        eventually(lambda: enforcer.status()["exclusiveCpus"] == "2-3", 30, 1)
        assert affinities() == ["1", "0", "1", "01"]

        node.delete_pods("pinned")
        eventually(lambda: enforcer.status()["exclusiveCpus"] == "", 30, 1)
        assert affinities() == chosen
    finally:
        node.run("systemctl stop 'chooser-*'")
