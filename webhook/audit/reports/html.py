"""One page that needs no script and no network."""

from collections import defaultdict
from collections.abc import Iterator

import jinja2

from webhook import __version__
from webhook.audit.catalog import RULES
from webhook.audit.reports.report import SEVERITIES, Report, subject
from webhook.audit.reports.usage import by_namespace
from webhook.core.quantity import approximate_bytes
from webhook.core.text import plural, printable
from webhook.manifests.findings import Finding

_MOST_ROWS = 1000  # of one list; far more would stall a browser


def render(report: Report) -> Iterator[str]:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(bytes=approximate_bytes, plural=plural, subject=subject, number="{:,}".format)
    environment.globals["zip"] = zip
    groups: defaultdict[tuple[str, str], list[Finding]] = defaultdict(list)
    for finding in sorted(report.findings, key=lambda finding: (SEVERITIES.index(finding.severity), finding.rule)):
        groups[finding.severity, finding.rule].append(finding)
    namespaces = by_namespace(report.audit.decided)
    return environment.get_template("report.html").generate(
        report=report,
        groups=groups,
        rules=RULES,
        namespaces=namespaces,
        most_swap=max((usage.swap for _, usage in namespaces), default=0),
        most_overcommit=max((usage.overcommit for _, usage in namespaces), default=0),
        most_rows=_MOST_ROWS,
        version=__version__,
    )
