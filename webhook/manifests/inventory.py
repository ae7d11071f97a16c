"""The workloads and LimitRanges in the input, and what is decided for each workload."""

import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from webhook.core.decide import Cluster, Decision, decide
from webhook.core.limitrange import Bounds, read_bounds
from webhook.core.objects import LimitRange, ObjectMeta, Pod
from webhook.core.policy import Policy
from webhook.core.resources import FieldPath, InvalidPod
from webhook.core.text import quoted
from webhook.core.workloads import TEMPLATE_PATHS
from webhook.manifests.findings import Finding, Severity
from webhook.manifests.reader import Document, NotChecked, Unreadable

T = TypeVar("T")

_LIMIT_RANGE = ("", "LimitRange")
_KINDS = {kind.lower(): (group, kind) for group, kind in (*TEMPLATE_PATHS, _LIMIT_RANGE)}
_BUILT_IN_GROUPS = {group for group, _ in TEMPLATE_PATHS}
_JSON_TYPES = {"str": str, "int": int, "float": float, "bool": bool, "array": list, "object": dict, "null": type(None)}


class Source(Struct, gc=False):
    """An object in the input."""

    document: Document
    kind: str
    namespace: str
    name: str

    def finding(self, path: FieldPath, rule: str, severity: Severity, message: str, container: str = "") -> Finding:
        file, line = self.document.file, self.document.line_of(path)
        return Finding(file, line, rule, severity, message, self.kind, self.namespace, self.name, container)

    def errors(self, base: FieldPath, invalid: InvalidPod) -> list[Finding]:
        return [self.finding((*base, *e.path), e.rule, "error", e.message, e.container) for e in invalid.errors]


class Workload(Struct, gc=False):
    source: Source
    path: FieldPath  # to the pod template
    pod: Pod


class Inventory:
    def __init__(self, items: Iterable[Document | Unreadable | NotChecked], namespace: str) -> None:
        self.objects = 0
        self.workloads: list[Workload] = []
        self.findings: list[Finding] = []
        self.not_checked: list[NotChecked] = []
        self._namespace = namespace
        self._limit_ranges: dict[str, dict[str, list[Bounds]]] = {}
        for item in items:
            if isinstance(item, Document):
                self.objects += 1
                self._add(item)
            elif isinstance(item, Unreadable):
                self.findings.append(Finding(item.file, item.line, "unreadable", "error", item.message))
            else:
                self.not_checked.append(item)

    def _add(self, document: Document) -> None:
        body = document.body
        kind = body["kind"]
        # Old manifests still have workloads in the extensions group.
        group = body["apiVersion"].rpartition("/")[0]
        path = TEMPLATE_PATHS.get(("apps" if group == "extensions" else group, kind))
        if path is None and (group, kind) != _LIMIT_RANGE:
            if problem := _mistyped(group, kind):
                self.findings.append(
                    Finding(document.file, document.line_of(["kind"]), "invalid-manifest", "error", problem)
                )
            return
        # Only the lines are kept: bodies would take many times the memory.
        source = Source(dataclasses.replace(document, body={}), kind, self._namespace, "")
        metadata = self._convert(source, body, ("metadata",), ObjectMeta)
        if metadata is None:
            return
        source.namespace = metadata.namespace or self._namespace
        source.name = metadata.name or metadata.generate_name or ""
        if path is not None:
            if pod := self._convert(source, body, path, Pod):
                self.workloads.append(Workload(source, path, pod))
        elif limit_range := self._convert(source, body, (), LimitRange):
            try:
                self._limit_ranges.setdefault(source.namespace, {})[source.name] = read_bounds(limit_range)
            except InvalidPod as invalid:
                self.findings += source.errors((), invalid)

    def _convert(self, source: Source, body: dict[str, Any], path: FieldPath, type: type[T]) -> T | None:
        value: Any = body
        for step in path:
            value = value.get(step) if isinstance(value, dict) else None
        try:
            return msgspec.convert({} if value is None else value, type)
        except msgspec.ValidationError as error:
            inner, problem = _locate(error, value)
            place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in (*path, *inner))
            message = f"{place[1:] or 'the object'}: {problem}"
            self.findings.append(source.finding((*path, *inner), "invalid-manifest", "error", message))
            return None

    def decisions(self, policy: Policy, cluster: Cluster) -> Iterator[tuple[Workload, Decision]]:
        """Decide each workload, adding to `findings`. A pod that the API server would reject is left out."""
        ranges = dict(cluster.limit_ranges or {})
        for namespace, by_name in self._limit_ranges.items():
            kept = [bounds for bounds in ranges.get(namespace, ()) if bounds.name not in by_name]
            ranges[namespace] = kept + [bounds for items in by_name.values() for bounds in items]
        cluster = msgspec.structs.replace(cluster, limit_ranges=ranges)
        for workload in self.workloads:
            source = workload.source
            try:
                decision = decide(workload.pod, source.namespace, policy, cluster)
            except InvalidPod as invalid:
                self.findings += source.errors(workload.path, invalid)
                continue
            for notice in decision.notices:
                severity: Severity = "note" if notice.rule == "soft-limit-raised" else "warning"
                if notice.violation and decision.rules and decision.rules.on_violation == "deny":
                    severity = "error"
                path = (*workload.path, "metadata", "annotations", notice.key)
                self.findings.append(source.finding(path, notice.rule, severity, str(notice), notice.container))
            yield workload, decision


def _mistyped(group: str, kind: str) -> str | None:
    """A slip in a built-in type must not pass for somebody's custom resource."""
    meant = _KINDS.get(re.sub(r"\W", "", unicodedata.normalize("NFKC", kind)).lower())
    if meant is None or group not in _BUILT_IN_GROUPS:
        return None
    version = f"{meant[0]}/v1".lstrip("/")
    return f"there is no kind {quoted(kind)} in this apiVersion; did you mean {meant[1]} in {version}?"


def _locate(error: msgspec.ValidationError, value: Any) -> tuple[FieldPath, str]:
    """The path in msgspec's message, which hides the keys of maps, and the message in users' words."""
    problem, _, place = str(error).partition(" - at `$")
    mismatch = re.fullmatch(r"Expected `(.+?)`, got `(\w+)`", problem)
    path: list[str | int] = []
    for name, index in re.findall(r"\.(\w+)|\[(\d+|\.\.\.)\]", place):
        if index == "...":
            wrong = _JSON_TYPES.get(mismatch[2]) if mismatch else None
            path.append(next((key for key, item in value.items() if type(item) is wrong), ""))
            break
        path.append(name or int(index))
        value = value[path[-1]]
    if mismatch is None:
        return tuple(path), problem.replace("Object missing required field", "needs")
    expected = mismatch[1].removesuffix(" | null")
    if expected == "str" and mismatch[2] in ("int", "float", "bool"):
        return tuple(path), "must be text: put it in quotes"
    words = {"str": "text", "int": "a whole number", "bool": "true or false", "array": "a list", "object": "a mapping"}
    return tuple(path), f"must be {words.get(expected, 'a quantity')}"
