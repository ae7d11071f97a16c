"""Runs every rule over an inventory."""

from collections.abc import Iterator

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
from webhook.manifests.inventory import Inventory, Workload
from webhook.manifests.reader import NotChecked


class Audit(Struct):
    decided: list[tuple[Workload, Decision]]
    findings: list[Finding]  # by file and line
    ignored: list[tuple[Finding, str]]  # each with its owner's reason
    not_checked: list[NotChecked]
    objects: int


def audit(inventory: Inventory, policy: Policy, cluster: Cluster) -> Audit:
    decided: list[tuple[Workload, Decision]] = []
    notices: dict[int, list[Finding]] = {}  # by place in `decided`
    seen = len(inventory.findings)
    findings = list(inventory.findings)
    for pair in inventory.decisions(policy, cluster):
        if new := inventory.findings[seen:]:
            seen += len(new)
            # Errors are what the cluster would reject or deny, so no ignore reaches them.
            findings += [finding for finding in new if finding.severity == "error"]
            notices[len(decided)] = [finding for finding in new if finding.severity != "error"]
        decided.append(pair)
    findings += inventory.findings[seen:]

    nodes = KnownNodes(policy, cluster) or None
    quotas = soft_limits.exhausted_quotas(decided, inventory.quotas) if inventory.quotas else {}
    ignored: list[tuple[Finding, str]] = []
    reporters: dict[tuple[int, FieldPath], int] = {}
    for index, (workload, decision) in enumerate(decided):
        problems = list(_problems(workload, decision, cluster, nodes, quotas))
        reasons = read_ignores(workload, problems)
        found = notices.get(index, [])
        for problem in problems:
            if workload.source.template and problem.path[0] == "metadata":  # shared by all the object's templates
                key = id(workload.source.document), problem.path
                if reporters.setdefault(key, index) != index:
                    continue
            found.append(_finding(workload, problem))
        for finding in found:
            if finding.rule in reasons:
                ignored.append((finding, reasons[finding.rule]))
            else:
                findings.append(finding)
    findings.sort(key=_place)
    ignored.sort(key=lambda pair: _place(pair[0]))
    return Audit(decided, findings, ignored, inventory.not_checked, inventory.objects)


def _problems(
    workload: Workload, decision: Decision, cluster: Cluster, nodes: KnownNodes | None, quotas: dict[str, str]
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
        if facts := quotas.get(workload.source.namespace):
            yield from soft_limits.past_quota(workload, decision, facts)


def _finding(workload: Workload, problem: Problem) -> Finding:
    severity = RULES[problem.rule].severity
    return workload.source.finding(problem.path, problem.rule, severity, problem.message, problem.container)


def _place(finding: Finding) -> tuple[str, int]:
    return finding.file, finding.line
