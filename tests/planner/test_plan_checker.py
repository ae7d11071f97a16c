"""The checker must reject each kind of broken answer, or its acceptance means nothing."""

from collections import Counter
from types import SimpleNamespace

import pytest

from lab.plan_checker import HOSTNAME, SAFE_TO_EVICT, ZONE, BrokenPlan, check_plan, check_scale_down, read_catalog
from lab.plan_workloads import (
    CATALOG,
    GPU,
    apart,
    budget,
    container,
    daemon_set,
    near,
    node,
    on_nodes,
    pod,
    spread,
    term,
    workload,
)
from webhook.planner.model import Kept, Move, Removal, ScaleDown, Unplaced

A, B = {"name": "a"}, {"name": "b"}
PORT = container(ports=[{"containerPort": 80, "hostPort": 80}])
SIDECAR = container("1", name="proxy", restartPolicy="Always")
OWNER = ("ReplicaSet", "web")


def plan_of(text, **changes):
    """From "small/a:ab medium/b:a": each node's type, zone and pods, with a letter for each pod's workload."""
    nodes = []
    for number, word in enumerate(text.split()):
        name, zone, letters = word.replace("/", ":").split(":")
        pods = Counter(f"default/{letter}" for letter in letters)
        fields = {"used": None, "fallbacks": changes.get("fallbacks", ())}
        nodes.append(
            SimpleNamespace(name=f"n{number}", type=SimpleNamespace(name=name), zone=zone, pods=pods, **fields)
        )
    cost = sum(float(read_catalog(CATALOG)[each.type.name]["usd_per_hour"]) for each in nodes)
    order = [(key, each.name, count) for each in nodes for key, count in each.pods.items()]
    fields = {"existing": (), "unplaced": (), "order": order, "cost": cost, "lower_bound": 0, "first_fit_cost": cost}
    return SimpleNamespace(nodes=nodes, **fields | changes)


def a(replicas, *containers, **spec):
    return workload("a", replicas, *containers, **spec)


