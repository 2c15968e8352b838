"""The tests of one window of history: whether it shows growth, and whether that is steady enough for a leak."""

from itertools import pairwise
from math import sqrt
from operator import sub
from typing import NamedTuple

from memslope.detector.assessment import BlockedBy
from memslope.detector.history import FLOOR, PEAK, History, Ring
from memslope.detector.linear_fit import LinearFit, theil_sen
from memslope.detector.thresholds import Thresholds

SEGMENTS = 6  # The parts of a window. One step lifts only one of them, so a few steps never make a leak.
# Most windows fail these two tests, and looking up a member of an enum is slow before Python 3.12.
_TOO_SMALL, _WITHIN_DRAWDOWN = BlockedBy.TOO_SMALL, BlockedBy.WITHIN_DRAWDOWN


class WindowGrowth(NamedTuple):
    """The growth that the latest `buckets` of a ring show, in their peaks or in their floors."""

    ring: Ring
    buckets: int
    by_peaks: bool
    line: LinearFit
    span: float  # Seconds that the window covers
    segment: float  # Seconds that one segment covers
    grew_at: float  # The series certainly grew at or after this time.
    unsteady: BlockedBy | None  # Why it cannot be a leak, or None if it can
    rate_ratio: float  # The largest ratio of a segment's rate to the one before; 1 if a drawdown could explain it
    bend: float  # The share by which the rate at the end is above that in the middle

    def level(self) -> float:
        """The present level of the window's last segment."""
        return self.ring.level(self.buckets // SEGMENTS, peaks=self.by_peaks)


def find_growth(history: History, ring: Ring, count: int, min_slope: float, leaking: bool) -> WindowGrowth | BlockedBy:
    """The growth in a ring's latest `count` buckets, or the test that they fail.

    Cheap forms of the tests come first, and turn most windows away before any list is made.
    """
    th, size = history.thresholds, count // SEGMENTS
    level, reach, span = ring.reach(count, size)
    if reach < th.screen_bytes_share * th.min_rise_bytes or reach < min_slope * span:
        return _TOO_SMALL
    sustains, drawdown = span / history.sustain, min(ring.drawdowns[FLOOR], ring.drawdowns[PEAK])
    brief, shallow = sustains < th.brief_sustains, reach < th.screen_drawdowns * drawdown
    if shallow and sustains < th.long_sustains and (brief or ring.floor_fall_recurs()):
        return _WITHIN_DRAWDOWN
    if brief and not ring.climbs(count, size):
        return BlockedBy.NOT_SPREAD_OUT
    # Harmless creep grows with the square root of time, so the minimum does too.
    creep = th.min_rise_share * level * sqrt(max(1.0, sustains))
    clean = sustains > th.brief_sustains and reach > th.clean_drawdowns * drawdown
    min_rise = max(th.min_rise_bytes, creep * th.clean_rise_share if clean else creep)
    min_rise, min_leak = (min_rise * th.leaking_rise_share, 0.0) if leaking else (min_rise, creep * th.leak_rise_share)
    if reach < th.screen_reach_share * min_rise or ring.net_rise(count, size) < min_rise / th.screen_net_divisor:
        return _TOO_SMALL
    floors = _EdgeTest(ring, count, sustains, th, by_peaks=False)
    return _test_edges(floors, _EdgeTest(ring, count, sustains, th, by_peaks=True), min_rise, min_leak)


def _test_edges(floors: "_EdgeTest", peaks: "_EdgeTest", min_rise: float, min_leak: float) -> WindowGrowth | BlockedBy:
    """The floors decide, unless the peaks show growth, or steady growth, where the floors do not."""
    by_floors = floors.run(peaks, min_rise, min_leak)
    if floors.edge == peaks.edge or (isinstance(by_floors, WindowGrowth) and not by_floors.unsteady):
        return by_floors
    by_peaks = peaks.run(floors, min_rise, min_leak)
    if isinstance(by_peaks, WindowGrowth):
        return by_floors if by_peaks.unsteady and isinstance(by_floors, WindowGrowth) else by_peaks
    return by_floors if isinstance(by_floors, WindowGrowth) or floors.rise >= peaks.rise else by_peaks


class _EdgeTest:
    """The tests of one edge of a window: the floors of its segments, or their peaks."""

    def __init__(self, ring: Ring, count: int, sustains: float, th: Thresholds, *, by_peaks: bool) -> None:
        self.ring, self.count, self.size, self.by_peaks = ring, count, count // SEGMENTS, by_peaks
        self.sustains, self.th, self.edge = sustains, th, ring.edge(count, peaks=by_peaks)
        self.levels = values = self.edge.values
        if self.size > 1:
            self.levels = list(map(max if by_peaks else min, *[values[i :: self.size] for i in range(self.size)]))
        self.gains: list[float] = list(map(sub, self.levels[1:], self.levels))
        self.lowest_gain, self.second_lowest_gain, self.median_gain, _, _ = sorted(self.gains)
        self.rise, self.min_gain = self.median_gain * SEGMENTS, th.min_gain_share * self.median_gain
        self.is_large = self.rise > th.large_rise_share * values[0]
        self.drawdown = ring.drawdowns[PEAK if by_peaks else FLOOR]
        self.slack = th.slack_drawdowns * self.drawdown if self.sustains > th.very_long_sustains else 0.0

    def run(self, other: "_EdgeTest", min_rise: float, min_leak: float) -> WindowGrowth | BlockedBy:
        """The growth in this edge, or the first test that it fails. The minimums are bytes, to grow and to leak."""
        if not self._is_spread_out(min_rise):
            return BlockedBy.NOT_SPREAD_OUT
        if self.rise < min_rise:
            return _TOO_SMALL
        if not self._agrees_with(other):
            return BlockedBy.EDGES_DISAGREE
        beats_drawdown = self._beats_drawdown()
        line = self._fit_through_cycles(other) or (self._fit_above_noise() if beats_drawdown else None)
        if after_fall := line is None:
            line = self._fit_after_single_fall()
        if line is None or line.slope <= 0:
            return BlockedBy.WITHIN_NOISE if beats_drawdown else _WITHIN_DRAWDOWN
        return self._describe(line, after_fall, min_leak)

    def _is_spread_out(self, min_rise: float) -> bool:
        """The last segment gained, and all but one of the others. A few steps fail this."""
        min_last_gain = max(self.min_gain, min_rise / SEGMENTS * self.th.min_last_gain_share)
        return self.gains[-1] + self.slack >= min_last_gain and self.second_lowest_gain + self.slack >= self.min_gain

    def _agrees_with(self, other: "_EdgeTest") -> bool:
        """Rising peaks need floors that hold. Rising floors need rising peaks: else an allocator is keeping a cache."""
        th, gain, other_gain = self.th, self.median_gain, other.median_gain
        if self.by_peaks:
            return other_gain > -th.max_median_floor_loss * gain and other.lowest_gain > -th.max_floor_loss * gain
        return other_gain > th.min_peak_gain_share * gain

    def _beats_drawdown(self) -> bool:
        """The rise is several times the largest recent fall. A sawtooth or a wave fails this."""
        th, large_and_long = self.th, self.is_large and self.sustains > self.th.long_sustains
        return self.rise >= self.drawdown * (th.min_drawdowns_if_large if large_and_long else th.min_drawdowns)

    def _fit_above_noise(self) -> LinearFit | None:
        """The line through the edge, if the rise is many times the scatter about it."""
        line = theil_sen(*self.edge, self.th)
        min_noises = self.th.min_noises_if_large if self.is_large else self.th.min_noises
        return line if self.rise >= line.noise * min_noises else None

    def _fit_through_cycles(self, other: "_EdgeTest") -> LinearFit | None:
        """The line through the six turning points, if each segment holds a whole cycle and they are in line."""
        th, cycle = self.th, self.th.whole_cycle_drawdowns * self.drawdown
        if self.sustains < th.long_sustains or cycle <= self.rise / th.cycle_straightness:
            return None
        if cycle >= min(map(abs, map(sub, self.levels, other.levels))):
            return None
        times = [self.edge.times[self.edge.values.index(level, self.size * i)] for i, level in enumerate(self.levels)]
        line = theil_sen(times, self.levels, th)
        residual = max(abs(level - line.at(time)) for time, level in zip(times, self.levels, strict=True))
        return line if self.rise > th.cycle_straightness * residual else None

    def _fit_after_single_fall(self) -> LinearFit | None:
        """The line through a clean rise after one fall. It may be a second ramp, but may also reach the limit."""
        clean_floors = not self.by_peaks and self.lowest_gain > self.min_gain
        if not clean_floors or self.sustains <= self.th.brief_sustains or self.ring.floor_fall_recurs():
            return None
        line = theil_sen(*self.edge, self.th)
        return line if self.rise > self.th.min_noises_after_fall * line.noise else None

    def _describe(self, line: LinearFit, after_fall: bool, min_leak: float) -> WindowGrowth:
        """Measure the growth, and test whether it is steady: large enough, in every segment, and not slowing."""
        times, size = self.edge.times, self.size
        # Samples need not fall evenly into segments, so a slowing is judged by rates.
        starts = times[size - 1 :: size] if self.by_peaks else times[::size]
        rates = [gain / (end - start) for gain, (start, end) in zip(self.gains, pairwise(starts), strict=True)]
        early, late = (rates[0] + rates[1]) / 2, (rates[-2] + rates[-1]) / 2
        span = times[-1] - times[0]
        segment, unsteady = span / (self.count - 1) * size, None
        if after_fall:
            unsteady = BlockedBy.AFTER_FALL
        elif self.rise < min_leak:
            unsteady = BlockedBy.TOO_SMALL_FOR_LEAK
        elif self.lowest_gain + self.slack < self.min_gain:
            unsteady = BlockedBy.UNEVEN
        elif late + self.slack / segment < self.th.min_finish_share * early:
            unsteady = BlockedBy.SLOW_FINISH
        return WindowGrowth(
            ring=self.ring,
            buckets=self.count,
            by_peaks=self.by_peaks,
            line=line,
            span=span,
            segment=segment,
            grew_at=times[-size - 1] if self.by_peaks else times[-2 * size],
            unsteady=unsteady,
            rate_ratio=max([b / a for a, b in pairwise(rates)]) if self.lowest_gain > self.drawdown else 1.0,
            bend=(late - early) / (self.th.bend_scale * line.slope),
        )
