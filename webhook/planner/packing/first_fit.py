"""A model of Karpenter's provisioning: pack first, look at the price last."""

import numpy as np

from webhook.planner.packing.problem import Ints, Load, Problem, copies_that_fit


def first_fit(problem: Problem) -> list[Load]:
    """Each item tries the planned nodes, fewest items first, and fits while some bin would still hold the node."""
    by_size = np.lexsort((-problem.capacity.sum(axis=1), -problem.limit.sum(axis=1)))
    largest = problem.with_bins(problem.undominated(by_size.tolist()))  # only these decide whether an item fits
    # Dimensions and items index the rows, because one item reads few of them across all nodes.
    used = np.zeros((problem.size.shape[1], 0), dtype=np.int64)
    held = np.zeros((len(problem.count), 0), dtype=np.int32)
    possible = np.zeros((len(largest.price), 0), dtype=np.bool_)
    population = np.zeros(0, dtype=np.int64)
    nodes = 0
    for i in np.flatnonzero(problem.count):
        count, dims = int(problem.count[i]), problem.touched[i]
        size, capacity, limit = problem.size[i, dims], largest.capacity[:, dims], largest.limit[:, i]
        most = int(limit.max())
        needed = nodes + -(-count // most)
        if needed > len(population):
            extra = 2 * needed - len(population)
            used, held = np.pad(used, ((0, 0), (0, extra))), np.pad(held, ((0, 0), (0, extra)))
            possible = np.pad(possible, ((0, 0), (0, extra)), constant_values=True)
            population = np.pad(population, (0, extra))
        roomy = (used[dims, :needed].T + size <= capacity.max(axis=0)).all(axis=1)
        tried = np.flatnonzero(roomy & ~held[problem.clash[i], :needed].any(axis=0))
        room = copies_that_fit(capacity[:, None] - used[dims][:, tried].T, size)
        room = np.minimum(room, limit[:, None]) * possible[:, tried]

        planned = tried < nodes
        taken = _level(population[tried[planned]], room[:, planned].max(axis=0), count)
        fresh = np.clip(count - taken.sum() - most * np.arange(needed - nodes), 0, most)
        taken = np.concatenate([taken, fresh])
        nodes += int(np.count_nonzero(fresh))
        possible[:, tried] &= room >= taken
        used[np.ix_(dims, tried)] += size[:, None] * taken
        held[i, tried] = taken
        population[tried] += taken

    alike: dict[bytes, list[int]] = {}
    for node, contents in enumerate(np.ascontiguousarray(held[:, :nodes].T)):
        alike.setdefault(contents.tobytes(), []).append(node)
    return [problem.cheapest(held[:, group[0]].astype(np.int64), len(group)) for group in alike.values()]


def _level(population: Ints, room: Ints, count: int) -> Ints:
    """How many copies each node gets when they go one by one to the emptiest node with room."""
    if room.sum() <= count:
        return room
    low, high = 0, int((population + room).max())
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if np.clip(middle - population, 0, room).sum() <= count else (low, middle)
    taken = np.clip(low - population, 0, room)
    taken[np.flatnonzero(np.clip(high - population, 0, room) > taken)[: count - taken.sum()]] += 1
    return taken
