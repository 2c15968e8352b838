"""The past of one series in fixed memory: rings of buckets, each ring coarser than the last."""

from array import array
from bisect import bisect_right
from math import inf
from struct import Struct
from typing import NamedTuple

from memslope.detector.thresholds import Thresholds

CAPACITY = 18  # Buckets kept per ring
_BUCKETS_PER_SUSTAIN = 12  # In the base ring
_FINE_WIDTHS = (1 / 8, 1 / 2)  # In base buckets. These rings give a slope long before one sustain has passed.
BASE = 1 + len(_FINE_WIDTHS)  # The position of the base ring, after the raw samples and the fine rings
_SAMPLED_POSITIONS = range(1, BASE + 1)  # Coarser rings take buckets, not samples.
_MAX_RINGS = BASE + 8  # The coarsest then spans 192 sustains.
_MIN_USED_BUCKETS = 6  # A fine ring that ever had fewer got them only from a few samples that came early.
_FIELDS = 4  # A bucket is the time and value of its lowest sample, then the time and value of its highest.
_pack_bucket = Struct(f"{_FIELDS}d").pack

# A drawdown is the largest recent fall of a ring's floors, or of its peaks: the size of ordinary ups and downs.
# Both live in one array, at these offsets, because as objects they would take a series past 16 KiB.
FLOOR, PEAK = 0, 6
# After each drawdown come the two ends of the fall that is being measured, the time at which its cycle began, the
# time at which the drawdown expires, and the number of falls of about its size.
_TOP, _BOTTOM, _BEGAN, _EXPIRES, _REPEATS = range(1, 6)


class Edge(NamedTuple):
    """The lowest, or the highest, sample of each of some buckets, oldest first."""

    times: list[float]
    values: list[float]


