"""Samples in, findings out: one trend per series, for as long as the series lasts."""

from memslope.analysis.causes.advice import USE_PROBE
from memslope.analysis.causes.diagnosis import diagnose
from memslope.analysis.coverage import Coverage
from memslope.analysis.selection import DEFAULT_CAP, Selection
from memslope.analysis.series import Series
from memslope.analysis.suspects import SuspectTracker
from memslope.detector.assessment import VERDICT_RANK
from memslope.detector.detector import Expectation
from memslope.detector.replay_buffer import fitted_sustain
from memslope.model.findings import Finding, Findings
from memslope.model.issues import Reason, Source
from memslope.model.samples import Reading, Resource, Sample, Scope

_LEAST_GRACE_SECONDS = 60.0
_MAX_ENDED = 64
_EPOCH_MARGIN = 1.1
_END_OF_RUN = 0.9
_LEAST_FITTED_SECONDS = 8.0


class Analyzer:
    def __init__(
        self, sustain: float, cap: int = DEFAULT_CAP, expected_growth: int = 0, *, will_finish: bool = False
    ) -> None:
        """With `will_finish`, enough is kept for `finish`."""
        self._sustain, self._expected_growth, self._will_finish = sustain, expected_growth, will_finish
        self._selection = Selection(cap)
        self._coverage = Coverage()
        self._suspects = SuspectTracker()
        self._series: dict[str, Series] = {}
        self._ended: list[Series] = []
        self._time, self._probed, self._get_probe = 0.0, False, USE_PROBE

    def sustain_so_far(self) -> float:
        """A run that may end at any moment is then judged with a sustain that fits its length."""
        fitted = max(_LEAST_FITTED_SECONDS, fitted_sustain(self._sustain, self._time))
        return min(self._sustain, fitted) if self._will_finish else self._sustain

    def add(self, sample: Sample) -> Findings:
        time = sample.time
        findings, newborn = [], []
        for series in self.feed(sample):
            findings.append(series.finding())
            # Most short-lived processes are seen once. They are worth no series in Prometheus.
            if series.began == time > 0 and series.reading.subject.matches(Scope.PROCESS, Resource.HOST):
                newborn.append(findings[-1])
        shown, folded = self._selection.split(_relate(findings, time, self._sustain, self._get_probe), barred=newborn)
        shown = self._suspects.assign(_mark_stand_ins(shown))
        return Findings(time, shown, folded, sample.issues, self._sustain, probed=sample.probed)

    def feed(self, sample: Sample) -> list[Series]:
        """Take a sample without drawing conclusions, which a replay needs only at its end."""
        time = self._time = sample.time
        present = {reading.key: reading for reading in sample.readings}
        if not self._series.keys() <= present.keys():
            self._retire_absent(present, time)
        fed = []
        for reading in sample.readings:
            series = self._series.get(reading.key)
            if series is None or series.reading.own != reading.own:
                series = self._begin(reading, time)
            series.add(time, reading, present.get(reading.part_of or reading.key))
            fed.append(series)
        for key, probe in sample.probes.items():
            if series := self._series.get(key):
                # An agent that was restarted has lost its censuses, and its history has not.
                series.probe = (
                    probe
                    if probe.heap_diffs
                    else series.probe._replace(runtime=probe.runtime, has_probe=probe.has_probe)
                )
        if sample.probed:
            self._probed = True
            self._get_probe = next(
                (issue.message for issue in sample.issues if issue.key == (Source.PROBE, Reason.NOT_FOUND)), ""
            )
        self._coverage.add(sample)
        return fed

    def finish(self) -> Findings:
        """Judge the run as a whole: without its teardown, and with a sustain that fits its length."""
        length = self._time
        telling = [series for series in (*self._series.values(), *self._ended) if self._tells_of_the_end(series)]
        findings = [finding for series in telling if (finding := series.finish(length))]
        sustain = fitted_sustain(self._sustain, length)
        shown, folded = self._selection.split(_relate(findings, length, sustain, self._get_probe))
        shown = SuspectTracker().assign(_mark_stand_ins(shown))
        return Findings(length, shown, folded, self._coverage.issues(), sustain, probed=self._probed)

    def _begin(self, reading: Reading, time: float) -> Series:
        if earlier := self._series.get(reading.key):
            self._retire(earlier)
        expected = Expectation(growth=self._expected_growth)
        if group := self._series.get(reading.member_of or ""):
            group.joined = time
            # Workers that grow through an epoch and are then replaced do no harm until they outgrow the last ones.
            expected = expected._replace(level=_EPOCH_MARGIN * group.ended_peak)
        series = self._series[reading.key] = Series(reading, time, self._sustain, expected, taped=self._will_finish)
        return series

    def _retire_absent(self, present: dict[str, Reading], time: float) -> None:
        for series in [series for key, series in self._series.items() if key not in present]:
            subject = series.reading.subject
            # A process is gone for good. Any other series may only have lost its source for a while.
            gone = subject.pid is not None and subject.resource is Resource.HOST
            if gone or time - series.seen > max(self._sustain, _LEAST_GRACE_SECONDS):
                self._retire(series)

    def _retire(self, series: Series) -> None:
        del self._series[series.reading.key]
        if group := self._series.get(series.reading.member_of or ""):
            group.ended_peak = max(group.ended_peak, series.peak)
        if series.tape and series.seen > series.began:
            self._ended.append(series)
            if len(self._ended) > _MAX_ENDED:
                self._ended.remove(min(self._ended, key=self._interest))

    def _interest(self, series: Series) -> tuple[bool, int, float]:
        severity = VERDICT_RANK[series.trend.assessment.verdict]
        return self._tells_of_the_end(series), severity, series.peak * (series.seen - series.began)

    def _tells_of_the_end(self, series: Series) -> bool:
        reading = series.reading
        if not reading.own:
            return self._series.get(reading.key) is series and series.began <= _END_OF_RUN * self._time
        if reading.member_of is None or series.seen >= _END_OF_RUN * self._time:
            return True
        # A worker that was replaced is its group's business. One that was not may be why the job ended.
        groups = (group for group in (*self._series.values(), *self._ended) if group.reading.key == reading.member_of)
        return all(group.joined <= series.seen for group in groups)


