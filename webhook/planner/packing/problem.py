"""The packing problem as callers state it, and the smaller form that the solvers share."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

TINY = 1e-12  # stands in for a zero divisor
_LARGEST = 2**50  # leaves room to add thousands of sizes in 64 bits


class Item(NamedTuple):
    size: tuple[int, ...]
    count: int  # type: ignore[assignment]  # hides tuple.count
    bins: int  # bit b is set when bins[b] is allowed
    # Dimension and amount, past those of `size`. There may be one such dimension for each item.
    sparse: tuple[tuple[int, int], ...] = ()


class Bin(NamedTuple):
    capacity: tuple[int, ...]
    price: float


@dataclass(frozen=True)
class Pattern:
    """`repeat` bins of one type, each holding the same count of each item."""

    bin: int
    items: dict[int, int]
    repeat: int


class Load(NamedTuple):
    """A Pattern in a Problem's numbering."""

    bin: int
    held: Ints
    repeat: int


@dataclass(frozen=True, eq=False)
class Problem:
    """Every item fits some bin, and bins go from cheap to dear."""

    size: Ints  # item x dimension
    count: Ints
    capacity: Ints  # bin x dimension
    price: Floats
    limit: Ints  # bin x item: the most copies that the bin takes
    clash: Flags  # item x item, never an item with itself
    members: list[list[tuple[int, int]]]  # the caller's index and count of the items merged into each
    bin_index: Ints  # the caller's index

    @cached_property
    def touched(self) -> Ints:
        """The dimensions that each item uses, padded with unused ones, so that sparse counters cost little."""
        width = max(1, int((self.size > 0).sum(axis=1).max(initial=0)))
        return np.argsort(self.size == 0, axis=1, kind="stable")[:, :width]

    @cached_property
    def has_clashes(self) -> bool:
        return bool(self.clash.any())

    @cached_property
    def scale(self) -> Floats:
        return np.asarray(np.maximum(self.capacity.max(axis=0), 1), dtype=np.float64)

    def cost(self, loads: Iterable[Load]) -> float:
        return math.fsum(self.price[load.bin] * load.repeat for load in loads)

    def holders(self, held: Ints) -> Flags:
        """Which bins take all of `held`, conflicts aside."""
        present = np.flatnonzero(held)
        roomy = (held[present] @ self.size[present] <= self.capacity).all(axis=1)
        return np.asarray(roomy & (held[present] <= self.limit[:, present]).all(axis=1))

    def cheapest(self, held: Ints, repeat: int) -> Load:
        return Load(int(self.holders(held).argmax()), held, repeat)

    def undominated(self, order: Iterable[int]) -> list[int]:
        """The bins that no bin earlier in `order` could stand in for."""
        kept: list[int] = []
        for b in order:
            larger = np.array(kept, dtype=np.int64)[(self.capacity[kept] >= self.capacity[b]).all(axis=1)]
            if self.limit[b].any() and not (self.limit[larger] >= self.limit[b]).all(axis=1).any():
                kept.append(b)
        return kept

    def with_count(self, count: Ints) -> Self:
        return replace(self, count=count)

    def with_bins(self, bins: list[int]) -> Self:
        return replace(
            self,
            capacity=self.capacity[bins],
            price=self.price[bins],
            limit=self.limit[bins],
            bin_index=self.bin_index[bins],
        )

    def patterns(self, loads: Iterable[Load]) -> list[Pattern]:
        """Hands the copies of each merged item back to the caller's items."""
        queues = [[list(member) for member in reversed(members)] for members in self.members]
        repeats: dict[tuple[int, tuple[tuple[int, int], ...]], int] = {}
        for b, held, left in loads:
            wanted = [(queues[i], int(held[i])) for i in np.flatnonzero(held)]
            while left:
                repeat = max(1, min(left, *(queue[-1][1] // copies for queue, copies in wanted)))
                contents = []
                for queue, copies in wanted:
                    while copies:
                        taken = min(copies, queue[-1][1])
                        contents.append((queue[-1][0], taken))
                        copies -= taken
                        queue[-1][1] -= taken * repeat
                        if not queue[-1][1]:
                            queue.pop()
                key = (int(self.bin_index[b]), tuple(sorted(contents)))
                repeats[key] = repeats.get(key, 0) + repeat
                left -= repeat
        return [Pattern(b, dict(contents), repeat) for (b, contents), repeat in repeats.items()]


def copies_that_fit(room: Ints, size: Ints) -> Ints:
    """Along the last axis; a size of zero sets no limit."""
    return np.asarray(np.where(size > 0, room // np.maximum(size, 1), _LARGEST).min(axis=-1))


def reduce(items: Sequence[Item], bins: Sequence[Bin], conflicts: Iterable[tuple[int, int]]) -> Problem | None:
    """Merges equal items and drops what cannot matter. None when there is nothing to pack."""
    rivals: list[set[int]] = [set() for _ in items]
    for a, b in conflicts:
        rivals[a].add(b)
        rivals[b].add(a)
    groups: dict[object, list[tuple[int, int]]] = {}
    for i, item in enumerate(items):
        if item.count > 0:
            key = i if i in rivals[i] else (item.size, item.sparse, item.bins, frozenset(rivals[i]))
            groups.setdefault(key, []).append((i, item.count))
    usable = [b for b, bin_ in enumerate(bins) if min(bin_.capacity, default=0) >= 0]
    if not groups or not usable:
        return None
    usable.sort(key=lambda b: bins[b].price)
    # Karpenter's order, which also puts the hardest items first when scores tie.
    members = sorted(groups.values(), key=lambda group: items[group[0][0]].size[:2], reverse=True)
    firsts = [group[0][0] for group in members]
    count = np.array([sum(copies for _, copies in group) for group in members], dtype=np.int64)
    needs, capacity = _scaled([items[i] for i in firsts], count.tolist(), [bins[b].capacity for b in usable])

    limit = np.zeros((len(usable), len(firsts)), dtype=np.int64)
    bin_index = np.array(usable, dtype=np.int64)
    for column, i in enumerate(firsts):
        mask = (items[i].bins & ((1 << len(bins)) - 1)).to_bytes(len(bins) // 8 + 1, "little")
        allowed = np.unpackbits(np.frombuffer(mask, dtype=np.uint8), bitorder="little")[bin_index]
        used = {0: 0} | needs[column]
        most = 1 if i in rivals[i] else count[column]
        limit[:, column] = (
            np.minimum(copies_that_fit(capacity[:, list(used)], np.array(list(used.values()))), most) * allowed
        )
    fits = np.flatnonzero(limit.any(axis=0)).tolist()
    if not fits:
        return None

    place = {firsts[column]: position for position, column in enumerate(fits)}
    clash = np.zeros((len(fits), len(fits)), dtype=np.bool_)
    for i, position in place.items():
        clash[position, [place[rival] for rival in rivals[i] if rival != i and rival in place]] = True
    # `limit` already covers a dimension with one user.
    users = Counter(d for column in fits for d in needs[column])
    shared = {d: position for position, d in enumerate(sorted({0} | {d for d in users if users[d] > 1}))}
    size = np.zeros((len(fits), len(shared)), dtype=np.int64, order="F")  # it is mostly read by dimension
    for position, column in enumerate(fits):
        for d in needs[column].keys() & shared.keys():
            size[position, shared[d]] = needs[column][d]
    problem = Problem(
        size=size,
        count=count[fits],
        capacity=capacity[:, list(shared)],
        price=np.array([bins[b].price for b in usable], dtype=np.float64),
        limit=limit[:, fits],
        clash=clash,
        members=[members[column] for column in fits],
        bin_index=bin_index,
    )
    return problem.with_bins(problem.undominated(range(len(usable))))


def _scaled(
    items: list[Item], counts: list[int], capacities: list[tuple[int, ...]]
) -> tuple[list[dict[int, int]], Ints]:
    """Brings integers of any length into 64 bits, in units of each dimension's common divisor.

    Gives each item's needs by dimension, where they are above zero, and the bins' capacities.
    """
    needs = [{d: need for d, need in (*enumerate(item.size), *item.sparse) if need} for item in items]
    users: list[list[int]] = [[] for _ in capacities[0]]
    for i, own in enumerate(needs):
        for d in own:
            users[d].append(i)
    capacity = np.zeros((len(capacities), max(1, len(users))), dtype=np.int64)
    for d, offers in enumerate(zip(*capacities, strict=True)):
        top = min(
            max(offers), sum(needs[i][d] * counts[i] for i in users[d])
        )  # room beyond the demand is worth nothing
        unit = max(math.gcd(*(needs[i][d] for i in users[d])), top // _LARGEST + 1)
        for i in users[d]:
            needs[i][d] = min(-(-needs[i][d] // unit), _LARGEST + 1)
        capacity[:, d] = [min(offer, top) // unit for offer in offers]
    return needs, capacity
