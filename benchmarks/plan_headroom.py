"""Gives plans to a real kube-scheduler: first with each pod held to its node, then left to itself."""

import argparse
import sys
from pathlib import Path

from benchmarks.planner import DATA, general_purpose_catalog, synthetic_workloads
from benchmarks.report import print_table
from lab.control_plane import ControlPlane
from lab.plan_replay import FLAGS, Replay
from lab.plan_workloads import CATALOG, node_types, problem_from_objects, random_workloads
from webhook.planner.scale_up import scale_up

SCORINGS = ("LeastAllocated", "MostAllocated")


def measure(replay, name, objects, catalog):
    types = node_types(catalog)

    def planner(objects):
        return scale_up(problem_from_objects(objects, types))

    plan = planner(objects)
    pods, refusals = sum(count for *_, count in plan.order), replay.held(objects, catalog, plan)
    if refusals:
        sys.exit(f"{name}: kube-scheduler refused {len(refusals)} held pods: {refusals[0]}")
    for scoring in SCORINGS:
        placed = pods - len(replay.free(objects, catalog, plan, scoring))
        bought, pending = replay.top_up(objects, catalog, planner, scoring)
        extra = sum(node.type.price for node in bought) / plan.cost
        alone = [f"{placed:,} ({placed / pods:.1%})", f"{len(bought)}", f"{extra:.1%}", f"{len(pending)}"]
        row = [name, f"{len(plan.nodes)}", f"{pods:,}", scoring, *alone]
        print(*row, file=sys.stderr)
        yield row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=DATA, help="the folder of the catalog and workloads")
    parser.add_argument("--only", nargs="+", default=["constrained", "small10", "mixed50", "mixed50-anti"])
    options = parser.parse_args()
    cases = {"constrained": (random_workloads(1, count=30, most_replicas=12), CATALOG)}
    if options.data.is_dir():
        catalog = general_purpose_catalog(options.data)
        cases |= {name: (objects, catalog) for name, objects in synthetic_workloads(options.data).items()}
    else:
        print(f"Skipped the priced workloads: {options.data} is absent. Name another folder with --data.")
    with ControlPlane(apiserver_flags=FLAGS) as plane:
        replay = Replay(plane)
        rows = [row for name in cases if name in options.only for row in measure(replay, name, *cases[name])]
    header = ["Workload", "Nodes", "Held", "Scoring", "Placed alone", "Extra nodes", "Extra cost", "Still pending"]
    print_table("Pods that kube-scheduler places", header, rows)


if __name__ == "__main__":
    main()
