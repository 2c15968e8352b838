"""Growth followed sample by sample, to tell quickly when a clear ramp has gone flat and when it has resumed."""

from math import inf
from typing import NamedTuple

from memslope.detector.history import History
from memslope.detector.linear_fit import LinearFit
from memslope.detector.window import WindowGrowth


class Ramp:
    """The new highs of a growing series, and the waits between them. A ramp is clear if those waits are all short."""

    __slots__ = (
        "_fell",
        "_high",
        "_history",
        "_last_wait",
        "_noise_timeout",
        "_proof_level",
        "_rebounded",
        "_swing_level",
        "grew_at",
        "line",
        "longest_wait",
        "since",
    )

    def __init__(self, history: History, growth: WindowGrowth) -> None:
        """Start with the last segments of a window, as the first may lie before the onset."""
        self._history, self._noise_timeout = history, inf
        self.follow(growth.line)
        self.since = self.grew_at = history.last - history.thresholds.ramp_segments * growth.segment
        self.longest_wait, self._high = 0.0, -inf
        # A longer wait counts once the series has gone on to this level. Until then the ramp may be tailing off.
        self._last_wait = self._proof_level = 0.0
        self._fell = self._rebounded = False  # Whether it has fallen below its line, and whether it has risen since
        self._swing_level = inf  # Well above the top of its first fall. Minus infinity once it has been passed.
        for time, value, resolution in history.highs_since(self.since):
            self.add(time, value, resolution)

    def follow(self, line: LinearFit) -> None:
        """Take a newer fit. Steps and bends pass for noise in some fits, so the least noisy one counts."""
        timeout = self._history.thresholds.timeout_noises * line.noise / line.slope
        self.line, self._noise_timeout = line, min(self._noise_timeout, timeout)

    def min_timeout(self) -> float:
        """Seconds without a new high after which growth that never waited has gone flat."""
        history, th = self._history, self._history.thresholds
        return max(th.flat_seconds, th.flat_sustains * history.sustain, self._noise_timeout)

    def timeout(self) -> float:
        return max(self.min_timeout(), self._history.thresholds.flat_waits * self.longest_wait)

    def max_timeout(self) -> float:
        """The longest timeout of a clear ramp."""
        return self._history.thresholds.max_flat_sustains * self._history.sustain

    def is_flat(self, time: float) -> bool:
        """Whether a clear ramp has waited for much longer than it used to."""
        wait = time - self.grew_at
        return wait > self.longest_wait and wait > (timeout := self.timeout()) and timeout <= self.max_timeout()

    def is_stalled(self, time: float) -> bool:
        """Whether a clear ramp waits as long as ever before, or has just waited longer, and so may be going flat."""
        history, wait, timeout = self._history, time - self.grew_at, self.timeout()
        usual = max(self.longest_wait, history.thresholds.min_pace_share * timeout)
        waits = wait > 0 and wait + history.interval / 2 > usual
        return (waits or self._last_wait > usual) and timeout <= self.max_timeout()

    def add(self, time: float, value: float, resolution: float = 0.0) -> None:
        """Take a sample, or the high of a bucket that is `resolution` seconds wide."""
        th, line = self._history.thresholds, self.line
        gain = line.slope * self.timeout()
        margin = th.ramp_fall_share * gain
        if value > self._swing_level:
            self._swing_level = -inf
        # Once growth has outlasted a fall, falls are part of its shape, and only a level series is flat.
        on_line = self._swing_level == -inf or value > line.at(time) - margin
        if self._fell and not self._rebounded and not on_line and value > self._high + gain:
            self._high, self._rebounded = value, True  # The end of a dip is no growth.
        elif value > self._high + th.min_pace_share * gain:
            self._advance(time, value, resolution)
            self._fell = self._rebounded = self._fell and not on_line
        elif value < self._high - margin:
            self._swing_level = min(self._swing_level, self._high + gain)
            # Growth goes on from where a spike or one release leaves it. More falls are the ups and downs of a level.
            if on_line:
                self._advance(time, value, resolution)
            elif not self._rebounded:
                self._fell, self._high = True, value

    def _advance(self, time: float, value: float, resolution: float) -> None:
        if (wait := time - self.grew_at - resolution) > max(self.longest_wait, self._last_wait):
            proof = self._history.thresholds.wait_proof_share * self.line.slope * wait
            self._last_wait, self._proof_level = wait, min(self._high, value) + proof
        if value >= self._proof_level or self._last_wait > self.timeout():
            self.longest_wait, self._last_wait = max(self.longest_wait, self._last_wait), 0.0
        self.grew_at, self._high = time, value


class _Point(NamedTuple):
    time: float
    value: float


class Pause:
    """The time after a ramp has stopped, in which it may resume: at its former rate, and from its former level."""

    __slots__ = ("_history", "_last_rise", "_line", "_min_level", "_rise_began", "_timeout", "began", "length")

    def __init__(self, history: History, ramp: Ramp, onset: float) -> None:
        self._history, self._line = history, ramp.line
        self._timeout = max(ramp.min_timeout(), min(ramp.timeout(), ramp.max_timeout()))
        self.began, self.length = ramp.grew_at, 0.0  # The length is up to the start of the present rise.
        self._min_level = ramp.line.at(self.began - history.thresholds.resume_loss_share * (self.began - onset))
        self._rise_began = self._last_rise = _Point(-inf, -inf)

    def is_over(self, time: float, value: float) -> bool:
        """Take a sample, and say whether the ramp has resumed."""
        th, slope, last = self._history.thresholds, self._line.slope, self._last_rise
        gain = (value - last.value) / (slope * self._timeout)
        # A fall, a jump and a long wait each end a rise.
        if not -th.ramp_fall_share < gain < th.resume_rate_ratio or time - last.time > self._timeout:
            self._rise_began = self._last_rise = _Point(time, value)
            self.length = time - self.began
        elif gain > th.min_pace_share:
            self._last_rise, first = _Point(time, value), self._rise_began
            lasted = time - first.time
            if lasted >= max(th.resume_timeouts * self._timeout, th.resume_pause_share * self.length):
                similar = 1 / th.resume_rate_ratio < (value - first.value) / lasted / slope < th.resume_rate_ratio
                return similar and first.value > self._min_level and value > self._line.at(self.began)
        return False
