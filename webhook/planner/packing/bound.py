"""Proofs that no packing costs less. Conflicts are ignored, which can only lower a bound."""

from typing import NamedTuple

import numpy as np

from webhook.planner.packing.master import Cover
from webhook.planner.packing.problem import TINY, Floats, Ints, Load, Problem

_ITEM_ROWS = 64
_DEPTH = 14
_MIXES = np.linspace(0, 1, 11)
_STEP_OVERHEAD = 15_000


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
    cover = Cover(offers.shape[1], problem.price[-1])
    cover.add(problem.price, offers)
    duals = cover.solve(np.concatenate([demand @ size, demand[awkward]])).duals
    duals = _affordable(duals, offers @ duals, problem.price)
    value = size @ duals[: size.shape[1]]
    value[awkward] += duals[size.shape[1] :]
    return Valuation(float(demand @ value), value)


def _affordable(value: Floats, most: Floats, price: Floats) -> Floats:
    """Farley's scaling. It also keeps the solver's tolerances out of the proof."""
    return value * min((price[most > 0] / most[most > 0]).tolist(), default=0.0)


class Proof(NamedTuple):
    bound: float
    bargains: list[Load]  # worth more than their price, conflicts aside
    work: int


def pattern_bound(problem: Problem, value: Floats, width: int) -> Proof:
    """Bounds what each bin can hold at these values. A wider search is tighter, and any width is true."""
    most, bargains, work = np.zeros(len(problem.price)), [], 0
    for b in range(len(problem.price)):
        search = _Search(problem, b, value)
        most[b] = search.run(width)
        bargains += search.bargains
        work += search.work
    return Proof(float(problem.count @ _affordable(value, most, problem.price)), bargains, work)


class _Search:
    """Branch and bound over one bin's contents, an item a level. A branch that is cut counts at its upper bound."""

    def __init__(self, problem: Problem, b: int, value: Floats) -> None:
        self.problem, self.bin = problem, b
        self.bargains: list[Load] = []
        self.work = 2 * _STEP_OVERHEAD
        items = np.flatnonzero((value > TINY) & (problem.limit[b] > 0))
        self.slack = TINY * float(problem.limit[b] @ (value > 0))  # for the items just left out
        value, limit = value[items], problem.limit[b, items]
        # Leaving a dimension out is a relaxation, so only the tightest few are kept.
        share = problem.size[items] / np.maximum(problem.capacity[b], 1)
        dims = np.argsort(-((value * limit) @ share), kind="stable")[:3]
        self.capacity = problem.capacity[b, dims]
        # Each column blends the dimensions into one. Any blend gives a fractional knapsack that bounds the real one.
        blends = np.zeros((len(dims), len(_MIXES) + 1))
        blends[0, :-1], blends[min(1, len(dims) - 1), :-1] = _MIXES, 1 - _MIXES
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
        room, worth, paths = self.capacity[None], np.zeros(1), np.zeros((1, 0), dtype=np.int64)
        next_item = np.zeros(1, dtype=np.int64)
        for depth in range(_DEPTH):
            fits = np.arange(len(self.items)) >= next_item[:, None]
            for d in range(room.shape[1]):
                fits &= self.size[:, d] <= room[:, d, None]
            parent, item = np.nonzero(fits)
            self.work += fits.size + 12 * len(item) + _STEP_OVERHEAD
            if not len(item):
                break
            room, worth = room[parent] - self.size[item], worth[parent] + self.value[item]
            if worth[top := worth.argmax()] > best * (1 + 1e-9):
                self._keep(np.append(paths[parent[top]], item[top]))
            best = max(best, float(worth[top]))
            free = room @ self.blends + 1e-9
            hope = worth + np.interp(self.weights[item] + free[:, self.main], self.weights, self.values)
            hope -= self.values[item]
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

    def _keep(self, path: Ints) -> None:
        held = np.bincount(self.items[path], minlength=len(self.problem.count))
        if self.problem.holders(held)[self.bin]:
            self.bargains.append(Load(self.bin, held, 1))


def _running(amounts: Floats) -> Floats:
    return np.concatenate([[0.0], np.cumsum(amounts)])
