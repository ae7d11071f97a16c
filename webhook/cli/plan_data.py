"""Plans as the data that -o json prints, and that the tables are drawn from."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from webhook.planner.inputs import Loaded
from webhook.planner.model import INSTANCE_TYPE, NotModelled, Plan, PlannedNode, ReusedNode, ScaleDown

HOURS_A_MONTH = 730
Data = dict[str, Any]


def _usd(amount: float) -> float:
    return round(float(amount), 8)


class _Names:
    """Gives pods that were planned as one group their own names back."""

    def __init__(self, loaded: Loaded, *, fold: bool = False) -> None:
        self._loaded = loaded
        self._fold = fold
        self._left: dict[tuple[str | None, str], Iterator[str]] = {}

    def of(self, counts: Mapping[str, int], node: str | None = None) -> dict[str, int]:
        named: Counter[str] = Counter()
        for key, count in counts.items():
            pods = self._loaded.bare_pods.get((node, key), ())
            if pods and not self._fold:
                named.update(islice(self._left.setdefault((node, key), iter(pods)), count))
            else:
                named[self._loaded.workloads[key] + (" and its like" if len(pods) > 1 else "")] += int(count)
        return dict(named)


def _load(node: PlannedNode | ReusedNode, allocatable: Mapping[str, int], names: _Names) -> Data:
    return {
        "pods": names.of(node.pods),
        "allocatable": dict(allocatable),
        "requested": {name: int(amount) for name, amount in node.used.items()},
        "exclusiveCpus": int(node.exclusive_cpus),
        "spikes": node.spikes and {"survived": int(node.spikes.survived), "pods": int(node.spikes.pods)},
    }


def _caveats(not_modelled: Iterable[NotModelled], loaded: Loaded) -> Data:
    pairs = dict.fromkeys((loaded.workloads.get(each.key, each.key), each.constraint) for each in not_modelled)
    return {
        "notModelled": [{"workload": workload, "constraint": constraint} for workload, constraint in pairs],
        "assumptions": loaded.assumptions,
        "findings": loaded.findings,
    }


def _unplaced(plan: Plan, names: _Names) -> list[Data]:
    counts: Counter[tuple[str, str]] = Counter()
    for each in plan.unplaced:
        counts.update({(name, each.reason): count for name, count in names.of({each.key: each.count}).items()})
    return [{"workload": name, "count": count, "reason": reason} for (name, reason), count in counts.items()]


def of_plan(plan: Plan, loaded: Loaded, *, fold: bool) -> Data:
    """With `fold`, identical bare pods go under one name."""
    names, problem = _Names(loaded, fold=fold), loaded.problem
    types = {node.name: node.labels.get(INSTANCE_TYPE) for node in problem.nodes}
    return {
        "usdPerHour": _usd(plan.cost),
        "usdPerMonth": round(float(plan.cost) * HOURS_A_MONTH, 2),
        "lowerBoundUsdPerHour": _usd(plan.lower_bound),
        "firstFitUsdPerHour": _usd(plan.first_fit_cost),
        "nodes": [
            {
                "name": node.name,
                "type": node.type.name,
                "usdPerHour": _usd(node.type.price),
                "zone": node.zone,
                **_load(node, node.type.allocatable, names),
                "daemonSets": [loaded.workloads[key] for key in node.daemon_sets],
                "fallbackTypes": list(node.fallbacks),
                "labels": dict(node.labels),
                "taints": sorted(node.type.taints, key=lambda taint: (taint.key, taint.value, taint.effect)),
            }
            for node in plan.nodes
        ],
        "existingNodes": [
            {"name": node.name, "type": types[node.name], **_load(node, node.allocatable, names)}
            for node in plan.existing
        ],
        "unplaced": _unplaced(plan, names),
        **_caveats(plan.not_modelled, loaded),
    }


def of_scale_down(answer: ScaleDown, loaded: Loaded) -> Data:
    names = _Names(loaded)
    types = {node.name: node.labels.get(INSTANCE_TYPE) for node in loaded.problem.nodes}
    return {
        "savedUsdPerHour": _usd(answer.savings),
        "savedUsdPerMonth": round(float(answer.savings) * HOURS_A_MONTH, 2),
        "removable": [
            {
                "name": removal.node,
                "type": types[removal.node],
                "usdPerHour": None if removal.price is None else _usd(removal.price),
                "moves": [
                    {"workload": workload, "count": count, "to": move.to}
                    for move in removal.moves
                    for workload, count in names.of({move.key: move.count}, removal.node).items()
                ],
            }
            for removal in answer.removals
        ],
        "kept": [{"name": kept.node, "type": types[kept.node], "reason": kept.reason} for kept in answer.kept],
        **_caveats(answer.not_modelled, loaded),
    }
