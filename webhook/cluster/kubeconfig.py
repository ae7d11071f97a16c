"""Finds the API server and the user as kubectl does.

The `kubernetes` client parses and merges the files. `_Loader` corrects it where it would act otherwise than kubectl.
"""

import base64
import os
import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
import yaml
from kubernetes.client.configuration import Configuration
from kubernetes.config.config_exception import ConfigException
from kubernetes.config.incluster_config import InClusterConfigLoader
from kubernetes.config.kube_config import ConfigNode, KubeConfigLoader, KubeConfigMerger
from urllib3.util import make_headers

from webhook.cluster.credentials import AuthProvider, Credentials, TokenFile
from webhook.cluster.errors import ClusterError
from webhook.cluster.plugin import Plugin

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_FILES = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_IDP_CA = "idp-certificate-authority"


class Context(NamedTuple):
    credentials: Credentials
    namespace: str
    headers: tuple[tuple[str, str], ...] = ()  # for every request
    proxy_url: str | None = None
    compression: bool = True


def discover(kubeconfig: str | None, context: str | None) -> Context:
    """The given file, KUBECONFIG or ~/.kube/config, then the pod's service account."""
    searched = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = [Path(path).expanduser() for path in dict.fromkeys(searched.split(os.pathsep)) if path]
    paths = [path for path in paths if os.path.exists(path)]
    filled = [str(path) for path in paths if path.is_fifo() or path.stat().st_size]
    if filled and (found := _from_files(os.pathsep.join(filled), context)):
        return found
    if not kubeconfig and not context and "KUBERNETES_SERVICE_HOST" in os.environ:
        return in_cluster()
    lack = "has no current-context" if filled else "is empty" if paths else "is missing"
    raise ClusterError(f"no cluster is configured: the kubeconfig {searched} {lack}")


def in_cluster() -> Context:
    configuration = Configuration()
    token, namespace = SERVICE_ACCOUNT / "token", SERVICE_ACCOUNT / "namespace"
    try:
        InClusterConfigLoader(str(token), str(SERVICE_ACCOUNT / "ca.crt")).load_and_set(configuration)
        own = namespace.read_text().strip() if namespace.exists() else "default"
    except (ConfigException, OSError) as error:
        raise ClusterError(f"cannot use the pod's service account: {error}") from error
    # The network to the API server is fast here, and the server's CPU is shared by every node.
    return Context(TokenFile(configuration, token), own, compression=False)


def _from_files(paths: str, context: str | None) -> Context | None:
    problem = f"cannot use the kubeconfig {paths}"
    try:
        merger = KubeConfigMerger(paths)
        # kubectl takes the first file's current-context; the client's merger takes the last.
        chosen = context or next(filter(None, (f.get("current-context") for f in merger.config_files.values())), None)
        if not chosen:
            return None
        if merger.config["contexts"].get_with_name(chosen, safe=True) is None:
            raise ConfigException(f"it has no context {chosen!r}")
        return _Loader(merger, chosen).context()
    except OSError as error:
        raise ClusterError(f"{problem}: {error}") from error
    # The rest quote the file, tokens included, so they are not chained.
    except ConfigException as error:
        raise ClusterError(f"{problem}: {str(error).partition('/{')[0]}") from None
    except yaml.MarkedYAMLError as error:
        line = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ClusterError(f"{problem}: invalid YAML{line}") from None
    except Exception as error:  # The loader checks no types, so a malformed file can raise anything.
        raise ClusterError(f"{problem}: it is malformed ({type(error).__name__})") from None


class _Loader(KubeConfigLoader):
    _cluster: Any
    _user: Any

    def __init__(self, merger: KubeConfigMerger, context: str) -> None:
        KubeConfigLoader.__init__(self, merger.config, context, config_persister=merger.save_changes)

    def context(self) -> Context:
        self._cluster, self._user = _tidied(self._cluster), _tidied(self._user)
        cluster, user = self._cluster.value, self._user.value
        if "server" not in cluster:
            raise ConfigException("the context's cluster has no server")
        if "://" not in cluster["server"]:
            cluster["server"] = f"http://{cluster['server']}"
        headers = tuple(_impersonation(user))
        configuration = Configuration()
        KubeConfigLoader.load_and_set(self, configuration)
        # Anyone on the way could read a token that is sent without TLS.
        secure = cluster["server"].startswith("https://")
        return Context(
            self._credentials(configuration) if secure else Credentials(configuration),
            self.current_context["context"].get("namespace") or "default",
            headers,
            cluster.get("proxy-url"),
            not cluster.get("disable-compression"),
        )

    def _credentials(self, configuration: Configuration) -> Credentials:
        user = self._user.value
        if "tokenFile" in user:  # The client would read it only once.
            return TokenFile(configuration, Path(user["tokenFile"]), user.get("token", ""))
        if "token" in user:
            configuration.api_key["BearerToken"] = f"Bearer {user['token']}"
        elif "username" in user:
            login = f"{user['username']}:{user.get('password', '')}"
            configuration.api_key["BearerToken"] = make_headers(basic_auth=login)["authorization"]
        elif "auth-provider" in user:
            return AuthProvider(configuration, self._provider_token)
        elif "exec" in user and not configuration.cert_file:
            return Plugin(configuration, self._user["exec"], self._cluster)
        return Credentials(configuration)

    def _provider_token(self) -> str | None:
        return self.token if KubeConfigLoader._load_auth_provider_token(self) else None

    def _load_authentication(self) -> None:
        """Leaves that to `_credentials`."""

    def _refresh_oidc(self, provider: ConfigNode) -> None:
        """With no CA named, the client would let an unverified server say where the refresh token is to go."""
        settings = provider["config"].value
        defaults = {"client-secret": ""}
        if f"{_IDP_CA}-data" not in settings and _IDP_CA not in settings:
            roots = map(ssl.DER_cert_to_PEM_cert, ssl.create_default_context().get_ca_certs(binary_form=True))
            defaults[f"{_IDP_CA}-data"] = base64.b64encode("".join(roots).encode()).decode()
        filled = defaults | settings
        KubeConfigLoader._refresh_oidc(self, ConfigNode(provider.name, {"config": filled}))
        settings.update({key: filled[key] for key in ("id-token", "refresh-token")})


def _tidied(entry: ConfigNode | None) -> ConfigNode:
    """To kubectl an empty field is an absent one, and a relative path starts from the file that names it."""
    if not entry:
        return ConfigNode("", {})
    folder = Path(entry.path).absolute().parent
    fields = {key: str(folder / value) if key in _FILES else value for key, value in entry.value.items() if value}
    return ConfigNode(entry.name, fields, entry.path)


def _impersonation(user: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if "as" not in user:
        if user.keys() & {"as-uid", "as-groups", "as-user-extra"}:
            raise ConfigException("as-uid, as-groups and as-user-extra need a user to impersonate, in `as`")
        return
    fields = {"User": [user["as"]], "Uid": [user["as-uid"]] if "as-uid" in user else [], "Group": user.get("as-groups")}
    fields |= {f"Extra-{quote(key, safe='')}": values for key, values in user.get("as-user-extra", {}).items()}
    for name, values in fields.items():
        for value in msgspec.convert(values or [], list[str]):
            if not value.isprintable():
                raise ConfigException(f"Impersonate-{name} would hold a character that HTTP forbids")
            yield f"Impersonate-{name}", value.encode().decode("latin-1")  # UTF-8, which http.client would not send
