"""A few readings from across a series' growth, which tell what else has changed with it."""

from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from memslope.model.samples import Details

_MOST_POINTS = 48
_LEAST_POINTS = 6
_LEAST_LATE_SHARE = 0.08

Figure = Callable[[Details], int | None]


class _Point(NamedTuple):
    time: float
    size: int
    details: Details


class BreakdownHistory:
    __slots__ = ("_points", "_spacing")

    def __init__(self) -> None:
        self._points: list[_Point] = []
        self._spacing = 0.0

    def add(self, time: float, size: int, details: Details) -> None:
        points = self._points
        if points and time - points[-1].time < self._spacing:
            return
        points.append(_Point(time, size, details))
        if len(points) > _MOST_POINTS:
            del points[1::2]
            self._spacing = (time - points[0].time) / _MOST_POINTS * 2

    def between(self, start: float, end: float) -> "BreakdownHistory":
        part = BreakdownHistory()
        part._points = [point for point in self._points if start <= point.time <= end]
        return part

    def change(self, name: Figure | None = None) -> float | None:
        """Of a detail or of the SIZE, from the second quarter to the last. The first may be the start-up."""
        quarter = len(self._points) // 4
        return self._change(name, self._points[quarter : 2 * quarter + 1], self._points[-quarter - 1 :])

    def share(self, name: Figure) -> float | None:
        """How much of the growth that detail accounts for."""
        part, whole = self.change(name), self.change()
        return part / whole if part is not None and whole and whole > 0 else None

    def still_rises(self) -> bool:
        quarter = len(self._points) // 4
        late = (
            self._change(None, self._points[-2 * quarter - 1 : -quarter], self._points[-quarter:]) if quarter else None
        )
        return late is not None and late > max(0, _LEAST_LATE_SHARE * (self._points[-1].size - self._points[0].size))

    def _change(self, name: Figure | None, early: list[_Point], late: list[_Point]) -> float | None:
        before, after = ([name(p.details) if name else p.size for p in part] for part in (early, late))
        known = [[float(value) for value in values if value is not None] for values in (before, after)]
        return median(known[1]) - median(known[0]) if len(self._points) >= _LEAST_POINTS and all(known) else None
