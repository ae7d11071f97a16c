"""Swap on cgroup v2, as processes meet it."""

import pytest

from lab.node import NODE, container, pod
from lab.node.probes import fill, pod_cgroup, scope, swap_figure, swappable
from lab.webhook import eventually

MIB = 1 << 20
BURSTABLE = {"requests": {"memory": "64Mi"}, "limits": {"memory": "80Mi"}}


@pytest.mark.short
def test_only_a_burstable_container_swaps_and_only_up_to_its_figure(node, enforcer):
    enforcer.start(wait=False)
    with node.webhook():
        node.start_pods(
            pod("burstable", container(**BURSTABLE)),
            pod("guaranteed", container(limits={"cpu": "500m", "memory": "80Mi"})),
            pod("best-effort"),
        )
    enforcer.wait_ready()
    cgroup, figure = node.cgroup("burstable"), swap_figure(node, 64 * MIB)
    assert eventually(lambda: figure - MIB < swappable(node, cgroup) <= figure)
    assert swappable(node, node.cgroup("guaranteed")) == 0
    assert swappable(node, node.cgroup("best-effort")) == 0

    whole_pod = pod_cgroup(cgroup)  # the container's own cgroup ends with the kill
    [sandbox] = set(node.run(f"ls -d {whole_pod}/*/").stdout.split()) - {f"{scope(cgroup)}/"}
    assert fill(node, cgroup, 84 * MIB).returncode == 0
    assert fill(node, cgroup, 84 * MIB + figure).returncode != 0
    assert "oom_kill 0" not in node.read(f"{whole_pod}/memory.events")
    # At the pod's own limit the kernel may also swap the few pages of the pause process, which podqos leaves alone.
    peak, pause = (int(node.read(f"{each}/memory.swap.peak")) for each in (whole_pod, sandbox))
    print(f"swap peaked at {peak} bytes, with {figure} for the container and {pause} used by the sandbox")
    assert figure - MIB < peak <= figure + pause and pause < MIB


@pytest.mark.node(swap_behavior="LimitedSwap")
def test_only_an_ask_lowers_a_limited_swap_kubelets_figure(node, enforcer):
    with node.webhook():
        node.start_pods(
            pod("web", container(**BURSTABLE), annotations={"podqos.io/swap": "8Mi"}),
            pod("pair", container(**BURSTABLE), container("side", **BURSTABLE)),  # each has half of the pod's share
        )
    cgroup, kubelets = node.cgroup("web"), swap_figure(node, 64 * MIB)
    assert kubelets - MIB < swappable(node, cgroup) <= kubelets

    enforcer.start()
    assert 7 * MIB < swappable(node, cgroup) <= 8 * MIB
    assert kubelets - MIB < swappable(node, node.cgroup("pair")) <= kubelets
    selector = f"reason=SwapOwnership,involvedObject.name={NODE}"
    assert eventually(lambda: node.kubectl("get", "events", "--field-selector", selector).stdout)

    node.kubectl("annotate", "pod", "web", "podqos.io/swap-")
    enforcer.set_policy("apiVersion: podqos.io/v1alpha1\nkind: Policy\ndefaults: {swap: {mode: unmanaged}}\n")
    assert eventually(lambda: "LimitedSwap" not in str(enforcer.status()["notes"]))
    assert kubelets - MIB < swappable(node, cgroup) <= kubelets
