"""Finds the API server and keeps its credentials current.

The `kubernetes` client parses the configuration. Token files and exec plugins are handled here, because its loader
reads a token file once, runs plugins without a timeout, and carries on anonymously when one fails.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import msgspec
import yaml
from kubernetes.client.configuration import Configuration
from kubernetes.config.config_exception import ConfigException
from kubernetes.config.exec_provider import ExecProvider
from kubernetes.config.incluster_config import InClusterConfigLoader
from kubernetes.config.kube_config import FileOrData, KubeConfigLoader, KubeConfigMerger

from webhook.cluster.errors import DECODE_ERRORS, ClusterError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
PLUGIN_TIMEOUT = 30.0
LOGIN_TIMEOUT = 300.0  # A person may have to sign in.
EXPIRY_MARGIN = timedelta(seconds=10)


class Credentials:
    """A token or certificate that the client's own loader looks after. Callers serialise access."""

    def __init__(self, configuration: Configuration, namespace: str) -> None:
        self.configuration = configuration
        self.namespace = namespace

    def authorization(self) -> str | None:
        """The Authorization header to send now."""
        try:
            return self.configuration.get_api_key_with_prefix("BearerToken")
        except Exception as error:  # Auth providers raise their own libraries' errors, which may quote tokens.
            raise ClusterError(f"the kubeconfig's auth-provider failed: {type(error).__name__}") from None

    def expire(self) -> None:
        """Notes that the server refused the credentials."""


class _TokenFile(Credentials):
    def __init__(self, configuration: Configuration, namespace: str, path: Path) -> None:
        super().__init__(configuration, namespace)
        self._path = path
        self._token = ""

    def authorization(self) -> str:
        # A file that is being rewritten is briefly empty or absent, so the last token stands in.
        try:
            self._token = self._path.read_text(errors="replace").strip() or self._token
        except OSError as error:
            if not self._token:
                raise ClusterError(f"cannot read the token file {self._path}: {error.strerror}") from error
        if not self._token:
            raise ClusterError(f"the token file {self._path} is empty")
        return f"Bearer {self._token}"


