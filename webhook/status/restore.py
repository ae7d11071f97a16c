"""Switches an install to `enforcement: restore`, and waits for its nodes."""

import json
import re
import time
from contextlib import suppress
from datetime import UTC, datetime

from webhook.cluster.client import Client
from webhook.cluster.errors import ClusterError
from webhook.cluster.ownership import disown
from webhook.core.status import NodeReport
from webhook.manifests.policy_file import parse_policy
from webhook.manifests.reader import read_mapping
from webhook.status.enforcers import EnforcerPod, Progress, ask, find_enforcers
from webhook.status.install import POLICY_KEY, ConfigMap, Install
from webhook.status.pods import for_each

POLL_SECONDS = 1.0
NUDGE_SECONDS = 10.0  # the kubelet may see the first nudge before it sees the ConfigMap change
ASK_SECONDS = 15.0
NUDGE = "podqos.io/restore-requested"
_LINE = "enforcement: restore"
BARE_POLICY = f"apiVersion: podqos.io/v1alpha1\nkind: Policy\n{_LINE}\n"


def restoring(text: str) -> str | None:
    """The same policy with `enforcement: restore`, or None if it does not parse."""
    try:
        parse_policy(text.encode(), POLICY_KEY)
    except ValueError:
        return None
    wanted = {**read_mapping(text.encode(), POLICY_KEY).body, "enforcement": "restore"}
    edited, count = re.subn(r"(?m)^enforcement: *[\w\"']+", _LINE, text)  # so that comments stay
    edited = edited if count else f"{text.rstrip()}\n{_LINE}\n"
    with suppress(ValueError):
        if read_mapping(edited.encode(), POLICY_KEY).body == wanted:
            return edited
    return json.dumps(wanted, indent=2) + "\n"


def set_restore(client: Client, install: Install) -> bool:
    """Returns whether the rest of the policy was kept."""
    retries = 3
    while True:
        configmap = client.get(install.configmap_path, ConfigMap)
        text = restoring(configmap.data.get(POLICY_KEY, ""))
        unchanged = {"resourceVersion": configmap.metadata.resource_version}
        changes = {"metadata": unchanged, "data": {POLICY_KEY: text or BARE_POLICY}}
        try:
            written = json.loads(client.patch(install.configmap_path, changes))
            disown(client, install.configmap_path, written["metadata"])
            return text is not None
        except ClusterError as error:
            if error.status != 409 or not retries:
                raise
            retries -= 1


def await_restore(client: Client, install: Install, timeout: float, progress: Progress) -> tuple[int, list[str]]:
    """Returns how many nodes finished, and what holds up the others."""
    deadline = time.monotonic() + timeout
    finished: set[str] = set()
    causes: dict[str, str] = {}
    nudged: dict[str, float] = {}

    def visit(pod: EnforcerPod) -> str | None:
        now = time.monotonic()
        if now > deadline:
            return causes.get(pod.node, "there was no time left to ask it")
        refusal = ""
        if now >= nudged.get(pod.name, 0):
            nudged[pod.name] = now + NUDGE_SECONDS
            try:  # any change to a pod makes the kubelet refresh its volumes
                client.patch(pod.path, {"metadata": {"annotations": {NUDGE: datetime.now(UTC).isoformat()}}})
            except ClusterError as error:  # it still will, within a minute or two
                refusal, nudged[pod.name] = f"; {error}", 0
        cause = _unfinished(ask(client, pod, "/status", NodeReport, min(ASK_SECONDS, max(deadline - now, 2))))
        return cause and cause + refusal

    enforcers = find_enforcers(client, install)
    while True:
        waiting = [pod for pod in enforcers.pods if pod.node not in finished]
        total = max(len(enforcers.pods), enforcers.desired)
        for pod, cause in for_each(waiting, visit):
            if cause:
                causes[pod.node] = str(cause)
            else:
                finished.add(pod.node)
            progress(len(finished), total)
        left = [f"{pod.node}: {causes[pod.node]}" for pod in waiting if pod.node not in finished]
        if (missing := total - len(enforcers.pods)) > 0:
            left.append(f"{missing} of the DaemonSet's {total} nodes: no enforcer pod")
        if not left or time.monotonic() + POLL_SECONDS >= deadline:
            return len(finished), left
        time.sleep(POLL_SECONDS)
        with suppress(ClusterError):  # a brief outage should not end the wait
            enforcers = find_enforcers(client, install)


def _unfinished(report: NodeReport) -> str | None:
    if report.enforcement != "restore":
        return "; ".join([f"its enforcement is still {report.enforcement}", *report.problems])
    if report.journal_entries:
        return "; ".join([f"values left in its journal: {report.journal_entries}", *report.problems])
    return None
