import pytest

from tests.core.builders import GI, MI, container, decided, notices, swaps
from webhook.core.nodes import NodeInfo, Shape, Taint

APP, CACHE = container(memory="1Gi"), container("cache", memory="1Gi")
GUARANTEED = container(cpu="/1", memory="/1Gi")
REFUSED = ["ask-not-granted"]


@pytest.mark.parametrize(
    ("app", "swap", "ask", "expected", "told"),
    [
        (APP, {}, None, 256 * MI, []),
        (GUARANTEED, {}, None, 0, []),
        (container(), {}, None, 0, []),
        (container(cpu="1"), {}, None, 0, []),
        (container(memory="1Gi/1024Mi"), {}, None, 0, []),
        (container(memory="33Gi"), {}, None, None, []),
        (APP, {"mode": "none"}, None, 0, []),
        (APP, {"mode": "unmanaged"}, None, None, []),
        (GUARANTEED, {"mode": "unlimited"}, None, "unlimited", []),
        (APP, {}, "auto", 256 * MI, []),
        (APP, {}, "none", 0, []),
        (APP, {}, "100Mi", 100 * MI, []),
        (APP, {"mode": "unlimited"}, "1Gi", GI, []),
        (APP, {"mode": "unmanaged"}, "none", 0, []),
        (APP, {}, "1Gi", 256 * MI, REFUSED),
        (APP, {"mode": "none"}, "1Mi", 0, REFUSED),
        (APP, {"max": "1Mi"}, "1Gi", 256 * MI, REFUSED),
        (container(memory="100Mi"), {"max": "1Gi"}, None, 25 * MI, []),
        (container(memory="100Mi"), {"max": "1Gi"}, "2Gi", GI, REFUSED),
        (APP, {"max": "1Gi"}, "unlimited", GI, REFUSED),
        (APP, {"max": "unlimited"}, "unlimited", "unlimited", []),
        (GUARANTEED, {"max": "1Gi"}, "1Gi", GI, []),
        (container(), {"mode": "none", "max": "1Gi"}, "1Gi", GI, []),
        *((APP, {"max": "1Gi"}, ask, 256 * MI, ["unreadable-ask"]) for ask in ("1GB", "512m", "-1", "Gi", "")),
    ],
)
def test_modes_asks_and_grants(app, swap, ask, expected, told):
    decision = decided(app, rules={"swap": swap}, asks={} if ask is None else {"swap": ask})
    assert (swaps(decision), notices(decision)) == ([expected], told)


@pytest.mark.parametrize(
    ("asks", "expected"),
    [
        ({"swap.podqos.io/cache": "none"}, [256 * MI, 0]),
        ({"swap": "none"}, [0, 0]),
        ({"swap": "1Mi"}, [MI, MI]),
        ({"swap": "none", "swap.podqos.io/cache": "auto"}, [0, 256 * MI]),
        ({"swap": "1Gi"}, [GI, 256 * MI]),
        ({"swap": "1Gi", "kubectl.kubernetes.io/default-container": "cache"}, [256 * MI, GI]),
        ({"swap.podqos.io/app": "3Gi", "swap.podqos.io/cache": "1Gi"}, [2 * GI, GI]),
    ],
)
def test_pod_wide_and_container_asks(asks, expected):
    assert swaps(decided(APP, CACHE, asks=asks, rules={"swap": {"formula": "kubelet", "max": "3Gi"}})) == expected


def test_sidecars_share_and_init_containers_do_not():
    init = [container("setup", memory="1Gi"), container("proxy", memory="1Gi", sidecar=True)]
    assert swaps(decided(APP, initContainers=init)) == [256 * MI, 128 * MI, 128 * MI]


@pytest.mark.parametrize("spec", [{"priority": 2_000_000_000}, {"priorityClassName": "system-node-critical"}])
def test_critical_pods_never_swap(spec):
    assert swaps(decided(APP, asks={"swap": "1Gi"}, rules={"swap": {"max": "1Gi"}}, **spec)) == [0]


def test_kubernetes_own_limit_is_left_alone():
    assert swaps(decided(container(memory="1Gi", swap="/1Gi"), asks={"swap": "none"}, version=(1, 38))) == [None]


@pytest.mark.parametrize(("formula", "expected"), [("kubelet", 872415231), ("pod-share", 872415232)])
def test_only_the_kubelet_formula_uses_floats(formula, expected):
    nodes = [NodeInfo("n", Shape(23 * GI, 23 * GI))]
    assert swaps(decided(container(memory="832Mi"), rules={"swap": {"formula": formula}}, nodes=nodes)) == [expected]


FLEET = [
    NodeInfo("a", Shape(32 * GI, 8 * GI), {"pool": "a"}),
    NodeInfo("b", Shape(16 * GI, 8 * GI), {"pool": "b"}),
    NodeInfo("tiny", Shape(GI // 2, 8 * GI)),
    NodeInfo("gpu", Shape(32 * GI, 0), {"pool": "gpu"}, frozenset([Taint("gpu", "", "NoSchedule")])),
]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, (256 * MI, 512 * MI)),
        ({"nodeSelector": {"pool": "b"}}, 512 * MI),
        ({"tolerations": [{"key": "gpu", "operator": "Exists"}]}, (0, 512 * MI)),
        ({"nodeName": "gpu"}, 0),
        ({"nodeSelector": {"pool": "absent"}}, None),
    ],
)
def test_figures_cover_the_nodes_that_the_pod_can_land_on(spec, expected):
    assert swaps(decided(APP, nodes=FLEET, **spec)) == [expected]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [({"nodeSelector": {"pool": "b"}}, GI), ({"nodeName": "b"}, GI), ({"nodeName": "a"}, 256 * MI)],
)
def test_a_grant_holds_only_on_dedicated_nodes(spec, expected):
    policy = {"namespaces": [{"match": ["te*"], "nodeSelector": {"pool": "b"}, "swap": {"max": "1Gi"}}]}
    decision = decided(APP, asks={"swap": "1Gi"}, policy=policy, nodes=FLEET, **spec)
    assert swaps(decision) == [expected]
    assert any("nodeSelector pool=b" in notice.message for notice in decision.notices) == (expected != GI)
