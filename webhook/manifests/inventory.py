"""The workloads and LimitRanges in the input, and what is decided for each workload."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from webhook.core.decide import Cluster, Decision, Stage, decide
from webhook.core.limitrange import Bounds, read_bounds
from webhook.core.objects import LimitRange, Model, ObjectMeta, Pod, ResourceList
from webhook.core.policy import Policy
from webhook.core.resources import Amounts, FieldError, FieldPath, InvalidPod, dotted, read_amounts
from webhook.core.text import quoted
from webhook.core.workloads import TEMPLATE_PATHS
from webhook.manifests.embedded import count, find_templates
from webhook.manifests.findings import Finding, Severity
from webhook.manifests.reader import Document, NotChecked, Unreadable
from webhook.manifests.shelf import Shelf

T = TypeVar("T")

_LIMIT_RANGE = ("", "LimitRange")
_QUOTA = ("", "ResourceQuota")
_KINDS = {kind.lower(): (group, kind) for group, kind in (*TEMPLATE_PATHS, _LIMIT_RANGE)}
_BUILT_IN_GROUPS = {group for group, _ in TEMPLATE_PATHS}
_JSON_TYPES = {"str": str, "int": int, "float": float, "bool": bool, "array": list, "object": dict, "null": type(None)}
# What envsubst, Flux, Tekton and Helm fill in.
_PLACEHOLDER = re.compile(r"\$[{(]{0,2}[A-Za-z_]|\{\{")


class _QuotaSpec(Model):
    hard: ResourceList | None = None
    scopes: list[str] | None = None
    scope_selector: dict[str, Any] | None = None


class Source(Struct, gc=False):
    """An object in the input."""

    document: Document
    kind: str
    namespace: str
    name: str
    annotations: dict[str, str] = {}  # podqos's own, on the object and not its template
    template: str = ""  # which of the object's several pod templates

    def finding(self, path: FieldPath, rule: str, severity: Severity, message: str, container: str = "") -> Finding:
        place = self.document.file, self.document.line_of(path)
        return Finding(*place, rule, severity, message, self.kind, self.namespace, self.name, container, self.template)


class Workload(Struct, gc=False):
    source: Source
    path: FieldPath  # to the pod template
    pod: Pod
    replicas: int = 1
    custom: bool = False  # embedded in a custom resource
    admitted: bool = False  # a pod that the API server has stored, which is past defaulting and validation


class Inventory:
    def __init__(self, items: Iterable[Document | Unreadable | NotChecked], namespace: str) -> None:
        self.objects = 0
        self.workloads: list[Workload] = []
        self.findings: list[Finding] = []
        self.not_checked: list[NotChecked] = []
        self.quotas: dict[str, list[tuple[Source, Amounts]]] = {}  # by namespace; only those without scopes
        self._namespace = namespace
        self._shelf = Shelf()
        self._limit_ranges: dict[str, dict[str, list[Bounds]]] = {}
        for item in items:
            self.add(item)

    def add(self, item: Document | Unreadable | NotChecked) -> list[Workload]:
        """Returns the workloads that the item brought."""
        known = len(self.workloads)
        if isinstance(item, Document):
            self.objects += 1
            self._add(item)
        elif isinstance(item, Unreadable):
            self.findings.append(Finding(item.file, item.line, "unreadable", "error", item.message))
        else:
            self.not_checked.append(item)
        return self.workloads[known:]

    def read(self, document: Document, type: type[T], path: FieldPath = ()) -> T | None:
        """A part of an object as a type, or None with a finding that says why not."""
        source = Source(document, document.body["kind"], self._namespace, "")
        return self._convert(source, _at(document.body, path), path, type)

    def _add(self, document: Document) -> None:
        body = document.body
        kind = body["kind"]
        # Old manifests still have workloads in the extensions group.
        group = body["apiVersion"].rpartition("/")[0]
        path = TEMPLATE_PATHS.get(("apps" if group == "extensions" else group, kind))
        embedded = []
        if path is None and (group, kind) not in (_LIMIT_RANGE, _QUOTA):
            if problem := _mistyped(group, kind):
                self.findings.append(
                    Finding(document.file, document.line_of(["kind"]), "invalid-manifest", "error", problem)
                )
            if problem or not (embedded := find_templates(group, body)):
                return
        source = Source(document.without_body(self._shelf), kind, self._namespace, "")
        metadata = self._convert(source, body.get("metadata"), ("metadata",), ObjectMeta)
        if metadata is None:
            return
        source.namespace = metadata.namespace or self._namespace
        source.name = metadata.name or metadata.generate_name or ""
        if metadata.annotations:
            source.annotations = {key: value or "" for key, value in metadata.annotations.items() if "podqos" in key}
        if path is not None:
            if pod := self._convert(source, _at(body, path), path, Pod):
                replicas = _at(body, (*path[:-1], "parallelism" if group == "batch" else "replicas"))
                self.workloads.append(Workload(source, path, pod, count(replicas), admitted=document.live and not path))
        elif embedded:
            for each in embedded:
                part = msgspec.structs.replace(source, template=each.label if len(embedded) > 1 else "")
                if each.template is None:
                    self._skip(part, each.path, f"partial pod template: the operator of {quoted(kind)} completes it")
                elif pod := self._convert(part, each.template, each.path, Pod):
                    self.workloads.append(Workload(part, each.path, pod, each.replicas, custom=True))
        elif (group, kind) == _QUOTA:
            self._add_quota(source, body)
        elif limit_range := self._convert(source, body, (), LimitRange):
            try:
                items = [msgspec.structs.replace(item, file=document.file) for item in read_bounds(limit_range)]
                self._limit_ranges.setdefault(source.namespace, {})[source.name] = items
            except InvalidPod as invalid:
                self._reject(source, (), invalid.errors)

    def _add_quota(self, source: Source, body: dict[str, Any]) -> None:
        if spec := self._convert(source, body.get("spec"), ("spec",), _QuotaSpec):
            errors: list[FieldError] = []
            hard = read_amounts(spec.hard, ("spec", "hard"), errors)
            self._reject(source, (), errors)
            if not (spec.scopes or spec.scope_selector):
                self.quotas.setdefault(source.namespace, []).append((source, hard))

    def _skip(self, source: Source, path: FieldPath, reason: str) -> None:
        self.not_checked.append(NotChecked(source.document.file, source.document.line_of(path), reason))

    def _is_placeholder(self, source: Source, path: FieldPath, value: object) -> bool:
        """If it is, it is listed as not checked. In a cluster nothing is left to fill it in."""
        if source.document.live or not (isinstance(value, str) and _PLACEHOLDER.search(value)):
            return False
        self._skip(source, path, "unfilled placeholder: substitute it first, as with `envsubst`")
        return True

    def _reject(self, source: Source, base: FieldPath, errors: list[FieldError]) -> None:
        for error in errors:
            path = (*base, *error.path)
            # The message quotes the value.
            if not (error.rule == "invalid-quantity" and self._is_placeholder(source, path, error.message)):
                self.findings.append(source.finding(path, error.rule, "error", error.message, error.container))

    def _convert(self, source: Source, value: Any, path: FieldPath, type: type[T]) -> T | None:
        try:
            return msgspec.convert({} if value is None else value, type)
        except msgspec.ValidationError as error:
            inner, problem = _locate(error, value)
            if not self._is_placeholder(source, (*path, *inner), _at(value, inner)):
                message = f"{dotted((*path, *inner)) or 'the object'}: {problem}"
                self.findings.append(source.finding((*path, *inner), "invalid-manifest", "error", message))
            return None

    def decisions(self, policy: Policy, cluster: Cluster) -> Iterator[tuple[Workload, Decision]]:
        """Decide each workload, adding to `findings`. A pod that the API server would reject is left out.

        It empties `workloads` as it goes, so that a caller need not hold every pod beside its decision.
        """
        ranges = dict(cluster.limit_ranges or {})
        for namespace, by_name in self._limit_ranges.items():
            kept = [bounds for bounds in ranges.get(namespace, ()) if bounds.name not in by_name]
            ranges[namespace] = kept + [bounds for items in by_name.values() for bounds in items]
        cluster = msgspec.structs.replace(cluster, limit_ranges=ranges)
        self.workloads.reverse()
        while self.workloads:
            workload = self.workloads.pop()
            source = workload.source
            stage: Stage = "running" if workload.admitted else "manifest"
            try:
                decision = decide(workload.pod, source.namespace, policy, cluster, stage)
            except InvalidPod as invalid:
                self._reject(source, workload.path, invalid.errors)
                continue
            for notice in decision.notices:
                severity: Severity = "note" if notice.rule == "soft-limit-raised" else "warning"
                if notice.violation and decision.rules and decision.rules.on_violation == "deny":
                    severity = "error"
                path = (*workload.path, "metadata", "annotations", notice.key)
                asked = _at(workload.pod.metadata and workload.pod.metadata.annotations, (notice.key,))
                if notice.violation and self._is_placeholder(source, path, asked):
                    continue
                self.findings.append(source.finding(path, notice.rule, severity, str(notice), notice.container))
            yield workload, decision


def _at(value: Any, path: FieldPath) -> Any:
    for step in path:
        if isinstance(value, dict):
            value = value.get(step)
        else:
            value = value[step] if isinstance(value, list) and isinstance(step, int) else None
    return value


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
