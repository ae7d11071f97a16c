"""The linear programme behind both bounds and plans: buy columns at the least cost until every row is covered."""

from typing import NamedTuple

import highspy
import numpy as np

from webhook.planner.packing.problem import TINY, Floats


class Solution(NamedTuple):
    cost: float
    amounts: Floats  # of each column
    duals: Floats  # of each row


class Cover:
    def __init__(self, demand: Floats, typical_price: float) -> None:
        self._unit = typical_price + TINY  # the solver's tolerances are absolute
        self._highs = highspy.Highs()  # type: ignore[no-untyped-call]
        for option, setting in (("output_flag", False), ("presolve", "off"), ("simplex_iteration_limit", 20_000)):
            self._highs.setOptionValue(option, setting)
        empty = np.zeros(0, dtype=np.int32)
        self._highs.addRows(len(demand), demand, np.full(len(demand), np.inf), 0, empty, empty, np.zeros(0))
        self.work = 0  # in the Filler's units

    def add(self, prices: Floats, columns: Floats) -> None:
        count = len(prices)
        owner, row = np.nonzero(columns)
        starts = np.searchsorted(owner, np.arange(count)).astype(np.int32)
        bounds = np.zeros(count), np.full(count, np.inf)
        self._highs.addCols(
            count, prices / self._unit, *bounds, len(row), starts, row.astype(np.int32), columns[owner, row]
        )

    def solve(self) -> Solution:
        """Callers check what they take from the answer, so one that the solver cut short does no harm."""
        highs = self._highs
        highs.run()
        solution, info = highs.getSolution(), highs.getInfo()
        self.work += (max(info.simplex_iteration_count, 0) + 20) * (
            highs.getNumNz() + highs.getNumRow() ** 2 // 8 + 1000
        )
        duals = np.maximum(solution.row_dual, 0) * self._unit
        return Solution(info.objective_function_value * self._unit, np.array(solution.col_value), duals)
