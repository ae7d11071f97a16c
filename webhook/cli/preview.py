"""podqos preview"""

import typer

from webhook.cli import options


@options.grouped
def preview(
    *,
    manifests: options.Manifests,
    namespace: options.Namespace = None,
    output: options.Output = "table",
    node: options.NodeSize,
    target: options.Target,
) -> None:
    """Show what each container would get, and why."""
    from webhook.cli import decisions, inputs
    from webhook.cli.output import print_lists, say
    from webhook.cli.setting import read_setting
    from webhook.manifests.inventory import Inventory

    if not manifests.named:
        raise ValueError(inputs.NO_PATHS)
    setting = read_setting(target, namespace, node)
    say(f"Assuming {setting.assumed}.")
    inventory = Inventory(inputs.read_manifests(manifests), setting.namespace)
    has_workloads = bool(inventory.workloads)
    decided = (
        (workload.source, decision) for workload, decision in inventory.decisions(setting.policy, setting.cluster)
    )
    if output in ("json", "yaml"):
        print_lists(decisions.as_lists(decided, inventory.findings, inventory.not_checked), output)
    else:
        decisions.print_decisions(decided, wide=output == "wide")
        for finding in inventory.findings:
            say(decisions.describe_finding(finding))
        for item in inventory.not_checked:
            say(decisions.describe_not_checked(item))
    if not inventory.objects:
        raise ValueError(inputs.nothing_read(manifests, inventory.findings))
    if not has_workloads and not inventory.findings:
        say("The input holds no pods or workloads.")
    raise typer.Exit(int(any(finding.severity == "error" for finding in inventory.findings)))
