"""How much swap each container gets."""

from msgspec import Struct

from webhook.core.asks import SWAP, Ask, Asks, Notice
from webhook.core.nodes import Shape
from webhook.core.policy import UNLIMITED, Formula, Rules, Size, magnitude
from webhook.core.qos import QosClass
from webhook.core.quantity import approximate_bytes, ceil_units
from webhook.core.resources import ContainerResources


class Swap(Struct, gc=False):
    """Both ends are None where podqos leaves swap alone, or knows no node to work it out for."""

    least: Size | None
    most: Size | None
    reason: str
    chosen: bool = False  # the pod or the policy named this figure, so it holds even where the kubelet gives more


_SHARE = {"pod-share": "its share of the node's swap", "kubelet": "the kubelet's share of the node's swap"}
_NO_NODE = "its share is worked out on the node: no known node fits the pod"


def share(formula: Formula, request: int, pod_request: int, node: Shape) -> int:
    if not node.swap or request > node.memory:
        return 0
    if formula == "kubelet":
        # The kubelet's floats, in its order: exact arithmetic can land a page away.
        return int(float(request) / float(node.memory) * float(node.swap))
    return request * request * node.swap // (pod_request * node.memory)


def decide_swap(
    containers: list[ContainerResources],
    qos_class: QosClass,
    span: tuple[Shape, Shape] | None,
    rules: Rules,
    asks: Asks,
    notices: list[Notice],
    *,
    critical: bool,
) -> list[Swap]:
    if span and span[0].swap is None:
        span = None
    requests = [ceil_units(container.requests.get("memory", 0)) for container in containers]
    total = sum([max(r, 0) for r, c in zip(requests, containers, strict=True) if c.role != "init container"])
    grants = _share_grant(containers, asks, rules.swap_max) if asks else {}
    swaps = []
    for container, request in zip(containers, requests, strict=True):
        if "swap" in container.limits:
            swaps.append(Swap(None, None, "Kubernetes manages it through resources.limits.swap"))
            continue
        if critical:
            swap = Swap(0, 0, "static and system-critical pods never swap")
        else:
            swap = _unasked(container, request, total, qos_class, span, rules)
        ask = asks.get((SWAP, container.name))
        if ask and ask.value != "auto":
            if not critical:
                swap = _asked(container, request, ask, swap, grants.get(container.name, 0), rules, notices)
            elif _size(ask) and not ask.inherited:
                notices.append(ask.notice("ask-has-no-effect", container, f"gets no swap: {swap.reason}"))
        if span and span[0].swap == 0 and (swap.most or swap.reason in _SHARE.values()):
            swap = Swap(0, swap.most, swap.reason) if span[1].swap else Swap(0, 0, "the node has no swap")
        swaps.append(swap)
    return swaps


def _unasked(
    container: ContainerResources,
    request: int,
    total: int,
    qos_class: QosClass,
    span: tuple[Shape, Shape] | None,
    rules: Rules,
) -> Swap:
    if rules.swap_mode != "limited":
        size: Size | None = 0 if rules.swap_mode == "none" else UNLIMITED if rules.swap_mode == UNLIMITED else None
        return Swap(size, size, f"the policy's swap mode is {rules.swap_mode}", chosen=True)
    if qos_class != "Burstable":
        return Swap(0, 0, f"the pod is {qos_class}")
    if request <= 0:
        return Swap(0, 0, "it has no memory request")
    if container.requests["memory"] == container.limits.get("memory"):
        return Swap(0, 0, "its memory request equals its limit")
    if span is None:
        return Swap(None, None, _NO_NODE)
    low, high = span
    if request > high.memory:
        return Swap(0, 0, "its memory request is more than the node has")
    pod_request = request if container.role == "init container" else total
    least = share(rules.swap_formula, request, pod_request, low)
    most = least if high is low else share(rules.swap_formula, request, pod_request, high)
    return Swap(least, most, _SHARE[rules.swap_formula])


def _size(ask: Ask) -> Size:
    return ask.value if isinstance(ask.value, int) else UNLIMITED if ask.value == UNLIMITED else 0


def _share_grant(containers: list[ContainerResources], asks: Asks, grant: Size | None) -> dict[str, Size]:
    """Smallest ask first, so that the order of the containers matters only between equals."""
    wanted = [(c.name, _size(ask)) for c in containers if (ask := asks.get((SWAP, c.name))) and not ask.inherited]
    if grant == UNLIMITED:
        return dict(wanted)
    left = grant or 0
    grants: dict[str, Size] = {}
    for name, size in sorted(wanted, key=lambda pair: magnitude(pair[1])):
        grants[name] = given = left if size == UNLIMITED else min(size, left)
        left -= given
    return grants


def _asked(
    container: ContainerResources,
    request: int,
    ask: Ask,
    unasked: Swap,
    granted: Size,
    rules: Rules,
    notices: list[Notice],
) -> Swap:
    wanted = _size(ask)
    if wanted == granted:
        return Swap(wanted, wanted, f"asked for in {ask.key}", chosen=True)

    def bounded(free: Size | None) -> Size | None:
        return None if free is None else min(wanted, max(free, granted, key=magnitude), key=magnitude)

    least, most = bounded(unasked.least), bounded(unasked.most)
    if rules.swap_mode == "unmanaged" and granted:
        least = most = granted
    # With no node known, only an ask beyond the request is taken to be beyond the share too.
    reachable = bounded(request) if unasked.reason == _NO_NODE else most
    if reachable == wanted:
        return Swap(least, most, unasked.reason if most is None else f"asked for in {ask.key}", chosen=True)
    if ask.inherited:
        return unasked
    grant = "no swap" if not isinstance(rules.swap_max, int) else f"a pod {approximate_bytes(rules.swap_max)}"
    cause = f"the policy grants {grant} (swap.max)"
    gets = describe_size(granted) if granted and most == granted else "the default"
    notices.append(ask.notice("ask-not-granted", container, f"gets {gets}, not {describe_size(wanted)}: {cause}"))
    return Swap(least, most, cause if granted and most == granted else unasked.reason, unasked.chosen)


def describe_size(size: Size) -> str:
    return size if size == UNLIMITED else approximate_bytes(size)
