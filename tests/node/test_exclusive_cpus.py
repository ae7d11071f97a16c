"""Exclusive CPUs on cgroup v2, where the kubelet pins nothing."""

import pytest

from lab.node import container, pod
from lab.node.probes import affinities, daemon, reachable_cpus
from lab.webhook import eventually

ALL, CORE = {0, 1, 2, 3}, {2, 3}  # the other core has the reserved CPU


@pytest.mark.short
def test_a_container_has_a_core_to_itself_until_it_ends(node, enforcer):
    enforcer.start(wait=False)
    asking = container(limits={"cpu": "2", "memory": "64Mi"})
    with node.webhook():
        node.start_pods(
            pod("neighbour"),
            pod("pinned", asking, annotations={"podqos.io/exclusive-cpus": "dedicated"}, restartPolicy="Never"),
        )
        enforcer.wait_ready()
        pinned, neighbour = node.cgroup("pinned"), node.cgroup("neighbour")
        assert eventually(lambda: reachable_cpus(node, pinned) == CORE)
        node.start_pods(pod("latecomer", container(limits={"cpu": "200m", "memory": "64Mi"})))
    others = neighbour, node.cgroup("latecomer"), daemon(node)
    threads = affinities(node)
    assert {*others, "/sys/fs/cgroup/init.scope"} <= threads.keys()
    assert {cgroup: cpus for cgroup, cpus in threads.items() if cpus & CORE} == {pinned: CORE}
    assert [reachable_cpus(node, cgroup) for cgroup in others] == [ALL - CORE] * 3

    node.run(f"echo 1 >{pinned}/cgroup.kill")
    assert eventually(lambda: all(cpus == ALL for cpus in affinities(node).values()), 60)
    assert [reachable_cpus(node, cgroup) for cgroup in others] == [ALL] * 3
    assert enforcer.status()["problems"] == []
