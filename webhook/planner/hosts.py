"""Every place where a pod could run: the existing nodes, then each type in each of its zones, cheapest first.

Each host has a bit, so a set of them is a mask, and the lowest bit of a set of offers is its cheapest.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from webhook.core.labels import Labels, union
from webhook.core.nodes import NodeIndex, NodeInfo
from webhook.planner.model import HOSTNAME, INSTANCE_TYPE, ZONE, ExistingNode, NodeType, PodGroup

EXCLUSIVE = "exclusive CPUs"
CPU, MEMORY, PODS, EXCLUSIVE_CPUS = range(4)
NO_ZONE = 0
DISK = "ephemeral-storage"
_UNBOUNDED = 1 << 128

Size = tuple[tuple[int, int], ...]  # dimension and amount, for the amounts above zero


def bits(mask: int) -> Iterator[int]:
    """The positions of a mask's bits, lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def first(mask: int) -> int:
    return (mask & -mask).bit_length() - 1


class Offer(Struct, frozen=True):
    type: NodeType
    labels: Labels


class Ladder:
    """Which hosts have at least so much of one thing."""

    def __init__(self, amounts: Iterable[int]) -> None:
        having: dict[int, int] = defaultdict(int)
        for host, amount in enumerate(amounts):
            having[amount] |= 1 << host
        self._steps = sorted(having)
        self._masks = [0] * (len(having) + 1)
        for step in reversed(range(len(having))):
            self._masks[step] = self._masks[step + 1] | having[self._steps[step]]

    def at_least(self, amount: int) -> int:
        return self._masks[bisect_left(self._steps, amount)]


class Hosts:
    def __init__(self, nodes: Sequence[ExistingNode], types: Sequence[NodeType], resources: Iterable[str]) -> None:
        self.nodes = nodes
        self.offers = {len(nodes) + index: offer for index, offer in enumerate(_offers(types))}
        self.existing = (1 << len(nodes)) - 1
        self.offered = (1 << len(self.offers)) - 1 << len(nodes)
        self.dimensions = list(dict.fromkeys(("cpu", "memory", "pods", EXCLUSIVE, *sorted(resources))))
        self._positions = {name: position for position, name in enumerate(self.dimensions)}

        machines: list[ExistingNode | NodeType] = [*nodes, *(offer.type for offer in self.offers.values())]
        self.capacity = [self._capacity(machine) for machine in machines]
        # A new node's disk is as large as the operator makes it, unless its type says otherwise.
        self.any_disk = union(1 << host for host, offer in self.offers.items() if DISK not in offer.type.allocatable)
        for host in bits(self.any_disk if DISK in self._positions else 0):
            self.capacity[host][self._positions[DISK]] = _UNBOUNDED
        self._ladders = [Ladder(each[d] for each in self.capacity) for d in range(len(self.dimensions))]
        self.swap = Ladder(machine.shape.swap or 0 for machine in machines)

        infos = [NodeInfo(node.name, node.shape, node.labels, node.taints) for node in nodes]
        for host, offer in self.offers.items():
            name = f"<new {host}>"  # which no selector can name
            infos.append(NodeInfo(name, offer.type.shape, {**offer.labels, HOSTNAME: "<new>"}, offer.type.taints))
        self.index = NodeIndex(infos)
        if len(self.index) != len(infos):
            raise ValueError("two nodes have the same name")

        numbers: dict[str | None, int] = {None: NO_ZONE}
        self.zone_of = [numbers.setdefault(info.labels.get(ZONE), len(numbers)) for info in infos]
        self.in_zone = [0] * len(numbers)
        for host, zone in enumerate(self.zone_of):
            self.in_zone[zone] |= 1 << host

    def _capacity(self, machine: ExistingNode | NodeType) -> list[int]:
        capacity = [machine.allocatable.get(name, 0) for name in self.dimensions]
        cpus = machine.shape.cpus or -(-capacity[CPU] // 1000)
        # Exclusive CPUs are requested too, so the CPU dimension already keeps the shared pool as large as its requests.
        capacity[EXCLUSIVE_CPUS] = max(min(capacity[CPU] // 1000, cpus - max(machine.reserved_cpus, 1)), 0)
        return capacity

    def size(self, group: PodGroup) -> Size:
        amounts = {**group.requests, "pods": 1, EXCLUSIVE: group.exclusive_cpus}
        return tuple(sorted((self._positions[name], amount) for name, amount in amounts.items() if amount > 0))

    def holding(self, hosts: int, used: Sequence[int], size: Size, count: int = 1) -> int:
        """Those of the hosts with room for more. Like kube-scheduler, it looks only at what is asked for."""
        for dimension, amount in size:
            hosts &= self._ladders[dimension].at_least(used[dimension] + amount * count)
            if not hosts:
                break
        return hosts


def _offers(types: Sequence[NodeType]) -> Iterator[Offer]:
    for each in sorted(types, key=lambda each: (each.price, each.name)):
        labels = {**each.labels, INSTANCE_TYPE: each.name}
        for zone in sorted(set(each.zones)):
            yield Offer(each, {**labels, ZONE: zone})
        if not each.zones:
            yield Offer(each, labels)
