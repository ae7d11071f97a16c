"""The policy and the cluster that an offline command works against, from its flags."""

from typing import TYPE_CHECKING

from msgspec import Struct

from webhook.cli.options import NodeSize, Target
from webhook.cli.output import say
from webhook.core.decide import Cluster
from webhook.core.defaulting import Version, parse_version
from webhook.core.nodes import ASSUMED_SHAPE, NodeIndex, NodeInfo, Shape
from webhook.core.policy import Policy
from webhook.core.quantity import QuantityError, approximate_bytes, parse_bytes
from webhook.manifests.policy_file import load_policy

if TYPE_CHECKING:
    from webhook.cluster.client import Client


class Setting(Struct):
    policy: Policy
    cluster: Cluster
    namespace: str
    rules: str  # where the policy came from, and the version
    nodes: str
    client: "Client | None"

    @property
    def assumed(self) -> str:
        return f"{self.rules}; {self.nodes}"


def read_setting(target: Target, namespace: str | None, node: NodeSize) -> Setting:
    policy, cluster, client = load_policy(target.policy), Cluster(), None
    source = f"policy {target.policy}" if target.policy else "the built-in policy"
    if target.from_cluster:
        from webhook.cluster.client import Client
        from webhook.cluster.facts import read_cluster

        client = Client.connect(target.kubeconfig, target.context)
        cluster, namespace = read_cluster(client), namespace or client.namespace
        if target.policy is None:
            policy, cluster.own_namespace, source = _installed(client)
    elif target.kubeconfig or target.context:
        raise ValueError("--kubeconfig and --context need --from-cluster")
    if target.kubernetes_version is not None:
        cluster.version = read_version(target.kubernetes_version)

    if node != NodeSize() or not (target.from_cluster or policy.described_nodes):
        memory = read_size("--node-memory", node.node_memory, ASSUMED_SHAPE.memory)
        swap = read_size("--node-swap", node.node_swap, ASSUMED_SHAPE.swap or 0)
        if not memory:
            raise ValueError("--node-memory must be more than 0")
        cluster.nodes = NodeIndex([NodeInfo("", Shape(memory, swap, ASSUMED_SHAPE.cpus), described=True)])
        nodes = (
            f"{ASSUMED_SHAPE.cpus} CPUs, {approximate_bytes(memory)} of memory and {approximate_bytes(swap)} of swap"
        )
        nodes = f"a node with {nodes}"
    elif count := len(cluster.nodes):
        nodes = f"the cluster's {count} node{'s' * (count > 1)}"
    else:
        nodes = "the policy's nodes" if policy.described_nodes else "no nodes"
        nodes += ", as the cluster has none" if target.from_cluster else ""
    rules = f"{source}; Kubernetes {cluster.version[0]}.{cluster.version[1]}"
    return Setting(policy, cluster, namespace or "default", rules, nodes, client)


def _installed(client: "Client") -> tuple[Policy, str | None, str]:
    """The policy, podqos's own namespace, and where they came from."""
    from webhook.cluster.errors import ClusterError
    from webhook.status.install import NotInstalled, find_install, read_policy

    try:
        install = find_install(client)
        policy = read_policy(client, install)
    except NotInstalled:
        return Policy(), None, "the built-in policy, as podqos is not installed"
    except (ClusterError, ValueError) as error:  # the built-in one would give figures that the cluster does not
        raise ValueError(f"{error}\nthe installed policy cannot be used; --policy FILE gives another") from error
    return policy, install.namespace, f"the installed policy (ConfigMap {install.namespace}/{install.configmap})"


def read_version(text: str) -> Version:
    try:
        return parse_version(text)
    except ValueError as error:
        raise ValueError(f"--kubernetes-version: {error}") from error


def read_size(flag: str, text: str | None, default: int) -> int:
    if text is None:
        return default
    try:
        size = parse_bytes(text)
    except QuantityError as error:
        raise ValueError(f"{flag}: {error}") from error
    if text.isdigit() and 0 < size < 1 << 20:
        say(f"warning: {flag} {text} is in bytes; did you mean {text}{'Gi' if size < 512 else 'Mi'}?")
    return size
