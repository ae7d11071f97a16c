"""An audit in each output format."""

import os
import sys
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import get_args

import msgspec

from webhook.audit.reports.report import Report, sentence, subject
from webhook.cli import decisions
from webhook.cli.audit import Format
from webhook.cli.output import inert, paint, print_lists, print_table, say
from webhook.manifests.reader import Document, read_paths

_MOST_REMARKS = 20


def report_targets(flags: Iterable[str]) -> list[tuple[str, Path]]:
    targets = []
    for flag in flags:
        format, _, file = flag.partition("=")
        if format not in get_args(Format) or file in ("", "-"):
            raise ValueError(f"--report {flag}: expected FORMAT=FILE, with one of {', '.join(get_args(Format))}")
        targets.append((format, Path(file)))
    return targets


def check_targets(written: Iterable[Path | None], read: Iterable[str | Path | None]) -> None:
    paths = [path for path in written if path]
    taken = {os.path.realpath(path) for path in read if path} if paths else set()
    for path in paths:
        if (real := os.path.realpath(path)) in taken:
            raise ValueError(f"{path} would be overwritten: it is already an input or a report")
        taken.add(real)


def check_new_baseline(path: Path) -> None:
    """The shell turns `--write-baseline deploy/*.yaml` into a request to overwrite the first manifest."""
    # Absolute, so that "-" is not standard input.
    items = read_paths([str(path.absolute())], recursive=False, exclude=()) if path.is_file() else ()
    if any(isinstance(item, Document) for item in items):
        raise ValueError(f"--write-baseline would overwrite the manifest {path}; name a file such as baseline.json")


def print_report(report: Report, format: str) -> None:
    if format == "table":
        for finding in report.findings:
            place = inert(f"{finding.file}:{finding.line}:")
            print(f"{place} {paint(finding.severity)}: {inert(sentence(finding))} [{finding.rule}]")
    elif format == "wide":
        rows = [
            [each.severity, each.rule, f"{each.file}:{each.line}", subject(each), each.container, each.message]
            for each in report.findings
        ]
        if rows:
            header = ["SEVERITY", "RULE", "SOURCE", "OBJECT", "CONTAINER", "MESSAGE"]
            print_table(header, [[cell or "-" for cell in row] for row in rows])
    elif format in ("json", "yaml"):
        audit = report.audit
        decided = ((each.source, each.decision) for each in audit.decided)
        lists = decisions.as_lists(decided, report.findings, audit.not_checked)
        lists["ignored"] = (msgspec.to_builtins(finding) | {"reason": reason} for finding, reason in audit.ignored)
        print_lists(lists | {"baselined": report.baselined, "staleBaseline": report.stale}, format)
    else:
        pieces = import_module(f"webhook.audit.reports.{format}").render(report)
        sys.stdout.buffer.writelines(piece.encode() for piece in pieces)
    sys.stdout.flush()  # before the remarks on stderr


def say_remarks(report: Report, format: str) -> None:
    if format not in ("json", "yaml"):
        _say_some([decisions.describe_not_checked(item) for item in report.audit.not_checked], format)
    stale = (filter(None, (each.rule, subject(each), each.container, each.file)) for each in report.stale)
    _say_some([f"stale baseline entry: {', '.join(parts)}" for parts in stale], format)
    if not report.failure:
        say(report.summary())
    if report.fail_on == "never" and not (report.passed or report.failure):
        say("Input that could not be read fails the audit, whatever --fail-on says.")


def _say_some(lines: list[str], format: str) -> None:
    shown = lines if format == "wide" else lines[:_MOST_REMARKS]
    for line in shown:
        say(line)
    if len(lines) > len(shown):
        say(f"... and {len(lines) - len(shown):,} more; -o wide lists them all")
