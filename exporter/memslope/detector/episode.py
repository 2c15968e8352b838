"""One episode of growth, from its onset until it has stopped, and the tests that it must pass to be called a leak."""

from dataclasses import dataclass
from math import inf
from operator import sub
from typing import NamedTuple

from memslope.detector.assessment import BlockedBy
from memslope.detector.history import History
from memslope.detector.ramp import Ramp
from memslope.detector.thresholds import Thresholds
from memslope.detector.window import SEGMENTS, WindowGrowth


@dataclass(slots=True)
class Episode:
    """Growth that is going on. It is over when it has paused for clearly longer than it used to."""

    th: Thresholds
    followed: WindowGrowth  # The shortest window that shows the growth, and so the first to show its end
    onset: float
    detected_at: float
    ramp: Ramp
    grew_at: float = -inf  # When it last made a new high
    high: float = 0.0  # The level of that high
    leaking: bool = False
    steps_until: float = -inf  # Until when the steps that were last seen are reported
    resumed_after: float = 0.0  # The longest pause that ended it for a time, in seconds
    resumed_at: float = -inf
    spike: float = 0.0  # The most that a surge has risen which is now over, in bytes
    surge_rise: float = 0.0  # The same, of the present surge
    _pause: float = 0.0  # The longest recent pause, in seconds
    _older_pause: float = 0.0  # The longest of the period before
    _period_end: float = -inf

    def follow(self, growth: WindowGrowth, time: float) -> None:
        self.followed, self.grew_at, self.high = growth, time, growth.level()
        self.ramp.follow(growth.line)

    def pause_timeout(self) -> float:
        """Seconds without a new high that are clearly longer than its pauses so far."""
        return self.th.timeout_pauses * max(self._pause, self._older_pause, self.resumed_after)

    def timeout(self) -> float:
        """Seconds without a new high after which the growth counts as ended."""
        th, line = self.th, self.followed.line
        longest_wait = max(self._pause, self._older_pause, self.resumed_after, self.followed.segment)
        return max(th.timeout_pauses * longest_wait, th.timeout_noises * line.noise / line.slope)

    def is_over(self, time: float) -> bool:
        return time - self.grew_at > self.timeout()

    def advances(self, time: float) -> bool:
        """Note whether the level is a new high, or is back on the line. Call when the followed ring gains a bucket."""
        th, line, timeout = self.th, self.followed.line, self.timeout()
        level, min_gain = self.followed.level(), th.min_pace_share * line.slope * timeout
        # A spike can keep the line from being refitted for a long time, so it is followed loosely.
        on_line = line.at(time - th.timeout_pauses * self.followed.segment - (time - line.time) * th.stale_fit_share)
        after_spike = on_line < level < self.high - min_gain
        if level <= self.high + min_gain and not after_spike:
            return False
        if time > self._period_end:
            self._period_end = time + th.pause_memory_timeouts * timeout
            self._older_pause, self._pause = self._pause, 0.0
        self._pause = max(self._pause, time - self.grew_at)
        self.grew_at, self.high = time, level
        return True

    def note_surge(self, rise: float | None) -> None:
        """Note how far the present surge has risen, or that there is none."""
        if rise is None:
            self.spike, self.surge_rise = max(self.spike, self.surge_rise), 0.0
        else:
            self.surge_rise = max(self.surge_rise, rise)

    def resume(self, pause: float, time: float) -> None:
        """Go on after a pause that ended it, so that the next such pause does not."""
        self.resumed_after, self.resumed_at = max(self.resumed_after, pause), time
        self.ramp.longest_wait, self.ramp.grew_at = max(self.ramp.longest_wait, pause), time
        self.follow(self.followed, time)

    def succeed(self, earlier: "Episode", time: float) -> None:
        """Take over the pauses of a leak that has come back, and its onset if it goes on as it left off."""
        pause = max(self.onset, self.detected_at - self.followed.span) - earlier.grew_at + self.followed.segment
        line, former, ratio = self.followed.line, earlier.followed.line, self.th.resume_rate_ratio
        soon = pause < self.th.resume_lifetimes * (earlier.grew_at - earlier.onset)
        if soon and line.slope > self.th.min_pace_share * former.slope:
            self._older_pause = max(pause, earlier._pause, earlier._older_pause)
            self._period_end = time + self.th.pause_memory_timeouts * self.timeout()
            self.ramp.longest_wait = max(self.ramp.longest_wait, pause)
            same_level = line.at(self.onset) > former.at(earlier.grew_at - earlier.timeout())
            if same_level and 1 / ratio < line.slope / former.slope < ratio:
                self.onset = min(self.onset, earlier.onset)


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
    # The rate drops towards a window's end, by more than its error.
    windows = (growth for growth in growths if min_span < growth.span < max_span)
    if any(growth.bend < -max(th.max_downward_bend, growth.line.error / growth.line.slope) for growth in windows):
        return BlockedBy.BENDS_DOWN
    samples, shortest, longest = history.rings[0].edge(peaks=False).values, sustained[0], sustained[-1]
    # The latest sample, which no closed bucket holds yet, has given back a good part of the rise.
    floor = shortest.ring.level(shortest.buckets // SEGMENTS, peaks=False)
    if samples[-1] < floor - shortest.line.slope * shortest.span * th.recent_fall_share:
        return BlockedBy.JUST_FELL
    # As samples drift along a sawtooth, its floor and peaks seem to creep by up to one sample's rise.
    gains: list[float] = sorted(map(sub, samples[1:], samples))
    sample_rise = gains[int(len(gains) * th.aliasing_quantile)]
    return BlockedBy.ALIASING if longest.line.slope * longest.span < th.min_sample_rises * sample_rise else None