class Ring:
    """The latest buckets of `width` seconds. Time without samples leaves no bucket, so a gap counts for nothing."""

    __slots__ = ("_buckets", "_end", "_high", "_high_at", "_low", "_low_at", "count", "drawdowns", "size", "width")

    def __init__(self, width: float) -> None:
        self.width, self.drawdowns = width, array("d", (0.0, -inf, -inf, 0.0, 0.0, 0.0)) * 2
        self.size = self.count = 0  # Buckets that it holds, and that it has ever had
        self._buckets = array("d", [0.0]) * (_FIELDS * CAPACITY)  # The newest is last.
        self._end = 0.0  # The age, in widths, at which the open bucket ends. Its extremes so far follow.
        self._low_at = self._low = self._high_at = self._high = 0.0

    def edge(self, count: int = CAPACITY, *, peaks: bool) -> Edge:
        """The highs of the latest `count` buckets if `peaks`, or else their lows."""
        start = _FIELDS * (CAPACITY - min(count, self.size)) + (2 if peaks else 0)
        return Edge(self._buckets[start::_FIELDS].tolist(), self._buckets[start + 1 :: _FIELDS].tolist())

    def level(self, count: int, *, peaks: bool) -> float:
        """The highest sample of the latest `count` buckets if `peaks`, or else the lowest."""
        start = -_FIELDS * count
        return max(self._buckets[start + 3 :: _FIELDS]) if peaks else min(self._buckets[start + 1 :: _FIELDS])

    def reach(self, count: int, recent: int) -> tuple[float, float, float]:
        """Of the latest `count` buckets: the first low, how far the last `recent` get above it, and in what time."""
        buckets, first = self._buckets, -_FIELDS * count
        low = buckets[first + 1]
        high = buckets[-1] if recent == 1 else max(buckets[3 - _FIELDS * recent :: _FIELDS])
        return low, high - low, buckets[-2] - buckets[first]

    def max_fine_reach(self) -> float:
        """A quick upper bound on `reach` for both windows of a fine ring: its latest 6 buckets, and its latest 12."""
        buckets = self._buckets
        high, former_high = buckets[-1], buckets[-1 - _FIELDS]
        low, former_low = buckets[1 - 6 * _FIELDS], buckets[1 - 12 * _FIELDS]
        # This runs for every sample, and calls of `max` and `min` would take most of its time.
        return (high if high > former_high else former_high) - (low if low < former_low else former_low)

    def net_rise(self, count: int, recent: int) -> float:
        """The gain from the first `recent` of the latest `count` buckets to the last, in the edge that gained more."""
        lows, highs = self._buckets[1 - _FIELDS * count :: _FIELDS], self._buckets[3 - _FIELDS * count :: _FIELDS]
        return max(min(lows[-recent:]) - min(lows[:recent]), max(highs[-recent:]) - max(highs[:recent]))

    def climbs(self, count: int, recent: int) -> bool:
        """Whether the highs at the start, middle and end of the latest `count` buckets are in rising order."""
        highs, middle = self._buckets[3 - _FIELDS * count :: _FIELDS], count // 2
        return max(highs[:recent]) < max(highs[middle - recent : middle]) < max(highs[-recent:])

    def append(self, low_at: float, low: float, high_at: float, high: float, settled: bool, th: Thresholds) -> None:
        """Add a closed bucket, in place of the oldest."""
        del self._buckets[:_FIELDS]
        self._buckets.frombytes(_pack_bucket(low_at, low, high_at, high))  # Faster than assigning four items
        self.count += 1
        if self.size < CAPACITY:
            self.size += 1
        self._update_drawdown(FLOOR, low_at, low, settled, th)
        if self.width:
            self._update_drawdown(PEAK, low_at, high, settled, th)
        else:
            self.drawdowns[PEAK] = self.drawdowns[FLOOR]

    def merge(self, finer: "Ring", settled_from: float, th: Thresholds) -> None:
        """Add the last two buckets of the next finer ring as one."""
        older, newer = finer._buckets[-2 * _FIELDS : -_FIELDS], finer._buckets[-_FIELDS:]
        low, high = older if older[1] <= newer[1] else newer, older if older[3] >= newer[3] else newer
        self.append(low[0], low[1], high[2], high[3], older[0] > settled_from, th)

    def add(self, time: float, age: float, value: float, settled: bool, th: Thresholds) -> bool:
        """Take a sample, `age` seconds after the first, and say whether it closed a bucket."""
        if age / self.width < self._end:
            if value < self._low:
                self._low_at, self._low = time, value
            elif value > self._high:
                self._high_at, self._high = time, value
            return False
        closes = self._end > 0.0
        if closes:
            self.append(self._low_at, self._low, self._high_at, self._high, settled, th)
        self._end = age / self.width // 1 + 1
        self._low_at = self._high_at = time
        self._low = self._high = value
        return closes

    def drop_outdated(self, age: float, max_seconds: float) -> bool:
        """Empty a ring that was once in use if it has taken no sample for longer than that. Says whether it did."""
        if self.count < _MIN_USED_BUCKETS or age - self._end * self.width <= max_seconds:
            return False
        self.size, self._end = 0, 0.0
        return True

    def floor_fall_recurs(self) -> bool:
        """Whether the floors have fallen by about their drawdown more than once."""
        return self.drawdowns[FLOOR + _REPEATS] > 1

    def _update_drawdown(self, at: int, time: float, value: float, settled: bool, th: Thresholds) -> None:
        """Take the next level of the FLOOR or the PEAK. Falls count only once the series has `settled`."""
        state = self.drawdowns
        top, bottom = state[at + _TOP], state[at + _BOTTOM]
        if state[at] and time > state[at + _EXPIRES]:
            state[at] = state[at + _REPEATS] = 0.0
        if value < bottom:
            state[at + _BOTTOM] = value
            size, fall, similar = state[at], top - value, th.similar_fall_share
            if not settled:
                state[at + _TOP] = value
            elif fall > similar * size:
                # A fall counts once, when it first gets large. A much larger one starts the count anew.
                if similar * fall > size:
                    state[at + _REPEATS] = 1
                elif top - bottom <= similar * size:
                    state[at + _REPEATS] += 1
                state[at] = max(size, fall)
                oldest = -_FIELDS * self.size
                span, first = time - self._buckets[oldest], self._buckets[oldest + (3 if at == PEAK else 1)]
                # Noise on a long ramp keeps ending small cycles, so the ramp's length is told from its pace.
                ramp = span * fall / (top - first) if top - first > th.ramp_drawdowns * size > 0 else 0.0
                cycle = max(time - state[at + _BEGAN], min(ramp, th.max_ramp_spans * span))
                memory = max(th.drawdown_memory_spans * span, th.drawdown_memory_cycles * cycle)
                state[at + _EXPIRES] = max(state[at + _EXPIRES], time + memory)
        elif value != bottom and 2 * value >= top + bottom:
            # Half of the fall is made up, so the next one is measured from here.
            if top == -inf or top - bottom >= th.similar_fall_share * state[at] > 0:
                state[at + _BEGAN] = time
            state[at + _TOP] = state[at + _BOTTOM] = value


