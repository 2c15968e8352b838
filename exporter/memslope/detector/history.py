"""The past of one series in fixed memory: rings of buckets, each ring coarser than the last."""

from array import array
from math import inf
from typing import NamedTuple

from memslope.detector.swing import FLOOR, PEAK, new_swings, note_level

CAPACITY = 18
"""Buckets kept per ring."""

_BUCKETS_PER_SUSTAIN = 12
_FINE_WIDTHS = (1 / 8, 1 / 2)
"""In base buckets. These rings, and that of the raw samples, give a slope long before one sustain has passed."""
BASE = 1 + len(_FINE_WIDTHS)
"""The position of the first long ring."""
_MAX_RINGS = BASE + 8
"""The coarsest then spans 192 sustains."""
_LEAST_FOR_SLOPE = 6
_FIELDS = 4


class Edge(NamedTuple):
    """The lowest, or the highest, sample of each of some buckets, oldest first."""

    times: list[float]
    values: list[float]


class Ring:
    """The latest buckets of one width. Time without samples leaves no bucket, so a gap counts for nothing."""

    __slots__ = ("_closed", "_high", "_high_time", "_index", "_low", "_low_time", "count", "size", "swings", "width")

    def __init__(self, width: float) -> None:
        self.width = width
        self.size = self.count = 0
        """Buckets that it holds, and that it has ever had."""
        self.swings = new_swings()
        self._closed = array("d", [0.0]) * (_FIELDS * CAPACITY)
        self._index = -1
        self._low_time = self._low = self._high_time = self._high = 0.0

    def lows(self, count: int = CAPACITY) -> Edge:
        start = -_FIELDS * min(count, self.size) or len(self._closed)
        return Edge(self._closed[start::_FIELDS].tolist(), self._closed[start + 1 :: _FIELDS].tolist())

    def highs(self, count: int = CAPACITY) -> Edge:
        start = -_FIELDS * min(count, self.size) or len(self._closed)
        return Edge(self._closed[start + 2 :: _FIELDS].tolist(), self._closed[start + 3 :: _FIELDS].tolist())

    def reach(self, count: int, recent: int) -> tuple[float, float, float]:
        """Of the latest `count` buckets: the first low, how far the last `recent` get above it, and in what time."""
        closed, first = self._closed, -_FIELDS * count
        low = closed[first + 1]
        high = closed[-1] if recent == 1 else max(closed[3 - _FIELDS * recent :: _FIELDS])
        return low, high - low, closed[-2] - closed[first]

    def net_rise(self, count: int, recent: int) -> float:
        """From the first `recent` of the latest `count` buckets to the last: of the floor or the peak, the greater."""
        lows, highs = self._closed[1 - _FIELDS * count :: _FIELDS], self._closed[3 - _FIELDS * count :: _FIELDS]
        return max(min(lows[-recent:]) - min(lows[:recent]), max(highs[-recent:]) - max(highs[:recent]))

    def climbs(self, count: int, recent: int) -> bool:
        """Whether the highs at the start, middle and end of the latest `count` buckets are in rising order."""
        highs, middle = self._closed[3 - _FIELDS * count :: _FIELDS], count // 2
        if recent == 1:
            return highs[0] < highs[middle - 1] < highs[-1]
        return max(highs[:recent]) < max(highs[middle - recent : middle]) < max(highs[-recent:])

    def append(self, low_time: float, low: float, high_time: float, high: float, settled: bool) -> None:
        closed = self._closed
        closed[:-_FIELDS] = closed[_FIELDS:]
        closed[-4], closed[-3], closed[-2], closed[-1] = low_time, low, high_time, high
        self.count += 1
        if self.size < CAPACITY:
            self.size += 1
        oldest = -_FIELDS * self.size
        note_level(self.swings, FLOOR, low_time, low, closed[oldest], closed[oldest + 1], settled)
        if self.width:
            note_level(self.swings, PEAK, low_time, high, closed[oldest], closed[oldest + 3], settled)
        else:
            self.swings[PEAK] = self.swings[FLOOR]

    def merge(self, finer: "Ring", settled_from: float) -> bool:
        """Call for each bucket that `finer` gains. Every second call joins its last two, and says so."""
        if finer.count % 2:
            return False
        older, newer = finer._closed[-2 * _FIELDS : -_FIELDS], finer._closed[-_FIELDS:]
        low, high = older if older[1] <= newer[1] else newer, older if older[3] >= newer[3] else newer
        self.append(low[0], low[1], high[2], high[3], older[0] > settled_from)
        return True

    def add(self, time: float, age: float, value: float, settled: bool) -> bool:
        """Take a sample, `age` after the first, and say whether it closed a bucket."""
        index = int(age / self.width)
        if index == self._index:
            if value < self._low:
                self._low_time, self._low = time, value
            elif value > self._high:
                self._high_time, self._high = time, value
            return False
        closes = self._index >= 0
        if closes:
            self.append(self._low_time, self._low, self._high_time, self._high, settled)
        self._index = index
        self._low_time = self._high_time = time
        self._low = self._high = value
        return closes


class History:
    """A ring of raw samples, two fine rings, and long rings that double in width from a twelfth of the sustain."""

    __slots__ = ("_settled_from", "last", "rings", "start", "step")

    def __init__(self, sustain: float) -> None:
        base = sustain / _BUCKETS_PER_SUSTAIN
        self.rings = [Ring(0.0), *(Ring(base * share) for share in _FINE_WIDTHS), Ring(base)]
        self.start = self.last = -inf
        self.step = inf
        self._settled_from = sustain / 2

    def add(self, time: float, value: float) -> list[int]:
        """The positions of the rings that gained a bucket."""
        rings = self.rings
        if not rings[0].size:
            self.start = time
            self._settled_from += time
        self.step, self.last = time - self.last, time
        age, settled = time - self.start, time > self._settled_from
        rings[0].append(time, value, time, value, settled)
        closed = [0]
        for position in range(1, BASE + 1):
            ring = rings[position]
            # A fine ring with one sample to a bucket would only repeat the raw one.
            if (position == BASE or ring.width > self.step or not age) and ring.add(time, age, value, settled):
                closed.append(position)
        while BASE <= closed[-1] < _MAX_RINGS - 1:
            finer = rings[closed[-1]]
            if finer is rings[-1]:
                rings.append(Ring(2 * finer.width))
            if not rings[closed[-1] + 1].merge(finer, self._settled_from):
                break
            closed.append(closed[-1] + 1)
        return closed

    def resting_position(self) -> int | None:
        """The coarsest ring, up to the base one, that has enough buckets for a slope."""
        for position in range(BASE, -1, -1):
            if self.rings[position].size >= _LEAST_FOR_SLOPE:
                return position
        return None

    def whole_run(self) -> Ring:
        """The finest long ring that reaches back to the start, or as far as any does."""
        return next((ring for ring in self.rings[BASE:] if ring.size < CAPACITY), self.rings[-1])
