"""The past of one series in fixed memory: rings of buckets, each ring coarser than the last."""

from array import array
from typing import NamedTuple

CAPACITY = 18
"""Buckets kept per ring."""

_FIELDS = 4
_SWING_MEMORY = 8
"""A swing is remembered for this many times as long as it took, or as the ring spans."""


class Buckets(NamedTuple):
    """Consecutive buckets, oldest first. `times` are the mean times of their samples."""

    times: list[float]
    lows: list[float]
    means: list[float]
    highs: list[float]


class Swing:
    """The largest recent rise that was given back: the size of a series' ordinary ups and downs."""

    __slots__ = ("_bottom", "_bottom_time", "_forget_at", "_top", "size")

    def __init__(self) -> None:
        self.size = 0.0
        self._bottom = self._top = float("inf")
        self._bottom_time = self._forget_at = 0.0

    def add(self, time: float, value: float, ring_span: float) -> None:
        if time > self._forget_at:
            self.size = 0.0
        climb = self._top - self._bottom
        given_back = min(self._top - value, climb) if climb > 0 else 0.0
        if given_back > 0.75 * self.size:
            self.size = max(self.size, given_back)
            self._forget_at = max(self._forget_at, time + _SWING_MEMORY * max(ring_span, time - self._bottom_time))
        if value <= self._bottom or (given_back > 0.75 * climb > 0):
            self._bottom = self._top = value
            self._bottom_time = time
        elif value > self._top:
            self._top = value


class Ring:
    """The latest buckets of one width. Time without samples leaves no bucket, so a gap counts for nothing."""

    __slots__ = ("_closed", "_count", "_high", "_index", "_low", "_times", "_values", "floor", "peak", "width")

    def __init__(self, width: float) -> None:
        self.width = width
        self.floor, self.peak = Swing(), Swing()
        self._closed = array("d")
        self._index = self._count = 0
        self._times = self._values = self._low = self._high = 0.0

    def __len__(self) -> int:
        return len(self._closed) // _FIELDS

    def latest(self, count: int) -> Buckets:
        flat = self._closed[-count * _FIELDS :].tolist()
        return Buckets(flat[0::_FIELDS], flat[1::_FIELDS], flat[2::_FIELDS], flat[3::_FIELDS])

    def append(self, time: float, low: float, mean: float, high: float, *, settled: bool) -> None:
        """Store a finished bucket. Before the series has `settled`, its start-up peaks count as no swing."""
        if len(self._closed) == CAPACITY * _FIELDS:
            del self._closed[:_FIELDS]
        self._closed.extend((time, low, mean, high))
        if settled:
            span = time - self._closed[0]
            self.floor.add(time, low, span)
            self.peak.add(time, high, span)

    def merge(self, finer: "Ring", settled_from: float) -> bool:
        """Call for each bucket that `finer` gains. Every second call joins its last two, and says so."""
        self._count ^= 1
        if self._count:
            return False
        times, lows, means, highs = finer.latest(2)
        self.append(sum(times) / 2, min(lows), sum(means) / 2, max(highs), settled=times[0] > settled_from)
        return True

    def add(self, time: float, age: float, value: float, *, settled: bool) -> bool:
        """Take a sample, `age` after the first, and say whether it closed a bucket."""
        index = int(age / self.width)
        closes = index != self._index and self._count > 0
        if closes:
            count = self._count
            self.append(self._times / count, self._low, self._values / count, self._high, settled=settled)
        if closes or not self._count:
            self._index, self._count = index, 1
            self._times, self._values, self._low, self._high = time, value, value, value
            return closes
        self._count += 1
        self._times += time
        self._values += value
        if value < self._low:
            self._low = value
        elif value > self._high:
            self._high = value
        return False
