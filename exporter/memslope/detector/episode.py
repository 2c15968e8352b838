"""One spell of growth, and whether it has stopped."""

from memslope.detector.window import Growth

_PAUSES_TO_WAIT = 2.5
_NOISES_TO_CLIMB = 10.0
_SLOWEST_PACE = 0.15
"""Growth at less than this share of its former rate counts as none."""
_PAUSE_MEMORY = 12
_RESUMING_LIVES = 2


class Episode:
    """Growth is over when it has paused for clearly longer than it used to: seconds on a ramp, steps on a stair."""

    __slots__ = (
        "_forget_at",
        "_grew_at",
        "_older_pause",
        "_pause",
        "_top",
        "began",
        "guide",
        "leaking",
        "onset",
        "steps_until",
    )

    def __init__(self, guide: Growth, onset: float, time: float) -> None:
        self.onset, self.leaking = onset, False
        self._pause = self._older_pause = 0.0
        self.began = self._grew_at = self._forget_at = self.steps_until = time
        self.follow(guide, time)

    def follow(self, guide: Growth, time: float) -> None:
        """The guide is the shortest window that shows the growth, and so the first to show its end."""
        self.guide, self._grew_at = guide, time
        self._top = guide.window.level()

    @property
    def longest_wait(self) -> float:
        """What its pauses so far give it."""
        return _PAUSES_TO_WAIT * max(self._pause, self._older_pause)

    @property
    def patience(self) -> float:
        line = self.guide.line
        return max(self.longest_wait, _PAUSES_TO_WAIT * self.guide.segment, _NOISES_TO_CLIMB * line.noise / line.slope)

    def advances(self, time: float) -> bool:
        """Call when the guide's ring gains a bucket. True if the level is a new high, or is back on the line."""
        guide = self.guide
        level, least = guide.window.level(), _SLOWEST_PACE * guide.line.slope * self.patience
        # A spike can keep the guide's line from being refitted for a long time, so it is followed loosely.
        on_line = guide.line.at(time - _PAUSES_TO_WAIT * guide.segment - (time - guide.line.time) / 4)
        after_spike = on_line < level < self._top - least
        if level <= self._top + least and not after_spike:
            return False
        if time > self._forget_at:
            self._forget_at = time + _PAUSE_MEMORY * self.patience
            self._older_pause, self._pause = self._pause, 0.0
        self._pause = max(self._pause, time - self._grew_at)
        self._grew_at, self._top = time, level
        return True

    def resume(self, earlier: "Episode", time: float) -> None:
        """A leak that comes back after a pause has shown that it pauses, and is not cleared by the next one."""
        pause = max(self.onset, self.began - self.guide.span) - earlier._grew_at + self.guide.segment
        if pause < _RESUMING_LIVES * earlier.lasted:
            self._older_pause = max(pause, earlier._pause, earlier._older_pause)
            self._forget_at = time + _PAUSE_MEMORY * self.patience

    @property
    def lasted(self) -> float:
        return self._grew_at - self.onset

    def skip(self, seconds: float) -> None:
        """Time without samples is no pause."""
        self._grew_at += seconds

    def is_over(self, time: float) -> bool:
        return time - self._grew_at > self.patience
