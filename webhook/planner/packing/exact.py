"""The optimum of a small demand, by dynamic programming over every part of it."""

import math

import numpy as np

from webhook.planner.packing.problem import Ints, Load, Problem


def parts(demand: Ints) -> int:
    return math.prod((demand[demand > 0] + 1).tolist())


def optimum(problem: Problem, demand: Ints) -> list[Load]:
    live = np.flatnonzero(demand)
    if not len(live):
        return []
    shape = tuple((demand[live] + 1).tolist())
    grid = np.indices(shape).reshape(len(live), -1).T
    dims = np.flatnonzero(problem.size[live].any(axis=0))
    needs = np.vstack([(grid @ problem.size[np.ix_(live, dims)]).T, grid.T])
    offers = np.hstack([problem.capacity[:, dims], problem.limit[:, live]])
    holds = np.ones((len(offers), len(grid)), dtype=np.bool_)
    for need, offer in zip(needs, offers.T, strict=True):
        holds &= need <= offer[:, None]
    holds &= ~((grid > 0) @ problem.clash[np.ix_(live, live)] & (grid > 0)).any(axis=1)
    alone = np.where(holds.any(axis=0), problem.price[holds.argmax(axis=0)], np.inf).reshape(shape)

    # A bin is worth opening only for a part that would cost more with one more of any item.
    full = np.isfinite(alone)
    for axis in range(len(shape)):
        along = np.moveaxis(alone, axis, 0)
        np.moveaxis(full, axis, 0)[:-1] &= along[1:] > along[:-1]
    choices, prices = grid[full.ravel()], alone[full]
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])
    cost, choice = np.zeros(len(grid)), np.zeros(len(grid), dtype=np.int64)
    total = grid.sum(axis=1)
    for level in range(1, int(total[-1]) + 1):
        states = np.flatnonzero(total == level)
        rest = np.zeros((len(states), len(choices)), dtype=np.int64)
        for axis, stride in enumerate(strides):
            rest += np.maximum(grid[states, axis, None] - choices[:, axis], 0) * stride
        options = np.where(rest == states[:, None], np.inf, cost[rest] + prices)
        cost[states], choice[states] = options.min(axis=1), options.argmin(axis=1)

    loads, left = [], demand.copy()
    while left.any():
        held = np.zeros_like(left)
        held[live] = np.minimum(choices[choice[left[live] @ strides]], left[live])
        loads.append(problem.cheapest(held, 1))
        left -= held
    return loads
