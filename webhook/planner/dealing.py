"""From placements of classes back to the groups that make them up."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from webhook.planner.classes import PodClass
from webhook.planner.compiled import Members
from webhook.planner.model import PodGroup
from webhook.planner.scheduler import Node, Placement

_K = TypeVar("_K", bound=Hashable)
_V = TypeVar("_V")


class Queues(Generic[_K, _V]):
    """Under each key, a queue of values that each come so many times."""

    def __init__(self) -> None:
        self._queues: dict[_K, deque[tuple[_V, int]]] = defaultdict(deque)

    def put(self, key: _K, value: _V, count: int) -> None:
        self._queues[key].append((value, count))

    def take(self, key: _K, count: int) -> Iterator[tuple[_V, int]]:
        queue = self._queues[key]
        while count and queue:
            value, there = queue.popleft()
            if there > count:
                queue.appendleft((value, there - count))
                there = count
            count -= there
            yield value, there

    def rest(self) -> list[tuple[_K, _V, int]]:
        return [(key, value, count) for key, queue in self._queues.items() for value, count in queue]


def deal(
    members: Members, placements: Iterable[Placement]
) -> tuple[list[tuple[PodGroup, Node, int]], list[tuple[PodClass, PodGroup, int]]]:
    """Where each group's pods go, in the order of the placements, and the pods that get no place."""
    queues: Queues[PodClass, PodGroup] = Queues()
    for group, pod in members:
        queues.put(pod, group, group.count)
    dealt = [(group, each.node, count) for each in placements for group, count in queues.take(each.pod, each.count)]
    return dealt, queues.rest()
