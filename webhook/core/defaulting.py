"""Pod-level resources: what each Kubernetes version makes of spec.resources."""

import re

from webhook.core.objects import PodSpec
from webhook.core.resources import PodResources, unrounded_total
from webhook.core.text import quoted

Version = tuple[int, int]

DEFAULT_VERSION: Version = (1, 34)
POD_LEVEL_ALPHA: Version = (1, 32)  # before, there is no such field
POD_LEVEL_SINCE: Version = (1, 34)  # before, it is dropped after admission, unless a feature gate is on
POD_LEVEL_FIXED: Version = (1, 37)  # from here, defaults follow admission and an empty stanza is ignored
SWAP_LIMIT_SINCE: Version = (1, 38)  # KEP-5359


def parse_version(text: str) -> Version:
    match = re.fullmatch(r"v?([0-9]{1,3})\.([0-9]{1,3})([.+-].*)?", text.strip())
    if match is None:
        raise ValueError(f"{quoted(text)} is not a Kubernetes version such as 1.34")
    return int(match[1]), int(match[2])


def is_hugepages(name: str) -> bool:
    return name.startswith("hugepages-")


def is_pod_level(name: str) -> bool:
    return name in ("cpu", "memory") or is_hugepages(name)


def default_pod_level(pod: PodResources, version: Version, decoding: PodSpec | None = None) -> None:
    """Fill in the pod-level requests and limits that the API server would.

    While it is `decoding` a spec, it has yet to round the containers' quantities.
    """
    if not (pod.requests or pod.limits):
        return
    for name in {name for container in pod.containers for name in container.limits if is_hugepages(name)}:
        if name not in pod.requests and name not in pod.limits:
            pod.limits[name] = pod.total_limits(name)
    if pod.limits or version >= POD_LEVEL_FIXED:
        for name in ("cpu", "memory"):
            if name not in pod.requests and any(name in container.requests for container in pod.containers):
                pod.requests[name] = unrounded_total(decoding, pod, name) if decoding else pod.total_requests(name)
        pod.requests = {name: limit for name, limit in pod.limits.items() if is_pod_level(name)} | pod.requests
    if version >= POD_LEVEL_FIXED:
        for name in ("cpu", "memory"):
            if name not in pod.limits and all(name in container.limits for container in pod.containers):
                pod.limits[name] = max(pod.requests.get(name, 0), pod.total_limits(name))


def uses_pod_level(pod: PodResources, version: Version) -> bool:
    """Whether spec.resources alone sets the QoS class."""
    if pod.has_stanza and version >= POD_LEVEL_FIXED:
        return any(map(is_pod_level, (*pod.requests, *pod.limits)))
    return pod.has_stanza
