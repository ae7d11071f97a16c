import csv
import math
import random
from collections import Counter
from functools import cache
from itertools import product

import numpy as np
import pytest

from webhook.planner import packing
from webhook.planner.catalog import read_catalog
from webhook.planner.packing import Bin, Item, lower_bound, pack, search
from webhook.planner.packing.bound import pattern_bound
from webhook.planner.packing.first_fit import first_fit
from webhook.planner.packing.problem import reduce

MIB = 1000 << 20


def holds(items, bins, b, contents, conflicts=()):
    used = [sum(items[i].size[d] * n for i, n in contents.items()) for d in range(len(bins[b].capacity))]
    return (
        all(items[i].bins >> b & 1 for i in contents)
        and all(need <= offer for need, offer in zip(used, bins[b].capacity, strict=True))
        and not any(contents.get(i, 0) > (i == j) and j in contents for i, j in conflicts)
    )


def placeable(items, bins):
    return {
        i: item.count
        for i, item in enumerate(items)
        if item.count and any(holds(items, bins, b, {i: 1}) for b in range(len(bins)))
    }


def checked_cost(patterns, items, bins, conflicts=()):
    placed = Counter()
    for pattern in patterns:
        assert pattern.repeat > 0 and min(pattern.items.values()) > 0
        assert holds(items, bins, pattern.bin, pattern.items, conflicts)
        placed.update({i: n * pattern.repeat for i, n in pattern.items.items()})
    assert placed == placeable(items, bins)
    return math.fsum(bins[pattern.bin].price * pattern.repeat for pattern in patterns)


def first_fit_decreasing(items, bins, conflicts=()):
    problem = reduce(items, bins, conflicts)
    return problem.patterns(first_fit(problem)) if problem else []


def costs(items, bins, conflicts=()):
    packings = (solve(items, bins, conflicts=conflicts) for solve in (pack, first_fit_decreasing))
    return lower_bound(items, bins), *(checked_cost(patterns, items, bins, conflicts) for patterns in packings)


def brute_force(items, bins, conflicts):
    @cache
    def price(part):
        contents = {i: n for i, n in enumerate(part) if n}
        fitting = (bin_.price for b, bin_ in enumerate(bins) if holds(items, bins, b, contents, conflicts))
        return min(fitting, default=math.inf)

    @cache
    def least(left):
        parts = [part for part in product(*(range(n + 1) for n in left)) if any(part) and price(part) < math.inf]
        return min((price(p) + least(tuple(a - b for a, b in zip(left, p, strict=True))) for p in parts), default=0)

    wanted = placeable(items, bins)
    return least(tuple(wanted.get(i, 0) for i in range(len(items))))


def random_problem(seed, shapes, most):
    rng = random.Random(seed)
    units = [rng.choice([1, 1000, 10**18]) for _ in range(rng.randint(1, 5))]
    bins = [
        Bin(tuple(rng.randint(-1, 24) * unit for unit in units), rng.choice([0, *range(1, 30)]) / 7)
        for _ in range(rng.randint(1, 6))
    ]
    sizes = [tuple(rng.choice([0, 0, 1, 2, 3, 5, 8, 13]) * unit for unit in units) for _ in range(shapes)]
    items = [Item(rng.choice(sizes), rng.randint(0, most), rng.choice([63, 63, rng.randrange(64)])) for _ in sizes]
    return items, bins, [(rng.randrange(shapes), rng.randrange(shapes)) for _ in range(rng.choice([0, 0, shapes]))]


@pytest.fixture
def hurried(monkeypatch):
    """Sends small problems down the path of large ones, on a small budget."""
    for name in ("_GREEDY_WORK", "_PRICING_WORK", "_PROOF_WORK", "_ROUNDING_WORK", "_REPACKING_WORK"):
        monkeypatch.setattr(search, name, 500_000)
    monkeypatch.setattr(search, "_EXACT_PARTS", 1)
    monkeypatch.setattr(search, "_RESIDUE_PARTS", 1)
    packing._search.cache_clear()
    yield
    packing._search.cache_clear()


def test_small_problems_get_the_optimum():
    for seed in range(150):
        problem = random_problem(seed, 4, 3)
        bound, cost, first_fit = costs(*problem)
        assert cost == pytest.approx(brute_force(*problem)), seed
        assert bound - 1e-9 <= cost <= first_fit + 1e-9, seed


def test_heuristics_stay_between_the_optimum_and_first_fit(hurried):
    for seed in range(150):
        problem = random_problem(seed, 4, 4)
        bound, cost, first_fit = costs(*problem)
        assert bound - 1e-9 <= brute_force(*problem) <= cost + 1e-9 <= first_fit + 2e-9, seed


def test_wide_proofs_are_true_for_any_values():
    for seed in range(60):
        items, bins, _ = random_problem(seed, 4, 3)
        bins += [Bin(tuple(40 * room for room in bins[0].capacity), 9)] * (seed % 2)  # in which the items are tiny
        if problem := reduce(items, bins, ()):
            value = np.random.default_rng(seed).random(len(problem.count)) * 5
            assert pattern_bound(problem, value, 100).bound <= brute_force(items, bins, ()) + 1e-9, seed


def test_larger_problems_are_packed_validly(hurried):
    for seed in range(30):
        bound, cost, first_fit = costs(*random_problem(seed, 25, 60))
        assert bound - 1e-9 <= cost <= first_fit + 1e-9, seed


