"""What must be kept of a series, in fixed memory, to judge and draw it once its run has finished."""

from array import array
from collections import deque
from statistics import median
from typing import NamedTuple

from memslope.detector.assessment import Assessment, Verdict
from memslope.detector.detector import Detector, Expectation
from memslope.detector.downsampled_series import DownsampledSeries

_SHORT_RUN_SUSTAINS = 3
_MAX_SAMPLES = 2048
"""Holds a short run whole at the default settings. Beyond it, every second sample is dropped."""
_TAIL_SAMPLES = 96


class AssessedSample(NamedTuple):
    time: float
    value: float
    ceiling: float | None
    assessment: Assessment


class LeakInterval(NamedTuple):
    """A time for which a series was called leaking."""

    onset: float
    last: AssessedSample
    released: bool = False
    """Half of what it gained was then given back, as by a restart."""

    @property
    def length(self) -> float:
        return self.last.time - self.onset


class ReplayBuffer:
    def __init__(self, sustain: float, expected: Expectation) -> None:
        self._sustain, self._expected = sustain, expected
        self._times, self._values = array("d"), array("d")
        self._stride, self._count = 1, 0
        self._tail: deque[tuple[float, float, float | None, Assessment]] = deque(maxlen=_TAIL_SAMPLES)
        self.downsampled = DownsampledSeries()
        self._peak: tuple[float, float, float | None, Assessment] | None = None
        self.longest_leak: LeakInterval | None = None
        """The longest that has ended."""

    def add(self, time: float, value: float, ceiling: float | None, live: Assessment) -> None:
        """`time` counts from the run's first sample, and `live` is the trend's word on this sample."""
        self._tail.append((time, value, ceiling, live))
        self.downsampled.add(time, value)
        if live.verdict is Verdict.LEAKING:
            if self._peak is None or value >= self._peak[1]:
                self._peak = self._tail[-1]
        elif self._peak:
            self._end_spell(AssessedSample(*self._peak), value)
        if time < _SHORT_RUN_SUSTAINS * self._sustain:
            self._keep_for_replay(time, value)
        elif self._times:
            del self._times[:], self._values[:]

    def last_moment(self, sustain: float | None = None) -> AssessedSample:
        """The last before the teardown."""
        tail = [AssessedSample(*moment) for moment in self._tail]
        return _before_teardown(
            tail, longest=min(sustain or self._sustain, (tail[-1].time - self.downsampled.start) / 8)
        )

    def finish(self, run_length: float) -> AssessedSample:
        """The last moment before the teardown, judged with a sustain that fits the run's length."""
        sustain = fitted_sustain(self._sustain, run_length)
        last = self.last_moment(sustain)
        if sustain == self._sustain or not sustain:
            return last
        trend = Detector(sustain, self._expected)
        for time, value in zip(self._times, self._values, strict=True):
            if time < last.time:
                trend.add(time, value)
        return last._replace(assessment=trend.add(last.time, last.value))

    def _end_spell(self, peak: AssessedSample, value: float) -> None:
        self._peak = None
        onset = peak.assessment.onset or 0.0
        gained = (peak.assessment.slope or 0) * (peak.time - onset)
        longest_leak = LeakInterval(onset, peak, released=value < peak.value - gained / 2)
        if self.longest_leak is None or longest_leak.length > self.longest_leak.length:
            self.longest_leak = longest_leak

    def _keep_for_replay(self, time: float, value: float) -> None:
        if self._count % self._stride == 0:
            self._times.append(time)
            self._values.append(value)
            if len(self._times) == _MAX_SAMPLES:
                del self._times[1::2], self._values[1::2]
                self._stride *= 2
        self._count += 1


def fitted_sustain(sustain: float, run_length: float) -> float:
    """A leak that kills in 30 seconds must get its verdict too."""
    return min(sustain, run_length / _SHORT_RUN_SUSTAINS)


def _before_teardown(tail: list[AssessedSample], longest: float) -> AssessedSample:
    """Teardown is a final fall, and what follows it below the level that the series had kept."""
    kept = sum(moment.time <= tail[-1].time - longest for moment in tail)
    kept = min(max(kept, 5), len(tail))
    level = median([moment.value for moment in tail[max(0, kept - 5) : kept]])
    last = len(tail) - 1
    while last >= kept and (tail[last].value < 0.9 * level or tail[last].value < 0.98 * tail[last - 1].value):
        last -= 1
    return tail[last]
