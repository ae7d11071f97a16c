"""Findings that a team has accepted for now, so that only new ones fail."""

import json
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec import Struct

from webhook.core.text import printable
from webhook.manifests.findings import Finding

VERSION = 1

# Nothing is known of such input, so nothing about it can be accepted.
UNREAD = frozenset({"unreadable", "invalid-manifest"})


class Entry(Struct, frozen=True, order=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """What a finding is about. Lines and messages are left out, since edits and new releases change them."""

    rule: str
    kind: str = ""
    namespace: str = ""
    name: str = ""
    template: str = ""
    container: str = ""
    file: str = ""  # only for an object with no name


class _Header(Struct):
    version: int


class _Stored(_Header, forbid_unknown_fields=True):
    findings: list[Entry]


def entry_of(finding: Finding) -> Entry:
    file = "" if finding.name else Path(finding.file).as_posix()
    parts = (finding.kind, finding.namespace, finding.name, finding.template, finding.container, file)
    return Entry(finding.rule, *map(printable, parts))


def entries_of(findings: Iterable[Finding]) -> set[Entry]:
    return {entry_of(finding) for finding in findings if finding.rule not in UNREAD}


def encode(entries: set[Entry]) -> str:
    """Sorted, one entry a line, so that a diff shows what was accepted."""
    lines = ",".join(f"\n    {json.dumps(msgspec.to_builtins(entry))}" for entry in sorted(entries))
    return f'{{\n  "version": {VERSION},\n  "findings": [{lines}\n  ]\n}}\n'


def load(path: Path) -> set[Entry]:
    try:
        data = json.loads(path.read_bytes())  # unlike msgspec, it takes a BOM and UTF-16
        version = msgspec.convert(data, _Header).version
        if version == VERSION:
            return set(msgspec.convert(data, _Stored).findings)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise ValueError(f"{path} is not a baseline: {error}") from error
    raise ValueError(f"{path} is a baseline of version {version}; this podqos reads version {VERSION}")


def apply(entries: set[Entry], findings: list[Finding]) -> tuple[list[Finding], list[Finding], list[Entry]]:
    """The new findings, the accepted ones, and the entries that match none."""
    if not entries:
        return findings, [], []
    new, accepted, stale = [], [], set(entries)
    for finding in findings:
        if finding.rule not in UNREAD and (entry := entry_of(finding)) in entries:
            accepted.append(finding)
            stale.discard(entry)
        else:
            new.append(finding)
    return new, accepted, sorted(stale)
