"""Steps so large that two of them are growth. The windows need five, and a job may not live to see its third."""

from statistics import median
from typing import NamedTuple

from memslope.detector.assessment import Assessment, BlockedBy, Staircase, Verdict
from memslope.detector.history import BASE, History
from memslope.detector.linear_fit import LinearFit

_BUCKETS, _BEFORE, _AFTER = 12, 4, 3  # Of the base ring: those in which a step is looked for, and those at either end


class Step(NamedTuple):
    """A quick rise from one level to another, in the floors."""

    time: float
    below: float
    above: float
    peak: float  # The usual high on the upper level
    tread: float  # Seconds since the step before, or since the series began
    onset: float  # The time of the first of the like steps that lead up to this one

    @property
    def size(self) -> float:
        return self.above - self.below

    @property
    def repeats(self) -> bool:
        return self.onset < self.time


def track_steps(history: History, steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """The latest two large steps that still stand, given those from before the base ring's latest buckets."""
    ring, th = history.rings[BASE], history.thresholds
    if steps and ring.level(_AFTER, peaks=True) < steps[-1].above - steps[-1].size / 2:
        return steps[:-1]
    level, reach, _ = ring.reach(_BUCKETS, 1)
    if reach < th.min_step_bytes or reach < th.min_step_share * level or ring.size < _BUCKETS:
        return steps
    (times, lows), highs = ring.edge(_BUCKETS, peaks=False), ring.edge(_BUCKETS, peaks=True).values
    below, above = median(lows[:_BEFORE]), median(lows[-_AFTER:])
    size, gap = above - below, min(lows[-_AFTER:]) - max(highs[:_BEFORE])
    if size < max(th.min_step_bytes, th.min_step_share * below) or gap < th.step_gap_share * size:
        return steps
    # A step stays in view for several buckets, and is measured anew each time.
    earlier = steps[:-1] if steps and steps[-1].time >= times[0] else steps
    time = next(time for time, low in zip(times, lows, strict=True) if low > below + size / 2)
    tread = time - (earlier[-1].time if earlier else history.start)
    step = Step(time, below, above, median(highs[-_AFTER:]), tread, onset=time)
    if earlier and _repeats(step, earlier[-1], history):
        step = step._replace(onset=earlier[-1].onset)
    return (*earlier[-1:], step)


def assess_steps(history: History, steps: tuple[Step, ...], stable: Assessment) -> Assessment:
    """`growing`, if the latest step repeats the one before and the next is not overdue. Otherwise `stable`."""
    last, th = steps[-1], history.thresholds
    if not last.repeats or history.last - last.time > th.overdue_periods * last.tread:
        return stable
    size = (last.size + steps[0].size) / 2
    slope = size / last.tread
    line = LinearFit(last.time, last.above, slope, error=th.step_error_share * slope)
    return stable._replace(
        verdict=Verdict.GROWING,
        trend=line,
        onset=last.onset,
        peaks=line._replace(value=last.peak),
        steps=Staircase(size, last.tread),
        blocked_by=BlockedBy.FEW_STEPS,
    )


def _repeats(step: Step, earlier: Step, history: History) -> bool:
    """Whether a step is like an earlier one and starts where that ended, and neither is part of the start-up."""
    th = history.thresholds
    alike = 1 / th.like_step_ratio < step.size / earlier.size < th.like_step_ratio
    adjoins = abs(step.below - earlier.above) < th.max_step_drift_share * earlier.size
    spaced = min(step.tread, earlier.tread) > history.sustain and earlier.tread > th.min_tread_share * step.tread
    return alike and adjoins and spaced
