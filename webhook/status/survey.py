"""Everything that `podqos status` shows."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from msgspec import field

from webhook.cluster.client import METADATA_ONLY, Client
from webhook.cluster.errors import ClusterError
from webhook.core.objects import Node
from webhook.core.policy import Policy
from webhook.core.status import Intruders, NodeReport, Report, Setting, State
from webhook.status.enforcers import EnforcerPod, Enforcers, Progress, ask, find_enforcers
from webhook.status.install import Install, find_install, read_policy
from webhook.status.pods import for_each
from webhook.status.probe import Named, WebhookCheck, check_webhook
from webhook.status.replicas import Replica, ask_replicas

# `observing` and `yielded` differ from what is wanted too, but by the operator's choice.
DIFFERENCES: tuple[State, ...] = ("missed", "pending", "contested", "unsupported")
_MOST_PROBES = 5
_NODES = "/api/v1/nodes"


class Silent(Report):
    node: str
    cause: str


class Survey(Report, kw_only=True):
    install: Install
    policy_hash: str | None = None
    webhook: WebhookCheck
    replicas: list[Replica] | None = None  # None if they could not be asked
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    nodes: list[NodeReport] = field(default_factory=list)
    unanswered: list[Silent] = field(default_factory=list)
    intruders: dict[str, Intruders] | None = None  # by node

    def states(self) -> Iterator[State]:
        return (setting.state for node in self.nodes for setting in _settings(node))

    @property
    def clean(self) -> bool:
        troubled = self.problems or self.unanswered or any(node.problems for node in self.nodes)
        return not (troubled or self.webhook.state != "ok" or any(state in DIFFERENCES for state in self.states()))


def take_survey(
    client: Client, *, namespace: str | None, node: str | None, intruders: bool, timeout: float, progress: Progress
) -> Survey:
    install = find_install(client)
    enforcers = find_enforcers(client, install)
    policy, problems = None, []
    try:
        policy = read_policy(client, install)
    except (ClusterError, ValueError) as error:
        if isinstance(error, ClusterError) and error.status != 404:
            problems.append(f"policy hashes are not compared: {error}")
        else:
            problems += [f"the policy cannot be used: {line}" for line in str(error).split("\n")]
    namespaces = islice(_covered(client, install, policy or Policy(), namespace), _MOST_PROBES)
    survey = Survey(install=install, webhook=check_webhook(client, namespaces), problems=problems)
    _add_replicas(survey, client, timeout)
    _add_bare_nodes(survey, client, enforcers, node)

    def visit(pod: EnforcerPod) -> tuple[NodeReport, Intruders | None]:
        report = ask(client, pod, "/status", NodeReport, timeout)
        report.node = pod.node  # the API server's word, so that one node cannot speak for another
        report.pods = [each for each in report.pods if namespace in (None, each.namespace)]
        _share_texts(report)
        try:
            return report, ask(client, pod, "/intruders", Intruders, timeout) if intruders else None
        except ClusterError as error:
            report.problems.append(f"cannot list intruders: {error}")
            return report, None

    pods, found = [pod for pod in enforcers.pods if node in (None, pod.node)], {}
    progress(0, len(pods))
    for done, (pod, answer) in enumerate(for_each(pods, visit), 1):
        progress(done, len(pods))
        if isinstance(answer, ClusterError):
            survey.unanswered.append(Silent(pod.node, str(answer)))
            continue
        survey.nodes.append(answer[0])
        if answer[1]:
            found[pod.node] = answer[1]
    if node and not (pods or survey.unanswered):
        raise ValueError(f"--node: no enforcer runs on a node named {node}")
    survey.nodes.sort(key=lambda report: report.node)
    survey.unanswered.sort(key=lambda silent: silent.node)
    survey.intruders = dict(sorted(found.items())) if intruders else None
    if policy:
        _compare_hashes(survey, policy.hash)
    return survey


def _share_texts(report: NodeReport) -> None:
    """The same few reasons would otherwise be most of a large cluster's memory."""
    for setting in _settings(report):
        setting.name, setting.reason = sys.intern(setting.name), sys.intern(setting.reason)


def _settings(report: NodeReport) -> Iterator[Setting]:
    return (setting for pod in report.pods for container in pod.containers for setting in container.settings)


def _covered(client: Client, install: Install, policy: Policy, first: str | None) -> Iterator[str]:
    """Namespaces that the webhook should act in, the likeliest to take the user's pod first."""

    def candidates() -> Iterator[str | None]:
        yield from (first, client.namespace, "default")
        with suppress(ClusterError):
            yield from (each.metadata.name for each in client.list("/api/v1/namespaces", Named, headers=METADATA_ONLY))

    seen = {install.namespace}
    for name in candidates():
        if name and name not in seen and policy.for_namespace(name):
            seen.add(name)
            yield name


def _add_replicas(survey: Survey, client: Client, timeout: float) -> None:
    """Add each replica's state. One that cannot be asked may have an old policy, so that is a problem."""
    try:
        survey.replicas = ask_replicas(client, survey.install, timeout)
    except ClusterError as error:
        survey.problems.append(f"webhook replicas are not checked one by one: {error}")
        return
    ready = [replica for replica in survey.replicas if replica.state != "notReady"]
    dry_run_asked_it = len(ready) == 1 and survey.webhook.state == "ok"
    for replica in survey.replicas:
        name, causes = f"webhook replica {replica.name}", "; ".join(replica.problems)
        if replica.state == "notReady":  # it gets no reviews
            survey.notes.append(f"{name} is not ready: {causes}")
        elif replica.state == "unreachable":
            (survey.notes if dry_run_asked_it else survey.problems).append(f"{name} cannot be reached: {causes}")
        elif causes:
            survey.problems.append(f"{name}: {causes}")


def _add_bare_nodes(survey: Survey, client: Client, enforcers: Enforcers, only: str | None) -> None:
    served, left_out = {pod.node for pod in enforcers.pods}, []
    query = {"labelSelector": "kubernetes.io/os=linux"} | ({"fieldSelector": f"metadata.name={only}"} if only else {})
    try:
        # Whole Nodes are many times larger, and are needed only for the taints of those with no enforcer.
        if all(node.metadata.name in served for node in client.list(_NODES, Named, query=query, headers=METADATA_ONLY)):
            return
        for node in client.list(_NODES, Node, query=query):
            if (name := node.metadata.name or "") in served:
                continue
            if enforcers.belong_on(node):
                survey.unanswered.append(Silent(name, "it has no enforcer pod"))
            else:
                left_out.append(name)
    except ClusterError as error:
        survey.problems.append(f"nodes without an enforcer are not looked for: {error}")
    if left_out:
        survey.notes.append(f"the DaemonSet's placement leaves these without an enforcer: {', '.join(left_out)}")


def _compare_hashes(survey: Survey, wanted: str) -> None:
    survey.policy_hash = wanted
    differs = f"not the ConfigMap's {wanted}; a change takes a minute or two to reach a pod"
    stale = [replica for replica in survey.replicas or () if replica.policy_hash not in (None, wanted)]
    survey.problems += [f"webhook replica {each.name} has policy {each.policy_hash}, {differs}" for each in stale]
    if not stale and survey.webhook.policy_hash not in (None, wanted):
        survey.problems.append(f"the webhook has policy {survey.webhook.policy_hash}, {differs}")
    for report in survey.nodes:
        if report.policy_hash != wanted:
            report.problems.append(f"its enforcer has policy {report.policy_hash}, {differs}")