class History:
    """A ring of raw samples, two fine rings, and long rings that double in width from a twelfth of the sustain."""

    __slots__ = ("_settled_from", "interval", "last", "rings", "start", "sustain", "thresholds")

    def __init__(self, sustain: float, thresholds: Thresholds) -> None:
        self.sustain, self.thresholds = sustain, thresholds
        base = sustain / _BUCKETS_PER_SUSTAIN
        self.rings = [Ring(0.0), *(Ring(base * share) for share in _FINE_WIDTHS), Ring(base)]
        self.start = self.last = self._settled_from = -inf  # Times of the first and last sample, and of start-up's end
        self.interval = inf  # Seconds between the last two samples

    def add(self, time: float, value: float) -> list[int]:
        """Take a sample, and return the positions of the rings that gained a bucket or were emptied."""
        rings, th = self.rings, self.thresholds
        if not rings[0].size:
            self.start, self._settled_from = time, time + th.settling_sustains * self.sustain
        former_interval, self.interval, self.last = self.interval, time - self.last, time
        age, settled = time - self.start, time > self._settled_from
        rings[0].append(time, value, time, value, settled, th)
        closed = [0]
        for position in _SAMPLED_POSITIONS:
            ring = rings[position]
            # A fine ring with one sample to a bucket would only repeat the raw one.
            if ring.width > self.interval or position == BASE or not age:
                if ring.add(time, age, value, settled, th):
                    closed.append(position)
            # Samples that stay sparse, as in a thinned recording, must not leave it a window that spans all of them.
            elif ring.size and former_interval >= ring.width and ring.drop_outdated(age, self.sustain):
                closed.append(position)
        while BASE <= (position := closed[-1]) < _MAX_RINGS - 1:
            if position == len(rings) - 1:
                rings.append(Ring(2 * rings[position].width))
            if rings[position].count % 2:
                break
            rings[position + 1].merge(rings[position], self._settled_from, th)
            closed.append(position + 1)
        return closed

    def highs_since(self, start: float) -> list[tuple[float, float, float]]:
        """The time, value and bucket width of the highs after `start`, each from the finest ring that has it."""
        found: list[tuple[float, float, float]] = []
        for ring in self.rings:
            end = found[0][0] if found else inf
            highs = zip(*ring.edge(peaks=True), strict=True)
            found[:0] = [(time, value, ring.width) for time, value in highs if start < time < end]
        return found

    def whole_run(self) -> Ring:
        """The finest long ring that reaches back to the start, or as far as any does."""
        return next((ring for ring in self.rings[BASE:] if ring.size < CAPACITY), self.rings[-1])

    def floor_at(self, time: float) -> float:
        """The lows at a time, interpolated in the finest ring that reaches back to it."""
        edges = [ring.edge(peaks=False) for ring in self.rings if ring.size and not self._skips(ring, time)]
        oldest = min(edges, key=lambda edge: edge.times[0])
        times, lows = next((edge for edge in edges if edge.times[0] <= time), oldest)
        after = bisect_right(times, time)
        if after in (0, len(times)):
            return lows[max(0, after - 1)]
        share = (time - times[after - 1]) / (times[after] - times[after - 1])
        return lows[after - 1] + share * (lows[after] - lows[after - 1])

    def _skips(self, ring: Ring, time: float) -> bool:
        """Whether a fine ring has no bucket near a time. It takes no sparse samples, such as those of a replay."""
        base, times = self.rings[BASE].width, ring.edge(peaks=False).times
        after = bisect_right(times, time)
        return 0 < ring.width < base and 0 < after < len(times) and times[after] - times[after - 1] > 2 * base

    def peak_before(self, time: float) -> float:
        """The highest of the buckets' highs that came before a time."""
        highs = (high for ring in self.rings for at, high in zip(*ring.edge(peaks=True), strict=True) if at < time)
        return max(highs, default=0.0)
