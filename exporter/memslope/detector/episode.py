"""One episode of growth, from its onset until it has stopped."""

from dataclasses import dataclass
from math import inf

from memslope.detector.thresholds import Thresholds
from memslope.detector.window import WindowGrowth


@dataclass(slots=True)
class Episode:
    """Growth that is going on. It is over when it has paused for clearly longer than it used to."""

    th: Thresholds
    followed: WindowGrowth  # The shortest window that shows the growth, and so the first to show its end
    onset: float
    detected_at: float
    grew_at: float = -inf  # When it last made a new high
    high: float = 0.0  # The level of that high
    leaking: bool = False
    steps_until: float = -inf  # Until when the steps that were last seen are reported
    _pause: float = 0.0  # The longest recent pause, in seconds
    _older_pause: float = 0.0  # The longest of the period before
    _period_end: float = -inf

    def follow(self, growth: WindowGrowth, time: float) -> None:
        self.followed, self.grew_at, self.high = growth, time, growth.level()

    def pause_timeout(self) -> float:
        """Seconds without a new high that are clearly longer than its pauses so far."""
        return self.th.timeout_pauses * max(self._pause, self._older_pause)

    def timeout(self) -> float:
        """Seconds without a new high after which the growth counts as ended."""
        th, line = self.th, self.followed.line
        longest_wait = max(self._pause, self._older_pause, self.followed.segment)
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

    def resume(self, earlier: "Episode", time: float) -> None:
        """Take over the pauses of a leak that has come back, so that the next such pause does not clear it."""
        pause = max(self.onset, self.detected_at - self.followed.span) - earlier.grew_at + self.followed.segment
        if pause < self.th.resume_lifetimes * (earlier.grew_at - earlier.onset):
            self._older_pause = max(pause, earlier._pause, earlier._older_pause)
            self._period_end = time + self.th.pause_memory_timeouts * self.timeout()
