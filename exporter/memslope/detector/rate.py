"""The present rate of growth, from the windows that show it."""

from math import copysign
from typing import NamedTuple

from memslope.detector.linear_fit import LinearFit, fit
from memslope.detector.window import Growth, Window

RUNAWAY = 3.0
"""A short window this many times as steep as the growth that is followed shows something new."""
_GREATEST_BEND = 0.25
_NOISY = 0.005


class Rate(NamedTuple):
    line: LinearFit
    window: Window
    """The longest that agrees with it."""


def present_rate(growths: list[Growth], guide: Growth, least_span: float) -> Rate:
    """`growths` run from short to long. Those shorter than the guide or a few pauses see only a step."""
    long = [growth for growth in growths if growth.span >= 0.8 * guide.span] or [guide]
    long = [growth for growth in long if growth.span >= least_span] or long[-1:]
    agreeing = _agreeing(long)
    chosen, line = agreeing[-1], _blend(agreeing)
    # A runaway on top of slow growth sets the forecast, once it is more than two steps of that growth.
    least_rise = 2 * line.slope * chosen.segment
    if faster := [g for g in growths if g.line.slope > RUNAWAY * line.slope and g.line.slope * g.span > least_rise]:
        agreeing = _agreeing(faster)
        return Rate(_blend(agreeing), agreeing[-1].window)
    longer = next((growth for growth in long if growth.span > 1.2 * chosen.span), None)
    return Rate(_tangent(line, chosen, longer) if longer else line, chosen.window)


def _agreeing(growths: list[Growth]) -> list[Growth]:
    """From the shortest on, for as long as each slope is within the error of every shorter one."""
    lines = [growth.line for growth in growths]
    for position, line in enumerate(lines):
        if any(abs(line.slope - shorter.slope) > shorter.error for shorter in lines[:position]):
            return growths[:position]
    return growths


def _blend(growths: list[Growth]) -> LinearFit:
    """The longest window is the most precise, and the shortest the most recent. Each counts by its precision."""
    lines = [growth.line for growth in growths]
    time, value, longest_slope, noise, error = lines[-1]
    # In a noisy series, floors and peaks are two separate looks at one rate.
    if error > _NOISY * longest_slope:
        ring, count, by_peaks = growths[-1].window
        other = fit(*(ring.lows(count) if by_peaks else ring.highs(count)))
        if other.slope > 0 and abs(other.slope - longest_slope) <= error:
            lines.append(other)
    slope = sum([line.slope / line.error for line in lines]) / sum([1 / line.error for line in lines])
    return LinearFit(time, value, slope, noise, error + abs(slope - longest_slope))


def _tangent(line: LinearFit, chosen: Growth, longer: Growth) -> LinearFit:
    """A window's slope is that of its middle. If the curve bends the same way inside it and before it, follow that."""
    before = (1 - longer.line.slope / line.slope) * chosen.span / (longer.span - chosen.span)
    if before * chosen.bend <= 0:
        return line
    change = copysign(min(abs(before), abs(chosen.bend), _GREATEST_BEND), before) * line.slope
    value = line.value + change * chosen.span / 6
    return LinearFit(line.time, value, line.slope + change, line.noise, line.error + abs(change))
