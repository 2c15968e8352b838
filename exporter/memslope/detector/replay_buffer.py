"""What is kept of a series, in fixed memory, to assess and draw it once its run has finished."""

from array import array
from collections import deque
from statistics import median
from typing import NamedTuple

from memslope.detector.assessment import Assessment, BlockedBy, Verdict
from memslope.detector.detector import Detector, Expectation
from memslope.detector.linear_fit import LinearFit
from memslope.detector.start_up import ends_level
from memslope.detector.thresholds import DEFAULT_THRESHOLDS, Thresholds

_MAX_CELLS = 512
_MAX_SAMPLES = 2048  # Holds a short run whole at the default settings. Beyond it, every second sample is dropped.
_TAIL_SAMPLES = 96  # The latest samples, in which the teardown is looked for


class Cell(NamedTuple):
    """The lowest, highest and last value of some consecutive samples, and the time of the last."""

    time: float
    low: float
    high: float
    last: float


class DownsampledSeries:
    """Cells of equally many samples each. When there are too many, neighbours are merged in pairs."""

    def __init__(self) -> None:
        self._cells = array("d")  # Four numbers to a cell, in the order of Cell's fields
        self._count, self._size = 0, 1  # Samples in all, and to a cell

    def __bool__(self) -> bool:
        return bool(self._count)

    def add(self, time: float, value: float) -> None:
        cells = self._cells
        if self._count % self._size:
            cells[-4], cells[-1] = time, value
            if value < cells[-3]:
                cells[-3] = value
            elif value > cells[-2]:
                cells[-2] = value
        else:
            if self._count == _MAX_CELLS * self._size:
                self._halve()
            self._cells.extend((time, value, value, value))
        self._count += 1

    def cells(self) -> list[Cell]:
        return [Cell(*self._cells[start : start + 4]) for start in range(0, len(self._cells), 4)]

    def _halve(self) -> None:
        cells, self._cells = self.cells(), array("d")
        for first, second in zip(cells[::2], cells[1::2], strict=True):
            self._cells.extend((second.time, min(first.low, second.low), max(first.high, second.high), second.last))
        self._size *= 2


class AssessedSample(NamedTuple):
    """A sample, the size at which the series would have filled its limit then, and the detector's result."""

    time: float
    value: float
    ceiling: float | None
    assessment: Assessment


class LeakInterval(NamedTuple):
    """A time for which a series was called leaking, from its onset to its highest sample."""

    onset: float
    last: AssessedSample
    released: bool = False  # Much of what it gained was then given back, as by a restart.

    @property
    def length(self) -> float:
        return self.last.time - self.onset


