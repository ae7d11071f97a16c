"""LimitRanges: the defaults that they give and the bounds that they set."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from webhook.core.objects import LimitRange
from webhook.core.quantity import format_milli, format_resource
from webhook.core.resources import Amounts, FieldError, FieldPath, InvalidPod, PodResources, read_amounts
from webhook.core.text import quoted


class Bounds(Struct, frozen=True):
    """One item of a LimitRange."""

    name: str
    per_pod: bool
    min: Amounts
    max: Amounts
    ratio: Amounts
    default: Amounts
    default_request: Amounts
    file: str = ""  # it reaches workloads in other files, whose owners may not know of it

    def __str__(self) -> str:
        return f"LimitRange {quoted(self.name)}" + (f" of {self.file}" if self.file else "")


def read_bounds(limit_range: LimitRange) -> list[Bounds]:
    """Parse a LimitRange and apply its own defaulting."""
    errors: list[FieldError] = []
    found = []
    for index, item in enumerate(limit_range.spec.limits or ()):
        least, most, ratio, default, request = (
            read_amounts(raw, ("spec", "limits", index, key), errors)
            for key, raw in (
                ("min", item.min),
                ("max", item.max),
                ("maxLimitRequestRatio", item.max_limit_request_ratio),
                ("default", item.default),
                ("defaultRequest", item.default_request),
            )
        )
        name = limit_range.metadata.name or ""
        if item.type == "Container":
            found.append(Bounds(name, False, least, most, ratio, most | default, least | most | default | request))
        elif item.type == "Pod":
            found.append(Bounds(name, True, least, most, ratio, {}, {}))
    if errors:
        raise InvalidPod(errors)
    return found


def apply_defaults(pod: PodResources, ranges: Sequence[Bounds]) -> None:
    for bounds in ranges:
        for container in pod.containers:
            container.limits = bounds.default | container.limits
            container.requests = bounds.default_request | container.requests


def memory_ceiling(bounds: Bounds, request: int) -> int | None:
    """The highest memory limit, in whole bytes, that these bounds accept beside a request."""
    ceilings = []
    if "memory" in bounds.max:
        ceilings.append(bounds.max["memory"] // 1000)
    if "memory" in bounds.ratio:
        ratio = bounds.ratio["memory"]
        ceiling = request * ratio // 1_000_000
        while ceiling > 0 < request and _exceeds(ceiling * 1000, request, ratio):
            ceiling -= 1 + (ceiling >> 50)
        ceilings.append(ceiling)
    return min(ceilings, default=None)


def _exceeds(limit: int, request: int, ratio: int) -> bool:
    if limit > request * (ratio + 1):  # decided exactly, where a float might overflow
        return True
    # The API server compares floats, so a ratio that is exactly at the bound can fail.
    return limit / request * 1000 > ratio


def check_bounds(pod: PodResources, ranges: Sequence[Bounds]) -> Iterator[FieldError]:
    for bounds in ranges:
        if bounds.per_pod:
            requests = {name: pod.total_requests(name) for name in {n for c in pod.containers for n in c.requests}}
            limits = {name: pod.total_limits(name) for name in {n for c in pod.containers for n in c.limits}}
            for totals, pod_level in ((requests, pod.requests), (limits, pod.limits)):
                totals.update((name, pod_level[name]) for name in ("cpu", "memory") if name in pod_level)
            for _, problem in _problems(bounds, requests, limits):
                yield FieldError("limit-range", ("spec",), f"the pod {problem} in {bounds}")
            continue
        for container in pod.containers:
            for field, problem in _problems(bounds, container.requests, container.limits):
                path = (*container.path, "resources", *field)
                yield FieldError("limit-range", path, f"{container} {problem} in {bounds}", container.name)


def _problems(bounds: Bounds, requests: Amounts, limits: Amounts) -> Iterator[tuple[FieldPath, str]]:
    for word, side, amounts, needed, sign in (
        ("min", "requests", bounds.min, requests, -1),
        ("max", "limits", bounds.max, limits, 1),
    ):
        for name, bound in amounts.items():
            rule = f"the {word} of {format_resource(name, bound)}"
            if name not in needed:
                yield (side,), f"needs a {name} {side[:-1]} to meet {rule}"
            for key, values in (("requests", requests), ("limits", limits)):
                if name in values and (values[name] - bound) * sign > 0:
                    yield (key, name), f"has a {name} {key[:-1]} of {format_resource(name, values[name])}, past {rule}"
    for name, ratio in bounds.ratio.items():
        rule = f"the maxLimitRequestRatio of {format_milli(ratio)}"
        if requests.get(name, 0) <= 0 or not limits.get(name):
            yield (), f"needs a {name} request and limit to meet {rule}"
        elif limits[name] > 0 and _exceeds(limits[name], requests[name], ratio):
            yield ("limits", name), f"has a {name} limit past {rule}"
