"""What is kept of a series that has a limit, in fixed memory, to tell afterwards how it came to meet that limit."""

from collections import deque
from typing import NamedTuple

from memslope.analysis.limit_suggestion import CLOSE_SHARE
from memslope.detector.assessment import Assessment
from memslope.detector.replay_buffer import Cell, DownsampledSeries

_TAIL_SAMPLES = 32
_CLEAR_SHARE = 0.9  # A close peak is over once the use of the limit is under this share again.
_MEMORY_SHARE = 1 / 3  # What others usually hold is averaged over about this share of the history.
_NEAR_PEAK_SHARE = 0.9


class GrowthSeen(NamedTuple):
    """A sample at which a series grew, with the detector's result."""

    time: float
    size: float
    assessment: Assessment


class UsageHistory:
    """A series' sizes with the peaks between its samples, what others held under its limit, and its latest growth."""

    def __init__(self) -> None:
        self.close_peaks = 0
        self.limit: int | None = None
        self.usual_others = 0.0
        self.growth: GrowthSeen | None = None  # It outlasts the verdict, which a job that stalls at its limit loses.
        self._downsampled = DownsampledSeries()
        self._tail: deque[tuple[float, int, int, int]] = deque(maxlen=_TAIL_SAMPLES)  # Time, size, peak, others.
        self._start, self._unseen_peak, self._is_close = 0.0, 0, False

    def add(self, time: float, size: int, unseen_peak: int | None, limit: int | None, others: int) -> None:
        """`unseen_peak` is the highest so far between two samples, so it was in this interval if it has changed."""
        peak = size
        if unseen_peak and unseen_peak != self._unseen_peak:
            peak, self._unseen_peak = max(size, unseen_peak), unseen_peak
            self._downsampled.add(time, peak)
        self._downsampled.add(time, size)
        if not self._tail:
            self._start, self.usual_others = time, others
        elif (step := time - self._tail[-1][0]) > 0:
            self.usual_others += (others - self.usual_others) * step / max(step, _MEMORY_SHARE * (time - self._start))
        self._tail.append((time, size, peak, others))
        self.limit = limit
        if limit:
            self._is_close |= peak >= CLOSE_SHARE * limit
            if self._is_close and size < _CLEAR_SHARE * limit:
                self.close_peaks, self._is_close = self.close_peaks + 1, False

    def note_growth(self, time: float, size: int, assessment: Assessment) -> None:
        """Call at each sample while the series grows. Its teardown does not replace what came before."""
        before = self.growth
        if not before or size >= _NEAR_PEAK_SHARE * before.size or before.assessment.onset != assessment.onset:
            self.growth = GrowthSeen(time, size, assessment)

    def cells(self) -> list[Cell]:
        """The whole history. The latest samples have a cell each."""
        tail = [Cell(time, size, peak, size) for time, size, peak, _ in self._tail]
        return [cell for cell in self._downsampled.cells() if cell.time < tail[0].time] + tail

    def others_since(self, time: float) -> int:
        """The most that others held from then on, or else at the last sample."""
        return max((others for when, _, _, others in self._tail if when >= time), default=self._tail[-1][3])
