"""Plans for people to read."""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Sequence

from webhook.cli.output import inert, print_table
from webhook.cli.plan_data import Data
from webhook.core.text import plural

_BAR = 10
_SHOWN = 3  # of a list in one cell; -o wide shows all


def _hourly(usd: float) -> str:
    return f"${usd:,.4f}"


def _some(items: Iterable[str], wide: bool, shown: int = _SHOWN) -> str:
    items = list(items)
    if wide or len(items) <= shown:
        return ", ".join(items) or "-"
    return f"{', '.join(items[:shown])}, +{len(items) - shown}"


def _bar(nodes: Sequence[Data], resource: str) -> str:
    used, total = (sum(node[key].get(resource, 0) for node in nodes) for key in ("requested", "allocatable"))
    share = used / total if total else 0
    full, empty = "█░" if (sys.stdout.encoding or "").lower().startswith("utf") else "#."
    return (full * min(round(share * _BAR), _BAR)).ljust(_BAR, empty) + f" {share:4.0%}"


def _spikes(nodes: Sequence[Data]) -> str:
    """Of the node that has the smallest share survive."""
    worst = min(filter(None, (n["spikes"] for n in nodes)), key=lambda s: s["survived"] / s["pods"], default=None)
    return f"{worst['survived']} of {worst['pods']}" if worst else "-"


def _span(values: Iterable[int]) -> str:
    values = sorted(values)
    return str(values[0]) if values[0] == values[-1] else f"{values[0]}-{values[-1]}"


def _load(nodes: Sequence[Data], wide: bool) -> dict[str, str]:
    return {
        "CPU": _bar(nodes, "cpu"),
        "MEMORY": _bar(nodes, "memory"),
        "PODS": _span(sum(node["pods"].values()) for node in nodes),
        "EXCLUSIVE": _span(node["exclusiveCpus"] for node in nodes) if any(n["exclusiveCpus"] for n in nodes) else "-",
        "SPIKES": _spikes(nodes),
        "WORKLOADS": ", ".join(f"{name} x{count}" for name, count in nodes[0]["pods"].items()) if wide else "-",
    }


def _print_rows(rows: Sequence[dict[str, str]]) -> None:
    """Leaves out a column that has nothing to say."""
    if rows:
        header = sorted((key for key in rows[0] if any(row[key] != "-" for row in rows)), key="WORKLOADS".__eq__)
        print_table(header, [[row[key] for key in header] for row in rows])
        print()


def _new_nodes(nodes: Sequence[Data], wide: bool) -> list[dict[str, str]]:
    """A row for each type and zone, or with `wide` for each set of pods."""
    alike: dict[object, list[Data]] = {}
    for node in sorted(nodes, key=lambda node: (-node["usdPerHour"], node["type"], node["zone"] or "")):
        alike.setdefault((node["type"], node["zone"], wide and frozenset(node["pods"].items())), []).append(node)
    rows = []
    for same in alike.values():
        first = same[0]
        fallbacks = (name for name in first["fallbackTypes"] if all(name in node["fallbackTypes"] for node in same))
        rows.append(
            {
                "NODES": str(len(same)),
                "TYPE": first["type"],
                "ZONE": first["zone"] or "-",
                "$/HOUR": f"{first['usdPerHour'] * len(same):.4f}",
                **_load(same, wide),
                "FALLBACKS": _some(fallbacks, wide, 2).replace(", ", ","),
            }
        )
    return rows


def _print_not_modelled(data: Data, wide: bool) -> None:
    workloads: dict[str, list[str]] = {}
    for each in data["notModelled"]:
        workloads.setdefault(each["constraint"], []).append(each["workload"])
    for constraint, names in workloads.items():
        print(inert(f"Not modelled: {constraint} ({_some(names, wide)})"))


def print_plan(data: Data, *, wide: bool) -> None:
    new, existing, unplaced = data["nodes"], data["existingNodes"], data["unplaced"]
    _print_rows([{"EXISTING NODE": n["name"], "TYPE": n["type"] or "-", **_load([n], wide)} for n in existing])
    _print_rows(_new_nodes(new, wide))
    _print_rows([{"UNPLACED": u["workload"], "PODS": str(u["count"]), "REASON": u["reason"]} for u in unplaced])

    places = [
        f"{plural(sum(sum(node['pods'].values()) for node in nodes), 'pod')} on {plural(len(nodes), noun)}"
        for nodes, noun in ((existing, "existing node"), (new, "new node"))
        if nodes
    ]
    if unplaced:
        places.append(f"{plural(sum(each['count'] for each in unplaced), 'pod')} unplaced")
    print(f"{'; '.join(places) or 'No pods need a place'}.")
    if new:
        cost, bound, first_fit = data["usdPerHour"], data["lowerBoundUsdPerHour"], data["firstFitUsdPerHour"]
        gap = (
            f"; this plan is at most {math.ceil((cost / bound - 1) * 1000) / 1000:.1%} above the cheapest"
            if 0 < bound < cost
            else ""
        )
        saving = f"; this plan saves {1 - cost / first_fit:.1%}" if cost < first_fit else ""
        print(f"Cost:                  {_hourly(cost)} an hour, ${data['usdPerMonth']:,.2f} a month")
        print(f"Lower bound:           {_hourly(bound)}{'; no plan is cheaper' if bound >= cost else gap}")
        print(f"First-fit-decreasing:  {_hourly(first_fit)}{saving}")
    if any(node["spikes"] for node in (*new, *existing)):
        print("SPIKES: how many of a node's pods with soft limits can reach them at once.")
    _print_not_modelled(data, wide)


def _moves(node: Data, wide: bool) -> str:
    if wide:
        return ", ".join(f"{m['workload']} x{m['count']} to {m['to']}" for m in node["moves"]) or "none to move"
    targets: Counter[str] = Counter()
    for move in node["moves"]:
        targets[move["to"]] += move["count"]
    return _some((f"{count} to {name}" for name, count in targets.most_common()), wide) if targets else "none to move"


def print_scale_down(data: Data, *, wide: bool) -> None:
    removable, kept = data["removable"], data["kept"]
    _print_rows(
        [
            {
                "CAN GO": node["name"],
                "TYPE": node["type"] or "-",
                "$/HOUR": "-" if node["usdPerHour"] is None else f"{node['usdPerHour']:.4f}",
                "PODS": _moves(node, wide),
            }
            for node in removable
        ]
    )
    by_reason: dict[tuple[str, str], list[str]] = {}
    for node in kept:
        by_reason.setdefault((node["reason"], node["name"] if wide else ""), []).append(node["name"])
    _print_rows([{"STAYS": _some(names, wide, 2), "REASON": reason} for (reason, _), names in by_reason.items()])

    saved = f", which saves {_hourly(data['savedUsdPerHour'])} an hour, ${data['savedUsdPerMonth']:,.2f} a month"
    total = plural(len(removable) + len(kept), "node")
    print(f"{len(removable):,} of {total} can go{saved if data['savedUsdPerHour'] else ''}. Nothing was changed.")
    if unpriced := sum(node["usdPerHour"] is None for node in removable):
        print(f"The catalog has no price for {unpriced:,} of them.")
    _print_not_modelled(data, wide)
