"""A model of Karpenter's provisioning: pack first, look at the price last."""

from collections import Counter, defaultdict

import numpy as np

from webhook.planner.packing.problem import Ints, Load, Problem, copies_that_fit


def first_fit(problem: Problem) -> list[Load]:
    """Each item tries the planned nodes, fewest items first, and fits while some bin would still hold the node."""
    by_size = np.lexsort((-problem.capacity.sum(axis=1), -problem.limit.sum(axis=1)))
    largest = problem.with_bins(problem.undominated(by_size.tolist()))  # only these decide whether an item fits
    # Dimensions index the rows, because one item reads few of them across all nodes.
    used = np.zeros((problem.size.shape[1], 0), dtype=np.int64)
    homes: dict[int, Ints] = {}  # by item, the nodes that hold it
    contents: dict[int, list[tuple[int, int]]] = defaultdict(list)  # by node, each item and its copies
    possible = np.zeros((len(largest.price), 0), dtype=np.bool_)
    population = np.zeros(0, dtype=np.int64)
    nodes = 0
    for i in np.flatnonzero(problem.count).tolist():
        count, dims = int(problem.count[i]), problem.touched[i]
        size, capacity, limit = problem.size[i, dims], largest.capacity[:, dims], largest.limit[:, i]
        most = int(limit.max())
        needed = nodes + -(-count // most)
        if needed > len(population):
            extra = 2 * needed - len(population)
            used = np.pad(used, ((0, 0), (0, extra)))
            possible = np.pad(possible, ((0, 0), (0, extra)), constant_values=True)
            population = np.pad(population, (0, extra))
        roomy = (used[dims, :needed].T + size <= capacity.max(axis=0)).all(axis=1)
        for rival in np.flatnonzero(problem.clash[i]).tolist():
            if rival in homes:
                roomy[homes[rival]] = False
        tried = np.flatnonzero(roomy)
        room = copies_that_fit(capacity[:, None] - used[dims][:, tried].T, size)
        room = np.minimum(room, limit[:, None]) * possible[:, tried]

        planned = tried < nodes
        taken = _level(population[tried[planned]], room[:, planned].max(axis=0), count)
        fresh = np.clip(count - taken.sum() - most * np.arange(needed - nodes), 0, most)
        taken = np.concatenate([taken, fresh])
        nodes += int(np.count_nonzero(fresh))
        possible[:, tried] &= room >= taken
        used[np.ix_(dims, tried)] += size[:, None] * taken
        homes[i] = tried[taken > 0]
        for node, copies in zip(homes[i].tolist(), taken[taken > 0].tolist(), strict=True):
            contents[node].append((i, copies))
        population[tried] += taken

    loads = []
    for pairs, repeat in Counter(tuple(contents[node]) for node in range(nodes)).items():
        held = np.zeros(len(problem.count), dtype=np.int64)
        held[[i for i, _ in pairs]] = [copies for _, copies in pairs]
        loads.append(problem.cheapest(held, repeat))
    return loads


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
