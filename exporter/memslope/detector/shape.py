"""What growth looks like: where it began, how high its peaks stand, and whether it comes in steps."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from memslope.detector.history import Edge, Ring
from memslope.detector.linear_fit import LinearFit
from memslope.detector.rate import Rate
from memslope.detector.window import SEGMENTS, Growth

_LEVEL_TREADS = 0.05
"""The mean movement between the jumps must be less than this share of one."""


class Staircase(NamedTuple):
    size: float
    period: float


def find_onset(growth: Growth, rings: Iterable[Ring]) -> float:
    """Follow the line back, through ever coarser rings, to where the series left it."""
    line = growth.line
    onset = latest = line.time - growth.span + growth.segment
    for ring in rings:
        lows, highs = ring.lows(), ring.highs()
        for time, low, high_time, high in reversed(list(zip(*lows, *highs, strict=True))):
            if time >= onset:
                continue
            expected = line.at(time)
            slack = 4 * line.noise + 0.05 * (line.value - expected)
            if low > expected + slack:
                # Where the line meets the level before it, which the slack may have carried us past.
                return min(onset + slack / line.slope, time + (low - expected) / line.slope, latest)
            if high < line.at(high_time) - slack:
                return onset
            onset = time
    return onset


def find_peaks(rate: Rate, fall: float) -> LinearFit:
    """The rate's line, moved to pass through the recurring peaks. One that came only once is left out."""
    line, (ring, count, by_peaks) = rate.line, rate.window
    above = _offsets(line, *ring.highs(count // 2))[-1 - count // SEGMENTS]
    if not by_peaks:
        # The window may be shorter than the time between two checkpoints.
        above = max(above, _offsets(line, *ring.lows(count // 2))[1] + fall)
    return LinearFit(line.time, line.value + above, line.slope, line.noise, line.error)


def _offsets(line: LinearFit, times: list[float], values: list[float]) -> list[float]:
    end, level, slope = line[:3]
    return sorted([value - level - slope * (time - end) for time, value in zip(times, values, strict=True)])


def find_fall(ring: Ring, slope: float) -> float:
    """The usual large fall from a bucket's high to the next one's low. The first bucket holds the start-up."""
    (high_times, highs), (low_times, lows) = ring.highs(), ring.lows()
    # Growth between the two hides part of a fall.
    falls = sorted(
        [
            fall + min(fall, slope * (low_times[i + 1] - high_times[i]))
            for i in range(1, len(lows) - 1)
            if (fall := highs[i] - lows[i + 1]) > 0
        ]
    )
    return median([fall for fall in falls if fall >= falls[-2] / 2]) if len(falls) > 1 else 0.0


def find_steps(rings: Iterable[Ring], slope: float, onset: float) -> Staircase | None:
    """In the finest ring where a few like jumps between level treads make up the rise."""
    for ring in rings:
        # Spikes spoil the treads of the highs, and dips those of the lows.
        jumps = [_jumps(edge, slope, onset) for edge in (ring.lows(), ring.highs())]
        if all(found is None for found in jumps):
            return None
        if found := next(filter(None, jumps), None):
            return Staircase(median(found), median(found) / slope)
    return None


def _jumps(edge: Edge, slope: float, onset: float) -> list[float] | None:
    """None if it rises in most buckets, so that no coarser ring can show steps."""
    times, values = edge
    first = bisect_left(times, onset)
    if len(times) - first < 2 * SEGMENTS:
        return []
    if not 0.6 < (values[-1] - values[first]) / (slope * (times[-1] - times[first])) < 1.6:
        return []
    gains = sorted([later - earlier for earlier, later in pairwise(values[first:])])
    jumps = gains[bisect_left(gains, 0.25 * gains[-1]) :]
    if len(jumps) > 0.6 * len(gains):
        return None
    size = median(jumps)
    treads = [abs(gain) / size for gain in gains[: -len(jumps)]]
    level = max(treads) < 3 * _LEVEL_TREADS and sum(treads) < _LEVEL_TREADS * len(treads)
    return jumps if len(jumps) > 1 and level else []
