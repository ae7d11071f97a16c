"""From a greedy packing to a near-optimal one: column generation, rounding, then repacking the worst bins."""

from collections.abc import Callable

import numpy as np

from webhook.planner.packing.bound import NARROW, pattern_bound, pattern_work, resource_bound
from webhook.planner.packing.exact import optimum, parts
from webhook.planner.packing.fill import Filler
from webhook.planner.packing.first_fit import first_fit
from webhook.planner.packing.master import Cover, Solution
from webhook.planner.packing.problem import TINY, Floats, Ints, Load, Problem, copies_that_fit

_GOOD_ENOUGH = 1.003
_EXACT_PARTS, _RESIDUE_PARTS = 4096, 400
_FEW_ROWS = 250
_MOST_ROWS = 600  # with more shapes the programme converges too slowly to help
_MOST_REPACKED = 2000  # bins; repacking reaches too few of a larger packing to matter
_WIDEST = 500_000  # branches times items, in one level of a proof
# Budgets in the Filler's units, of which a core does roughly 400 million a second.
_GREEDY_WORK = 120_000_000
_PRICING_WORK = 50_000_000
_PROOF_WORK = 600_000_000
_ROUNDING_WORK = 120_000_000
_REPACKING_WORK = 30_000_000


class _Columns:
    """The pattern programme for one demand."""

    def __init__(self, problem: Problem, demand: Ints, loads: list[Load]) -> None:
        self.problem, self.demand = problem, demand
        self.loads: list[Load] = []
        self._seen: set[tuple[int, bytes]] = set()
        self.cover = Cover(demand.astype(np.float64), problem.price[-1])
        alone = np.diag(np.minimum(demand, 1))[demand > 0]  # so that there is always a solution
        bins = (problem.limit[:, demand > 0] > 0).argmax(axis=0).tolist()
        self.add([Load(b, held, 1) for b, held in zip(bins, alone, strict=True)] + loads)

    def add(self, loads: list[Load]) -> bool:
        known = len(self.loads)
        for load in loads:
            held = np.minimum(load.held, self.demand)
            if (key := (load.bin, held.tobytes())) not in self._seen and held.any():
                self._seen.add(key)
                self.loads.append(Load(load.bin, held, 1))
        if new := self.loads[known:]:
            prices = self.problem.price[[load.bin for load in new]]
            self.cover.add(prices, np.array([load.held for load in new], dtype=np.float64))
        return bool(new)

    def generate(self, filler: Filler, work: float, target: float) -> Solution:
        """Adds bargains until the cost reaches `target`, none are found or the work is spent."""
        stop, misses = filler.work + self.cover.work + work, 0
        solution = self.cover.solve()
        while misses < 3 and solution.cost > target and filler.work + self.cover.work < stop:
            bins, held = filler.fill(solution.duals, self.demand, 160)
            gain = held @ solution.duals / (self.problem.price[bins] + TINY)
            best = [row for row in np.argsort(-gain, kind="stable")[:40] if gain[row] > 1.0005]
            if self.add([Load(int(bins[row]), held[row], 1) for row in best]):
                solution = self.cover.solve()
            else:
                misses += 1
        return solution

    def useful(self, solution: Solution) -> list[Load]:
        """The columns that come closest to paying for themselves."""
        worth = np.array([load.held for load in self.loads]) @ solution.duals
        ratio = worth / (self.problem.price[[load.bin for load in self.loads]] + TINY) + solution.amounts
        return [self.loads[c] for c in np.argsort(-ratio, kind="stable")[: 4 * np.count_nonzero(self.demand)]]


