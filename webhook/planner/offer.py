"""Which of a catalog's types a plan may buy."""

import re
from collections.abc import Sequence

from webhook.core.labels import LabelIndex
from webhook.core.objects import Requirement
from webhook.core.text import quoted
from webhook.planner.model import INSTANCE_TYPE, NodeType

_WORD = r"[\w./-]"
_TERM = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_WORD}+)|(?P<key>{_WORD}+)"
    rf"(?:\s*(?P<sign>==?|!=|>|<)\s*(?P<value>{_WORD}*)|\s+(?P<set>in|notin)\s*\((?P<values>[^()]*)\))?)\s*(?:,|\Z)"
)
_OPERATORS = {"=": "In", "==": "In", "!=": "NotIn", ">": "Gt", "<": "Lt", "in": "In", "notin": "NotIn", None: "Exists"}


def parse_selector(text: str) -> list[Requirement]:
    """kubectl's -l."""
    requirements, at = [], 0
    while at < len(text):
        if not (term := _TERM.match(text, at)):
            raise ValueError(f"-l: {quoted(text[at:])} is not a selector such as 'a=b,c in (d,e),f>2'")
        operator = "DoesNotExist" if term["absent"] else _OPERATORS[term["sign"] or term["set"]]
        values = [value.strip() for value in (term["values"] or term["value"] or "").split(",")]
        requirements.append(Requirement(term["absent"] or term["key"], operator, values))
        at = term.end()
    return requirements


def on_offer(types: Sequence[NodeType], selector: str = "", max_vcpus: int | None = None) -> list[NodeType]:
    """Raises ValueError if none is left."""
    index, keys = LabelIndex(), {INSTANCE_TYPE}
    for place, each in enumerate(types):
        index.toggle(1 << place, {**each.labels, INSTANCE_TYPE: each.name})
        keys.update(each.labels)
    mask = index.all
    for requirement in parse_selector(selector):
        mask &= index.meeting(requirement)
        if not mask:
            known = "" if requirement.key in keys else f"; the types' labels are {', '.join(sorted(keys))}"
            raise ValueError(f"-l: no type in the catalog is left after {quoted(requirement.key)}{known}")
    chosen = [each for place, each in enumerate(types) if mask >> place & 1]
    small = [each for each in chosen if max_vcpus is None or (each.shape.cpus or 0) <= max_vcpus]
    if chosen and not small:
        raise ValueError(f"--max-vcpus: the smallest type has {min(each.shape.cpus or 0 for each in chosen)} vCPUs")
    return small
