"""Finds podqos in a cluster, starting from a cluster-scoped object, which tenants cannot fake."""

from urllib.parse import quote

from msgspec import Struct, field

from webhook.cluster.client import Client
from webhook.core.objects import Model, ObjectMeta
from webhook.core.policy import Policy
from webhook.core.status import INSTALL_LABEL
from webhook.manifests.policy_file import parse_policy

LABEL = f"{INSTALL_LABEL}=true"
POLICY_KEY = "policy.yaml"
_CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
_ANNOTATIONS = ("podqos.io/policy-configmap", "podqos.io/enforcer-daemonset")


class NotInstalled(ValueError):
    pass


class Install(Struct, frozen=True):
    namespace: str
    configmap: str
    daemonset: str
    service: str = ""

    @property
    def configmap_path(self) -> str:
        return path_of(self.namespace, "configmaps", self.configmap)


class ConfigMap(Model):
    metadata: ObjectMeta
    data: dict[str, str] = field(default_factory=dict)


class _Service(Model):
    namespace: str
    name: str


class _ClientConfig(Model):
    service: _Service | None = None


class _Webhook(Model):
    client_config: _ClientConfig


class _Configuration(Model):
    metadata: ObjectMeta
    webhooks: list[_Webhook] = field(default_factory=list)


def path_of(namespace: str, *parts: str, api: str = "/api/v1") -> str:
    return "/".join([api, "namespaces", *(quote(part, safe="") for part in (namespace, *parts))])


def find_install(client: Client, namespace: str | None = None) -> Install:
    found = [_read(each) for each in client.list(_CONFIGURATIONS, _Configuration, query={"labelSelector": LABEL})]
    found = [install for install in found if namespace in (None, install.namespace)]
    if not found:
        where = f" in namespace {namespace}" if namespace else ""
        raise NotInstalled(f"podqos is not installed{where}: found no MutatingWebhookConfiguration labelled {LABEL}")
    if len(found) > 1:
        places = ", ".join(f"{install.namespace}/{install.daemonset}" for install in found)
        raise ValueError(f"podqos is installed more than once ({places}); a cluster can have only one")
    return found[0]


def _read(configuration: _Configuration) -> Install:
    meta = configuration.metadata
    configmap, daemonset = ((meta.annotations or {}).get(key) for key in _ANNOTATIONS)
    service = next(filter(None, (hook.client_config.service for hook in configuration.webhooks)), None)
    if not (service and configmap and daemonset):
        needs = f"a Service and the annotations {' and '.join(_ANNOTATIONS)}"
        raise ValueError(f"MutatingWebhookConfiguration {meta.name} is labelled {LABEL}, so it needs {needs}")
    return Install(service.namespace, configmap, daemonset, service.name)


def read_policy(client: Client, install: Install) -> Policy:
    name = f"ConfigMap {install.namespace}/{install.configmap}"
    text = client.get(install.configmap_path, ConfigMap).data.get(POLICY_KEY)
    if text is None:
        raise ValueError(f"{name} has no key {POLICY_KEY}")
    return parse_policy(text.encode(), name)
