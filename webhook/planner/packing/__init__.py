"""Bin packing at the least cost, on plain numbers. The same arguments always get the same answer.

Items that fit no bin are left out. `conflicts` are pairs of items that may not share a bin; an item that is paired
with itself gets one copy a bin.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache

from webhook.planner.packing.problem import Bin, Item, Pattern, reduce
from webhook.planner.packing.search import Search

__all__ = ["Bin", "Item", "Pattern", "lower_bound", "pack"]


def pack(
    items: Sequence[Item],
    bins: Sequence[Bin],
    *,
    conflicts: Iterable[tuple[int, int]] = (),
    progress: Callable[[str], None] | None = None,
) -> list[Pattern]:
    """Never dearer than `first_fit`, and optimal for a small input."""
    progress = progress or (lambda _: None)
    progress("comparing node types")
    search = _search(tuple(items), tuple(bins), frozenset(conflicts))
    return search.problem.patterns(search.best(progress)) if search else []


def lower_bound(items: Sequence[Item], bins: Sequence[Bin]) -> float:
    """No packing of the items that fit costs less, whatever their conflicts."""
    search = _search(tuple(items), tuple(bins), frozenset())
    return search.bound if search else 0.0


@lru_cache(maxsize=2)  # the bound and the packing share most of their work
def _search(items: tuple[Item, ...], bins: tuple[Bin, ...], conflicts: frozenset[tuple[int, int]]) -> Search | None:
    problem = reduce(items, bins, conflicts)
    return Search(problem) if problem else None
