"""The tests that steady, sustained growth must still pass to be called a leak."""

from operator import sub
from typing import NamedTuple

from memslope.detector.assessment import BlockedBy
from memslope.detector.history import History
from memslope.detector.thresholds import Thresholds
from memslope.detector.window import SEGMENTS, WindowGrowth


class Slowdown(NamedTuple):
    """Growth that was seen to slow in every segment of a window, as a warm-up does."""

    seen_at: float
    until: float  # It blocks a leak no longer than this.
    span: float  # Of the window that showed it
    slope: float  # Of that window
    latest_slope: float  # Of the shortest window at the time

    def explains(self, slope: float, time: float, th: Thresholds) -> bool:
        """Whether growth at `slope` is still that warm-up. If it sped up or kept its rate, a leak lies beneath."""
        rechecked = time > self.seen_at + th.slowdown_recheck_spans * self.span
        kept_its_rate = rechecked and slope > th.slowdown_ratio * self.latest_slope
        return time < self.until and slope < th.speed_up_ratio * self.slope and not kept_its_rate


def failed_guard(history: History, growths: list[WindowGrowth], sustained: list[WindowGrowth]) -> BlockedBy | None:
    """The first reason to wait before calling a leak, if there is one. Both lists run from short to long."""
    th, age = history.thresholds, history.last - history.start
    # Nearly every job grows at first.
    if age < th.start_up_sustains * history.sustain - history.interval / 2:
        return BlockedBy.START_UP
    min_span, max_span = th.brief_sustains * history.sustain, th.bend_max_age_share * age
    if any(_bends_down(growth, th) for growth in growths if min_span < growth.span < max_span):
        return BlockedBy.BENDS_DOWN
    samples = history.rings[0].edge(peaks=False).values
    if _has_just_fallen(sustained[0], samples[-1], th):
        return BlockedBy.JUST_FELL
    return BlockedBy.ALIASING if _could_be_aliasing(sustained[-1], samples, th) else None


def _bends_down(growth: WindowGrowth, th: Thresholds) -> bool:
    """The rate drops towards the window's end, by more than its error."""
    return growth.bend < -max(th.max_downward_bend, growth.line.error / growth.line.slope)


def _has_just_fallen(growth: WindowGrowth, value: float, th: Thresholds) -> bool:
    """The latest sample, which no closed bucket holds yet, has given back a good part of the rise."""
    floor = growth.ring.level(growth.buckets // SEGMENTS, peaks=False)
    return value < floor - growth.line.slope * growth.span * th.recent_fall_share


def _could_be_aliasing(growth: WindowGrowth, samples: list[float], th: Thresholds) -> bool:
    """As samples drift along a sawtooth, its floor and peaks seem to creep by up to one sample's rise."""
    gains: list[float] = sorted(map(sub, samples[1:], samples))
    return growth.line.slope * growth.span < th.min_sample_rises * gains[int(len(gains) * th.aliasing_quantile)]
