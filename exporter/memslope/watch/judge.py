"""Samples in, findings out: one trend per series, for as long as the series lasts."""

from memslope.trend.assessment import SEVERITY, Assessment
from memslope.trend.detector import Trend
from memslope.trend.tape import Tape, fitted_sustain
from memslope.watch.findings import Finding, Findings
from memslope.watch.sample import Reading, Resource, Sample, Scope
from memslope.watch.selection import DEFAULT_CAP, Selection

_LEAST_GRACE_SECONDS = 60.0
_MAX_ENDED = 64
_EPOCH_MARGIN = 1.1
_END_OF_RUN = 0.9
"""A worker that lived into the last tenth of a run may be why it ended."""


class _Series:
    __slots__ = ("began", "ended_peak", "limit", "peak", "reading", "seen", "tape", "trend")

    def __init__(self, reading: Reading, time: float, trend: Trend, tape: Tape | None) -> None:
        self.reading, self.trend, self.tape = reading, trend, tape
        self.began = self.seen = time
        self.limit: int | None = None
        self.peak = 0
        self.ended_peak = 0
        """Of a group: the most that any of its former members held."""


class Judge:
    def __init__(self, sustain: float, cap: int = DEFAULT_CAP, *, will_finish: bool = False) -> None:
        """With `will_finish`, enough is kept for `finish`."""
        self._sustain, self._will_finish = sustain, will_finish
        self._selection = Selection(cap)
        self._series: dict[str, _Series] = {}
        self._ended: list[_Series] = []
        self._latest = Sample(0.0, [])

    def add(self, sample: Sample) -> Findings:
        time = sample.time
        totals = {reading.key: reading for reading in sample.readings if reading.limit}
        self._retire_absent({reading.key for reading in sample.readings}, time)
        findings, newborn = [], []
        for reading in sample.readings:
            series = self._series.get(reading.key)
            if series is None or series.reading.own != reading.own:
                series = self._begin(reading, time)
            findings.append(self._advance(series, reading, totals.get(reading.part_of or reading.key), time))
            # Most short-lived processes are seen once. They are worth no series in Prometheus.
            if series.began == time > 0 and reading.subject[:2] == (Scope.PROCESS, Resource.HOST):
                newborn.append(findings[-1])
        self._latest = sample
        shown, folded = self._selection.split(_share_forecasts(findings), barred=newborn)
        return Findings(time, shown, folded, sample.gaps, self._sustain)

    def finish(self) -> Findings:
        """Judge the run as a whole: without its teardown, and with a sustain that fits its length."""
        length = self._latest.time
        findings = []
        for series in (*self._series.values(), *self._ended):
            if series.tape and self._tells_of_the_end(series, length):
                time, value, ceiling, assessment = series.tape.finish(length)
                findings.append(
                    Finding(
                        series.reading._replace(bytes=round(value)),
                        assessment,
                        series.limit,
                        _forecast(assessment, ceiling, time, value),
                        series.tape.outline,
                        (series.began, series.seen),
                    )
                )
        shown, folded = self._selection.split(_share_forecasts(findings))
        return Findings(length, shown, folded, self._latest.gaps, fitted_sustain(self._sustain, length))

    def _begin(self, reading: Reading, time: float) -> _Series:
        if earlier := self._series.get(reading.key):
            self._retire(earlier)
        # Workers that grow through an epoch and are then replaced do no harm until they outgrow the last ones.
        group = self._series.get(reading.member_of or "")
        expected = _EPOCH_MARGIN * group.ended_peak if group else 0.0
        tape = Tape(self._sustain, expected) if self._will_finish else None
        series = self._series[reading.key] = _Series(reading, time, Trend(self._sustain, expected), tape)
        return series

    def _advance(self, series: _Series, reading: Reading, total: Reading | None, time: float) -> Finding:
        size = reading.bytes
        series.reading, series.seen = reading, time
        series.peak = max(series.peak, size)
        assessment = series.trend.add(time, size)
        series.limit = total.limit if total else None
        # The size at which this series would fill the limit, if all else stayed as it is.
        ceiling = size + total.limit - (total.occupied or 0) if total and total.limit else None
        if series.tape:
            series.tape.add(time, size, ceiling, assessment)
        return Finding(reading, assessment, series.limit, _forecast(assessment, ceiling, time, size))

    def _retire_absent(self, present: set[str], time: float) -> None:
        for series in [series for key, series in self._series.items() if key not in present]:
            subject = series.reading.subject
            # A process is gone for good. Any other series may only have lost its source for a while.
            gone = subject.pid is not None and subject.resource is Resource.HOST
            if gone or time - series.seen > max(self._sustain, _LEAST_GRACE_SECONDS):
                self._retire(series)

    def _retire(self, series: _Series) -> None:
        del self._series[series.reading.key]
        if group := self._series.get(series.reading.member_of or ""):
            group.ended_peak = max(group.ended_peak, series.peak)
        if series.tape and series.seen > series.began:
            self._ended.append(series)
            if len(self._ended) > _MAX_ENDED:
                self._ended.remove(min(self._ended, key=lambda ended: self._interest(ended, series.seen)))

    def _interest(self, series: _Series, time: float) -> tuple[bool, int, float]:
        severity = SEVERITY[series.trend.assessment.verdict]
        return self._tells_of_the_end(series, time), severity, series.peak * (series.seen - series.began)

    def _tells_of_the_end(self, series: _Series, length: float) -> bool:
        """A group speaks for its former members, and a device for itself only as what it was last."""
        if series.reading.subject.scope is Scope.DEVICE and not series.reading.own:
            return self._series.get(series.reading.key) is series and series.began <= _END_OF_RUN * length
        return series.reading.member_of is None or series.seen >= _END_OF_RUN * length


def _forecast(assessment: Assessment, ceiling: float | None, time: float, value: float) -> float | None:
    return None if ceiling is None else assessment.seconds_to(ceiling, time, value)


def _share_forecasts(findings: list[Finding]) -> list[Finding]:
    """Eight ranks that leak together meet their common limit eight times as soon as one would."""
    soonest = {f.reading.key: f.seconds_to_limit for f in findings if f.seconds_to_limit is not None}
    for position, finding in enumerate(findings if soonest else ()):
        own, common = finding.seconds_to_limit, soonest.get(finding.reading.part_of or "")
        if own is not None and common is not None and common < own:
            findings[position] = finding._replace(seconds_to_limit=common)
    return findings
