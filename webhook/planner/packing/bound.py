"""Proofs that no packing costs less. Conflicts are ignored, which can only lower a bound."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from webhook.planner.packing.grid import Grid
from webhook.planner.packing.master import Cover
from webhook.planner.packing.problem import TINY, Floats, Ints, Load, Problem

_ITEM_ROWS = 64
NARROW = 50
_REFINED = 16
_DEPTH = 24
_BARGAINS = 12
_MIXES = np.linspace(0, 1, 11)
_STEP_OVERHEAD = 40_000
_SETUP_STEPS = 3


class Valuation(NamedTuple):
    """Values for the items, such that no bin holds more than its price."""

    bound: float
    value: Floats


def resource_bound(problem: Problem, demand: Ints) -> Valuation:
    """Buys fractions of bins to cover the total of each dimension, and of the items that need most bins."""
    size = problem.size / problem.scale
    limit = np.minimum(problem.limit, demand)
    capacity = np.minimum(problem.capacity / problem.scale, limit @ size)
    awkward = np.argsort(-demand / np.maximum(limit.max(axis=0), 1), kind="stable")[:_ITEM_ROWS]
    offers = np.hstack([capacity, limit[:, awkward]])
    cover = Cover(np.concatenate([demand @ size, demand[awkward]]), problem.price[-1])
    cover.add(problem.price, offers)
    duals = cover.solve().duals
    duals = _affordable(duals, offers @ duals, problem.price)
    value = size @ duals[: size.shape[1]]
    value[awkward] += duals[size.shape[1] :]
    return Valuation(float(demand @ value), value)


def _affordable(value: Floats, most: Floats, price: Floats) -> Floats:
    """Farley's scaling. It also keeps the solver's tolerances out of the proof."""
    return value * min((price[most > 0] / most[most > 0]).tolist(), default=0.0)


class Proof(NamedTuple):
    bound: float
    value: Floats  # as in a Valuation
    bargains: list[Load]  # worth more than their price
    work: int


def pattern_work(problem: Problem) -> int:
    """Roughly what the narrowest `pattern_bound` costs."""
    depths = np.minimum(problem.limit.max(axis=1), _DEPTH)
    return int((depths + _SETUP_STEPS).sum()) * _STEP_OVERHEAD


def pattern_bound(problem: Problem, value: Floats, width: int) -> Proof:
    """Bounds what each bin can hold at these values. A wider search is tighter, and any width is true."""
    searches = [_Search(problem, b, value) for b in range(len(problem.price))]
    most = np.array([search.run(NARROW) for search in searches])
    if width > NARROW:
        # The bin with most value for its price decides the bound, so only the worst few get the costly search.
        price, settled = problem.price + TINY, 1.002
        for b in np.argsort(-most / price, kind="stable")[:_REFINED]:
            if most[b] / price[b] > settled:
                most[b] = min(most[b], searches[b].run(width))
                settled = max(settled, most[b] / price[b])
    value = _affordable(value, most, problem.price)
    bargains = [load for search in searches for load in search.bargains()]
    return Proof(float(problem.count @ value), value, bargains, sum(search.work for search in searches))


class _Search:
    """Branch and bound over one bin's contents, an item a level. A branch that is cut counts at its upper bound."""

    def __init__(self, problem: Problem, b: int, value: Floats) -> None:
        self.problem, self.bin = problem, b
        self.found: list[tuple[float, list[int]]] = []
        self.work = _SETUP_STEPS * _STEP_OVERHEAD
        items = np.flatnonzero((value > TINY) & (problem.limit[b] > 0))
        self.slack = TINY * float(problem.limit[b] @ (value > 0))  # for the items just left out
        value, limit = value[items], problem.limit[b, items]
        # Leaving a dimension out is a relaxation, so only the tightest few are kept.
        share = problem.size[items] / np.maximum(problem.capacity[b], 1)
        dims = np.argsort(-((value * limit) @ share), kind="stable")[:3]
        self.capacity = problem.capacity[b, dims]
        self.plane = [0, min(1, len(dims) - 1)]
        # Each column blends the dimensions into one. Any blend gives a fractional knapsack that bounds the real one.
        blends = np.zeros((len(dims), len(_MIXES) + 1))
        blends[0, :-1], blends[self.plane[1], :-1] = _MIXES, 1 - _MIXES
        blends[-1, -1] = 1
        self.blends = blends / np.maximum(self.capacity, 1)[:, None]
        weight = problem.size[np.ix_(items, dims)] @ self.blends
        density = value[:, None] / (weight + 1e-30)
        orders = np.argsort(-density, axis=0, kind="stable").T
        totals = [(_running(weight[o, k] * limit[o]), _running(value[o] * limit[o])) for k, o in enumerate(orders)]
        roots = [np.interp(1 + 1e-9, *pair) for pair in totals]
        self.main = int(np.argmin(roots))
        self.root = float(roots[self.main])
        self.weights, self.values = totals[self.main]
        order = orders[self.main]
        self.items, self.value, self.limit = items[order], value[order], limit[order]
        self.size = problem.size[np.ix_(self.items, dims)]
        self.densest = np.maximum.accumulate(density[order][::-1])[::-1] if len(items) else density

    def run(self, width: int) -> float:
        price = float(self.problem.price[self.bin])
        best = cut = price  # how far below its price a bin stays does not matter
        if self.root <= price:
            return self.root + self.slack
        grid = None
        if width > NARROW:
            grid = Grid(self.size[:, self.plane], self.value, self.limit, self.capacity[self.plane])
            self.work += grid.work
        room, worth, paths = self.capacity[None], np.zeros(1), np.zeros((1, 0), dtype=np.int64)
        next_item = np.zeros(1, dtype=np.int64)
        for depth in range(_DEPTH):
            fits = np.arange(len(self.items)) >= next_item[:, None]
            for d in range(room.shape[1]):
                fits &= self.size[:, d] <= room[:, d, None]
            parent, item = np.nonzero(fits)
            self.work += fits.size + 45 * len(item) + _STEP_OVERHEAD
            if not len(item):
                break
            room, worth = room[parent] - self.size[item], worth[parent] + self.value[item]
            cheap = np.flatnonzero(worth > price * 1.0005)
            for child in cheap[np.argsort(-worth[cheap], kind="stable")[:_BARGAINS]].tolist():
                self.found.append((float(worth[child]), [*paths[parent[child]].tolist(), item[child]]))
            best = max(best, float(worth.max()))
            free = room @ self.blends + 1e-9
            hope = worth + np.interp(self.weights[item] + free[:, self.main], self.weights, self.values)
            hope -= self.values[item]
            if grid:
                hope = np.minimum(hope, worth + grid.most(room[:, self.plane]))
            alive = np.flatnonzero(hope > max(best, cut))
            hope = np.minimum(hope[alive], worth[alive] + (free[alive] * self.densest[item[alive]]).min(axis=1))
            kept = width if depth < _DEPTH - 1 else 0
            if len(hope) > kept:
                cut = max(cut, float(np.partition(hope, -kept - 1)[-kept - 1]))
            alive = alive[hope > max(best, cut)]
            room, worth, item = room[alive], worth[alive], item[alive]
            paths = np.column_stack([paths[parent[alive]], item])
            next_item = item + ((paths == item[:, None]).sum(axis=1) >= self.limit[item])
        return min(self.root, max(best, cut)) + self.slack

    def bargains(self) -> Iterator[Load]:
        """The best contents seen that also meet what the search left out."""
        problem = self.problem
        for _, path in sorted(self.found, reverse=True)[:_BARGAINS]:
            items = self.items[path]
            roomy = (problem.size[items].sum(axis=0) <= problem.capacity[self.bin]).all()
            if roomy and not problem.clash[items[:, None], items].any():
                yield Load(self.bin, np.bincount(items, minlength=len(problem.count)), 1)


def _running(amounts: Floats) -> Floats:
    return np.concatenate([[0.0], np.cumsum(amounts)])
