"""Which containers get CPUs of their own."""

from msgspec import Struct

from webhook.core.asks import Ask, Notice
from webhook.core.policy import Rules
from webhook.core.qos import QosClass
from webhook.core.resources import ContainerResources


class Cpus(Struct, gc=False):
    count: int
    reason: str
    pin: bool = False  # podqos pins them where the kubelet pins nothing


def decide_cpus(
    container: ContainerResources,
    qos_class: QosClass,
    rules: Rules,
    ask: Ask | None,
    notices: list[Notice],
    *,
    pod_level: bool,
) -> Cpus:
    if ask and ask.value == "none":
        return Cpus(0, f"declined in {ask.key}")
    request = container.requests.get("cpu", 0)
    whole = request // 1000 if request > 0 == request % 1000 else 0
    if ask and ask.value == "dedicated" and not ask.inherited:
        if rules.pin == "none":
            notices.append(ask.notice("ask-not-granted", container, "is not pinned: the policy's cpu.pin is none"))
        elif whole and container.limits.get("cpu") == request:
            return Cpus(whole, f"asked for in {ask.key}", pin=True)
        else:
            cause = "dedicated CPUs need a whole cpu request equal to the cpu limit"
            notices.append(ask.notice("ask-has-no-effect", container, f"stays shared: {cause}"))
            return Cpus(0, cause)
    if qos_class != "Guaranteed":
        return Cpus(0, f"the pod is {qos_class}")
    if pod_level:
        return Cpus(0, "the kubelet pins no pod that has pod-level resources")
    if not whole:
        return Cpus(0, "its cpu request is not a whole number")
    if rules.pin == "hinted":
        return Cpus(whole, "whole CPUs in a Guaranteed pod", pin=True)
    return Cpus(whole, "whole CPUs in a Guaranteed pod, where the kubelet's CPU policy is static")
