"""Fills many single bins at once, each with its own random taste, looking for the most value for the price."""

import numpy as np

from webhook.planner.packing.problem import TINY, Floats, Ints, Problem, copies_that_fit

_STEERING_DIMENSIONS = 6
_STEP_OVERHEAD = 12_000  # what a step's numpy calls cost, counted in array cells


class Filler:
    """`work` counts array cells. It stands in for time, which would make plans differ between runs."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.work = 0
        self._random = np.random.default_rng(0)
        # Every fill reads all of it, so it is laid out by item, in the type that it is multiplied in.
        self._limit = np.ascontiguousarray(problem.limit.T, dtype=np.float64)
        pressure = problem.count @ (problem.size / problem.scale)
        self._steering = np.argsort(-pressure, kind="stable")[:_STEERING_DIMENSIONS]

    def fill(self, value: Floats, demand: Ints, tries: int) -> tuple[Ints, Ints]:
        """Bins, and what each holds."""
        problem, random = self.problem, self._random
        live = np.flatnonzero(demand)
        size, touched, worth = problem.size[live], problem.touched[live], value[live] + TINY
        columns = np.ascontiguousarray(size.T)
        steering = columns[self._steering].astype(np.float32)
        limit = self._limit[live]
        limit = np.minimum(limit, demand[live, None].astype(limit.dtype), out=limit).T
        clash = problem.clash[np.ix_(live, live)] if problem.has_clashes else None
        bins = self._choose_bins(worth, size, limit, tries)
        most_held = limit[bins].astype(np.int64)
        left, room = most_held.copy(), problem.capacity[bins]
        fits = left > 0

        noise = random.choice([0.0, 0.02, 0.1, 0.3], (tries, 1)) * random.random((tries, len(live)))
        # Value for the room taken finds dense items; a bonus for bulk keeps small ones back to fill the gaps.
        bulk = (size / problem.scale)[:, self._steering].max(axis=1) + TINY
        taste = (worth * (1 + noise) * bulk ** random.choice([0.0, 0.0, 0.1, 0.3, 1.0], (tries, 1))).astype(np.float32)
        tilt = random.uniform(0.3, 1, (tries, len(self._steering)))
        share = random.choice([0.35, 0.6, 1.0], tries)
        rows = np.arange(tries)
        score = np.where(random.random((tries, 1)) < 0.5, random.random(taste.shape) * (worth > TINY) + TINY, taste)
        while fits.any():
            item = (score * fits).argmax(axis=1)
            most = np.minimum(copies_that_fit(room, size[item]), left[rows, item]) * fits[rows, item]
            copies = np.ceil(most * share).astype(np.int64)
            room -= size[item] * copies[:, None]
            left[rows, item] -= copies
            fits[rows, item] &= left[rows, item] > 0
            for dims in touched[item].T:
                fits &= columns[dims] <= room[rows, dims][:, None]
            if clash is not None:
                fits &= ~clash[item]
            taken = (tilt / (room[:, self._steering] + 1)).astype(np.float32) @ steering
            score = taste / (taken + np.float32(1e-6))
            self.work += fits.size * (1 + touched.shape[1]) // 4 + room.size + _STEP_OVERHEAD
        held = np.zeros((tries, len(demand)), dtype=np.int64)
        held[:, live] = most_held - left
        self.work += 4 * (held.size + limit.size + _STEP_OVERHEAD)
        return bins, held

    def best(self, value: Floats, demand: Ints, tries: int, count: int) -> Ints:
        """The contents of one round's best bins: up to `count`, all nearly as good as the first."""
        bins, held = self.fill(value, demand, tries)
        gain = held @ (value + TINY) / (self.problem.price[bins] + TINY)
        order = np.argsort(-gain, kind="stable")[:count]
        return np.asarray(held[order[gain[order] >= 0.985 * gain.max()]])

    def _choose_bins(self, worth: Floats, size: Ints, limit: Floats, tries: int) -> Ints:
        """Draws most often the bins whose optimistic value is highest for their price."""
        problem = self.problem
        hope = _totals(limit, worth)
        weight = (size / problem.scale)[:, self._steering]
        capacity = (problem.capacity / problem.scale)[:, self._steering]
        rates = np.maximum(np.linalg.lstsq(weight, worth, rcond=None)[0], 0)
        hope = np.minimum(
            hope, capacity @ rates + _totals(np.minimum(limit, 1), np.maximum(worth - weight @ rates, 0)) / 4
        )
        usable = np.flatnonzero(limit.max(axis=1, initial=0))
        ranked = usable[np.argsort(-hope[usable] / (problem.price[usable] + TINY), kind="stable")]
        return ranked[(self._random.random(tries) ** 3 * len(ranked)).astype(np.int64)]


def _totals(counts: Floats, values: Floats) -> Floats:
    """`counts @ values`, without the BLAS threads that cost more than they save here."""
    return np.asarray(np.einsum("bi,i->b", counts, values))
