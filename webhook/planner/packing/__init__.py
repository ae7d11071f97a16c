"""Bin packing at the least cost, on plain numbers."""

from collections.abc import Callable, Iterable, Sequence

from webhook.planner.packing.first_fit import first_fit
from webhook.planner.packing.problem import Bin, Item, Pattern, reduce

__all__ = ["Bin", "Item", "Pattern", "first_fit_decreasing", "lower_bound", "pack"]


def pack(
    items: Sequence[Item],
    bins: Sequence[Bin],
    *,
    conflicts: Iterable[tuple[int, int]] = (),
    progress: Callable[[str], None] | None = None,
) -> list[Pattern]:
    return first_fit_decreasing(items, bins, conflicts=conflicts)


def lower_bound(items: Sequence[Item], bins: Sequence[Bin]) -> float:
    problem = reduce(items, bins, ())
    return float(problem.price[0]) if problem else 0.0


def first_fit_decreasing(
    items: Sequence[Item], bins: Sequence[Bin], *, conflicts: Iterable[tuple[int, int]] = ()
) -> list[Pattern]:
    problem = reduce(items, bins, conflicts)
    return problem.patterns(first_fit(problem)) if problem else []
