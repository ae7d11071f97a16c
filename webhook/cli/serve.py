"""podqos serve"""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from webhook.cli import options


def serve(
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8443,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="Without it, a throwaway certificate.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="The certificate's key.")] = None,
    policy: options.PolicyFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    kubernetes_version: options.KubernetesVersion = None,
    own_namespace: options.OwnNamespace = None,
    dry_run_previews: Annotated[bool, Option(help="Answer a dry run with the decision in words.")] = True,
    drain_seconds: Annotated[int, Option(min=0, help="How long to keep answering after SIGTERM.")] = 3,
    log_level: options.LogLevel = "info",
) -> None:
    """Run the admission webhook. It uses a cluster only in a pod, or when given --kubeconfig or --context."""
    from webhook.admission import server
    from webhook.cluster.client import Client
    from webhook.core.defaulting import parse_version
    from webhook.service.logs import configure_logs

    if (tls_cert is None) != (tls_key is None):
        raise ValueError("--tls-cert and --tls-key go together")
    configure_logs(log_level)
    client = None
    if kubeconfig or context:
        client = Client.connect(kubeconfig, context)
    elif os.environ.get("KUBERNETES_SERVICE_HOST"):
        client = Client.in_cluster()
        own_namespace = own_namespace or client.namespace
    settings = server.Settings(
        host=host,
        port=port,
        tls_files=(tls_cert, tls_key) if tls_cert and tls_key else None,
        policy=policy,
        namespace=own_namespace,
        version=parse_version(kubernetes_version) if kubernetes_version else None,
        previews=dry_run_previews,
        drain_seconds=drain_seconds,
    )
    server.serve(settings, client)
