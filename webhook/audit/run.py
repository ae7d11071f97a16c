"""Runs every rule over an inventory."""

from collections.abc import Iterator
from itertools import chain

from msgspec import Struct

from webhook.audit import soft_limits
from webhook.audit.annotations import misplaced, read_ignores, template_annotations
from webhook.audit.catalog import RULES
from webhook.audit.classes import class_advice
from webhook.audit.nodes import KnownNodes, unmet_asks
from webhook.audit.problem import Problem
from webhook.audit.typos import likely_typos
from webhook.core.asks import read_asks
from webhook.core.decide import Cluster, Decision
from webhook.core.defaulting import uses_pod_level
from webhook.core.policy import Policy
from webhook.core.resources import FieldPath
from webhook.manifests.findings import Finding
from webhook.manifests.inventory import Inventory, Source, Workload
from webhook.manifests.reader import NotChecked


class Audited(Struct, gc=False):
    """What the reports need of a workload. Its pod would take as much memory again."""

    source: Source
    replicas: int
    decision: Decision


class Audit(Struct):
    decided: list[Audited]
    findings: list[Finding]  # by file and line
    ignored: list[tuple[Finding, str]]  # each with its owner's reason
    not_checked: list[NotChecked]
    objects: int


def audit(inventory: Inventory, policy: Policy, cluster: Cluster) -> Audit:
    decided: list[Audited] = []
    rules, quotas = _Rules(policy, cluster), soft_limits.QuotaUse(inventory.quotas)
    waiting: list[tuple[int, Workload, Decision, list[Finding]]] = []  # for their namespace's totals
    seen = len(inventory.findings)
    findings = list(inventory.findings)
    for index, (workload, decision) in enumerate(inventory.decisions(policy, cluster)):
        decided.append(Audited(workload.source, workload.replicas, decision))
        if notices := inventory.findings[seen:]:
            seen += len(notices)
            # Errors are what the cluster would reject or deny, so no ignore reaches them.
            findings += [finding for finding in notices if finding.severity == "error"]
            notices = [finding for finding in notices if finding.severity != "error"]
        if workload.source.namespace in inventory.quotas:
            quotas.add(workload, decision)
            waiting.append((index, workload, decision, notices))
        else:
            rules.check(index, workload, decision, notices, None)
    findings += inventory.findings[seen:]
    exhausted = quotas.exhausted()
    for index, workload, decision, notices in waiting:
        rules.check(index, workload, decision, notices, exhausted.get(workload.source.namespace))

    found = list(chain.from_iterable(rules.found[index] for index in sorted(rules.found)))
    findings += [finding for finding, reason in found if reason is None]
    ignored = [(finding, reason) for finding, reason in found if reason is not None]
    findings.sort(key=_place)
    ignored.sort(key=lambda pair: _place(pair[0]))
    return Audit(decided, findings, ignored, inventory.not_checked, inventory.objects)


class _Rules:
    def __init__(self, policy: Policy, cluster: Cluster) -> None:
        self.found: dict[int, list[tuple[Finding, str | None]]] = {}  # by workload, with any reason to ignore it
        self._cluster = cluster
        self._nodes = KnownNodes(policy, cluster) or None
        self._reporters: dict[tuple[int, FieldPath], int] = {}

    def check(
        self, index: int, workload: Workload, decision: Decision, notices: list[Finding], quota: str | None
    ) -> None:
        problems = list(_problems(workload, decision, self._cluster, self._nodes, quota))
        reasons = read_ignores(workload, problems)
        if found := notices + [_finding(workload, each) for each in problems if self._reports(index, workload, each)]:
            self.found[index] = [(finding, reasons.get(finding.rule)) for finding in found]

    def _reports(self, index: int, workload: Workload, problem: Problem) -> bool:
        """An object's metadata is shared by all its templates, and the first speaks for them."""
        if not (workload.source.template and problem.path[0] == "metadata"):
            return True
        return self._reporters.setdefault((id(workload.source.document), problem.path), index) == index


def _problems(
    workload: Workload, decision: Decision, cluster: Cluster, nodes: KnownNodes | None, quota: str | None
) -> Iterator[Problem]:
    typos = list(likely_typos(workload, decision.resources))
    yield from typos
    if decision.rules is None:  # the operator has put the namespace outside podqos
        return
    if workload.source.annotations:
        yield from misplaced(workload)
    annotations = template_annotations(workload)
    asks = read_asks(annotations, decision.resources.containers, []) if annotations and not decision.skipped else {}
    if not typos:  # advice that rests on a wrong figure would mislead
        yield from class_advice(workload, decision, asks, pod_level=uses_pod_level(decision.resources, cluster.version))
        if nodes:
            yield from unmet_asks(workload, decision, asks, nodes.sizes(workload))
    if asks:
        yield from soft_limits.on_bare_pod(workload, decision)
        if quota:
            yield from soft_limits.past_quota(workload, decision, quota)


def _finding(workload: Workload, problem: Problem) -> Finding:
    severity = RULES[problem.rule].severity
    return workload.source.finding(problem.path, problem.rule, severity, problem.message, problem.container)


def _place(finding: Finding) -> tuple[str, int]:
    return finding.file, finding.line
