"""podqos serve"""

import os
from pathlib import Path
from typing import Annotated

from typer import Option

from webhook.cli import options

_DAY = 24 * 3600


def serve(
    host: Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="PORT", help="0 picks a free one.")] = 8443,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="Without it, a throwaway certificate.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="The certificate's key.")] = None,
    managed_tls_secret: Annotated[
        str | None, Option(metavar="NAME", help="Make and renew the certificate, in this Secret of podqos's namespace.")
    ] = None,
    managed_tls_service: Annotated[str | None, Option(metavar="NAME", help="The Service that it is for.")] = None,
    managed_tls_webhooks: Annotated[
        str | None, Option(metavar="NAME", help="The two webhook configurations that get its CA.")
    ] = None,
    managed_tls_lifetime: Annotated[
        int, Option(min=10, max=3650 * _DAY, metavar="SECONDS", help="Its life. The CA's is three times that.")
    ] = 30 * _DAY,
    policy: options.PolicyFile = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
    kubernetes_version: options.KubernetesVersion = None,
    own_namespace: options.OwnNamespace = None,
    dry_run_previews: Annotated[bool, Option(help="Answer a dry run with the decision in words.")] = True,
    drain_seconds: Annotated[
        int, Option(min=0, metavar="SECONDS", help="How long to keep answering after SIGTERM.")
    ] = 3,
    log_level: options.LogLevel = "info",
) -> None:
    """Run the admission webhook. It uses a cluster only in a pod, or when given --kubeconfig or --context."""
    from webhook.admission import server
    from webhook.admission.managed_tls import Managed
    from webhook.cli.setting import read_version
    from webhook.cluster.client import Client
    from webhook.service.logs import configure_logs

    if (tls_cert is None) != (tls_key is None):
        raise ValueError("--tls-cert and --tls-key go together")
    names = [name for name in (managed_tls_secret, managed_tls_service, managed_tls_webhooks) if name]
    if 0 < len(names) < 3:
        raise ValueError("--managed-tls-secret, --managed-tls-service and --managed-tls-webhooks go together")
    if names and tls_cert:
        raise ValueError("give either --tls-cert or --managed-tls-secret")
    configure_logs(log_level)
    client = None
    if kubeconfig or context:
        client = Client.connect(kubeconfig, context)
    elif os.environ.get("KUBERNETES_SERVICE_HOST"):
        client = Client.in_cluster()
        own_namespace = own_namespace or client.namespace
    managed = None
    if names:
        if client is None:
            raise ValueError("--managed-tls-secret needs a cluster: run in a pod, or give --kubeconfig")
        secret, service, webhooks = names
        managed = Managed(own_namespace or client.namespace, secret, service, webhooks, managed_tls_lifetime)
    settings = server.Settings(
        host=host,
        port=port,
        tls_files=(tls_cert, tls_key) if tls_cert and tls_key else None,
        managed_tls=managed,
        policy=policy,
        namespace=own_namespace,
        version=read_version(kubernetes_version) if kubernetes_version else None,
        previews=dry_run_previews,
        drain_seconds=drain_seconds,
    )
    server.serve(settings, client)
