"""Times one control-loop run of the planner, then prices workloads with `podqos plan`. Every answer is checked."""

import argparse
import cProfile
import csv
import gc
import json
import pstats
import random
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.process import run_measured
from benchmarks.report import describe_machine, print_table, verdict
from lab.plan_checker import HOSTNAME, ZONE, check_plan, check_scale_down, plan_from_json, require
from lab.plan_workloads import (
    apart,
    container,
    daemon_set,
    near,
    node,
    node_types,
    pod,
    problem_from_objects,
    spread,
    term,
    workload,
)
from lab.webhook import PODQOS
from webhook.planner.scale_down import scale_down
from webhook.planner.scale_up import scale_up

DATA = Path(__file__).parents[2] / "shared" / "data" / "planner"
HEADER = "name,vcpus,memory_mib,max_pods,usd_per_hour,allocatable_cpu_milli,allocatable_memory_mib,zones\n"
ONE_TYPE = HEADER + "standard,10,10000,110,1,10000,10000,\n"
OPTIMA = {1: 0.0765, 4: 0.2295, 8: 0.3825, 20: 0.918}
LARGE, GAP, SECONDS, SAVING = 500, 0.02, 5, 0.1
DAEMON_SETS = [
    daemon_set("network", container("50m", "64Mi")),
    daemon_set("proxy", container("50m", "64Mi")),
    daemon_set("logs", container("100m", "128Mi")),
]


def growing(nodes):
    """Cluster Autoscaler's scale-up: bare pods of a fiftieth of a node."""
    return [pod(f"p{number}", container("200m", "200Mi")) for number in range(nodes * 50)], ONE_TYPE


def shrinking(nodes):
    """Cluster Autoscaler's scale-down: 40 pods of a hundredth of a node on each."""
    objects = [node(f"n{number}", "10", "10000Mi") for number in range(nodes)]
    owner, app = ("ReplicaSet", "web"), container("100m", "100Mi")
    return objects + [pod(f"p{n}", app, node=f"n{n // 40}", owner=owner) for n in range(nodes * 40)], ONE_TYPE


def five_way(count):
    """Karpenter's mix: plain, zone spread, hostname spread, zonal affinity and hostname anti-affinity."""
    rng, objects = random.Random(42), []

    def label(key="my-label"):
        return {key: rng.choice("abcdefg")}

    for number in range(count):
        own, nginx = label("my-affinity"), {"app": "nginx"}
        fields = [
            {"labels": label()},
            {"labels": label(), "topologySpreadConstraints": [spread(ZONE, label())]},
            {"labels": label(), "topologySpreadConstraints": [spread(HOSTNAME, label())]},
            {"labels": own, "affinity": near(term(ZONE, own))},
            {"labels": nginx, "affinity": apart(term(HOSTNAME, nginx))},
        ][number * 5 // count]
        cpu, memory = rng.choice([100, 250, 500, 1000, 1500]), rng.choice([100, 256, 512, 1024, 2048, 4096])
        objects.append(pod(f"p{number}", container(f"{cpu}m", f"{memory}Mi"), **fields))
    # The price is 0.1 a CPU and 0.1 a GB.
    rows = (
        f"fake-{k},{k},{2048 * k},{10 * k},{0.3147 * k:.4f},{1000 * k - 100},{2048 * k - 10},a;b;c\n"
        for k in range(1, 401)
    )
    return objects, HEADER + "".join(rows)


# By name: the input, its size, the function timed, the nodes that it must add or remove, and the seconds allowed.
LOOPS = {
    "up-small": (growing, 200, scale_up, 200, None),
    "up": (growing, 1000, scale_up, 1000, 2),
    "down-small": (shrinking, 400, scale_down, 240, None),
    "down": (shrinking, 2000, scale_down, 1200, 3),
    "five-way": (five_way, 20_000, scale_up, 4000, 20_000 / 5000),
}


def time_loop(name, options, targets):
    build, size, solve, expected, allowed = LOOPS[name]
    objects, catalog = build(size)
    types, profile = node_types(catalog), cProfile.Profile()
    gc.collect()
    gc.freeze()  # The fakes are no part of the run.
    gc.enable() if options.gc == "on" else gc.disable()
    if options.profile:
        profile.enable()
    started = time.process_time()
    problem = problem_from_objects(objects, types)
    read = time.process_time()
    answer = solve(problem)
    ended = time.process_time()
    profile.disable()
    gc.enable()
    gc.unfreeze()
    if solve is scale_up:
        check_plan(objects, catalog, answer)
        require(not answer.unplaced, f"{name}: unplaced: {answer.unplaced[:3]}")
        nodes = len(answer.nodes)
    else:
        check_scale_down(objects, answer)
        nodes = len(answer.removals)
    # The five-way mix has many good plans: its anti-affinity sets only the least number of nodes.
    require(nodes >= expected if build is five_way else nodes == expected, f"{name}: {nodes} nodes, not {expected}")
    pods, total = sum(item["kind"] == "Pod" for item in objects), ended - started
    if options.profile:
        pstats.Stats(profile).sort_stats("cumulative").print_stats(25)
    elif allowed:
        targets[f"{name} {total:.2f} s, at most {allowed:g}"] = total <= allowed
    seconds = [f"{each:.2f}" for each in (read - started, ended - read, total)]
    return [name, f"{pods:,}", f"{'+' if solve is scale_up else '-'}{nodes:,}", *seconds, f"{pods / total:,.0f}"]


def general_purpose_catalog(data):
    """The amd64 c, m and r types of generation 3 and later with at most 32 vCPUs."""
    header, *lines = (data / "aws-instance-types.csv").read_text().splitlines()
    kept = [
        line
        for line, row in zip(lines, csv.DictReader([header, *lines]), strict=True)
        if (row["arch"] == "amd64" and row["category"] in ("c", "m", "r"))
        and (int(row["generation"]) >= 3 and int(row["vcpus"]) <= 32)
    ]
    return "\n".join([header, *kept])


def synthetic_workloads(data):
    found = {}
    for number, row in enumerate(csv.DictReader((data / "synthetic-workloads.csv").read_text().splitlines())):
        name, app = f"w{number}", container(f"{row['cpu_milli']}m", f"{row['memory_mib']}Mi")
        require(row["max_per_node"] in ("", "1"), f"anti-affinity cannot express {row}")
        spec = {"affinity": apart(term(HOSTNAME, {"name": name}))} if row["max_per_node"] else {}
        found.setdefault(row["workload"], [*DAEMON_SETS]).append(workload(name, int(row["replicas"]), app, **spec))
    return found


def write_list(path, objects):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))


