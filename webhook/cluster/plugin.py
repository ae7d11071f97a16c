"""A kubeconfig's exec plugin. The `kubernetes` client runs one with no timeout, and goes on anonymously if it fails."""

import base64
import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, TextIO

import msgspec
from kubernetes.client.configuration import Configuration
from kubernetes.config.exec_provider import ExecProvider
from kubernetes.config.kube_config import ConfigNode, FileOrData

from webhook.cluster.credentials import Credentials
from webhook.cluster.errors import DECODE_ERRORS, ClusterError

PLUGIN_TIMEOUT = 30.0
LOGIN_TIMEOUT = 300.0  # A person may have to sign in.
EXPIRY_MARGIN = timedelta(seconds=10)


class _Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _Output(msgspec.Struct):
    status: _Status


class Plugin(Credentials):
    def __init__(self, configuration: Configuration, settings: ConfigNode, cluster: ConfigNode) -> None:
        super().__init__(configuration)
        self._settings = settings.value
        self._provider = ExecProvider(settings, None, cluster)
        if os.sep in self._provider.args[0]:
            self._provider.args[0] = str(Path(settings.path).absolute().parent / self._provider.args[0])
        self._name = f"the credential plugin {self._provider.args[0]}"
        self._status: _Status | None = None

    def authorization(self) -> str | None:
        status = self._status
        expiry = status.expiration_timestamp if status else None
        if status is None or (expiry and expiry - EXPIRY_MARGIN < datetime.now(UTC)):
            status = self._status = self._read(self._run())
            if status.client_certificate_data and status.client_key_data:
                self.configuration.cert_file = _as_file(status.client_certificate_data)
                self.configuration.key_file = _as_file(status.client_key_data)
        return f"Bearer {status.token}" if status.token else None

    def expire(self) -> None:
        self._status = None

    def _run(self) -> bytes:
        mode = self._settings.get("interactiveMode")
        interactive = mode != "Never" and _is_terminal(sys.stdin)
        if mode == "Always" and not interactive:
            raise ClusterError(f"{self._name} has interactiveMode Always, but standard input is not a terminal")
        attended = interactive or _is_terminal(sys.stderr)  # A device code is shown there, and needs no input.
        timeout = LOGIN_TIMEOUT if attended else PLUGIN_TIMEOUT
        try:
            result = subprocess.run(
                self._provider.args,
                env={**self._provider.env, "KUBERNETES_EXEC_INFO": self._request(interactive)},
                stdin=None if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=None if attended else subprocess.PIPE,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:  # It quotes the arguments, which may hold a secret.
            raise ClusterError(f"{self._name} did not finish in {timeout:g} s") from None
        except (OSError, TypeError) as error:
            raise ClusterError(f"cannot run {self._name}: {error}. {self._settings.get('installHint', '')}") from error
        if result.returncode:
            complaint = (result.stderr or b"").decode(errors="replace").strip()[-300:]
            raise ClusterError(f"{self._name} exited with {result.returncode}" + (complaint and f": {complaint}"))
        return result.stdout

    def _request(self, interactive: bool) -> str:
        spec: dict[str, object] = {"interactive": interactive}
        if self._provider.cluster:
            cluster = spec["cluster"] = dict(self._provider.cluster.value)
            if cluster.pop("certificate-authority", None) and (ca := self.configuration.ssl_ca_cert):
                cluster["certificate-authority-data"] = base64.b64encode(Path(ca).read_bytes()).decode()
            for extension in cluster.pop("extensions", None) or ():
                if extension.get("name") == "client.authentication.k8s.io/exec":
                    cluster["config"] = extension.get("extension")
        request = {"apiVersion": self._provider.api_version, "kind": "ExecCredential", "spec": spec}
        return json.dumps(request, default=str)

    def _read(self, output: bytes) -> _Status:
        try:
            status = msgspec.json.decode(output, type=_Output).status
        except DECODE_ERRORS as error:
            raise ClusterError(f"{self._name} printed no ExecCredential: {error}") from error
        if not (status.token or (status.client_certificate_data and status.client_key_data)):
            raise ClusterError(f"{self._name} gave neither a token nor a certificate with its key")
        return status


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def _as_file(pem: str) -> Any:
    """A private file that is removed at exit, as `ssl` takes a client certificate in no other form."""
    return FileOrData({"pem-data": pem}, "pem", base64_file_content=False).as_file()
