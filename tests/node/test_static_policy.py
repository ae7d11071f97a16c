"""Under the kubelet's static policy, podqos fences the host and leaves the containers' CPUs to the kubelet."""

import pytest

from lab.node import container, pod
from lab.webhook import eventually
from tests.node.cpu_probe import busy_service, host_cpus, pod_cpus

ALL = {0, 1, 2, 3}


@pytest.mark.cgroup("v2", "v1")
@pytest.mark.node(cpu_policy="static")
def test_the_host_stays_off_the_kubelets_exclusive_cpus(node, enforcer):
    with node.webhook():
        asks = {"podqos.io/exclusive-cpus": "dedicated"}  # under policy none, podqos would pin it
        node.start_pods(pod("exclusive", container(limits={"cpu": "2", "memory": "64Mi"}), annotations=asks))
    exclusive = pod_cpus(node, "exclusive")
    assert len(exclusive) == 2
    cpuset = f"{node.cgroup('exclusive', controller='cpuset')}/cpuset.cpus"

    with busy_service(node, "early") as early:
        assert early() == ALL, "the kubelet alone should not keep the host away"

        # With the kubelet stopped and a set that nobody would choose, any write by podqos shows.
        given, odd = node.read(cpuset), min(exclusive)
        node.run("systemctl stop kubelet")
        try:
            node.run(f"echo {odd} >{cpuset}")
            enforcer.start()
            assert early() == ALL - exclusive
            assert node.read(cpuset) == str(odd)
            node.run(f"echo {given} >{cpuset}")
        finally:
            node.restart_kubelet()

        node.run("systemctl daemon-reload")
        with busy_service(node, "late") as late:
            assert early() == late() == host_cpus(node) == ALL - exclusive
        eventually(lambda: pod_cpus(node, "exclusive") == exclusive, 60, 1)

        node.delete_pods("exclusive")
        eventually(lambda: early() == ALL, 60, 1)
