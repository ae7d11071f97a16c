"""What the pods of each namespace add up to."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct, field

from webhook.audit.run import Audited
from webhook.core.decide import Decision
from webhook.core.quantity import ceil_units
from webhook.core.resources import aggregate


class Usage(Struct):
    classes: Counter[str] = field(default_factory=Counter)  # pods in each
    swap: int = 0  # the bounded part, on the node that gives most
    unlimited_swap: int = 0  # pods
    requested: int = 0
    limited: int = 0  # a container with no limit counts its request
    unlimited_memory: int = 0  # pods

    @property
    def overcommit(self) -> float:
        return self.limited / self.requested if self.requested else 0

    def add(self, decision: Decision, pods: int) -> None:
        resources, containers = decision.resources, decision.containers
        self.classes[decision.qos_class] += pods
        swaps = [(each.resources.role, each.swap.most) for each in containers]
        self.swap += pods * aggregate((role, size) for role, size in swaps if isinstance(size, int))
        self.unlimited_swap += pods * any(size == "unlimited" for _, size in swaps)
        request = ceil_units(resources.requests.get("memory") or resources.total_requests("memory"))
        limit = ceil_units(resources.limits.get("memory", 0))
        if not limit:
            self.unlimited_memory += pods * any(not each.limit.size for each in containers)
            limit = aggregate(
                (each.resources.role, each.limit.size or ceil_units(each.resources.requests.get("memory", 0)))
                for each in containers
            )
        self.requested += pods * request
        self.limited += pods * max(limit, request)


def by_namespace(decided: Iterable[Audited]) -> list[tuple[str, Usage]]:
    """Those with the most pods first."""
    usages: defaultdict[str, Usage] = defaultdict(Usage)
    for each in decided:
        usages[each.source.namespace].add(each.decision, each.replicas)
    return sorted(usages.items(), key=lambda item: (-item[1].classes.total(), item[0]))
