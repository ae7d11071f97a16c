"""Scale-down removes nodes whose pods can all land elsewhere, and says why each other node stays."""

import pytest

from tests.planner.problems import apart, near, node, pods, port, spread
from webhook.core.objects import LabelSelector, Taint
from webhook.planner.model import HOSTNAME, ZONE, DisruptionBudget, Move, Problem, Removal
from webhook.planner.scale_down import scale_down

BUSY = node("busy", pods("db", 6, spec=port(5432)))


def run(*nodes, budgets=()):
    result = scale_down(Problem(nodes=nodes, budgets=budgets))
    kept = {each.node: each.reason for each in result.kept}
    assert sorted([*kept, *(each.node for each in result.removals)]) == sorted(each.name for each in nodes)
    assert all(move.to in kept for each in result.removals for move in each.moves)
    return result, kept


def budget(name, allowed, selector):
    return DisruptionBudget(f"default/{name}", "default", selector, allowed)


def test_pods_move_off_the_node_that_they_name_and_daemon_sets_go_with_it():
    idle = node("idle", pods("web", 2, spec={"nodeName": "idle"}), pods("logs", node_bound=True), price=0.5)
    result, kept = run(idle, BUSY)
    assert result.removals == (Removal("idle", (Move("default/web", 2, "busy"),), 0.5),)
    assert result.savings == 0.5
    assert "60%" in kept["busy"]


def test_nodes_at_40_percent_lose_three_in_five():
    result, _ = run(*(node(f"node-{n}", pods(f"web-{n}", 4)) for n in range(20)))
    assert len(result.removals) == 12


@pytest.mark.parametrize(
    ("idle", "reason"),
    [
        (node("idle", blocks_removal="is a control-plane node"), "control-plane"),
        (node("idle", pods("web", blocks_drain="has local storage")), "pod default/web has local storage"),
        (node("idle", pods("web", cpu=4500)), "4500m cpu"),
        (node("idle", pods("web", spec={"nodeSelector": {"disk": "ssd"}})), "nodeSelector"),
        (node("idle", pods("web", spec=port(5432))), "host port 5432"),
        (node("idle", pods("web", spec=apart("db", HOSTNAME))), "anti-affinity"),
        (node("idle", pods("web", spec=near("absent", ZONE))), "pod affinity"),
        (node("idle", pods("web", swap=1)), "swap"),
    ],
)
def test_a_node_that_stays_says_why(idle, reason):
    assert reason in run(idle, BUSY)[1]["idle"]


@pytest.mark.parametrize("fields", [{"unschedulable": True}, {"taints": frozenset({Taint("a", "", "NoSchedule")})}])
def test_pods_do_not_land_on_a_closed_node(fields):
    assert run(node("idle", pods("web")), node("busy", pods("db", 6), **fields))[0].removals == ()


@pytest.mark.parametrize(
    ("budgets", "removed"),
    [
        ([budget("web", 0, LabelSelector({"app": "web"}))], 0),
        ([budget("web", 2, LabelSelector({"app": "web"}))], 2),
        ([budget("all", 1, LabelSelector())], 1),
        ([budget("none", 0, None), budget("db", 0, LabelSelector({"app": "db"}))], 3),
        ([budget("web", 9, LabelSelector({"app": "web"})), budget("all", 9, LabelSelector())], 0),
    ],
)
def test_disruption_budgets_are_spent_across_removals(budgets, removed):
    idle = [node(f"idle-{n}", pods(f"web-{n}", labels={"app": "web"})) for n in range(3)]
    result, kept = run(BUSY, *idle, budgets=tuple(budgets))
    assert len(result.removals) == removed
    assert all("PodDisruptionBudget" in reason for name, reason in kept.items() if name != "busy")


def test_a_failed_drain_gives_back_the_room_that_it_took():
    stuck = node("stuck", pods("web", 3), pods("ssd", cpu=100, spec={"nodeSelector": {"disk": "ssd"}}), cpus=100)
    others = node("busy", pods("db", 7)), node("idle", pods("web-2", 3), unschedulable=True)
    assert run(stuck, *others)[0].removals == (Removal("idle", (Move("default/web-2", 3, "busy"),)),)


def test_a_moved_pod_keeps_its_spread():
    def web(name):
        return pods(name, labels={"app": "web"}, spec=spread("web", ZONE))

    nodes = node("a", pods("db", 6), web("web-1")), node("b", pods("db-2", 5), zone="b")
    result, _ = run(*nodes, node("idle", web("web-2"), zone="b"))
    assert result.removals[0].moves == (Move("default/web-2", 1, "b"),)


def test_volumes_of_moved_pods_are_named_as_not_modelled():
    claim = {"volumes": [{"persistentVolumeClaim": {}}]}
    result, _ = run(node("busy", pods("db", 6, spec=claim)), node("idle", pods("web", spec=claim)))
    assert [note.key for note in result.not_modelled] == ["default/web"]
