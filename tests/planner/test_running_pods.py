"""Running pods count as they do for kube-scheduler and the eviction API, whatever state they are in."""

import pytest

from lab.plan_checker import HOSTNAME
from lab.plan_workloads import budget, container, node, node_types, pod, problem_from_objects, spread, workload
from webhook.planner.scale_down import scale_down
from webhook.planner.scale_up import scale_up

WEB = {"name": "web"}
OWNER = ("ReplicaSet", "old")


@pytest.mark.parametrize(
    ("wanted", "allocated", "present", "reason", "counted"),
    [
        ("1", "1", "1", None, 1000),
        ("1", "1", "3", None, 3000),
        ("1", "2", "500m", None, 2000),
        ("4", "1", "1", "Deferred", 4000),
        ("64", "1", "1", "Infeasible", 1000),
        ("1", "1", "junk", None, 1000),
    ],
)
def test_a_resize_holds_the_most_that_it_may_come_to(wanted, allocated, present, reason, counted):
    running = pod("p", container(wanted), node="a")
    state = {"name": "app", "resources": container(present)["resources"], "allocatedResources": {"cpu": allocated}}
    running["status"]["containerStatuses"] = [state]
    running["status"]["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": reason}] * bool(reason)
    [[group]] = (each.pods for each in problem_from_objects([node("a"), running], ()).nodes)
    assert group.requests == {"cpu": counted, "memory": 128 << 20}


@pytest.mark.parametrize(("terminating", "hosts"), [(False, ["b"]), (True, ["a"])])
def test_a_spread_leaves_out_terminating_pods(terminating, hosts):
    objects = [node("a"), node("b"), *(pod(f"p{n}", node=at, labels=WEB, owner=OWNER) for n, at in enumerate("aab"))]
    for each in objects[2:4] if terminating else ():
        each["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    objects.append(workload("web", 1, topologySpreadConstraints=[spread(HOSTNAME, WEB)]))
    assert [each.name for each in scale_up(problem_from_objects(objects, node_types())).existing] == hosts


@pytest.mark.parametrize(("phase", "removed"), [("Running", []), ("Pending", ["a"])])
def test_a_pending_pod_takes_nothing_from_a_budget(phase, removed):
    evicted = pod("p", node="a", labels=WEB, owner=OWNER) | {"status": {"phase": phase}}
    objects = [node("a"), node("b"), evicted, pod("bare", node="b"), budget("web", WEB, 0)]
    assert [each.node for each in scale_down(problem_from_objects(objects, ())).removals] == removed
