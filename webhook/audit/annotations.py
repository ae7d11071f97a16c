"""The audit's own annotation, and asks that were put where no pod sees them."""

from collections.abc import Iterator, Mapping

from webhook.audit.catalog import RULES
from webhook.audit.problem import Problem, annotation_path
from webhook.core.asks import IGNORE, ask_keys
from webhook.core.objects import StringMap
from webhook.core.resources import FieldPath, dotted
from webhook.core.text import did_you_mean, quoted
from webhook.manifests.inventory import Workload

_MOST_COMPLAINTS = 5
_IGNORABLE = [id for id, rule in RULES.items() if rule.severity != "error" and id != "invalid-ignore"]


def template_annotations(workload: Workload) -> StringMap:
    return (workload.pod.metadata and workload.pod.metadata.annotations) or {}


def misplaced(workload: Workload) -> Iterator[Problem]:
    # A key in both places is harmless, and kustomize's commonAnnotations puts it there.
    outer, inner = workload.source.annotations, template_annotations(workload)
    for key in ask_keys(outer) if workload.path else ():
        if key not in inner or inner[key] != outer[key]:
            message = f"{key}: pods do not see it here: move it to {dotted(workload.path)}.metadata.annotations"
            yield Problem("misplaced-annotation", annotation_path((), key), message)


def read_ignores(workload: Workload, problems: list[Problem]) -> dict[str, str]:
    """The reason for each ignored rule. What cannot be honoured is added to `problems`."""
    reasons: dict[str, str] = {}
    places: dict[FieldPath, Mapping[str, str | None]] = {
        (): workload.source.annotations,
        workload.path: template_annotations(workload),
    }
    for path, annotations in places.items():
        if IGNORE in annotations:
            complaints = list(_read(annotations[IGNORE] or "", reasons))
            problems += [_invalid(path, complaint) for complaint in complaints[:_MOST_COMPLAINTS]]
    return reasons


def _invalid(path: FieldPath, complaint: str) -> Problem:
    return Problem("invalid-ignore", annotation_path(path, IGNORE), f"{IGNORE}: {complaint}")


def _read(text: str, reasons: dict[str, str]) -> Iterator[str]:
    unknown = 0
    for line in text.strip().splitlines() or [""]:
        ids, _, reason = line.partition(":")
        if not reason.strip():
            if line.strip() or not text.strip():
                yield f'{quoted(line.strip())} ignores nothing without a reason: write "rule-id: reason"'
            continue
        for id in map(str.strip, ids.split(",")):
            if id in _IGNORABLE:
                reasons[id] = reason.strip()
            elif id in RULES:
                yield f"{id} cannot be ignored: fix what it reports"
            elif (unknown := unknown + 1) <= _MOST_COMPLAINTS:  # spelling searches are slow
                yield f"there is no rule {quoted(id)}{did_you_mean(id, _IGNORABLE)}"
