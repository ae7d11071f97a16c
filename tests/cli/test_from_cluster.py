"""--from-cluster takes its facts from a real API server."""

import json
import subprocess

from lab.control_plane import ControlPlane
from lab.webhook import PODQOS


def test_preview_uses_the_clusters_nodes_and_limit_ranges(control_plane):
    status = {"capacity": {"memory": "16Gi"}, "nodeInfo": {"swap": {"capacity": 8 << 30}}}
    limits = [{"type": "Container", "defaultRequest": {"memory": "1Gi"}}]
    objects = [
        {"kind": "Namespace", "metadata": {"name": "previewed"}},
        {"kind": "LimitRange", "metadata": {"name": "sizes", "namespace": "previewed"}, "spec": {"limits": limits}},
        {"kind": "Node", "metadata": {"name": "previewed", "labels": {"pool": "previewed"}}, "status": status},
    ]
    text = "".join(json.dumps({"apiVersion": "v1", **each}) for each in objects)
    spec = {"nodeSelector": {"pool": "previewed"}, "containers": [{"name": "app"}]}
    pod = json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec})
    command = [PODQOS, "preview", "-f", "-", "-ojson", "-npreviewed", "--from-cluster"]
    control_plane.kubectl("create", "-f", "-", input=text)
    try:
        output = subprocess.check_output([*command, "--kubeconfig", control_plane.kubeconfig], input=pod, text=True)
    finally:
        control_plane.kubectl("delete", "--wait=false", "-f", "-", input=text)
    [workload] = json.loads(output)["workloads"]
    assert (workload["qosClass"], workload["containers"][0]["swapBytes"]) == ("Burstable", 512 << 20)


def test_a_cluster_without_nodes_is_said_to_have_none():
    def stderr(*args):
        command = [PODQOS, *args, "--from-cluster", "--kubeconfig", empty.kubeconfig]
        return subprocess.run(command, input="", capture_output=True, text=True, timeout=60).stderr

    with ControlPlane() as empty:
        assert "; no nodes, as the cluster has none." in stderr("preview", "-")
        assert "needs Nodes, and the cluster has none" in stderr("plan", "--scale-down")
