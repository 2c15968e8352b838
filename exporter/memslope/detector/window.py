"""Whether one stretch of history shows real growth, and of what shape."""

from itertools import pairwise
from math import sqrt
from typing import NamedTuple

from memslope.detector.history import Edge, Ring
from memslope.detector.linear_fit import LinearFit, fit
from memslope.detector.swing import FLOOR, PEAK, recurs

SEGMENTS = 6
"""A window is cut into this many segments. One step lifts one of them, so a few steps never make a leak."""

MIN_RISE_BYTES = 3 * 2**20
MIN_RISE_SHARE = 0.005
"""Of the series' level, in one sustain. It grows with the root of the window, as harmless creep does."""

_CLEAN, _CLEAN_GROWTH, _CLEAN_LEAK = 20.0, 0.15, 0.5
"""A series that never falls by a twentieth of its rise needs only these parts of that, to grow and to leak."""

# Wandering often makes a small or brief rise that stands out from its ups and downs, and seldom a large, long one.
_LARGE_SHARE, _LONG_SUSTAINS = 0.08, 3.5
_SWINGS_TO_BEAT, _SWINGS_IF_LARGE_AND_LONG = 5.0, 2.0
_NOISES_TO_BEAT, _NOISES_IF_LARGE = 24.0, 12.0
_FORGIVING_SUSTAINS = 30
"""Over a window this long, half a swing may hide a segment's gain."""
_BRIEF_SUSTAINS = 0.7
_WHOLE_CYCLE = 0.7
_STRAIGHTNESS = 30.0
_WEAKEST_GAIN = 0.25
_SLOWEST_FINISH = 0.8


class Window(NamedTuple):
    ring: Ring
    buckets: int
    by_peaks: bool

    def level(self) -> float:
        """That of the latest segment."""
        size = self.buckets // SEGMENTS
        return max(self.ring.highs(size).values) if self.by_peaks else min(self.ring.lows(size).values)


class Growth(NamedTuple):
    window: Window
    line: LinearFit
    span: float
    segment: float
    grew_at: float
    """The series certainly grew at or after this time."""
    steady: bool
    """Every segment gained, and the last ones nearly as much as the first."""
    fade: float
    """No segment's rate was above this share of the one before. 1 if swings could explain that."""
    bend: float
    """By what share the rate at the end is above that in the middle."""


def find_growth(ring: Ring, count: int, sustain: float, least_slope: float, leaking: bool) -> Growth | None:
    """Judge the latest `count` buckets by their floors, then by their peaks."""
    size = count // SEGMENTS
    level, reach, span = ring.reach(count, size)
    sustains = span / sustain
    # Most windows are turned away here, before any list is made.
    if reach < MIN_RISE_BYTES / 4 or reach < least_slope * span:
        return None
    swing = min(ring.swings[FLOOR], ring.swings[PEAK])
    if sustains < _LONG_SUSTAINS and reach < 2 * swing and (sustains < _BRIEF_SUSTAINS or recurs(ring.swings, FLOOR)):
        return None
    if sustains < _BRIEF_SUSTAINS and not ring.climbs(count, size):
        return None
    clean = sustains > _BRIEF_SUSTAINS and reach > _CLEAN * swing
    rise_by_share = MIN_RISE_SHARE * level * sqrt(max(1.0, sustains))
    material = max(MIN_RISE_BYTES, rise_by_share * (_CLEAN_GROWTH if clean else 1))
    # It takes less to go on seeing a leak than to call one.
    material /= 2 if leaking else 1
    if reach < material / 2 or ring.net_rise(count, size) < material / 3:
        return None

    lows, highs = ring.lows(count), ring.highs(count)
    floors, peaks = list(map(min, *_split(lows.values, size))), list(map(max, *_split(highs.values, size)))
    floor_gains, peak_gains = _gains(floors), _gains(peaks)
    floor_gain, peak_gain = sorted(floor_gains)[2], sorted(peak_gains)[2]
    least_range = min([peak - floor for peak, floor in zip(peaks, floors, strict=True)])
    setting = _Setting(material, 0.0 if leaking else rise_by_share * _CLEAN_LEAK, sustains, least_range)
    found = None
    # A floor that rises under level peaks is an allocator keeping what it will need again.
    if peak_gain > 0.5 * floor_gain:
        found = _describe(Window(ring, count, False), lows, floors, setting)
    floor_holds = floor_gain > -0.25 * peak_gain and min(floor_gains) > -3 * peak_gain
    if not (found and found.steady) and floor_holds and lows != highs:
        by_peaks = _describe(Window(ring, count, True), highs, peaks, setting)
        if by_peaks and (by_peaks.steady or not found):
            return by_peaks
    return found


