"""One spell of growth: when it began, and whether it has stopped."""

from bisect import bisect_left
from collections.abc import Iterable

from memslope.trend.history import CAPACITY, Ring
from memslope.trend.window import Growth

_PAUSES_TO_WAIT = 2.5
_SLOWEST_PACE = 0.25
"""Growth at less than this share of its former rate counts as none."""
_LEAK_HOLD = 0.7
"""In sustains: the least that a leak must pause before its verdict clears."""


class Episode:
    """Growth is over when it has paused for clearly longer than it used to: seconds on a ramp, steps on a stair."""

    __slots__ = ("_forget_at", "_grew_at", "_older_pause", "_pause", "_sustain", "_top", "growth", "leaking", "onset")

    def __init__(self, growth: Growth, onset: float, time: float, value: float, sustain: float) -> None:
        self.growth, self.onset, self._grew_at = growth, onset, time
        self.leaking = False
        self._sustain = sustain
        self._top = value
        self._pause = self._older_pause = 0.0
        self.expect_pauses(growth, time)

    @property
    def patience(self) -> float:
        pauses = _PAUSES_TO_WAIT * max(self._pause, self._older_pause)
        return max(pauses, _LEAK_HOLD * self._sustain) if self.leaking else pauses

    def goes_on(self, time: float, value: float, rings: Iterable[Ring]) -> bool:
        """Take a sample. Growth goes on while new highs keep coming or, beneath a spike, the floor keeps rising."""
        patience = self.patience
        least = _SLOWEST_PACE * self.growth.line.slope * patience
        if value > self._top + least:
            self._renew(time, value)
        elif time - self._grew_at > patience:
            if _floor_gain(rings, self._grew_at, time) <= least:
                return False
            self._grew_at, self._top = time, value
        return True

    def expect_pauses(self, growth: Growth, time: float) -> None:
        """Until its own pauses are known, allow those that the window which showed it could hide."""
        self._older_pause = max(self._older_pause, growth.segment)
        self._forget_at = time + growth.span

    def skip(self, seconds: float) -> None:
        """Time without samples is no pause."""
        self._grew_at += seconds

    def _renew(self, time: float, top: float) -> None:
        if time > self._forget_at:
            self._forget_at = time + max(self._sustain, 6 * self.patience)
            self._older_pause, self._pause = self._pause or self._older_pause, 0.0
        self._pause = max(self._pause, time - self._grew_at)
        self._grew_at, self._top = time, top


def _floor_gain(rings: Iterable[Ring], start: float, end: float) -> float:
    """From the first half of a period to the second, in the finest ring that reaches back that far."""
    for ring in rings:
        times, lows, _, _ = ring.latest(CAPACITY)
        if times and times[0] <= start:
            first, middle = bisect_left(times, start), bisect_left(times, (start + end) / 2)
            return min(lows[middle:]) - min(lows[first:middle]) if first < middle < len(lows) else 0.0
    return 0.0


def find_onset(growth: Growth, rings: Iterable[Ring]) -> float:
    """Follow the line back, through ever coarser rings, to where the series left it."""
    line = growth.line
    onset = growth.start + growth.segment
    for ring in rings:
        times, lows, _, highs = ring.latest(CAPACITY)
        for time, low, high in zip(times[::-1], lows[::-1], highs[::-1], strict=True):
            if time >= onset:
                continue
            expected = line.at(time)
            slack = 4 * growth.noise + 0.05 * (line.value - expected)
            if low > expected + slack:
                return min(onset, time + (low - expected) / line.slope)
            if high < expected - slack:
                return onset
            onset = time
    return onset
