"""One series, from its first reading to its last."""

from memslope.trend.assessment import Assessment, Forecast
from memslope.trend.detector import Expectation, Trend
from memslope.trend.tape import Tape
from memslope.watch.findings import Finding, Past
from memslope.watch.sample import Basis, Reading


class Series:
    __slots__ = (
        "_bound",
        "_ceiling",
        "_limit",
        "began",
        "ended_peak",
        "joined",
        "peak",
        "reading",
        "seen",
        "tape",
        "trend",
    )

    def __init__(self, reading: Reading, time: float, sustain: float, expected: Expectation, *, taped: bool) -> None:
        self.reading = reading
        self.trend, self.tape = Trend(sustain, expected), Tape(sustain, expected) if taped else None
        self.began = self.seen = time
        self.peak = 0
        self.ended_peak = 0
        """Of a group: the most that any of its former members held."""
        self.joined = time
        """Of a group: when it last gained a member."""
        self._limit: int | None = None
        self._ceiling: int | None = None
        self._bound: tuple[float, Reading] | None = None

    def add(self, time: float, reading: Reading, total: Reading | None) -> None:
        """`total` is the reading that has this one's limit."""
        self.reading, self.seen = reading, time
        size = reading.bytes - reading.doubtful
        self._limit = limit = total.limit if total else None
        # The size at which this series would fill the limit, if all else stayed as it is.
        ceiling = self._ceiling = size + limit - (total.occupied or 0) if total and limit else None
        if not reading.stale:
            self.trend.add(time, size)
            if size > self.peak:
                self.peak = size
            if self.tape:
                self.tape.add(time, size, ceiling, self.trend.assessment)
                self._bound = (time, reading) if reading.basis == Basis.UPPER_BOUND else self._bound

    def finding(self) -> Finding:
        reading, assessment = self.reading, self.trend.assessment
        forecast = _forecast(assessment, self._ceiling, self.seen, reading.bytes - reading.doubtful)
        return Finding(reading, assessment, self._limit, forecast)

    def finish(self, run_length: float) -> Finding | None:
        if not self.tape or not self.tape.outline:
            return None
        time, value, ceiling, assessment = self.tape.finish(run_length)
        was_bound = self._bound and self._bound[0] >= time
        reading = self._bound[1] if self._bound and was_bound else self.reading._replace(bytes=round(value))
        forecast = _forecast(assessment, ceiling, time, value)
        return Finding(
            reading, assessment, self._limit, forecast, Past(self.tape.outline, time, ceiling, self.tape.spell)
        )


def _forecast(assessment: Assessment, ceiling: float | None, time: float, value: float) -> Forecast | None:
    return None if ceiling is None or assessment.peaks is None else assessment.forecast(ceiling, time, value)
