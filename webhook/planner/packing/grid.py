"""A bound on the value that fits in any room of two dimensions: a knapsack over sizes rounded down to a grid."""

import numpy as np

from webhook.planner.packing.problem import Floats, Ints

_FEWEST_CELLS, _MOST_CELLS = 280, 440
_SMALL = 6  # cells


class Grid:
    def __init__(self, size: Ints, value: Floats, limit: Ints, capacity: Ints) -> None:
        self._unit = np.array([_unit(size[:, d], value, int(capacity[d])) for d in range(2)])
        rows, columns = (capacity // self._unit + 1).tolist()
        cells = size // self._unit
        small = cells.max(axis=1) < _SMALL  # rounding would make these nearly free, so they are poured in like liquid
        self._table = table = np.full((rows, columns), value[small] @ limit[small])
        self.work = 5 * table.size
        for mix in np.linspace(0, 1, 11) if small.any() else ():
            density = (value[small] / ((size[small] / self._unit) @ [mix, 1 - mix] + 1e-30)).max()
            room = mix * np.arange(1, rows + 1)[:, None] + (1 - mix) * np.arange(1, columns + 1)
            np.minimum(table, density * room, out=table)
        for i in np.flatnonzero(~small):
            left, copies = int(limit[i]), 1
            while copies := min(copies, left):
                x, y = (cells[i] * copies).tolist()
                target = table[x:, y:]
                np.maximum(target, table[: rows - x, : columns - y] + value[i] * copies, out=target)
                self.work += target.size // 2
                left, copies = left - copies, copies * 2

    def most(self, room: Ints) -> Floats:
        return np.asarray(self._table[tuple((room // self._unit).T)])


def _unit(size: Ints, value: Floats, capacity: int) -> int:
    """The size of a cell that loses least to rounding. People ask for round amounts, so some lose far less."""
    units = np.unique(np.linspace(capacity // _MOST_CELLS + 1, capacity // _FEWEST_CELLS + 1, 200).astype(np.int64))
    return int(units[((size % units[:, None]) @ (value / np.maximum(size, 1))).argmin()])
