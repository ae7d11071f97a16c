"""Decisions as data and as tables."""

from collections.abc import Iterable

from webhook.cli.inputs import CLUSTER
from webhook.cli.output import paint, print_table
from webhook.core.decide import ContainerDecision, Decision
from webhook.core.text import printable
from webhook.core.words import describe_figures
from webhook.manifests.findings import Finding
from webhook.manifests.inventory import Source
from webhook.manifests.reader import NotChecked


def as_lists(
    decided: Iterable[tuple[Source, Decision]], findings: list[Finding], not_checked: list[NotChecked]
) -> dict[str, Iterable[object]]:
    """Workloads come first, since deciding them may add to the findings."""
    workloads = (_workload_data(source, decision) for source, decision in decided)
    return {"workloads": workloads, "findings": findings, "notChecked": not_checked}


def describe_finding(finding: Finding) -> str:
    about = f"{finding.kind} {finding.namespace}/{finding.name}: " if finding.file == CLUSTER and finding.kind else ""
    return f"{finding.file}:{finding.line}: {finding.severity}: {about}{finding.message} [{finding.rule}]"


def describe_not_checked(item: NotChecked) -> str:
    return f"{item.file}:{item.line}: not checked: {item.reason}"


def _workload_data(source: Source, decision: Decision) -> dict[str, object]:
    return {
        "file": source.document.file,
        "line": source.document.line,
        "kind": source.kind,
        "namespace": source.namespace,
        "name": source.name,
        "qosClass": decision.qos_class,
        "qosReason": decision.qos_reason,
        "skipped": decision.skipped,
        "containers": [_container_data(container) for container in _in_spec_order(decision)],
    }


def _container_data(container: ContainerDecision) -> dict[str, object]:
    record = container.record()
    return {
        "name": record.name,
        "role": container.resources.role,
        "swapBytes": record.swap_bytes,
        "swapRangeBytes": record.swap_range_bytes,
        "memoryReservationBytes": record.memory_reservation_bytes,
        "memoryLimitBytes": container.limit.size,
        "declaredMemoryLimitBytes": record.declared_memory_limit_bytes,
        "exclusiveCpus": record.exclusive_cpus,
        "reasons": {
            "swap": container.swap.reason,
            "memoryReservation": container.reservation.reason,
            "memoryLimit": container.limit.reason,
            "exclusiveCpus": container.cpus.reason,
        },
    }


def _in_spec_order(decision: Decision) -> list[ContainerDecision]:
    """App containers first: they are what a reader looks for."""
    return sorted(decision.containers, key=lambda container: container.resources.role != "container")


def print_decisions(decided: Iterable[tuple[Source, Decision]], *, wide: bool) -> None:
    if wide:
        header = ["NAMESPACE", "WORKLOAD", "CLASS", "CONTAINER", "SWAP", "RESERVATION", "LIMIT", "CPUS", "SOURCE"]
        print_table(header, [row for source, decision in decided for row in _wide_rows(source, decision)])
        return
    for source, decision in decided:
        title = printable(f"{source.kind} {source.namespace}/{source.name}")
        print(paint(title, bold=True), printable(f"({source.document.file}:{source.document.line})"))
        print(f"  {paint(decision.qos_class)} because {decision.qos_reason}")
        if decision.skipped:
            print(f"  No figures, because {decision.skipped}\n")
            continue
        rows = [
            ["  " + (_label(container) if index == 0 else ""), *figure]
            for container in _in_spec_order(decision)
            for index, figure in enumerate(describe_figures(container))
        ]
        print_table(["  CONTAINER", "SETTING", "VALUE", "WHY"], rows)
        print()


def _wide_rows(source: Source, decision: Decision) -> Iterable[list[str]]:
    for container in _in_spec_order(decision):
        figures = [value for _, value, _ in describe_figures(container)]
        place = f"{source.document.file}:{source.document.line}"
        yield [source.namespace, f"{source.kind}/{source.name}", decision.qos_class, _label(container), *figures, place]


def _label(container: ContainerDecision) -> str:
    resources = container.resources
    return resources.name if resources.role == "container" else f"{resources.name} ({resources.role.split()[0]})"
