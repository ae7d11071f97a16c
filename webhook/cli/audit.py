"""podqos audit"""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

from webhook.cli import options

Format = Literal["table", "wide", "json", "yaml", "sarif", "junit", "github", "html"]


@options.grouped
def audit(
    *,
    manifests: options.Manifests,
    namespace: Annotated[
        str | None,
        Option("-n", "--namespace", metavar="NAME", help="For objects that name none; or the live namespace to audit."),
    ] = None,
    all_namespaces: Annotated[bool, Option("-A", "--all-namespaces", help="Audit every live namespace.")] = False,
    output: Annotated[Format, Option("-o", "--output", help="The format for stdout.")] = "table",
    report_files: Annotated[
        list[str] | None, Option("--report", metavar="FORMAT=FILE", help="Also write this format. Repeatable.")
    ] = None,
    fail_on: Annotated[
        Literal["error", "warning", "note", "never"], Option(help="The least severity that exits with 1.")
    ] = "warning",
    baseline_file: Annotated[
        Path | None, Option("--baseline", metavar="FILE", help="Leave out the findings that this file accepts.")
    ] = None,
    write_baseline: Annotated[Path | None, Option(metavar="FILE", help="Accept today's findings into FILE.")] = None,
    allow_empty: Annotated[bool, Option("--allow-empty", help="Pass when there is no object to read.")] = False,
    node: options.NodeSize,
    target: options.Target,
) -> None:
    """Check manifests against the policy, for CI. With --from-cluster and no files, check live workloads."""
    from webhook.audit import baseline, run
    from webhook.audit.reports.report import Report
    from webhook.cli import audits, inputs
    from webhook.cli.output import say, to_file
    from webhook.cli.setting import read_setting
    from webhook.manifests.inventory import Inventory

    named = manifests.named
    if not (named or target.from_cluster):
        raise ValueError(f"{inputs.NO_PATHS}, or audit live workloads with --from-cluster")
    if all_namespaces and named:
        raise ValueError("-A is for live workloads: give --from-cluster and no files")
    if (manifests.exclude or manifests.recursive) and not named:
        raise ValueError("--exclude and -R are for files, and none is named")
    if baseline_file and write_baseline:
        raise ValueError("give either --baseline or --write-baseline")
    targets = audits.report_targets(report_files or ())
    audits.check_targets([*(path for _, path in targets), write_baseline], [*named, target.policy, baseline_file])
    if write_baseline:
        audits.check_new_baseline(write_baseline)
    accepted = baseline.load(baseline_file) if baseline_file else set()
    setting = read_setting(target, namespace, node)
    say(f"Assuming {setting.assumed}.")
    if named:
        inventory = Inventory(inputs.read_manifests(manifests), setting.namespace)
        nothing = "" if inventory.objects else inputs.nothing_read(manifests, inventory.findings)
    else:
        inventory = Inventory(inputs.read_live(setting, all_namespaces=all_namespaces), setting.namespace)
        nothing = "no workloads in " + ("the cluster" if all_namespaces else f"namespace {setting.namespace}")
    result = run.audit(inventory, setting.policy, setting.cluster)
    failure = None if result.objects or allow_empty else nothing

    if write_baseline and not failure:
        accepted = baseline.entries_of(result.findings)
        with to_file(write_baseline):
            print(baseline.encode(accepted), end="")
        say(f"Wrote the baseline {write_baseline}; entries: {len(accepted)}.")
    report = Report(result, *baseline.apply(accepted, result.findings), fail_on, setting.assumed, failure)
    # Files first: they must be whole even if the reader of stdout goes away.
    for format, path in targets:
        with to_file(path):
            audits.print_report(report, format)
    audits.print_report(report, output)
    audits.say_remarks(report, output)
    if failure:
        raise ValueError(failure)
    raise typer.Exit(int(not report.passed))
