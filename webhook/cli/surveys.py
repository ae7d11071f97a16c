"""A cluster's status as text or as data."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator

import msgspec

from webhook.cli.output import encoded, paint, print_data, print_table
from webhook.core.quantity import approximate_bytes
from webhook.core.status import ContainerReport, Intruders, NodeReport, Setting
from webhook.core.text import printable
from webhook.status.probe import WebhookCheck
from webhook.status.survey import Survey

_SETTINGS = ("swap", "reservation", "cpus")
_WEBHOOK = {"ok": "answers", "down": "NOT ANSWERING", "unchecked": "could not be checked"}


def print_webhook(check: WebhookCheck) -> None:
    print(printable(f"Webhook: {_WEBHOOK[check.state]} ({check.detail})"))


def print_survey_data(survey: Survey, format: str) -> None:
    """As `print_data`, a node at a time: the whole document would take several times the memory of the rest."""
    write = sys.stdout.buffer.write
    rest = msgspec.to_builtins(msgspec.structs.replace(survey, nodes=[]))
    if not survey.nodes:
        print_data(rest, format)
    elif format == "yaml":
        for key, value in rest.items():
            if key != "nodes":
                print_data({key: value}, format)
                continue
            write(b"nodes:\n")
            for node in survey.nodes:
                print_data([node], format)
    else:
        head, key, tail = encoded(rest, format).partition(b'\n  "nodes": [')
        write(head + key)
        for index, node in enumerate(survey.nodes):
            write((b"," if index else b"") + (b"\n" + encoded(node, format).rstrip()).replace(b"\n", b"\n    "))
        write(b"\n  " + tail)


def print_survey(survey: Survey, *, wide: bool) -> None:
    install = survey.install
    print(printable(f"Policy: {survey.policy_hash or 'unknown'} (ConfigMap {install.namespace}/{install.configmap})"))
    print_webhook(survey.webhook)
    if survey.replicas:
        reached = sum(replica.state == "ok" for replica in survey.replicas)
        print(f"Webhook replicas that answered: {reached} of {len(survey.replicas)}")
    _print_remarks("", survey.problems, survey.notes)
    for node in survey.nodes:
        _print_node(node, wide=wide)
        if survey.intruders and node.node in survey.intruders:
            _print_intruders(node, survey.intruders[node.node])
    if survey.unanswered:
        print()
        print_table(["NO ANSWER FROM", "CAUSE"], [[silent.node, silent.cause] for silent in survey.unanswered])
    states = ", ".join(f"{count} {state}" for state, count in Counter(survey.states()).most_common())
    problems = len(survey.problems) + sum(len(node.problems) for node in survey.nodes)
    answered = f"{len(survey.nodes)} of {len(survey.nodes) + len(survey.unanswered)}"
    print(f"\nNodes that answered: {answered}. Problems: {problems}. Settings: {states or 'none'}.")


def _print_remarks(indent: str, problems: Iterable[str], notes: Iterable[str]) -> None:
    for label, lines in (("problem", problems), ("note", notes)):
        for line in lines:
            print(printable(f"{indent}{label}: {line}"))


def _print_node(node: NodeReport, *, wide: bool) -> None:
    facts = [f"enforcement {node.enforcement}", f"cgroup v{node.cgroup_version}", f"path {node.path}"]
    if wide:
        facts += [f"{node.cgroup_driver} driver", f"CPU policy {node.cpu_policy or 'unknown'}"]
        facts += [f"protection {node.protection}", f"policy {node.policy_hash}"]
    facts.append(f"{_amount(node.protected_bytes)} of {_amount(node.reserved_bytes)} reserved is protected")
    facts.append(f"exclusive CPUs {node.exclusive_cpus or 'none'}")
    print("\n" + paint(printable(f"Node {node.node}"), bold=True), printable(f"({'; '.join(facts)})"))
    notices = (f"{pod.namespace}/{pod.name}: {notice}" for pod in node.pods for notice in pod.notices)
    _print_remarks("  ", node.problems, [*node.notes, *notices])
    rows = [
        [f"  {pod.namespace}/{pod.name}", *([pod.qos_class] if wide else []), container.name, *row]
        for pod in node.pods
        for container in pod.containers
        for row in (_wide_rows(container) if wide else [_row(container)])
    ]
    if rows and wide:
        print_table(["  POD", "CLASS", "CONTAINER", "SETTING", "WANTED", "OBSERVED", "USED", "STATE", "WHY"], rows)
    elif rows:
        header = ["  POD", "CONTAINER", "SWAP WANTED/SET", "SWAP USED", "RESERVATION WANTED/SET", "PINNED", "STATE"]
        print_table(header, rows)


def _amount(value: int | str | None) -> str:
    return "-" if value is None else approximate_bytes(value) if isinstance(value, int) else value


def _pair(setting: Setting | None) -> str:
    return f"{_amount(setting.wanted)} / {_amount(setting.observed)}" if setting else "-"


def _row(container: ContainerReport) -> list[str]:
    by_name = {setting.name: setting for setting in container.settings}
    swap, reservation, cpus = (by_name.get(name) for name in _SETTINGS)
    pinned = (
        "-" if not (cpus and cpus.wanted) else _amount(cpus.wanted) if cpus.wanted == cpus.observed else _pair(cpus)
    )
    return [_pair(swap), _amount(container.swap_used_bytes), _pair(reservation), pinned, _verdict(container.settings)]


def _verdict(settings: list[Setting]) -> str:
    """Each reason once, with the settings that it holds for unless that is all of them."""
    reasons: dict[tuple[str, str], list[str]] = {}
    partly_managed = any(setting.state != "unmanaged" for setting in settings)
    for setting in settings:
        if setting.state != "ok" and not (setting.state == "unmanaged" and partly_managed):
            reasons.setdefault((setting.state, setting.reason), []).append(setting.name)
    parts = (
        f"{state}: {reason}" if len(names) == len(settings) else f"{state} ({', '.join(names)}): {reason}"
        for (state, reason), names in reasons.items()
    )
    return "; ".join(parts) or "ok"


def _wide_rows(container: ContainerReport) -> Iterator[list[str]]:
    for each in container.settings:
        used = _amount(container.swap_used_bytes if each.name == "swap" else None)
        yield [each.name, _amount(each.wanted), _amount(each.observed), used, each.state, each.reason]


def _print_intruders(node: NodeReport, intruders: Intruders) -> None:
    rows = []
    for group in intruders.groups:
        names = ", ".join(group.names) + (f" and {group.more_names} more" if group.more_names else "")
        rows.append([f"  {group.kind}", group.owner, group.cpus, str(group.count), names])
    if rows:
        print()
        print_table(["  INTRUDER", "OWNER", "ON CPUS", "COUNT", "NAMES"], rows)
    elif node.exclusive_cpus:
        print("  Found nothing else that may run on its exclusive CPUs.")
    _print_remarks("  ", (), intruders.notes)
