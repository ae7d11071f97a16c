"""The lab itself."""

import pytest

from lab.node import NODE, container, pod
from webhook.core.asks import QOS_CLASS


@pytest.mark.short
@pytest.mark.cgroup("v2", "v1")
def test_a_pod_runs_with_the_webhook_and_the_enforcer(node, enforcer):
    with node.webhook():
        node.start_pods(pod("smoke", container(requests={"memory": "64Mi"}, limits={"memory": "128Mi"})))
    assert QOS_CLASS in node.get("pod", "smoke")["metadata"]["annotations"]
    limit = {"v2": "memory.max", "v1": "memory.limit_in_bytes"}[node.settings.cgroup]
    assert node.read(f"{node.cgroup('smoke')}/{limit}") == str(128 << 20)
    assert node.kubectl("exec", "smoke", "--", "python3", "-c", "print(6 * 7)").stdout == "42\n"

    enforcer.start()
    with node.api_outage():
        assert NODE in enforcer.status().values()
        assert "podqos_" in enforcer.metrics()
    enforcer.kill()
    assert not enforcer.running()
