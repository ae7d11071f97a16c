"""What raised limits do to bare Pods and to quotas."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from webhook.audit.problem import Problem, annotation_path
from webhook.core.asks import Notice
from webhook.core.decide import Decision
from webhook.core.quantity import approximate_bytes, ceil_units
from webhook.core.resources import aggregate
from webhook.core.text import quoted
from webhook.manifests.inventory import Source, Workload


def _raises(decision: Decision) -> list[Notice]:
    return [notice for notice in decision.notices if notice.rule == "soft-limit-raised"]


def on_bare_pod(workload: Workload, decision: Decision) -> Iterator[Problem]:
    metadata = workload.pod.metadata
    # With generateName it is only ever created, and a controller's pod is never applied.
    if not workload.path and metadata and metadata.name and not metadata.controller:
        for notice in _raises(decision):
            message = (
                f"{notice.key}: a second apply would fail, as it would put back the declared limit of "
                f"{quoted(notice.container)}: run the pod from a Deployment or a Job"
            )
            yield Problem("soft-limit-on-bare-pod", annotation_path((), notice.key), message, notice.container)


class QuotaUse:
    """What each namespace takes from limits.memory, as declared and as raised."""

    def __init__(self, quotas: Mapping[str, Sequence[tuple[Source, Mapping[str, int]]]]) -> None:
        self._quotas = quotas
        self._declared: Counter[str] = Counter()
        self._raised: Counter[str] = Counter()

    def add(self, workload: Workload, decision: Decision) -> None:
        namespace, metadata = workload.source.namespace, workload.pod.metadata
        if not (metadata and metadata.controller):  # its controller counts for it
            before, after = _charge(decision)
            self._declared[namespace] += before * workload.replicas
            self._raised[namespace] += after * workload.replicas

    def exhausted(self) -> dict[str, str]:
        """By namespace, the facts of a quota that holds the declared limits and not the raised ones."""
        facts = {}
        for namespace, raised in self._raised.items():
            declared = self._declared[namespace]
            for source, hard in self._quotas[namespace]:
                if "limits.memory" in hard and declared <= (most := ceil_units(hard["limits.memory"])) < raised:
                    facts[namespace] = (
                        f"soft limits take the namespace's limits.memory from {approximate_bytes(declared)} to "
                        f"{approximate_bytes(raised)}, past the {approximate_bytes(most)} of ResourceQuota "
                        f"{quoted(source.name)}"
                    )
        return facts


def _charge(decision: Decision) -> tuple[int, int]:
    """What one pod takes from limits.memory, as declared and as raised."""
    if pod_limit := ceil_units(decision.resources.limits.get("memory", 0)):
        return pod_limit, pod_limit
    limits = [(each.resources.role, each.limit) for each in decision.containers]
    return (
        aggregate((role, limit.declared or limit.size or 0) for role, limit in limits),
        aggregate((role, limit.size or 0) for role, limit in limits),
    )


def past_quota(workload: Workload, decision: Decision, facts: str) -> Iterator[Problem]:
    before, after = _charge(decision)
    for notice in _raises(decision) if workload.replicas and after > before else ():
        message = f"{notice.key}: {facts}: ask for less for {quoted(notice.container)}, or raise the quota"
        path = annotation_path(workload.path, notice.key)
        yield Problem("soft-limit-exhausts-quota", path, message, notice.container)
