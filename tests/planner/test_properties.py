"""Seeded mixes of every constraint, judged by a checker that shares no code with the planner."""

import os
import random
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from lab.plan_checker import (
    HOSTNAME,
    ZONE,
    bought_cluster,
    check_plan,
    check_scale_down,
    new_node,
    read_catalog,
    workloads,
)
from lab.plan_workloads import (
    CATALOG,
    apart,
    daemon_set,
    node_types,
    problem_from_objects,
    random_cluster,
    random_workloads,
    term,
    unsettled,
    workload,
)
from webhook.planner.scale_down import scale_down
from webhook.planner.scale_up import scale_up

SEEDS = range(int(os.environ.get("PODQOS_PLAN_SEEDS", "60")))
TYPES = node_types()


def planned(objects):
    return scale_up(problem_from_objects(objects, TYPES))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_plan_for_an_empty_cluster_is_valid(seed):
    objects = random_workloads(seed)
    plan = planned(objects)
    check_plan(objects, CATALOG, plan)
    assert not plan.not_modelled


@pytest.mark.parametrize("seed", SEEDS)
def test_a_plan_with_existing_nodes_is_valid(seed):
    objects = random_cluster(seed) + random_workloads(seed)
    check_plan(objects, CATALOG, planned(objects))


@pytest.mark.parametrize("seed", SEEDS)
def test_no_pod_is_left_out_that_one_more_node_would_take(seed):
    """Validity alone would let the planner place nothing."""
    # A new node is a new domain, and can undo a spread that held without it, so spreads are left out here.
    objects = random_workloads(seed)
    for item in objects:
        item["spec"]["template"]["spec"].pop("topologySpreadConstraints", None)
    plan, (pods, _, daemons) = planned(objects), workloads(objects)
    cluster = bought_cluster(objects, CATALOG, plan)
    for key, name, count in plan.order:
        for _ in range(count):
            cluster.bind(pods[key], cluster.nodes[name])
    for row in read_catalog(CATALOG).values():
        for zone in re.findall(r"\w+", row["zones"]):
            cluster.add_node(node := new_node("spare", row, zone))
            held = [daemon for daemon in daemons if daemon.selects(node) and daemon.tolerates(node)]
            if not any(list(cluster.objections(daemon, node)) for daemon in held):
                for daemon in held:
                    cluster.bind(daemon, node)
                for each in plan.unplaced:
                    assert list(cluster.objections(pods[each.key], node)), f"{each} fits {row['name']} in {zone}"
            cluster.remove_node("spare")


@pytest.mark.parametrize("objects", [random_workloads(120), random_cluster(425) + random_workloads(425)])
def test_a_plan_is_valid_where_a_zone_rule_counts_a_daemon_sets_pods(objects):
    plan = planned(objects)
    check_plan(objects, CATALOG, plan)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_plan_is_valid_where_every_zone_rule_selects_a_daemon_set(seed):
    choose = random.Random(seed).choice
    objects = [daemon_set("logs"), daemon_set("disks", nodeSelector={"disk": "ssd"})][choose([0, 0, 1]) :]
    for number in range(4):
        target = term(ZONE, {"name": choose(["logs", "disks"])})
        spread = {
            "topologySpreadConstraints": [target | {"maxSkew": choose([1, 2]), "whenUnsatisfiable": "DoNotSchedule"}]
        }
        near = {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [target]}}}
        alone = {"affinity": apart(term(HOSTNAME, {"name": f"w{number}"}))}
        rules = choose([spread, spread | alone, near, {"affinity": apart(target)}, alone])
        place = choose([{}, {}, {"disk": "ssd"}, {ZONE: "a"}])
        objects.append(workload(f"w{number}", choose([1, 4, 12]), nodeSelector=place, **rules))
    check_plan(objects, CATALOG, planned(objects))


def test_a_pod_that_avoids_a_daemon_sets_zones_gets_a_type_without_it():
    shy = workload("shy", 1, affinity=apart(term(ZONE, {"name": "disks"})))
    objects = [daemon_set("disks", nodeSelector={"disk": "ssd"}), shy]
    plan = planned(objects)
    check_plan(objects, CATALOG, plan)
    assert not plan.unplaced


@pytest.mark.parametrize("seed", SEEDS)
def test_a_scale_down_is_valid(seed):
    objects = random_cluster(seed)
    check_scale_down(objects, scale_down(problem_from_objects(objects, TYPES)))


@pytest.mark.parametrize("seed", SEEDS)
def test_answers_are_valid_beside_terminating_pending_and_resizing_pods(seed):
    cluster = unsettled(random_cluster(seed), seed)
    problem = problem_from_objects(cluster, TYPES)
    sizes = {group.key: group.requests for node in problem.nodes for group in node.pods}
    check_scale_down(cluster, scale_down(problem), sizes)
    objects = cluster + random_workloads(seed)
    check_plan(objects, CATALOG, planned(objects))


def test_the_mixes_reach_every_outcome():
    seen = Counter()
    for seed in range(20):
        plan = planned(random_cluster(seed) + random_workloads(seed))
        answer = scale_down(problem_from_objects(random_cluster(seed), TYPES))
        moves = [move for removal in answer.removals for move in removal.moves]
        seen.update(new=bool(plan.nodes), reused=bool(plan.existing), unplaced=bool(plan.unplaced))
        seen.update(moved=bool(moves), kept=bool(answer.kept))
    assert min(seen.values()) >= 5, seen


def test_the_same_input_gives_the_same_answers_whatever_the_hash_seed():
    script = """
from lab.plan_workloads import *
from lab.plan_workloads import problem_from_objects
from webhook.planner.scale_down import scale_down
from webhook.planner.scale_up import scale_up
for seed in range(12):
    problem = problem_from_objects(random_workloads(seed) + random_cluster(seed) * (seed % 2), node_types())
    plan = scale_up(problem)
    assert scale_up(problem) == plan
    print([(n.name, n.type.name, n.zone, n.pods, n.fallbacks) for n in plan.nodes], plan.order, plan.unplaced)
    print(plan.cost, plan.lower_bound, plan.first_fit_cost, scale_down(problem))
"""

    def run(hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output([sys.executable, "-c", script], env=environment, cwd=Path(__file__).parents[2])

    assert run("1") == run("2") != b""
