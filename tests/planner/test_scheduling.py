"""Scale-up honours each constraint as kube-scheduler would, and names those that fail or that it does not model."""

from collections import Counter

import pytest

from tests.planner.problems import GI, apart, near, node, node_type, pods, port, spread
from webhook.core.objects import Taint
from webhook.planner.model import HOSTNAME, ZONE, Problem, Spikes
from webhook.planner.scale_up import scale_up

TYPES = (node_type("small", 2, 1.0), node_type("medium", 4, 1.9), node_type("large", 8, 3.7))
GPU = node_type(
    "gpu", 4, 9.0, extra={"gpu": 1}, labels={"gpu": "yes"}, taints=frozenset({Taint("gpu", "", "NoSchedule")})
)
TOLERANT = {"tolerations": [{"key": "gpu", "operator": "Exists"}]}
IN_A = {"nodeSelector": {ZONE: "a"}}


def plan(*groups, types=TYPES, **fields):
    result = scale_up(Problem(groups, types, **fields))
    assert result.lower_bound <= result.cost <= result.first_fit_cost
    return result


def bought(result):
    return sorted(each.type.name for each in result.nodes)


def by_zone(result, key="default/web"):
    return Counter(each.zone for each in result.nodes for _ in range(each.pods.get(key, 0)))


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([], []),
        ([pods("web", 0)], []),
        ([pods("web", 10)], ["large", "small"]),
        ([pods("web", 5)], ["medium", "small"]),
        ([pods("web", 1, memory=20 * GI)], ["large"]),
        ([pods("web", 111, cpu=0, memory=0)], ["small", "small"]),
        ([pods("web", 2, exclusive_cpus=1)], ["medium"]),
        ([pods("web", exclusive_cpus=1), pods("other")], ["small"]),
        ([pods("web", 2, spec=port(80))], ["small", "small"]),
        ([pods("web", spec=port(80)), pods("dns", spec=port(80, protocol="UDP"))], ["small"]),
        ([pods("a", spec=port(80, hostIP="10.0.0.1")), pods("b", spec=port(80, hostIP="10.0.0.2"))], ["small"]),
        ([pods("a", spec=port(80, hostIP="10.0.0.1")), pods("b", spec=port(80))], ["small", "small"]),
        ([pods("web", 2, spec=port(0) | {"hostNetwork": True})], ["small", "small"]),
        ([pods("web", 3, spec=apart("web", HOSTNAME))], ["small"] * 3),
        ([pods("a", spec=apart("b", HOSTNAME)), pods("b")], ["small"] * 2),
        ([pods("a"), pods("b", spec=apart("a", HOSTNAME))], ["small"] * 2),
        ([pods("a", spec=apart("b", HOSTNAME)), pods("b", namespace="other")], ["small"]),
        ([pods("a", spec=apart("b", HOSTNAME, namespaceSelector={})), pods("b", namespace="other")], ["small"] * 2),
        ([pods("web", 5, spec=near("web", HOSTNAME))], ["large"]),
        ([pods("web", 4, spec=near("cache", HOSTNAME)), pods("cache", cpu=500)], ["large"]),
        ([pods("web", 4, cpu=100, spec=spread("web", HOSTNAME, 2))], ["small"] * 2),
        ([pods("train", 2, requests={"gpu": 1}, spec=TOLERANT)], ["gpu"] * 2),
    ],
)
def test_buys_the_cheapest_nodes_that_the_constraints_allow(groups, expected):
    result = plan(*groups, types=(*TYPES, GPU))
    assert (bought(result), result.unplaced) == (expected, ())


