"""Workflow commands, which GitHub shows as annotations on a pull request."""

from collections.abc import Iterator

from webhook.audit.reports.report import SEVERITIES, Report, relative, sentence
from webhook.core.text import printable

_COMMANDS = {"error": "error", "warning": "warning", "note": "notice"}


def render(report: Report) -> Iterator[str]:
    if report.failure:
        yield f"::error title=podqos::{_data(report.failure)}\n"
    for finding in sorted(report.findings, key=lambda finding: SEVERITIES.index(finding.severity)):
        place = f"file={_property(relative(finding.file))},line={max(finding.line, 1)}"
        yield f"::{_COMMANDS[finding.severity]} {place},title=podqos {finding.rule}::{_data(sentence(finding))}\n"


def _data(text: str) -> str:
    return printable(text).replace("%", "%25")


def _property(text: str) -> str:
    return _data(text).replace(":", "%3A").replace(",", "%2C")
