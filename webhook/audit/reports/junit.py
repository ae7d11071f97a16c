"""JUnit XML: a suite for each file, with a case for each finding and for each workload that has none."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from html import escape
from typing import NamedTuple

from webhook.audit.baseline import UNREAD
from webhook.audit.reports.report import Report, relative, subject
from webhook.core.text import printable
from webhook.manifests.findings import Finding


class _Case(NamedTuple):
    file: str
    line: int
    name: str
    outcome: str = ""  # the element within the case
    message: str = ""
    severity: str = ""


def render(report: Report) -> Iterator[str]:
    cases = list(_cases(report))
    suites: defaultdict[str, list[_Case]] = defaultdict(list)
    for case in cases:
        suites[relative(case.file)].append(case)
    yield f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites name="podqos audit" {_totals(cases)}>\n'
    for file, suite in suites.items():
        path = _text(file)
        yield f'  <testsuite name="{path}" {_totals(suite)}>\n'
        seen: Counter[str] = Counter()
        for case in suite:
            # GitLab shows only one of the cases that share a name.
            seen[case.name] += 1
            name = _text(case.name) + (f" #{seen[case.name]}" if seen[case.name] > 1 else "")
            attributes = f'classname="{path}" name="{name}" file="{path}" line="{case.line}" time="0"'
            yield f"    <testcase {attributes}>{_outcome(case, path)}</testcase>\n"
        yield "  </testsuite>\n"
    yield "</testsuites>\n"


def _cases(report: Report) -> Iterator[_Case]:
    audit = report.audit
    if report.failure:
        yield _Case(".", 1, "input", "error", report.failure, "error")
    for finding in report.findings:
        outcome = "error" if finding.rule in UNREAD else "failure" if report.fails(finding) else "system-out"
        yield _case(finding, outcome, finding.message)
    for finding in report.baselined:
        yield _case(finding, "skipped", "in the baseline")
    for finding, reason in audit.ignored:
        yield _case(finding, "skipped", f"ignored: {reason}")
    for item in audit.not_checked:
        yield _Case(item.file, item.line, "not checked", "skipped", item.reason)
    reported = {(each.file, each.kind, each.namespace, each.name) for each in report.findings}
    for source in (each.source for each in audit.decided):
        file = source.document.file
        if (key := (file, source.kind, source.namespace, source.name)) not in reported:
            reported.add(key)
            yield _Case(file, source.document.line, f"{source.kind} {source.namespace}/{source.name}")


def _case(finding: Finding, outcome: str, message: str) -> _Case:
    name = ": ".join(filter(None, (subject(finding), finding.container, finding.rule)))
    return _Case(finding.file, finding.line, name, outcome, message, finding.severity)


def _outcome(case: _Case, path: str) -> str:
    if not case.outcome:
        return ""
    message = _text(case.message)
    if case.outcome == "skipped":
        return f'<skipped message="{message}"/>'
    attributes = "" if case.outcome == "system-out" else f' type="{case.severity}" message="{message}"'
    return f"<{case.outcome}{attributes}>{path}:{case.line}: {case.severity}: {message}</{case.outcome}>"


def _totals(cases: list[_Case]) -> str:
    count = Counter(case.outcome for case in cases)
    return f'tests="{len(cases)}" failures="{count["failure"]}" errors="{count["error"]}" skipped="{count["skipped"]}"'


def _text(text: str) -> str:
    """XML cannot hold most control characters, even as references."""
    return escape(printable(text))