@pytest.mark.parametrize(
    ("objects", "good", "bad", "fault"),
    [
        ([a(2)], "small/a:aa", "small/a:a", "pods missing"),
        ([a(2)], "small/a:aa", "small/a:aa small/a:a", "extra: {'default/a': 1}"),
        ([a(1)], "large/a:a", "large/c:a", "is not in c"),
        ([a(2, container("1"))], "medium/a:aa", "small/a:aa", "insufficient cpu"),
        ([a(2, container(memory="2Gi"))], "medium/a:aa", "small/a:aa", "insufficient memory"),
        ([a(9)], "medium/a:aaaaaaaaa", "small/a:aaaaaaaaa", "insufficient pods"),
        ([a(1, container(resources={"limits": {"cpu": "2"}}))], "medium/a:a", "small/a:a", "insufficient cpu"),
        ([a(1, initContainers=[container("2")])], "medium/a:a", "small/a:a", "insufficient cpu"),
        ([a(1, initContainers=[SIDECAR, container("1")])], "medium/a:a", "small/a:a", "insufficient cpu"),
        ([a(1, container("1"), initContainers=[SIDECAR])], "medium/a:a", "small/a:a", "insufficient cpu"),
        ([a(1, overhead={"cpu": "1900m"})], "medium/a:a", "small/a:a", "insufficient cpu"),
        ([a(1, container("1900m")), daemon_set("d")], "medium/a:a", "small/a:a", "insufficient cpu"),
        (
            [a(3, container(resources={"limits": {GPU: "1"}}), tolerations=[{"operator": "Exists"}])],
            "gpu/a:aa gpu/a:a",
            "gpu/a:aaa",
            f"insufficient {GPU}",
        ),
        ([a(1, nodeSelector={"disk": "ssd"})], "medium/a:a", "small/a:a", "node selector"),
        ([a(1, affinity=on_nodes(("tier", "Gt", ["1"])))], "medium/a:a", "small/a:a", "node selector or affinity"),
        ([a(1, tolerations=[{"key": "team", "value": "web"}])], "small/a:a", "batch/a:a", "taint"),
        ([a(2, PORT)], "small/a:a small/a:a", "small/a:aa", "host port"),
        ([a(1, PORT), daemon_set("d", PORT, nodeSelector={ZONE: "b"})], "small/a:a", "small/b:a", "host port"),
        (
            [a(2, topologySpreadConstraints=[spread(ZONE, A)]), workload("b", 1)],
            "small/a:a small/b:ab",
            "small/a:aa small/b:b",
            "topology spread",
        ),
        (
            [a(2, topologySpreadConstraints=[spread(HOSTNAME, A)]), workload("b", 1)],
            "small/a:aab",
            "small/a:aa small/a:b",
            "topology spread",
        ),
        (
            [a(2, topologySpreadConstraints=[spread(ZONE, A, minDomains=2)])],
            "small/a:a small/b:a",
            "small/a:aa",
            "topology spread",
        ),
        ([a(2, affinity=near(term(ZONE, A)))], "small/a:a small/a:a", "small/a:a small/b:a", "pod affinity"),
        ([a(1, affinity=near(term(HOSTNAME, B))), workload("b", 1)], "small/a:ba", "small/a:ab", "pod affinity"),
        ([a(1, affinity=apart(term(ZONE, B))), workload("b", 1)], "small/a:b small/b:a", "small/a:ba", "its anti"),
        ([a(1, affinity=apart(term(ZONE, B))), workload("b", 1)], "small/a:a small/b:b", "small/a:ab", "another pod"),
    ],
)
def test_a_broken_constraint_is_rejected(objects, good, bad, fault):
    check_plan(objects, CATALOG, plan_of(good))
    with pytest.raises(BrokenPlan, match=fault):
        check_plan(objects, CATALOG, plan_of(bad))


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"cost": 0.18}, "the nodes cost"),
        ({"lower_bound": 0.2}, "the bound"),
        ({"first_fit_cost": 0.18}, "above first-fit"),
        ({"order": []}, "different pods"),
        ({"unplaced": [Unplaced("default/a", 1, "too large")]}, "extra"),
        ({"fallbacks": ["small"]}, "too small"),
        ({"fallbacks": ["batch"]}, "repels"),
    ],
)
def test_a_false_claim_is_rejected(changes, fault):
    with pytest.raises(BrokenPlan, match=fault):
        check_plan([a(1, container("2"))], CATALOG, plan_of("medium/a:a", **changes))


def drain(*others, to="stays", moves=1, **fields):
    objects = [node("goes"), node("stays"), pod("p", node="goes", labels=A, **{"owner": OWNER, **fields}), *others]
    removal = Removal("goes", (Move("default/p", 1, to),) * moves)
    check_scale_down(objects, ScaleDown((removal,), (Kept("stays", "it is needed"),), 0))


@pytest.mark.parametrize(
    ("others", "fields", "fault"),
    [
        ([], {"to": "goes"}, "which is removed"),
        ([], {"moves": 0}, "moves once"),
        ([], {"moves": 2}, "moves once"),
        ([], {"owner": None}, "no controller"),
        ([], {"volumes": [{"name": "v", "emptyDir": {}}]}, "local storage"),
        ([], {"annotations": {SAFE_TO_EVICT: "false"}}, "not safe"),
        ([], {"nodeSelector": {"disk": "ssd"}}, "node selector"),
        ([budget("a", A, 0)], {}, "break budget"),
        ([pod("big", container("8"), node="stays")], {}, "insufficient cpu"),
        ([pod("shy", node="stays", affinity=apart(term(HOSTNAME, A)))], {}, "anti-affinity"),
        ([node("forgotten")], {}, "removed or kept once"),
    ],
)
def test_a_broken_scale_down_is_rejected(others, fields, fault):
    drain(budget("a", A, 1), pod("logs", node="goes", owner=("DaemonSet", "logs")))
    with pytest.raises(BrokenPlan, match=fault):
        drain(*others, **fields)
