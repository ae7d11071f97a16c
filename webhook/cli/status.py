"""podqos status"""

from typing import Annotated

import typer
from typer import Option

from webhook.cli import options


def status(
    namespace: Annotated[
        str | None, Option("-n", "--namespace", metavar="NAME", help="Only this namespace's pods.")
    ] = None,
    node: Annotated[str | None, Option(metavar="NAME", help="Only this node.")] = None,
    output: options.Output = "table",
    intruders: Annotated[bool, Option("--intruders", help="List what else may run on exclusive CPUs.")] = False,
    webhook_only: Annotated[bool, Option("--webhook-only", help="Only check that the webhook answers.")] = False,
    timeout: Annotated[float, Option(min=0.1, max=3600, metavar="SECONDS", help="How long a node has to answer.")] = 20,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Show what is in force in a cluster: wanted, observed, and why they differ."""
    from webhook.cli import surveys
    from webhook.cli.output import print_data, progress
    from webhook.cluster.client import Client
    from webhook.status.probe import check_webhook
    from webhook.status.survey import take_survey

    if webhook_only and (node or intruders):
        raise ValueError("--webhook-only asks no node, so it cannot go with --node or --intruders")
    client, as_data = Client.connect(kubeconfig, context), output in ("json", "yaml")
    if webhook_only:
        check = check_webhook(client, [namespace or client.namespace])
        print_data({"webhook": check}, output) if as_data else surveys.print_webhook(check)
        raise typer.Exit({"ok": 0, "down": 1, "unchecked": 2}[check.state])

    with progress("Asking nodes") as show:
        survey = take_survey(
            client, namespace=namespace or None, node=node or None, intruders=intruders, timeout=timeout, progress=show
        )
    surveys.print_survey_data(survey, output) if as_data else surveys.print_survey(survey, wide=output == "wide")
    if not survey.nodes:
        raise ValueError("no enforcer answered")
    raise typer.Exit(int(not survey.clean))
