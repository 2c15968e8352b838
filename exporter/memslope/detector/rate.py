"""The present rate of growth, combined from the windows that show it."""

from math import copysign

from memslope.detector.episode import Episode
from memslope.detector.linear_fit import LinearFit, theil_sen
from memslope.detector.thresholds import Thresholds
from memslope.detector.window import WindowGrowth


def present_rate(growths: list[WindowGrowth], episode: Episode, th: Thresholds) -> tuple[LinearFit, WindowGrowth]:
    """The present trend, and the longest window that agrees with it. `growths` run from short to long."""
    # A window that is shorter than the followed one, or than a few pauses, sees only a step.
    long = [g for g in growths if g.span >= th.rate_min_span_share * episode.followed.span] or [episode.followed]
    min_span = th.rate_min_pause_timeouts * episode.pause_timeout()
    long = [growth for growth in long if growth.span >= min_span] or long[-1:]
    line, chosen = _blend(long, th)
    # A runaway on top of slow growth sets the forecast, once it is more than a few steps of that growth.
    min_slope, min_rise = th.runaway_ratio * line.slope, th.runaway_min_segments * line.slope * chosen.segment
    if faster := [g for g in growths if g.line.slope > min_slope and g.line.slope * g.span > min_rise]:
        return _blend(faster, th)
    longer = next((growth for growth in long if growth.span > th.longer_window_ratio * chosen.span), None)
    return _tangent(line, chosen, longer, th) if longer else line, chosen


def _blend(growths: list[WindowGrowth], th: Thresholds) -> tuple[LinearFit, WindowGrowth]:
    """The mean slope, weighted by inverse error, of the shortest windows that agree; and the longest of those."""
    lines: list[LinearFit] = []
    for growth in growths:
        if any(abs(growth.line.slope - shorter.slope) > shorter.error for shorter in lines):
            break
        lines.append(growth.line)
    longest, last = growths[len(lines) - 1], lines[-1]
    # In a noisy series, floors and peaks are two separate estimates of one rate.
    if last.error > th.noisy_error_share * last.slope:
        other = theil_sen(*longest.ring.edge(longest.buckets, peaks=not longest.by_peaks), th)
        if other.slope > 0 and abs(other.slope - last.slope) <= last.error:
            lines.append(other)
    slope = sum([line.slope / line.error for line in lines]) / sum([1 / line.error for line in lines])
    return LinearFit(last.time, last.value, slope, last.noise, error=last.error + abs(slope - last.slope)), longest


def _tangent(line: LinearFit, chosen: WindowGrowth, longer: WindowGrowth, th: Thresholds) -> LinearFit:
    """The tangent at the window's end, not its middle, if the curve bends the same way inside it and before it."""
    bend_before = (1 - longer.line.slope / line.slope) * chosen.span / (longer.span - chosen.span)
    if bend_before * chosen.bend <= 0:
        return line
    change = copysign(min(abs(bend_before), abs(chosen.bend), th.max_bend_correction), bend_before) * line.slope
    value = line.value + change * chosen.span / 6  # A parabola ends this far from its regression line.
    return line._replace(value=value, slope=line.slope + change, error=line.error + abs(change))