def run_command(objects, catalog):
    """The checked plan, and the whole command's seconds of CPU and of wall time."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "catalog.csv").write_text(catalog)
        write_list(Path(folder, "all.json"), objects)
        result = run_measured(PODQOS, "plan", "-f", "all.json", "--catalog", "catalog.csv", "-o", "json", cwd=folder)
    require(result.status == 0, "podqos plan left pods unplaced, or found an object invalid")
    plan = plan_from_json(json.loads(result.output))
    check_plan(objects, catalog, plan)
    return plan, result.cpu, result.wall


def price_workloads(data, targets):
    catalog, rows, large = general_purpose_catalog(data), [], []
    inflate = {f"inflate-{count}": [*DAEMON_SETS, workload("inflate", count, container("1", "0"))] for count in OPTIMA}
    for name, objects in (inflate | synthetic_workloads(data)).items():
        plan, cpu, wall = run_command(objects, catalog)
        pods, gap = sum(count for *_, count in plan.order), plan.cost / plan.lower_bound - 1
        costs = [f"{plan.cost:.4f}", f"{plan.lower_bound:.4f}", f"{gap:.2%}", f"{plan.first_fit_cost:.4f}"]
        saving = 1 - plan.cost / plan.first_fit_cost
        rows.append([name, f"{pods:,}", f"{len(plan.nodes)}", *costs, f"{saving:.1%}", f"{cpu:.1f}", f"{wall:.1f}"])
        if name in inflate:
            targets[f"{name} costs {plan.cost:g}, the optimum {OPTIMA[pods]}"] = abs(plan.cost - OPTIMA[pods]) < 1e-6
        elif pods >= LARGE:
            large.append(plan)
            targets[f"{name} {gap:.2%} over the bound, at most {GAP:.0%}"] = gap <= GAP
            targets[f"{name} {wall:.1f} s, at most {SECONDS}"] = wall <= SECONDS
    saving = 1 - sum(plan.cost for plan in large) / sum(plan.first_fit_cost for plan in large)
    targets[f"{saving:.1%} cheaper than first-fit overall, at least {SAVING:.0%}"] = saving >= SAVING
    header = ["Workload", "Pods", "Nodes", "Cost", "Bound", "Gap", "First-fit", "Saving", "CPU, s", "Wall, s"]
    print_table("podqos plan, in dollars an hour", header, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*LOOPS, "cost"], default=[*LOOPS, "cost"])
    parser.add_argument("--gc", choices=["on", "off"], default="on")
    parser.add_argument("--profile", action="store_true", help="print each loop's CPU profile, and judge no time")
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of the catalog and workloads to price")
    options = parser.parse_args()
    print(describe_machine())
    targets = {}
    if rows := [time_loop(name, options, targets) for name in LOOPS if name in options.only]:
        header = ["Run", "Pods", "Nodes", "Read, s", "Solve, s", "Total, s", "Pods/s"]
        print_table(f"CPU for one run, garbage collection {options.gc}", header, rows)
    if "cost" in options.only and options.data.is_dir():
        price_workloads(options.data, targets)
    elif "cost" in options.only:
        print(f"\nSkipped the costs: {options.data} is absent. Name another folder with --data.")
    print("", *(verdict(*each) for each in targets.items()), sep="\n")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main())