@pytest.mark.parametrize(
    ("group", "count", "reason"),
    [
        (pods("web", cpu=9000), 1, "has 9 cpu free"),
        (pods("web", cpu=100 * 10**9), 1, "was M written for m?"),
        (pods("web", memory=64 * GI), 1, "memory free"),
        (pods("web", cpu=8000, exclusive_cpus=8), 1, "8 exclusive CPUs"),
        (pods("web", requests={"fpga": 1}), 1, "1 fpga"),
        (pods("web", cpu=6000, requests={"gpu": 1}, spec=TOLERANT), 1, "all of: 6 cpu"),
        (pods("web", swap=GI), 1, "swap that it asks for (--node-swap"),
        (pods("web", spec={"nodeSelector": {"disk": "ssd"}}), 1, "nodeSelector"),
        (pods("web", spec={"nodeName": "gone"}), 1, "nodeName"),
        (pods("web", spec={"nodeSelector": {"gpu": "yes"}}), 1, "taints"),
        (pods("web", 5, spec=apart("web", ZONE)), 2, "pod anti-affinity by zone"),
        (pods("web", spec=near("absent", ZONE)), 1, "pod affinity by zone"),
        (pods("web", 10, spec=near("web", HOSTNAME)), 2, "pod affinity by hostname"),
        (pods("web", 5, spec=spread("web", ZONE, minDomains=4)), 2, "topology spread by zone"),
    ],
)
def test_an_unplaced_pod_names_the_constraint_that_failed(group, count, reason):
    [unplaced] = plan(group, types=(*TYPES, GPU)).unplaced
    assert unplaced.count == count
    assert reason in unplaced.reason


@pytest.mark.parametrize(
    ("spec", "zones"),
    [
        (spread("web", ZONE), {"a": 4, "b": 4, "c": 4}),
        (spread("web", ZONE) | IN_A, {"a": 12}),
        (near("web", ZONE), {"a": 12}),
    ],
)
def test_zones(spec, zones):
    assert by_zone(plan(pods("web", 12, spec=spec))) == zones


def test_spread_compares_zones_that_the_pod_cannot_use_where_its_policy_says_so():
    web = pods("web", 3, spec=spread("web", ZONE, nodeAffinityPolicy="Ignore") | IN_A)
    assert by_zone(plan(web, nodes=(node("old", zone="b"),))) == {"a": 1}


@pytest.mark.parametrize(("keys", "zones"), [([], {"b": 2, "c": 1}), (["hash"], {"a": 1, "b": 1, "c": 1})])
def test_spread_counts_running_pods_unless_match_label_keys_tell_them_apart(keys, zones):
    old = node("old", pods("web-1", 10, labels={"app": "web", "hash": "1"}))
    web = pods("web", 3, labels={"app": "web", "hash": "2"}, spec=spread("web", ZONE, matchLabelKeys=keys))
    assert sorted(by_zone(plan(web, nodes=(old,))).values()) == sorted(zones.values())


def test_existing_room_goes_first_and_lowers_the_bound():
    result = plan(pods("web", 6), nodes=(node("old", pods("db", 6)), node("cordoned", unschedulable=True)))
    assert [(each.name, each.pods, each.used["cpu"]) for each in result.existing] == [
        ("old", {"default/web": 4}, 10_000)
    ]
    assert bought(result) == ["small"]
    assert result.lower_bound > 0.9


def test_spread_buys_nothing_where_the_existing_nodes_suffice():
    result = plan(pods("web", 6, spec=spread("web", HOSTNAME)), nodes=(node("one"), node("two")))
    assert (result.nodes, [each.pods for each in result.existing]) == ((), [{"default/web": 3}] * 2)


def test_a_running_pods_anti_affinity_keeps_new_pods_away():
    result = plan(pods("web"), nodes=(node("old", pods("db", spec=apart("web", ZONE))),))
    assert (result.existing, by_zone(result)["a"], len(result.nodes)) == ((), 0, 1)


def test_daemon_sets_take_room_only_on_the_types_that_they_select_and_tolerate():
    daemons = (pods("logs", cpu=500), pods("driver", cpu=100, spec=TOLERANT | {"nodeSelector": {"gpu": "yes"}}))
    train = pods("train", cpu=3900, requests={"gpu": 1}, spec=TOLERANT)
    result = plan(pods("web", 2), train, types=(*TYPES, GPU), daemon_sets=daemons)
    assert {each.type.name: (each.daemon_sets, each.used["cpu"]) for each in result.nodes} == {
        "medium": (("default/logs",), 2500),
        "gpu": (("default/driver",), 4000),
    }


