"""What every format reports, and the words that they share."""

import os
from collections import Counter
from functools import lru_cache
from pathlib import Path
from typing import Literal

from msgspec import Struct

from webhook.audit.baseline import UNREAD, Entry
from webhook.audit.run import Audit
from webhook.core.text import plural
from webhook.manifests.findings import Finding, Severity

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")


class Report(Struct):
    audit: Audit
    findings: list[Finding]  # the audit's, less those in the baseline
    baselined: list[Finding]
    stale: list[Entry]
    fail_on: Severity | Literal["never"]
    assumed: str
    failure: str | None  # why the audit proves nothing

    def fails(self, finding: Finding) -> bool:
        if finding.rule in UNREAD:
            return True
        return self.fail_on != "never" and SEVERITIES.index(finding.severity) <= SEVERITIES.index(self.fail_on)

    @property
    def passed(self) -> bool:
        return not self.failure and not any(map(self.fails, self.findings))

    def counts(self) -> dict[Severity, int]:
        found = Counter(finding.severity for finding in self.findings)
        return {severity: found[severity] for severity in SEVERITIES}

    def summary(self) -> str:
        audit = self.audit
        found = ", ".join(plural(count, severity) for severity, count in self.counts().items() if count)
        aside = {
            "ignored": len(audit.ignored),
            "in the baseline": len(self.baselined),
            "not checked": len(audit.not_checked),
        }
        rest = "".join(f"; {count:,} {label}" for label, count in aside.items() if count)
        read = f"{plural(len(audit.decided), 'workload')} in {plural(audit.objects, 'object')}"
        return f"Audited {read}: {found or 'no findings'}{rest}."


def subject(about: Finding | Entry) -> str:
    """The object, or nothing for a finding about a file."""
    if not about.kind:
        return ""
    return f"{about.kind} {about.namespace}/{about.name}" + (f" ({about.template})" if about.template else "")


def sentence(finding: Finding) -> str:
    return f"{subject(finding)}: {finding.message}" if finding.kind else finding.message


@lru_cache(maxsize=256)
def relative(file: str) -> str:
    """From the working folder, which in CI is the repository's root."""
    try:
        return Path(os.path.relpath(file)).as_posix()
    except ValueError:  # on another drive
        return Path(file).as_posix()
