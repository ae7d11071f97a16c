"""podqos plan"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Option

from webhook.cli import options

if TYPE_CHECKING:
    from webhook.planner.inputs import Loaded

_Catalog = Annotated[
    Path | None, Option(metavar="FILE", help="Node types and prices, as CSV. Without it, the built-in catalog.")
]
_Selector = Annotated[
    str, Option("-l", "--selector", metavar="SELECTOR", help="Buy only types with these labels.", show_default=False)
]
_MaxVcpus = Annotated[int | None, Option(min=1, metavar="N", help="Buy no larger type.")]
_Zones = Annotated[str, Option(metavar="A,B,...", help="Buy nodes in these zones.", show_default=False)]
_Burstable = Annotated[bool, Option("--burstable", help="Also buy types whose CPU runs on credits.")]
_NodeSwap = Annotated[str | None, Option(metavar="QUANTITY", help="Swap for the types that state none.")]
_Hpa = Annotated[Literal["min", "max"], Option(help="Which of an autoscaler's replica counts to plan for.")]
_ScaleDown = Annotated[bool, Option("--scale-down", help="Show which existing nodes can go. It changes nothing.")]
_Threshold = Annotated[
    float, Option(min=0, max=1, metavar="SHARE", help="Scale-down keeps a node with this much CPU or memory requested.")
]
_FromCluster = Annotated[
    bool, Option("--from-cluster", help="Start from a cluster's nodes, pods, DaemonSets, budgets and policy.")
]


@dataclass
class _Target(options.Target):
    from_cluster: _FromCluster = False


@options.grouped
def plan(
    *,
    manifests: options.Manifests,
    namespace: options.Namespace = None,
    output: options.Output = "table",
    catalog: _Catalog = None,
    selector: _Selector = "",
    max_vcpus: _MaxVcpus = None,
    zones: _Zones = "",
    burstable: _Burstable = False,
    node_swap: _NodeSwap = None,
    hpa: _Hpa = "min",
    scale_down: _ScaleDown = False,
    utilization_threshold: _Threshold = 0.5,
    target: _Target,
) -> None:
    """Find the cheapest nodes that hold the workloads, or the nodes that can go."""
    _require_extra()
    # The matrices are small: numpy's threads would only spin, from the moment that it is imported.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from itertools import chain

    from msgspec.structs import replace

    from webhook.cli import inputs, plan_data, plan_tables
    from webhook.cli.output import print_data, say, stages
    from webhook.cli.setting import read_setting, read_size
    from webhook.planner.catalog import read_catalog
    from webhook.planner.inputs import load
    from webhook.planner.offer import in_zones, on_offer

    if not manifests.named and not target.from_cluster:
        raise ValueError(f"{inputs.NO_PATHS}, or use --from-cluster")
    # An existing node has a price even if its type is not on offer.
    known = read_catalog(catalog, burstable=burstable or scale_down, swap=read_size("--node-swap", node_swap, 0))
    types = on_offer(known.types, selector, max_vcpus)
    setting = read_setting(target, namespace, options.NodeSize())
    narrowed = f", narrowed to {len(types)}" if len(types) < len(known.types) and not scale_down else ""
    say(f"Assuming {setting.rules}; {known.description}{narrowed}.")

    items = inputs.read_manifests(manifests)
    if setting.client:
        items = chain(inputs.read_scheduling(setting.client, autoscaled=hpa == "max"), items)
    with stages() as show:
        loaded = load(
            inputs.counted(items, show),
            types,
            setting.policy,
            setting.cluster,
            namespace=setting.namespace,
            hpa=hpa,
            prices={each.name: each.price for each in known.types},
        )
    if not scale_down:
        loaded.problem, assumed = in_zones(loaded.problem, zones.replace(",", " ").split(), anywhere=catalog is None)
        if assumed:
            loaded.assumptions.append(f"every type is offered in {', '.join(assumed)} (--zones)")
    failed = _say_what_was_read(loaded)
    if not loaded.objects and manifests.named:
        raise ValueError(inputs.nothing_read(manifests, loaded.findings))

    if scale_down:
        from webhook.planner.scale_down import scale_down as shrink

        if not loaded.problem.nodes and target.from_cluster:
            raise ValueError("--scale-down needs Nodes, and the cluster has none")
        if not loaded.problem.nodes:
            raise ValueError(
                "--scale-down needs Nodes: use --from-cluster, or -f with the output of "
                "`kubectl get nodes,pods,pdb -A -o json`"
            )
        with stages() as show:
            answer = shrink(replace(loaded.problem, utilization_threshold=utilization_threshold), show)
        data, print_table = plan_data.of_scale_down(answer, loaded), plan_tables.print_scale_down
    else:
        from webhook.planner.scale_up import scale_up

        with stages() as show:
            found = scale_up(loaded.problem, show)
        data, print_table = plan_data.of_plan(found, loaded, fold=output in ("table", "wide")), plan_tables.print_plan
        failed = failed or bool(found.unplaced)
    if output in ("json", "yaml"):
        print_data(data, output)
    else:
        print_table(data, wide=output == "wide")
    raise typer.Exit(int(failed))


def _require_extra() -> None:
    from importlib.util import find_spec

    if missing := [name for name in ("numpy", "highspy") if find_spec(name) is None]:
        raise ValueError(f'plan needs {" and ".join(missing)}: in a clone of podqos, run pip install ".[plan]"')


def _say_what_was_read(loaded: "Loaded") -> bool:
    """Returns whether some of the input was unreadable or invalid."""
    from webhook.cli import decisions
    from webhook.cli.output import say

    for assumption in loaded.assumptions:
        say(f"Assuming that {assumption}.")
    for finding in loaded.findings:
        if finding.severity != "note":
            say(decisions.describe_finding(finding))
    for item in loaded.not_checked:
        say(decisions.describe_not_checked(item))
    return any(finding.severity == "error" for finding in loaded.findings)
