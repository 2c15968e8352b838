"""What growth looks like: where it began, how high its peaks stand, and whether it comes in steps."""

from bisect import bisect_left
from operator import sub
from statistics import median

from memslope.detector.assessment import Staircase
from memslope.detector.history import Edge, Ring
from memslope.detector.linear_fit import LinearFit
from memslope.detector.thresholds import Thresholds
from memslope.detector.window import SEGMENTS, WindowGrowth


def find_onset(growth: WindowGrowth, rings: list[Ring], th: Thresholds) -> float:
    """When growth began: follow its line back, through ever coarser rings, to where the series leaves it."""
    line = growth.line
    onset = latest = line.time - growth.span + growth.segment
    for ring in rings:
        buckets = list(zip(*ring.edge(peaks=False), *ring.edge(peaks=True), strict=True))
        for time, low, high_time, high in reversed(buckets):
            if time >= onset:
                continue
            expected = line.at(time)
            slack = th.onset_noises * line.noise + th.onset_rise_share * (line.value - expected)
            if low > expected + slack:
                # Where the line meets the level before it, which the slack may have carried us past.
                return min(onset + slack / line.slope, time + (low - expected) / line.slope, latest)
            if high < line.at(high_time) - slack:
                return onset
            onset = time
    return onset


def find_peaks(line: LinearFit, growth: WindowGrowth, fall: float) -> LinearFit:
    """The line, moved to pass through the window's recurring peaks. One that came only once is left out."""
    ring, count = growth.ring, growth.buckets
    above = _sorted_residuals(line, ring.edge(count // 2, peaks=True))[-1 - count // SEGMENTS]
    if not growth.by_peaks:
        # The window may be shorter than the time between two checkpoints.
        above = max(above, _sorted_residuals(line, ring.edge(count // 2, peaks=False))[1] + fall)
    return LinearFit(line.time, line.value + above, line.slope, line.noise, line.error)


def _sorted_residuals(line: LinearFit, edge: Edge) -> list[float]:
    return sorted([value - line.value - line.slope * (time - line.time) for time, value in zip(*edge, strict=True)])


def find_fall(ring: Ring, slope: float, th: Thresholds) -> float:
    """The usual large fall from a bucket's high to the next one's low. The first bucket holds the start-up."""
    (high_times, highs), (low_times, lows) = ring.edge(peaks=True), ring.edge(peaks=False)
    seen = [(fall, i) for i in range(1, len(lows) - 1) if (fall := highs[i] - lows[i + 1]) > 0.0]
    # Growth between the high and the low hides part of a fall.
    falls = sorted([fall + min(fall, slope * (low_times[i + 1] - high_times[i])) for fall, i in seen])
    return median(falls[bisect_left(falls, th.large_fall_share * falls[-2]) :]) if len(falls) > 1 else 0.0


def find_steps(rings: list[Ring], slope: float, onset: float, th: Thresholds) -> Staircase | None:
    """The steps in the finest ring where a few similar jumps between level treads make up the rise."""
    for ring in rings:
        # Spikes spoil the treads of the highs, and dips those of the lows.
        in_lows, in_highs = (_jumps(ring.edge(peaks=peaks), slope, onset, th) for peaks in (False, True))
        if in_lows is None and in_highs is None:
            return None
        if jumps := in_lows or in_highs:
            return Staircase(size=median(jumps), period=median(jumps) / slope)
    return None


def _jumps(edge: Edge, slope: float, onset: float, th: Thresholds) -> list[float] | None:
    """The jumps of an edge that is a staircase. None if it rises in most buckets: no coarser ring can show steps."""
    times, values = edge
    first = bisect_left(times, onset)
    if len(times) - first < 2 * SEGMENTS:
        return []
    slope_share = (values[-1] - values[first]) / (slope * (times[-1] - times[first]))
    if not th.steps_min_slope_share < slope_share < th.steps_max_slope_share:
        return []
    gains: list[float] = sorted(map(sub, values[first + 1 :], values[first:]))
    jumps = gains[bisect_left(gains, th.jump_share * gains[-1]) :]
    if len(jumps) > th.max_jump_bucket_share * len(gains):
        return None
    size, max_mean = median(jumps), th.max_mean_tread_share
    treads = [abs(gain) / size for gain in gains[: -len(jumps)]]
    level = max(treads) < th.max_tread_means * max_mean and sum(treads) < max_mean * len(treads)
    return jumps if len(jumps) > 1 and level else []