class _Setting(NamedTuple):
    material: float
    least_leak: float
    sustains: float
    least_range: float
    """From floor to peak, in the segment where that is least."""


def _describe(window: Window, edge: Edge, levels: list[float], setting: _Setting) -> Growth | None:
    gains = _gains(levels)
    least, second_least, typical = sorted(gains)[:3]
    rise, weakest = typical * SEGMENTS, _WEAKEST_GAIN * typical
    swing = window.ring.swings[PEAK if window.by_peaks else FLOOR]
    slack = swing / 2 if setting.sustains > _FORGIVING_SUSTAINS else 0.0
    goes_on = gains[-1] + slack >= max(weakest, setting.material / SEGMENTS / 2)
    if rise < setting.material or not goes_on or second_least + slack < weakest:
        return None
    size = window.buckets // SEGMENTS
    times = [edge.times[edge.values.index(level, size * position)] for position, level in enumerate(levels)]
    line = _line_through_cycles(times, levels, rise, swing, setting) or _line_above_noise(edge, rise, swing, setting)
    steady = line is not None and rise >= setting.least_leak
    # After a single fall, a clean rise may be a second ramp and so is no leak yet. But it may well reach the limit.
    if (
        line is None
        and not window.by_peaks
        and setting.sustains > _BRIEF_SUSTAINS
        and not recurs(window.ring.swings, FLOOR)
    ):
        line = fit(*edge) if least > weakest else None
        line = line if line and rise > 2 * _NOISES_TO_BEAT * line.noise else None
    if line is None or line.slope <= 0:
        return None

    # Samples need not fall evenly into segments, so a slowing is judged by rates.
    starts = edge.times[size - 1 :: size] if window.by_peaks else edge.times[::size]
    rates = [gain / (end - start) for gain, (start, end) in zip(gains, pairwise(starts), strict=True)]
    early, late = (rates[0] + rates[1]) / 2, (rates[-2] + rates[-1]) / 2
    span = edge.times[-1] - edge.times[0]
    segment = span / (window.buckets - 1) * size
    return Growth(
        window=window,
        line=line,
        span=span,
        segment=segment,
        grew_at=edge.times[-size - 1] if window.by_peaks else edge.times[-2 * size],
        steady=steady and least + slack >= weakest and late + slack / segment >= _SLOWEST_FINISH * early,
        fade=max([later / earlier for earlier, later in pairwise(rates)]) if least > swing else 1.0,
        bend=(late - early) / (1.2 * line.slope),
    )


def _line_above_noise(edge: Edge, rise: float, swing: float, setting: _Setting) -> LinearFit | None:
    large = rise > _LARGE_SHARE * edge.values[0]
    if rise < swing * (_SWINGS_IF_LARGE_AND_LONG if large and setting.sustains > _LONG_SUSTAINS else _SWINGS_TO_BEAT):
        return None
    line = fit(*edge)
    return line if rise >= line.noise * (_NOISES_IF_LARGE if large else _NOISES_TO_BEAT) else None


def _line_through_cycles(
    times: list[float], levels: list[float], rise: float, swing: float, setting: _Setting
) -> LinearFit | None:
    """Where each segment holds a whole ramp or wave, its size does not matter if the six turning points are in line."""
    if setting.sustains < _LONG_SUSTAINS or not rise / _STRAIGHTNESS < _WHOLE_CYCLE * swing < setting.least_range:
        return None
    line = fit(times, levels)
    miss = max(abs(level - line.at(time)) for time, level in zip(times, levels, strict=True))
    return line if rise > _STRAIGHTNESS * miss else None


def _split(values: list[float], size: int) -> list[list[float]]:
    """The first bucket of each segment, the second of each, and so on."""
    return [values[offset::size] for offset in range(size)] if size > 1 else [values, values]


def _gains(levels: list[float]) -> list[float]:
    return [later - earlier for earlier, later in pairwise(levels)]
