"""The API server's validation of a pod's resources."""

import re
from collections.abc import Iterator

from webhook.core.defaulting import SWAP_LIMIT_SINCE, Version, is_hugepages, is_pod_level
from webhook.core.quantity import QuantityError, ceil_units, format_resource, parse_milli
from webhook.core.resources import Amounts, FieldError, FieldPath, PodResources
from webhook.core.text import quoted

_STANDARD = frozenset({"cpu", "memory", "ephemeral-storage"})
_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_LABEL}(\.{_LABEL})*")
_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")

Problems = Iterator[tuple[FieldPath, str]]


def validate(pod: PodResources, version: Version, *, windows: bool) -> Iterator[FieldError]:
    """Check a pod whose defaults are filled in."""
    if not any(container.role == "container" for container in pod.containers):
        yield FieldError("invalid-resources", ("spec",), "the pod has no containers")
    names = set()
    for container in pod.containers:
        if not container.name or container.name in names:
            message = f"{container} needs a name of its own"
            yield FieldError("invalid-resources", (*container.path, "name"), message, container.name)
        names.add(container.name)
        for field, problem in _requirements(container.requests, container.limits, version):
            path = (*container.path, "resources", *field)
            yield FieldError("invalid-resources", path, f"{container}: {problem}", container.name)
    if pod.has_stanza:
        for field, problem in (*_requirements(pod.requests, pod.limits, version), *_pod_level(pod, windows)):
            yield FieldError("invalid-resources", ("spec", "resources", *field), f"spec.resources: {problem}")
        yield from _limits_within_pod(pod)


def _requirements(requests: Amounts, limits: Amounts, version: Version) -> Problems:
    hugepages = False
    for name in limits | requests:
        request, limit = requests.get(name), limits.get(name)
        if name not in _STANDARD:
            hugepages = hugepages or is_hugepages(name)
            if problem := _unusual(name, request, limit, version):
                yield ("requests" if limit is None else "limits", name), problem
                continue
        if limit is not None and limit < 0:
            yield ("limits", name), f"the {name} limit is negative"
        elif request is not None and request < 0:
            yield ("requests", name), f"the {name} request is negative"
        elif request is not None and limit is not None and request > limit:
            figures = format_resource(name, request), format_resource(name, limit)
            yield ("requests", name), f"the {name} request of {figures[0]} is above its limit of {figures[1]}"
    if hugepages and not {"cpu", "memory"} & (limits | requests).keys():
        yield (), "huge pages need a cpu or memory request or limit beside them"


def _unusual(name: str, request: int | None, limit: int | None, version: Version) -> str | None:
    if name == "swap" and version >= SWAP_LIMIT_SINCE:
        return None
    prefix, slash, last = name.rpartition("/")
    native = "kubernetes.io/" in name
    if slash:
        longest = 253 if native else 253 - len("requests.")
        known = len(prefix) <= longest and _SUBDOMAIN.fullmatch(prefix) and (native or not name.startswith("requests."))
    else:
        known = is_hugepages(name)
    if not (known and _NAME.fullmatch(last)):
        return f"{quoted(name)} is no resource name: use cpu, memory, ephemeral-storage, hugepages-SIZE or DOMAIN/NAME"
    if native and not is_hugepages(name):
        return None
    if limit is None:
        return f"{name} cannot be overcommitted, so it needs a limit"
    if request is not None and request != limit:
        return f"{name} cannot be overcommitted, so its request must equal its limit"
    if is_hugepages(name) and not _whole_pages(name, limit):
        return f"{format_resource(name, limit)} is not a whole number of {name}"
    return f"{name} must be a whole number" if slash and limit % 1000 else None


def _whole_pages(name: str, amount: int) -> bool:
    try:
        page = parse_milli(name.removeprefix("hugepages-"))
    except QuantityError:
        return False
    return page > 0 and page % 1000 == 0 and ceil_units(amount) % (page // 1000) == 0


def _pod_level(pod: PodResources, windows: bool) -> Problems:
    if windows:
        yield (), "a Windows pod cannot have pod-level resources"
    for side, amounts, total in (
        ("requests", pod.requests, pod.total_requests),
        ("limits", pod.limits, pod.total_limits),
    ):
        for name, amount in amounts.items():
            if not is_pod_level(name):
                yield (side, name), f"{quoted(name)} cannot be set for a whole pod: use cpu, memory or hugepages-SIZE"
            elif (side == "requests" or is_hugepages(name)) and total(name) > amount:
                figures = format_resource(name, amount), format_resource(name, total(name))
                yield (side, name), f"the {name} {side[:-1]} of {figures[0]} is below the containers' {figures[1]}"


def _limits_within_pod(pod: PodResources) -> Iterator[FieldError]:
    for container in pod.containers:
        # The API server does not hold init containers to this.
        for name, limit in container.limits.items() if container.role == "container" else ():
            if limit > pod.limits.get(name, limit):
                message = f"{container}: its {name} limit is above the pod's {format_resource(name, pod.limits[name])}"
                path = (*container.path, "resources", "limits", name)
                yield FieldError("invalid-resources", path, message, container.name)
