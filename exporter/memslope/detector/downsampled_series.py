"""A whole series in a fixed number of cells, for charts."""

from array import array
from typing import NamedTuple

_MAX_CELLS = 512


class Cell(NamedTuple):
    """The lowest, highest and last value of some consecutive samples, and the time of the last."""

    time: float
    low: float
    high: float
    last: float


class DownsampledSeries:
    """Cells of equally many samples each. When there are too many, neighbours are merged in pairs."""

    def __init__(self) -> None:
        self._cells = array("d")  # Four numbers to a cell, in the order of Cell's fields
        self._count, self._size = 0, 1  # Samples in all, and to a cell

    def __bool__(self) -> bool:
        return bool(self._count)

    def add(self, time: float, value: float) -> None:
        cells = self._cells
        if self._count % self._size:
            cells[-4], cells[-1] = time, value
            if value < cells[-3]:
                cells[-3] = value
            elif value > cells[-2]:
                cells[-2] = value
        else:
            if self._count == _MAX_CELLS * self._size:
                self._halve()
            self._cells.extend((time, value, value, value))
        self._count += 1

    def cells(self) -> list[Cell]:
        return [Cell(*self._cells[start : start + 4]) for start in range(0, len(self._cells), 4)]

    def _halve(self) -> None:
        cells, self._cells = self.cells(), array("d")
        for first, second in zip(cells[::2], cells[1::2], strict=True):
            self._cells.extend((second.time, min(first.low, second.low), max(first.high, second.high), second.last))
        self._size *= 2
