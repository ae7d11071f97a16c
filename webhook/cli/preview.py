"""podqos preview"""

import typer

from webhook.cli import options


def preview(
    paths: options.MoreFiles = None,
    files: options.Files = None,
    recursive: options.Recursive = False,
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
    from webhook.cli import decisions
    from webhook.cli.output import print_data, say
    from webhook.cli.setting import read_setting
    from webhook.manifests.inventory import Inventory
    from webhook.manifests.reader import read_paths

    if not (files or paths):
        raise ValueError("name the manifests with -f FILE, -f FOLDER or -f -")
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
    inventory = Inventory(read_paths([*(files or ()), *(paths or ())], recursive=recursive), setting.namespace)
    decided = inventory.decisions(setting.policy, setting.cluster)
    if output in ("json", "yaml"):
        workloads = [decisions.as_data(workload, decision) for workload, decision in decided]
        print_data(
            {"workloads": workloads, "findings": inventory.findings, "notChecked": inventory.not_checked}, output
        )
    else:
        decisions.print_decisions(decided, wide=output == "wide")
        for finding in inventory.findings:
            say(f"{finding.file}:{finding.line}: {finding.severity}: {finding.message} [{finding.rule}]")
        for item in inventory.not_checked:
            say(f"{item.file}:{item.line}: not checked: {item.reason}")
    if not inventory.objects:
        raise ValueError(
            "no manifests were read" + ("" if recursive or inventory.findings else "; -R reads subfolders")
        )
    if not inventory.workloads and not inventory.findings:
        say("The input holds no pods or workloads.")
    raise typer.Exit(int(any(finding.severity == "error" for finding in inventory.findings)))
