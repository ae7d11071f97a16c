"""Quantities that the API server accepts and nobody means."""

import re
from collections.abc import Iterator

from webhook.audit.problem import Problem, as_written
from webhook.core.objects import ResourceRequirements
from webhook.core.quantity import RawQuantity, parse_milli
from webhook.core.resources import Amounts, FieldPath, PodResources
from webhook.core.text import quoted
from webhook.manifests.inventory import Workload

_MEBIBYTE = 1000 << 20
_MANY_CPUS = 100_000
_MORE_CPUS_THAN_MACHINES_HAVE = 500_000
_LEAST_BYTES_PER_CPU = 128 << 20
_NUMBER = re.compile(r"\+?([0-9.]+)([A-Za-z]*)")


def likely_typos(workload: Workload, resources: PodResources) -> Iterator[Problem]:
    spec = workload.pod.spec
    for container in resources.containers:
        if _odd(container.requests) or _odd(container.limits):
            path = (*workload.path, *container.path)
            written = as_written(spec, container)
            yield from _typos(written, container.requests | container.limits, path, str(container), container.name)
    if resources.has_stanza:
        path = (*workload.path, "spec")
        yield from _typos(spec.resources, resources.requests | resources.limits, path, "spec.resources", "")


def _odd(amounts: Amounts) -> bool:
    """A quick test that ordinary containers fail."""
    return (
        amounts.get("cpu", 0) >= _MANY_CPUS
        or amounts.get("memory", _MEBIBYTE) < _MEBIBYTE
        or amounts.get("ephemeral-storage", _MEBIBYTE) < _MEBIBYTE
    )


def _typos(
    written: ResourceRequirements | None, amounts: Amounts, path: FieldPath, owner: str, container: str
) -> Iterator[Problem]:
    for side, values in (("requests", written.requests), ("limits", written.limits)) if written else ():
        for name, raw in (values or {}).items():
            if slip := _slip(name, raw, amounts.get("memory", 0)):
                message = f"{owner}: the {name} {side[:-1]} {quoted(raw)} {slip}"
                yield Problem("likely-typo", (*path, "resources", side, name), message, container)


def _slip(name: str, raw: RawQuantity, memory: int) -> str | None:
    match = _NUMBER.fullmatch(str(raw).strip())
    if match is None:
        return None
    number, suffix, milli = match[1], match[2], parse_milli(raw)
    if name == "cpu" and suffix != "m":
        # Large machines do have a hundred CPUs, but their pods come with the memory to match.
        if milli >= _MORE_CPUS_THAN_MACHINES_HAVE or (milli >= _MANY_CPUS and memory < milli * _LEAST_BYTES_PER_CPU):
            return f"is {milli // 1000} whole CPUs; did you mean {number}m?"
    elif name in ("memory", "ephemeral-storage") and 0 < milli < _MEBIBYTE:
        if suffix == "m":
            return f"is in thousandths of a byte; did you mean {number}Mi?"
        if not suffix and milli < 100_000_000:
            return f"is in bytes; did you mean {number}{'Gi' if milli < 16_000 else 'Mi'}?"
    return None