class Search:
    """Construction finds the bound, and `best` goes on from there."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._filler = Filler(problem)
        self._columns: _Columns | None = None
        self._best: list[Load] | None = None
        self.bound, self._value = resource_bound(problem, problem.count)
        if parts(problem.count) <= _EXACT_PARTS:
            self._start = optimum(problem, problem.count)
            self.bound = problem.cost(self._start)
            return
        self._start = min(first_fit(problem), self._greedy(problem.count, _GREEDY_WORK), key=problem.cost)
        # Many shapes make the programme slow, and give greedy enough choice unless the items are large.
        tolerance = _GOOD_ENOUGH if len(problem.count) <= _FEW_ROWS else 1.02
        if problem.cost(self._start) > self.bound * tolerance and len(problem.count) <= _MOST_ROWS:
            self._columns = _Columns(problem, problem.count, self._start)
            self._prove(self._columns)
        self.bound = min(self.bound, problem.cost(self._start))  # they can cross by a rounding error

    def best(self, progress: Callable[[str], None]) -> list[Load]:
        if self._best is None:
            loads = self._start
            if self._columns and not self._is_good(loads):
                progress("choosing whole nodes")
                loads = min(loads, self._round(self._columns), key=self.problem.cost)
            if not self._is_good(loads) and sum(load.repeat for load in loads) <= _MOST_REPACKED:
                progress("repacking the emptiest nodes")
                loads = self._repack(loads)
            self._best = loads
        return self._best

    def _is_good(self, loads: list[Load]) -> bool:
        return self.problem.cost(loads) <= self.bound * _GOOD_ENOUGH

    def _greedy(self, demand: Ints, work: float) -> list[Load]:
        problem, filler = self.problem, self._filler
        loads: list[Load] = []
        left, stop = demand.copy(), filler.work + work
        revalue_at = np.inf
        while parts(left) > _RESIDUE_PARTS:
            if filler.work > stop + work:
                return loads + first_fit(problem.with_count(left))
            if left.sum() <= revalue_at:
                value, revalue_at = resource_bound(problem, left).value, 0.7 * left.sum()
                filler.work += 150_000
            tries = int(np.clip(32_000 // np.count_nonzero(left), 16, 64))
            # Buying several of a round's bins is a little worse, and much faster.
            for held in filler.best(value, left, tries, 1 if filler.work < stop - work / 2 else tries // 3):
                if repeat := int(copies_that_fit(left, held)):
                    loads.append(problem.cheapest(held, repeat))
                    left -= held * repeat
        return loads + optimum(problem, left)

    def _prove(self, columns: _Columns) -> None:
        """Solves the pattern programme, and raises the bound as far towards its cost as can be proven."""
        problem = self.problem
        solution = columns.generate(self._filler, _PRICING_WORK, self.bound * _GOOD_ENOUGH)
        if pattern_work(problem) > _PROOF_WORK / 2:  # a proof takes several passes to tighten
            return
        work, width, widest = 0, NARROW, _WIDEST // (len(problem.count) + 100)
        trust, progress_at, gap = 0.5, 0, solution.cost / (self.bound + TINY)
        while (spent := work + columns.cover.work) < _PROOF_WORK and solution.cost > self.bound * 1.005:
            if solution.cost < self.bound * (gap - 0.001):
                progress_at, gap = spent, solution.cost / self.bound
            elif spent - progress_at > _PROOF_WORK * (0.1 if gap < 1.012 else 0.5):
                break
            # The duals swing widely. Halfway to the proven values, a search finds better columns or halves the gap.
            proof = pattern_bound(problem, solution.duals * trust + self._value * (1 - trust), width)
            work += proof.work
            if raised := proof.bound > self.bound * 1.0001:
                self.bound, self._value = proof.bound, proof.value
            if columns.add(proof.bargains):
                before, solution = solution.cost, columns.cover.solve()
                if width > NARROW:  # width is wasted while the programme still moves
                    width = min(width * 3 // 2, widest) if solution.cost > before * 0.9997 else width * 2 // 3 + NARROW
            elif not raised:
                if width == widest and trust == 1:
                    break
                # The duals alone value many items at nothing, which leaves less to search.
                width, trust = min(width * 4, widest), 1.0 if width > NARROW else trust
            if raised:
                trust = 0.5

    def _round(self, columns: _Columns) -> list[Load]:
        """Buys what the programme is surest of, and solves it again for the rest."""
        problem, filler = self.problem, self._filler
        loads, left, stop = [], problem.count.copy(), filler.work + _ROUNDING_WORK
        solution = columns.cover.solve()
        while True:
            order = np.argsort(-solution.amounts, kind="stable")
            share = max(1, int(solution.amounts.sum() / 12))
            for rank, c in enumerate(order.tolist()):
                wanted = max(int(solution.amounts[c] + 1e-6), rank < share)
                if not wanted:
                    break
                held = columns.loads[c].held
                if repeat := min(wanted, int(copies_that_fit(left, held))):
                    loads.append(problem.cheapest(held, repeat))
                    left = left - held * repeat
            if parts(left) <= _RESIDUE_PARTS or filler.work > stop:
                return loads + self._greedy(left, _GREEDY_WORK / 2)
            columns = _Columns(problem, left, columns.useful(solution))
            floor = resource_bound(problem, left).bound
            solution = columns.generate(filler, (stop - filler.work) / 15, floor * _GOOD_ENOUGH)
            filler.work += columns.cover.work + 300_000

    def _repack(self, loads: list[Load]) -> list[Load]:
        """Empties a few bins, the wasteful ones most often, and keeps a new packing of their items if it is cheaper."""
        problem, filler = self.problem, self._filler
        random = np.random.default_rng(0)
        stop = filler.work + _REPACKING_WORK
        while filler.work < stop and not self._is_good(loads):
            waste: Floats = np.array([problem.price[load.bin] - load.held @ self._value for load in loads])
            odds = (np.maximum(waste, 0) + TINY) * random.random(len(loads)) ** 2
            chosen = np.argsort(-odds, kind="stable")[: random.integers(2, 5)].tolist()
            old = [loads[c]._replace(repeat=1) for c in chosen]
            new = self._greedy(np.sum([load.held for load in old], axis=0), _REPACKING_WORK / 4)
            filler.work += 300_000 + 200 * len(loads)
            if problem.cost(new) < problem.cost(old):
                rest = [load._replace(repeat=load.repeat - (c in chosen)) for c, load in enumerate(loads)]
                loads = [load for load in rest if load.repeat] + new
        return loads
