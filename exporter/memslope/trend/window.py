"""Whether one stretch of history shows real growth, and of what shape."""

from itertools import pairwise
from math import sqrt
from typing import NamedTuple

from memslope.trend.history import Buckets, Ring
from memslope.trend.line import Line, fit, median

SEGMENTS = 6
"""A window is cut into this many segments. One step lifts one of them, so a few steps never make a leak."""

MIN_RISE_BYTES = 3 * 2**20
MIN_RISE_SHARE = 0.005
"""Of the series' level, in one sustain. It grows with the root of the window, as harmless creep does."""

_SWINGS_TO_BEAT = 2.0
_NOISES_TO_BEAT = 12.0
_WEAKEST_GAIN = 0.25
_SLOWEST_FINISH = 0.6


class Growth(NamedTuple):
    line: Line
    start: float
    segment: float
    """Seconds per segment."""
    noise: float
    peak: float
    """How far the recurring peaks stand above the line."""
    grew_at: float
    """The series certainly grew at or after this time."""
    steady: bool
    """Every segment gained, and the last ones nearly as much as the first."""
    fading: bool
    """Each segment gained clearly less than the one before."""

    @property
    def span(self) -> float:
        return self.line.time - self.start


def find_growth(ring: Ring, count: int, sustain: float) -> Growth | None:
    """Judge the latest `count` buckets by their floors, then by their peaks."""
    buckets = ring.latest(count)
    times, lows, _, highs = buckets
    material = max(MIN_RISE_BYTES, MIN_RISE_SHARE * lows[0] * sqrt(max(1.0, (times[-1] - times[0]) / sustain)))
    size = count // SEGMENTS
    if max(highs[-size:]) - min(lows[:size]) < material:
        return None
    starts = range(0, count, size)
    floor_gains = _gains([min(lows[i : i + size]) for i in starts])
    peak_gains = _gains([max(highs[i : i + size]) for i in starts])
    floor_gain, peak_gain = median(floor_gains), median(peak_gains)

    found = None
    # A floor that rises under level peaks is an allocator keeping what it will need again.
    if peak_gain > 0.5 * floor_gain:
        needed = max(material, _SWINGS_TO_BEAT * ring.floor.size)
        found = _describe(buckets, lows, floor_gains, needed, grew_at=times[-2 * size] - ring.width)
    if not (found and found.steady) and floor_gain > -0.25 * peak_gain:
        needed = max(material, _SWINGS_TO_BEAT * ring.peak.size)
        by_peaks = _describe(buckets, highs, peak_gains, needed, grew_at=times[-size - 1])
        if by_peaks and (by_peaks.steady or not found):
            return by_peaks
    return found


def _gains(levels: list[float]) -> list[float]:
    return [later - earlier for earlier, later in pairwise(levels)]


def _describe(
    buckets: Buckets, values: list[float], gains: list[float], needed: float, grew_at: float
) -> Growth | None:
    typical = median(gains)
    rise, weakest = typical * SEGMENTS, _WEAKEST_GAIN * typical
    if rise < needed or gains[-1] < weakest or sum(gain < weakest for gain in gains) > 1:
        return None
    times = buckets.times
    line = fit(times, values)
    noise = median([abs(value - line.at(time)) for time, value in zip(times, values, strict=True)])
    if line.slope <= 0 or rise < _NOISES_TO_BEAT * noise:
        return None
    overshoots = sorted(high - line.at(time) for time, high in zip(times, buckets.highs, strict=True))
    span = times[-1] - times[0]
    early, late = gains[0] + gains[1], gains[-2] + gains[-1]
    return Growth(
        line=line,
        start=times[0],
        segment=span / (SEGMENTS - 1),
        noise=noise,
        peak=max(0.0, overshoots[-2]),
        grew_at=grew_at,
        steady=min(gains) >= weakest and late >= _SLOWEST_FINISH * early,
        fading=all(0 < later < 0.85 * earlier for earlier, later in pairwise(gains)),
    )
