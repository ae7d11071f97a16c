"""Runs every rule over an inventory."""

from msgspec import Struct

from webhook.core.decide import Cluster, Decision
from webhook.core.policy import Policy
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
    decided = list(inventory.decisions(policy, cluster))
    findings = sorted(inventory.findings, key=lambda finding: (finding.file, finding.line))
    return Audit(decided, findings, [], inventory.not_checked, inventory.objects)