def test_first_fit_matches_placing_one_item_at_a_time():
    for seed in range(60):
        items, bins, _ = random_problem(seed, 8, 9)
        items = list({item.size[:2]: item for item in items}.values())
        nodes = []
        for i in sorted(placeable(items, bins), key=lambda i: items[i].size, reverse=True):
            for _ in range(items[i].count):
                nodes.append(Counter())
                for node in [*sorted(nodes[:-1], key=Counter.total), nodes[-1]]:
                    if any(holds(items, bins, b, node + Counter([i])) for b in range(len(bins))):
                        node[i] += 1
                        break
                nodes = list(filter(None, nodes))
        found = [p.items for p in first_fit_decreasing(items, bins) for _ in range(p.repeat)]
        assert sorted(sorted(n.items()) for n in found) == sorted(sorted(n.items()) for n in nodes), seed


def test_answers_do_not_depend_on_earlier_calls(hurried):
    items, bins = (
        trace(1)[:30],
        [Bin((n * 7900, n * m * MIB, 110_000), n + m / 1e5) for n in (2, 4) for m in (3e4, 6e4)],
    )
    bins = [Bin(tuple(map(int, bin_.capacity)), bin_.price) for bin_ in bins]
    first = pack(items, bins), lower_bound(items, bins)
    packing._search.cache_clear()
    bound = lower_bound(items, bins)
    assert (pack(items, bins), bound) == first


def test_nothing_to_pack():
    assert pack([], [Bin((1,), 1)]) == pack([Item((1,), 1, 1)], []) == pack([Item((2,), 1, 1)], [Bin((1,), 1)]) == []
    assert lower_bound([], []) == 0


def test_hundreds_of_counters_keep_their_items_apart(hurried):
    items = [Item((100 + i, *(int(d == i // 2) for d in range(200))), 3, 1) for i in range(400)]
    bound, cost, first_fit = costs(items, [Bin((10**6, *[1] * 200), 1)])
    assert (bound, cost, first_fit) == pytest.approx((6, 6, 6))


def aws_bins(shared_data):
    def wanted(labels):
        category, generation, cpus = (
            labels[f"karpenter.k8s.aws/instance-{k}"] for k in ("category", "generation", "cpu")
        )
        amd64 = labels["kubernetes.io/arch"] == "amd64"
        return amd64 and category in ("c", "m", "r") and int(generation) > 2 and int(cpus) <= 32

    return [
        Bin((room["cpu"] - 200, room["memory"] * 1000 - 256 * MIB, (room["pods"] - 3) * 1000), node_type.price)
        for node_type in read_catalog(shared_data / "planner" / "aws-instance-types.csv").types
        if wanted(node_type.labels) and (room := node_type.allocatable)
    ]


def pods(cpu, mib, count):
    return Item((cpu, mib * MIB, 1000), count, -1)


def workloads(shared_data):
    found = {}
    with (shared_data / "planner" / "synthetic-workloads.csv").open() as file:
        for row in csv.DictReader(file):
            items, conflicts = found.setdefault(row["workload"], ([], []))
            conflicts += [len(items)] * bool(row["max_per_node"])
            items.append(pods(int(row["cpu_milli"]), int(row["memory_mib"]), int(row["replicas"])))
    return {
        name: (
            [item._replace(size=(*item.size, *(int(i == j) for j in apart))) for i, item in enumerate(items)],
            [bin_._replace(capacity=(*bin_.capacity, *[1] * len(apart))) for bin_ in aws_bins(shared_data)],
        )
        for name, (items, apart) in found.items()
        if sum(item.count for item in items) >= 500
    }


def trace(seed):
    """Like a batch cluster's: a few shapes make most of 8,000 pods, many take half a node, and some ask no memory."""
    rng = random.Random(seed)
    weights = [1 / rank**1.2 for rank in range(1, 101)]
    items = []
    for weight in weights:
        cpu = rng.choice([rng.randint(1, 32) * 1000, rng.randint(30, 200) * 100, rng.randint(8000, 19000), 1000, 4000])
        mib = 0 if rng.random() < 0.05 else int(cpu * rng.choice([1, 2, 2, 3, 4, 4, 6]) * rng.uniform(0.8, 1.2))
        items.append(pods(cpu, mib, round(8000 * weight / sum(weights))))
    return items


@pytest.mark.parametrize(
    ("count", "best", "baseline"), [(1, 0.0765, 0.0765), (4, 0.2295, 0.306), (8, 0.3825, 0.612), (20, 0.918, 1.224)]
)
def test_one_cpu_pods_cost_the_optimum(shared_data, count, best, baseline):
    assert costs([pods(1000, 0, count)], aws_bins(shared_data)) == pytest.approx((best, best, baseline))


def test_workloads_come_near_the_bound_and_beat_first_fit(shared_data):
    results = {name: costs(*problem) for name, problem in workloads(shared_data).items()}
    for name, (bound, cost, baseline) in results.items():
        assert bound <= cost <= min(bound * 1.02, baseline), name
    _, cost, baseline = map(sum, zip(*results.values(), strict=True))
    assert cost <= 0.9 * baseline


@pytest.mark.parametrize("seed", [0, 5])
def test_large_pods_come_near_the_bound(shared_data, seed):
    bound, cost, baseline = costs(trace(seed), aws_bins(shared_data))
    assert bound <= cost <= min(bound * 1.02, baseline)


def test_a_sparse_dimension_limits_a_bin_as_a_dense_one_does():
    bins = [Bin((10, 1, 2), 1.0)]
    dense = [Item((1, 1, 0), 2, 1), Item((2, 1, 0), 1, 1), Item((3, 0, 1), 5, 1)]
    sparse = [Item((1,), 2, 1, ((1, 1),)), Item((2,), 1, 1, ((1, 1),)), Item((3,), 5, 1, ((2, 1),))]
    assert pack(sparse, bins) == pack(dense, bins)
    assert sum(pattern.repeat for pattern in pack(sparse, bins)) == 3
