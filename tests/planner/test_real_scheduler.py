"""Plans, and the checker's own rules, against a real kube-scheduler."""

import pytest
from msgspec.structs import replace

from lab.control_plane import ControlPlane
from lab.plan_checker import HOSTNAME, BrokenPlan, check_plan
from lab.plan_replay import FLAGS, Replay
from lab.plan_workloads import (
    CATALOG,
    container,
    node_types,
    problem_from_objects,
    random_cluster,
    random_workloads,
    spread,
    workload,
)
from webhook.planner.scale_up import scale_up


@pytest.fixture(scope="module")
def replay():
    with ControlPlane(apiserver_flags=FLAGS) as plane:
        yield Replay(plane)


def planned(objects):
    return scale_up(problem_from_objects(objects, node_types()))


@pytest.mark.parametrize("seed", range(6))
def test_every_pod_is_scheduled_on_its_planned_node(replay, seed):
    objects = random_workloads(seed, count=14, most_replicas=6) + (random_cluster(seed) if seed % 2 else [])
    plan = planned(objects)
    assert sum(count for *_, count in plan.order) >= 10
    assert replay.held(objects, CATALOG, plan) == []


def test_holding_a_pod_to_its_node_leaves_its_spread_in_force(replay):
    def objects(**spec):
        return [workload("a", 2, **spec), workload("b", 1, nodeSelector={"kubernetes.io/arch": "arm64"})]

    spreading = {"topologySpreadConstraints": [spread(HOSTNAME, {"name": "a"}, nodeTaintsPolicy="Honor")]}
    plan = planned(objects(nodeSelector={"tier": "1"}))
    plan = replace(plan, order=tuple(sorted(plan.order)))
    with pytest.raises(BrokenPlan, match="topology spread"):
        check_plan(objects(**spreading), CATALOG, plan)
    [refusal] = replay.held(objects(**spreading), CATALOG, plan)
    assert "topology spread" in refusal


def test_left_to_itself_it_places_most_pods_and_a_few_more_nodes_take_the_rest(replay):
    sizes = [("3", "2Gi"), ("1", "6Gi"), ("1500m", "1Gi"), ("500m", "3Gi"), ("250m", "512Mi")]
    objects = [workload(f"w{number}", 16, container(*size)) for number, size in enumerate(sizes)]
    plan = planned(objects)
    assert len(replay.free(objects, CATALOG, plan)) <= 80 * 0.25
    bought, pending = replay.top_up(objects, CATALOG, planned)
    assert not pending
    assert sum(node.type.price for node in bought) <= plan.cost * 0.5
