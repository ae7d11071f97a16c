"""SARIF 2.1.0, for code scanning."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator
from urllib.parse import quote

import msgspec

from webhook import __version__
from webhook.audit.baseline import entry_of
from webhook.audit.catalog import RULES
from webhook.audit.reports.report import Report, relative, sentence, subject
from webhook.core.text import printable
from webhook.manifests.findings import Finding

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
# In a message, brackets make a link and braces a placeholder.
_PLAIN = str.maketrans({"\\": "\\\\", "[": "\\[", "]": "\\]", "{": "{{", "}": "}}"})


def render(report: Report) -> Iterator[str]:
    rules = [
        {
            "id": rule.id,
            "shortDescription": {"text": rule.summary},
            "fullDescription": {"text": f"{rule.summary} {rule.advice}"},
            "help": {"text": rule.advice},
            "defaultConfiguration": {"level": rule.severity},
        }
        for rule in RULES.values()
    ]
    tool = {"driver": {"name": "podqos", "version": __version__, "rules": rules}}
    notifications = [
        {"level": "note", "message": _message(item.reason), "locations": [_location(item.file, item.line)]}
        for item in report.audit.not_checked
    ]
    if report.failure:
        notifications.append({"level": "error", "message": _message(report.failure)})
    invocation = {"executionSuccessful": not report.failure, "toolExecutionNotifications": notifications}
    yield f'{{"$schema":"{_SCHEMA}","version":"2.1.0","runs":[{{\n"tool":{_json(tool)},\n'
    yield f'"invocations":[{_json(invocation)}],\n"results":['
    for index, result in enumerate(_results(report.findings)):
        yield f"{',' if index else ''}\n{_json(result)}"
    yield "\n]}]}\n"


def _results(findings: list[Finding]) -> Iterator[dict[str, object]]:
    indexes = {rule: index for index, rule in enumerate(RULES)}
    seen: Counter[str] = Counter()
    for finding in findings:
        location = _location(finding.file, finding.line)
        if finding.kind:
            location["logicalLocations"] = [{"fullyQualifiedName": printable(subject(finding)), "kind": "resource"}]
        identity = [_uri(finding.file), entry_of(msgspec.structs.replace(finding, file=""))]
        digest = hashlib.sha256(msgspec.json.encode(identity)).hexdigest()[:32]
        seen[digest] += 1
        yield {
            "ruleId": finding.rule,
            "ruleIndex": indexes.get(finding.rule, -1),
            "level": finding.severity,
            "message": _message(sentence(finding)),
            "locations": [location],
            "partialFingerprints": {"podqos/v1": f"{digest}:{seen[digest]}"},
        }


def _location(file: str, line: int) -> dict[str, object]:
    return {"physicalLocation": {"artifactLocation": {"uri": _uri(file)}, "region": {"startLine": max(line, 1)}}}


def _uri(file: str) -> str:
    return quote(os.fsencode(relative(file)))


def _message(text: str) -> dict[str, str]:
    return {"text": printable(text).translate(_PLAIN)}


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
