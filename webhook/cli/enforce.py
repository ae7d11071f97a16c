"""podqos enforce"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from webhook.cli import options


def enforce(
    policy: options.PolicyFile = None,
    once: Annotated[bool, Option("--once", help="Make one pass and print what is in force, as JSON.")] = False,
    observe: Annotated[bool, Option("--observe", help="Report, but write nothing.")] = False,
    restore: Annotated[bool, Option("--restore", help="Put back every original value, and exit.")] = False,
    nri: Annotated[bool, Option(help="Use the runtime's NRI socket, where there is one.")] = True,
    node_name: Annotated[
        str | None, Option(envvar="NODE_NAME", metavar="NAME", help="This node. Without it, the host name.")
    ] = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    own_namespace: options.OwnNamespace = None,
    host_root: Annotated[Path, Option(metavar="FOLDER", help="Where the node's folders are mounted.")] = Path("/"),
    kubelet_dir: Annotated[Path, Option(metavar="FOLDER", help="The kubelet's --root-dir.")] = Path("/var/lib/kubelet"),
    metrics_host: Annotated[
        str, Option(metavar="ADDRESS", help="The address for /metrics, /healthz and /readyz.")
    ] = "127.0.0.1",
    metrics_port: Annotated[int, Option(min=0, max=65535, metavar="PORT", help="The port for those.")] = 9465,
    status_port: Annotated[
        int, Option(min=0, max=65535, metavar="PORT", help="For /status, always on loopback.")
    ] = 9466,
    log_level: options.LogLevel = "info",
) -> None:
    """Apply the policy to this node's cgroups. It runs as root on a Kubernetes node."""
    import socket

    from webhook.cli.output import print_data, say
    from webhook.cluster.client import Client
    from webhook.enforcer import loop
    from webhook.enforcer.enforcer import Enforcer
    from webhook.enforcer.host import Paths
    from webhook.service.logs import configure_logs

    if observe and restore:
        raise ValueError("--observe writes nothing, so it cannot go with --restore")
    configure_logs(log_level)
    enforcer = Enforcer(Paths.under(host_root, kubelet_dir), observe=observe)
    if not observe:
        enforcer.journal.lock()
    if restore:
        restored, problems = loop.run_restore(enforcer)
        for problem in problems:
            say(f"not restored: {problem}")
        say(f"Restored {restored} values.")
        raise typer.Exit(int(bool(problems)))

    client = Client.connect(kubeconfig, context)
    settings = loop.Settings(
        node_name=node_name or socket.gethostname().lower(),
        policy=policy,
        own_namespace=own_namespace,
        observe=observe,
        nri=nri,
        metrics_host=metrics_host,
        metrics_port=metrics_port,
        status_port=status_port,
    )
    if once:
        report = loop.run_once(enforcer, client, settings)
        print_data(report, "json")
        raise typer.Exit(int(bool(report.problems)))
    loop.Loop(enforcer, client, settings).run()
