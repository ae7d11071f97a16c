"""Which of a catalog's types a plan may buy, and where."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from webhook.core.labels import LabelIndex
from webhook.core.objects import PodSpec, Requirement
from webhook.core.text import quoted
from webhook.planner.model import INSTANCE_TYPE, ZONE, NodeType, Problem

_SOME_ZONES = ("zone-a", "zone-b", "zone-c")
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


def _in_full(key: str, keys: set[str]) -> str:
    """A label's last word stands for it, if no other label ends alike."""
    found = [each for each in keys if each.endswith((f"/{key}", f"/instance-{key}"))]
    return found[0] if len(found) == 1 and key not in keys else key


def on_offer(types: Sequence[NodeType], selector: str = "", max_vcpus: int | None = None) -> list[NodeType]:
    """Raises ValueError if none is left."""
    index, keys = LabelIndex(), {INSTANCE_TYPE}
    for place, each in enumerate(types):
        index.toggle(1 << place, {**each.labels, INSTANCE_TYPE: each.name})
        keys.update(each.labels)
    mask = index.all
    for requirement in parse_selector(selector):
        requirement.key = _in_full(requirement.key, keys)
        mask &= index.meeting(requirement)
        if not mask:
            values = {each.labels.get(requirement.key) or "" for each in types} - {""}
            known = f"; its values are {', '.join(sorted(values))}" if 0 < len(values) <= 20 else ""
            if requirement.key not in keys:
                known = f"; the types' labels are {', '.join(sorted(keys))}"
            raise ValueError(f"-l: no type in the catalog is left after {quoted(requirement.key)}{known}")
    chosen = [each for place, each in enumerate(types) if mask >> place & 1]
    small = [each for each in chosen if max_vcpus is None or (each.shape.cpus or 0) <= max_vcpus]
    if chosen and not small:
        raise ValueError(f"--max-vcpus: the smallest type has {min(each.shape.cpus or 0 for each in chosen)} vCPUs")
    return small


def in_zones(problem: Problem, named: Sequence[str], *, anywhere: bool) -> tuple[Problem, Sequence[str]]:
    """Keep to the named zones, and return any that had to be assumed.

    With `anywhere` the catalog's own zones give way, as the built-in catalog's must for a cluster in another region.
    """
    assumed: Sequence[str] = ()
    existing = sorted({zone for node in problem.nodes if (zone := node.labels.get(ZONE))})
    if anywhere and (named or existing):
        problem = replace(problem, types=tuple(replace(each, zones=()) for each in problem.types))
    if not named and not any(map(_zones, problem.types)):
        assumed = existing or (_SOME_ZONES if any(_needs_zones(group.spec) for group in problem.pods) else ())
    if not (wanted := tuple(dict.fromkeys(named or assumed))):
        return problem, ()
    types = (replace(t, zones=tuple(zone for zone in _zones(t) or wanted if zone in wanted)) for t in problem.types)
    offered = tuple(each for each in types if each.zones)
    if problem.types and not offered:
        raise ValueError("--zones: the catalog offers no type in any of them")
    return replace(problem, types=offered), assumed


def _zones(node_type: NodeType) -> Sequence[str]:
    label = node_type.labels.get(ZONE)
    return node_type.zones or ([label] if label else [])


def _needs_zones(spec: PodSpec) -> bool:
    sides = (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity) if spec.affinity else ()
    return any(term.topology_key == ZONE for side in sides if side for term in side.required or ()) or any(
        each.topology_key == ZONE and each.when_unsatisfiable != "ScheduleAnyway"
        for each in spec.topology_spread_constraints or ()
    )
