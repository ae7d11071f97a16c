"""podqos preview"""

import typer

from webhook.cli import options


def preview(
    paths: options.MoreFiles = None,
    files: options.Files = None,
    recursive: options.Recursive = False,
    exclude: options.Exclude = None,
    namespace: options.Namespace = None,
    output: options.Output = "table",
    policy: options.PolicyFile = None,
    node_memory: options.NodeMemory = None,
    node_swap: options.NodeSwap = None,
    kubernetes_version: options.KubernetesVersion = None,
    from_cluster: options.FromCluster = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Show what each container would get, and why."""
    from webhook.cli import decisions, inputs
    from webhook.cli.output import print_lists, say
    from webhook.cli.setting import read_setting

    named = [*(files or ()), *(paths or ())]
    if not named:
        raise ValueError(inputs.NO_PATHS)
    setting = read_setting(
        policy_file=policy,
        namespace=namespace,
        node_memory=node_memory,
        node_swap=node_swap,
        version=kubernetes_version,
        from_cluster=from_cluster,
        kubeconfig=kubeconfig,
        context=context,
    )
    say(f"Assuming {setting.assumed}.")
    inventory = inputs.read_manifests(named, setting, recursive=recursive, exclude=exclude or ())
    decided = inventory.decisions(setting.policy, setting.cluster)
    if output in ("json", "yaml"):
        print_lists(decisions.as_lists(decided, inventory.findings, inventory.not_checked), output)
    else:
        decisions.print_decisions(decided, wide=output == "wide")
        for finding in inventory.findings:
            say(decisions.describe_finding(finding))
        for item in inventory.not_checked:
            say(decisions.describe_not_checked(item))
    if not inventory.objects:
        raise ValueError(inputs.nothing_read(inventory, recursive=recursive))
    if not inventory.workloads and not inventory.findings:
        say("The input holds no pods or workloads.")
    raise typer.Exit(int(any(finding.severity == "error" for finding in inventory.findings)))
