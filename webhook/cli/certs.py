"""podqos certs"""

import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def certs(
    folder: Annotated[Path, Argument(help="Where to write ca.crt, tls.crt and tls.key.")] = Path("podqos-tls"),
    host: Annotated[list[str] | None, Option(metavar="NAME", help="A further name or address. Repeatable.")] = None,
    service: Annotated[str | None, Option(metavar="NAME", help="For this Service instead of loopback.")] = None,
    namespace: Annotated[
        str | None, Option("--namespace", "-n", metavar="NAME", help="The Service's namespace.")
    ] = None,
    days: Annotated[int, Option(min=1, max=36500, metavar="N", help="How long it is valid.")] = 365,
    force: Annotated[bool, Option("--force", help="Replace files that exist.")] = False,
) -> None:
    """Make a CA and a serving certificate, for development or for a Service. The CA's key is not kept."""
    from webhook.service import certs

    if bool(service) != bool(namespace):
        raise ValueError("--service and --namespace go together")
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is not a folder")
    hosts = [*(certs.service_hosts(service, namespace) if service and namespace else certs.LOOPBACK), *(host or ())]
    made = certs.self_made(hosts, days)
    for path in (folder / name for name in certs.FILES):
        if force:
            path.unlink(missing_ok=True)
        elif path.is_symlink() or path.exists():
            raise ValueError(f"{path} exists; --force replaces it")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    certs.write(folder, *made)
    ca, certificate, key = (shlex.quote(str(folder / name)) for name in certs.FILES)
    print(f"Wrote {ca}, {certificate} and {key}, valid {days} days for {', '.join(hosts)}. Next:", file=sys.stderr)
    if service:
        print(f"kubectl -n {namespace} create secret tls {service}-own-tls --cert {certificate} --key {key}")
        print(f"helm upgrade podqos charts/podqos -n {namespace} --reuse-values \\")
        print(f"  --set tls.existingSecret={service}-own-tls --set-file tls.caBundle={ca}")
    else:
        print(f"podqos serve --tls-cert {certificate} --tls-key {key}")
        print(f"curl --cacert {ca} https://localhost:8443/readyz")
