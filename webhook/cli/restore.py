"""podqos restore"""

from typing import Annotated

import typer
from typer import Option

from webhook.cli import options


def restore(
    configmap: Annotated[
        str | None, Option(metavar="NAME", help="The policy's ConfigMap. Without it, the install's.")
    ] = None,
    daemonset: Annotated[
        str | None, Option(metavar="NAME", help="The enforcer's DaemonSet. Without it, the install's.")
    ] = None,
    namespace: Annotated[
        str | None, Option("-n", "--namespace", metavar="NAME", help="The namespace that podqos runs in.")
    ] = None,
    timeout: Annotated[float, Option(min=1, metavar="SECONDS", help="How long to wait for the nodes.")] = 240,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Set the cluster's policy to `enforcement: restore`, and wait until every node has its original values."""
    from webhook.cli.output import progress, say
    from webhook.cluster.client import Client
    from webhook.status.enforcers import find_enforcers
    from webhook.status.install import Install, find_install
    from webhook.status.restore import await_restore, set_restore

    client = Client.connect(kubeconfig, context)
    if configmap and daemonset:
        install = Install(namespace or client.namespace, configmap, daemonset)
    else:
        found = find_install(client, namespace)
        install = Install(found.namespace, configmap or found.configmap, daemonset or found.daemonset)
    find_enforcers(client, install)  # a wrong name should fail before anything is changed
    kept = set_restore(client, install)
    rest = "" if kept else "; the policy there could not be read, and is replaced"
    say(f"Set enforcement: restore in ConfigMap {install.namespace}/{install.configmap}{rest}.")
    with progress("Nodes restored") as show:
        finished, left = await_restore(client, install, timeout, show)
    for line in left:
        say(f"not restored: {line}")
    say(f"Nodes restored: {finished}.")
    raise typer.Exit(int(bool(left)))