class _PluginStatus(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


class _PluginOutput(msgspec.Struct):
    status: _PluginStatus


class _Plugin(Credentials):
    def __init__(self, configuration: Configuration, namespace: str, run: Callable[[], _PluginStatus]) -> None:
        super().__init__(configuration, namespace)
        self._run = run
        self._status: _PluginStatus | None = None

    def authorization(self) -> str | None:
        status = self._status
        expiry = status.expiration_timestamp if status else None
        if status is None or (expiry and expiry - EXPIRY_MARGIN < datetime.now(UTC)):
            status = self._status = self._run()
            if status.client_certificate_data and status.client_key_data:
                self.configuration.cert_file = _as_file(status.client_certificate_data)
                self.configuration.key_file = _as_file(status.client_key_data)
        return f"Bearer {status.token}" if status.token else None

    def expire(self) -> None:
        self._status = None


def _as_file(pem: str) -> Any:
    """A private file that is removed at exit, as `ssl` takes a client certificate in no other form."""
    return FileOrData({"pem-data": pem}, "pem", base64_file_content=False).as_file()


def _run_plugin(plugin: ExecProvider, *, may_prompt: bool) -> _PluginStatus:
    name = f"the credential plugin {plugin.args[0]}"
    interactive = may_prompt and sys.stdin is not None and sys.stdin.isatty()
    timeout = LOGIN_TIMEOUT if interactive else PLUGIN_TIMEOUT
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.cluster:
        cluster = spec["cluster"] = dict(plugin.cluster.value)
        for extension in cluster.pop("extensions", None) or ():
            if extension.get("name") == "client.authentication.k8s.io/exec":
                cluster["config"] = extension.get("extension")
    request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    try:
        result = subprocess.run(
            plugin.args,
            env={**plugin.env, "KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if interactive else subprocess.PIPE,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:  # It quotes the arguments, which may hold a secret.
        raise ClusterError(f"{name} did not finish in {timeout:g} s") from None
    except (OSError, TypeError) as error:
        raise ClusterError(f"cannot run {name}: {error}") from error
    if result.returncode:
        complaint = (result.stderr or b"").decode(errors="replace").strip()[-300:]
        raise ClusterError(f"{name} exited with {result.returncode}" + (f": {complaint}" if complaint else ""))
    try:
        status = msgspec.json.decode(result.stdout, type=_PluginOutput).status
    except DECODE_ERRORS as error:
        raise ClusterError(f"{name} printed no ExecCredential: {error}") from error
    if not (status.token or (status.client_certificate_data and status.client_key_data)):
        raise ClusterError(f"{name} gave neither a token nor a certificate with its key")
    return status


class _Loader(KubeConfigLoader):
    def __init__(self, merger: KubeConfigMerger, context: str) -> None:
        # With no base path, each relative path starts from the file that names it.
        KubeConfigLoader.__init__(
            self, merger.config, context, config_base_path=None, config_persister=merger.save_changes
        )

    def _load_from_exec_plugin(self) -> None:
        """Leaves plugins to `_Plugin`."""

    def credentials(self) -> Credentials:
        configuration = Configuration()
        KubeConfigLoader.load_and_set(self, configuration)
        if not (self._cluster and self._cluster.safe_get("server")):
            raise ConfigException("the context's cluster has no server")
        namespace = self.current_context["context"].get("namespace") or "default"
        user = self._user
        if user and user.safe_get("tokenFile"):
            return _TokenFile(configuration, namespace, Path(user.path).absolute().parent / user["tokenFile"])
        if user and user.safe_get("exec") and not configuration.api_key:
            plugin = ExecProvider(user["exec"], None, self._cluster)
            if os.sep in plugin.args[0]:
                plugin.args[0] = str(Path(user.path).absolute().parent / plugin.args[0])
            may_prompt = user["exec"].safe_get("interactiveMode") != "Never"
            return _Plugin(configuration, namespace, lambda: _run_plugin(plugin, may_prompt=may_prompt))
        return Credentials(configuration, namespace)


def discover(kubeconfig: str | None, context: str | None) -> Credentials:
    """Looks where kubectl does: the given file, KUBECONFIG or ~/.kube/config, then the pod's service account."""
    searched = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = [path for path in map(os.path.expanduser, searched.split(os.pathsep)) if os.path.exists(path)]
    if filled := [path for path in paths if os.path.getsize(path)]:
        return _from_kubeconfig(os.pathsep.join(filled), context)
    if not kubeconfig and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
        return in_cluster()
    raise ClusterError(f"no cluster is configured: the kubeconfig {searched} {'is empty' if paths else 'is missing'}")


def _from_kubeconfig(paths: str, context: str | None) -> Credentials:
    problem = f"cannot use the kubeconfig {paths}"
    try:
        merger = KubeConfigMerger(paths)
        # kubectl takes the first file's current-context; the client's merger takes the last.
        chosen = context or next(filter(None, (f.get("current-context") for f in merger.config_files.values())), None)
        if not chosen:
            raise ClusterError(f"{problem}: it has no current-context")
        if merger.config["contexts"].get_with_name(chosen, safe=True) is None:
            raise ClusterError(f"{problem}: it has no context {chosen!r}")
        return _Loader(merger, chosen).credentials()
    except ClusterError:
        raise
    except OSError as error:
        raise ClusterError(f"{problem}: {error}") from error
    # The rest quote the file, tokens included, so they are not chained.
    except ConfigException as error:
        raise ClusterError(f"{problem}: {str(error).partition('/{')[0]}") from None
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ClusterError(f"{problem}: invalid YAML{line}") from None
    except Exception as error:  # The loader checks no types, so a malformed file can raise anything.
        raise ClusterError(
            f"{problem}: it is malformed, or its auth-provider failed ({type(error).__name__})"
        ) from None


def in_cluster() -> Credentials:
    configuration = Configuration()
    token, namespace = SERVICE_ACCOUNT / "token", SERVICE_ACCOUNT / "namespace"
    try:
        InClusterConfigLoader(str(token), str(SERVICE_ACCOUNT / "ca.crt")).load_and_set(configuration)
        return _TokenFile(configuration, namespace.read_text().strip() if namespace.exists() else "default", token)
    except (ConfigException, OSError) as error:
        raise ClusterError(f"cannot use the pod's service account: {error}") from error