def test_a_daemon_set_holds_its_host_port():
    [unplaced] = plan(pods("web", spec=port(80)), daemon_sets=(pods("proxy", spec=port(80)),)).unplaced
    assert "host port 80/TCP" in unplaced.reason


def test_no_node_is_bought_in_a_zone_that_bars_its_daemon_set():
    given = {"nodes": (node("old", pods("db", spec=apart("logs", ZONE)), cpus=1),), "daemon_sets": (pods("logs"),)}
    result = plan(pods("web", 30), **given)
    assert {each.zone for each in result.nodes} == {"b", "c"}
    assert not result.unplaced and not result.not_modelled
    [unplaced] = plan(pods("web", spec=IN_A), **given).unplaced
    assert "DaemonSet default/logs, given another pod's anti-affinity by zone" in unplaced.reason


def test_a_pod_that_would_close_a_zone_to_new_nodes_gives_way():
    shy = pods("shy", cpu=2000, spec=apart("logs", ZONE) | IN_A)
    result = plan(shy, pods("web", 9, spec=IN_A), nodes=(node("old", cpus=2),), daemon_sets=(pods("logs"),))
    assert [each.key for each in result.unplaced] == ["default/shy"]


def test_a_disk_is_unbounded_only_on_types_that_do_not_state_it():
    web = pods("web", 2, requests={"ephemeral-storage": 60 * GI})
    result = plan(web, nodes=(node("old"),))
    assert (bought(result), result.existing, result.unplaced) == (["small"], (), ())
    assert [note.constraint for note in result.not_modelled] == ["ephemeral-storage on node types that do not state it"]
    stated = node_type("stated", 2, 0.4, extra={"ephemeral-storage": 100 * GI})
    assert bought(plan(web, types=(stated, *TYPES))) == ["stated", "stated"]
    assert not plan(web, types=(stated,)).not_modelled


def test_reserved_cpus_are_never_exclusive():
    types = (node_type("medium", 4, 1.0, reserved_cpus=2),)
    assert [each.exclusive_cpus for each in plan(pods("web", 4, exclusive_cpus=1), types=types).nodes] == [2, 2]


@pytest.mark.parametrize(("swap", "survived"), [(0, 1), (2 * GI, 2), (8 * GI, 3)])
def test_spikes_are_survived_largest_first_in_free_memory_and_swap(swap, survived):
    groups = pods("big", cpu=100, spike=4 * GI), pods("web", 2, cpu=100, spike=2 * GI)
    [only] = plan(*groups, types=(node_type("small", 2, 1.0, swap=swap),)).nodes
    assert only.spikes == Spikes(survived, 3)


def test_fallbacks_are_the_other_types_that_fit_cheapest_first():
    [only] = plan(pods("web", 3), types=(node_type("dear", 4, 5.0), *TYPES)).nodes
    assert (only.type.name, only.fallbacks) == ("medium", ("large", "dear"))


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}, "persistent volumes"),
        ({"resourceClaims": [{"name": "gpu"}]}, "resourceClaims"),
        ({"schedulerName": "volcano"}, "schedulerName volcano"),
        ({"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{}]}}}, "preferred"),
        ({"topologySpreadConstraints": [{"topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"}]}, "preferred"),
        (spread("web", "rack"), "topologyKey rack"),
        (apart("web", "rack"), "topologyKey rack"),
        (near("db", ZONE, namespaceSelector={"matchLabels": {"team": "a"}}), "namespaceSelector"),
    ],
)
def test_what_is_not_modelled_is_named(spec, named):
    [note] = plan(pods("plain"), pods("web", spec=spec)).not_modelled
    assert note.key == "default/web"
    assert named in note.constraint