def _relate(findings: list[Finding], time: float, sustain: float, get_probe: str) -> list[Finding]:
    if all(finding.assessment.onset is None for finding in findings):
        return findings
    return diagnose(_share_forecasts(_lift_pools(findings)), time, sustain, get_probe)


def _mark_stand_ins(findings: list[Finding]) -> list[Finding]:
    """Alerts read the containers' series, so the job's own GPU stands in where no container has one for it."""
    totals = {position: f.reading for position, f in enumerate(findings) if f.reading.subject.pid is None}
    attributed = {total.subject.gpu for total in totals.values() if total.subject.scope is Scope.CONTAINER}
    for position, total in totals.items():
        if total.subject.scope is Scope.DEVICE and total.own and total.subject.gpu not in attributed:
            findings[position] = findings[position]._replace(stands_in_for_container=True)
    return findings


def _lift_pools(findings: list[Finding]) -> list[Finding]:
    """Alerts read the totals. One that looks flat takes on the growth inside a pool that it holds."""
    for hidden in [finding for finding in findings if finding.inside_pool]:
        subject = hidden.reading.subject
        for position, total in enumerate(findings):
            whose = total.reading.subject
            holds = whose.pid is None and whose.container in (subject.container, None) and total.reading.own
            if (
                holds
                and (whose.resource, whose.gpu) == (subject.resource, subject.gpu)
                and hidden.is_graver_than(total)
            ):
                findings[position] = total._replace(
                    assessment=hidden.assessment, forecast=hidden.forecast, limit=hidden.limit, inside_pool=True
                )
    return findings


def _share_forecasts(findings: list[Finding]) -> list[Finding]:
    """Eight ranks that leak together meet their common limit eight times as soon as one would."""
    forecasts = {finding.reading.key: finding.forecast for finding in findings if finding.forecast}
    for position, finding in enumerate(findings if forecasts else ()):
        own, common = finding.forecast, forecasts.get(finding.reading.part_of or "")
        # What others take of the device does not come out of a pool that is reserved.
        if own and common and common.likely < own.likely and not finding.inside_pool:
            findings[position] = finding._replace(forecast=common)
    return findings