class ReplayBuffer:
    """A run's latest samples, its chart and its longest leak; and all its samples, for as long as it is short."""

    def __init__(self, sustain: float, expected: Expectation, thresholds: Thresholds = DEFAULT_THRESHOLDS) -> None:
        self._sustain, self._expected, self._th = sustain, expected, thresholds
        self._times, self._values = array("d"), array("d")
        self._stride, self._count, self._start = 1, 0, 0.0
        self._origin = 0.0  # When the run began, or its work after a start-up
        # These are the fields of AssessedSample, as plain tuples are much cheaper to make.
        self._tail: deque[tuple[float, float, float | None, Assessment]] = deque(maxlen=_TAIL_SAMPLES)
        self._peak: AssessedSample | None = None  # The highest sample of the present leak
        self.downsampled = DownsampledSeries()
        self.longest_leak: LeakInterval | None = None  # Of those that have ended

    def add(self, time: float, value: float, ceiling: float | None, live: Assessment) -> None:
        """Take a sample, `time` seconds after the run's first, with the live detector's assessment of it."""
        if not self._tail:
            self._start = time
        self._tail.append((time, value, ceiling, live))
        self.downsampled.add(time, value)
        if live.verdict is Verdict.LEAKING:
            if self._peak is None or value >= self._peak.value:
                self._peak = AssessedSample(time, value, ceiling, live)
        elif self._peak:
            self._end_leak(self._peak, value)
        if time - self._origin < self._th.min_run_sustains * self._sustain:
            self._keep_for_replay(time, value)
        elif self._times:
            del self._times[:], self._values[:]

    def restarted(self, time: float) -> "ReplayBuffer":
        """A buffer for a run whose start-up ends at `time`. It keeps only the chart of what came before."""
        buffer = ReplayBuffer(self._sustain, self._expected, self._th)
        buffer._origin, buffer.downsampled = time, self.downsampled
        return buffer

    @property
    def has_samples(self) -> bool:
        return bool(self._tail)

    def last_sample(self, sustain: float | None = None) -> AssessedSample:
        """The last sample before the teardown, which is a final fall and what follows it below the former level."""
        th, tail = self._th, [AssessedSample(*fields) for fields in self._tail]
        end, count = tail[-1].time, th.teardown_level_samples
        earliest = end - min(sustain or self._sustain, (end - self._start) * th.max_teardown_share)
        kept = max(count, sum(sample.time <= earliest for sample in tail))
        low = th.teardown_level_share * median(sample.value for sample in tail[kept - count : kept])
        while len(tail) > kept and tail[-1].value < max(low, th.teardown_fall_share * tail[-2].value):
            tail.pop()
        return tail[-1]

    def finish(self, run_length: float) -> AssessedSample:
        """The last sample before the teardown, judged with a sustain that fits the run's length."""
        sustain = fitted_sustain(self._sustain, run_length, self._th)
        last = self.last_sample(sustain)
        if sustain and sustain != self._sustain:
            last = self._replay(last, sustain)
        start_up_is_known = self._origin > 0
        if not start_up_is_known and last.time - self._start <= self._th.max_start_up_seconds:
            return self._without_start_up(last)
        return self._without_final_level(last, sustain)

    def _without_start_up(self, last: AssessedSample) -> AssessedSample:
        """`last`, or `stable` if its leak is only the start-up of a run that is shorter than the sustain asks for."""
        th, trend = self._th, last.assessment.trend
        is_short = (last.time - self._start) / th.min_run_sustains <= self._sustain
        # A job that stalls at its limit is dying.
        at_limit = last.ceiling and last.value > th.start_up_limit_share * last.ceiling
        if last.assessment.verdict is not Verdict.LEAKING or not trend or not is_short or at_limit:
            return last
        highs = [(cell.time, cell.high) for cell in self.downsampled.cells() if cell.time <= last.time]
        if not ends_level(highs, trend.slope, th):
            return last
        level = LinearFit(last.time, last.value, 0.0)
        return last._replace(assessment=Assessment(Verdict.STABLE, level, blocked_by=BlockedBy.STOPPED))

    def _without_final_level(self, last: AssessedSample, sustain: float) -> AssessedSample:
        """`last`, or the peak of a leak that was cleared only by the job's last minutes, in which it saves its work."""
        leak = self.longest_leak
        if last.assessment.verdict is not Verdict.STABLE or not leak or leak.released:
            return last
        trend = leak.last.assessment.trend
        grace = self._th.final_level_sustains * sustain
        return leak.last if trend and trend.at(last.time - grace) < leak.last.value < trend.at(last.time) else last

    def _replay(self, last: AssessedSample, sustain: float) -> AssessedSample:
        detector = Detector(sustain, self._expected, self._th)
        for time, value in zip(self._times, self._values, strict=True):
            if time < last.time:
                detector.add(time, value)
        return last._replace(assessment=detector.add(last.time, last.value))

    def _end_leak(self, peak: AssessedSample, value: float) -> None:
        self._peak, onset = None, peak.assessment.onset or 0.0
        gained = (peak.assessment.slope or 0) * (peak.time - onset)
        leak = LeakInterval(onset, peak, released=value < peak.value - gained * self._th.released_share)
        if self.longest_leak is None or leak.length > self.longest_leak.length:
            self.longest_leak = leak

    def _keep_for_replay(self, time: float, value: float) -> None:
        if self._count % self._stride == 0:
            self._times.append(time)
            self._values.append(value)
            if len(self._times) == _MAX_SAMPLES:
                del self._times[1::2], self._values[1::2]
                self._stride *= 2
        self._count += 1


def fitted_sustain(sustain: float, run_length: float, th: Thresholds = DEFAULT_THRESHOLDS) -> float:
    """The sustain for a finished run: shorter if the run was, as a leak that kills in 30 s must get its verdict too."""
    return min(sustain, run_length / th.min_run_sustains)
