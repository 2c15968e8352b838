"""A few readings from across a series' growth, which show what else changed along with its size."""

from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from memslope.model.samples import Details

_MIN_POINTS, _MAX_POINTS = 6, 48
_MIN_LATE_SHARE = 0.08  # Of the whole growth. With less in the last quarter, the growth has ended.

Figure = Callable[[Details], int | None]  # Picks one figure from a reading's details.


class _Point(NamedTuple):
    time: float
    size: int
    details: Details


class BreakdownHistory:
    """Evenly spaced readings of one series, thinned out so that their number is bounded."""

    def __init__(self) -> None:
        self._points: list[_Point] = []
        self._spacing = 0.0

    def add(self, time: float, size: int, details: Details) -> None:
        points = self._points
        if points and time - points[-1].time < self._spacing:
            return
        points.append(_Point(time, size, details))
        if len(points) > _MAX_POINTS:
            del points[1::2]
            self._spacing = (time - points[0].time) / _MAX_POINTS * 2

    def between(self, start: float, end: float) -> "BreakdownHistory":
        part = BreakdownHistory()
        part._points = [point for point in self._points if start <= point.time <= end]
        return part

    def change(self, figure: Figure | None = None) -> float | None:
        """How much a figure, or else the size, rose from the second quarter to the last. The first may be start-up."""
        quarter = len(self._points) // 4
        return self._change(figure, self._points[quarter : 2 * quarter + 1], self._points[-quarter - 1 :])

    def is_still_rising(self) -> bool:
        """Whether the size rose from the third quarter to the last."""
        points, quarter = self._points, len(self._points) // 4
        late = self._change(None, points[-2 * quarter - 1 : -quarter], points[-quarter:])
        return late is not None and late > max(0, _MIN_LATE_SHARE * (points[-1].size - points[0].size))

    def _change(self, figure: Figure | None, early: list[_Point], late: list[_Point]) -> float | None:
        values = ([figure(point.details) if figure else point.size for point in part] for part in (early, late))
        before, after = ([value for value in part if value is not None] for part in values)
        return median(after) - median(before) if len(self._points) >= _MIN_POINTS and before and after else None
