"""The entry to analysis: keeps one Series for each series of a job, and turns each sample into findings."""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping

from memslope.analysis import overrides
from memslope.analysis.brief import judge_briefly
from memslope.analysis.causes.diagnosis import diagnose
from memslope.analysis.causes.inspections import with_earlier_inspections
from memslope.analysis.deaths.job_state import JobState
from memslope.analysis.deaths.tracker import DeathTracker, with_diagnoses
from memslope.analysis.needs import suggest_for_run, with_last_peaks
from memslope.analysis.outlook import Outlook
from memslope.analysis.selection import DEFAULT_CAP, Selection
from memslope.analysis.series import Series, SeriesSettings, log_verdict
from memslope.analysis.shared_limits import share_room
from memslope.analysis.suspects import SuspectTracker
from memslope.detector.assessment import VERDICT_RANK, Verdict
from memslope.detector.detector import Expectation, GrowthStart
from memslope.detector.replay_buffer import fitted_sustain
from memslope.logs import Log, internal_errors
from memslope.model.deaths import Death
from memslope.model.events import NO_EVENTS, JobExit
from memslope.model.evidence import Advice
from memslope.model.findings import Finding, Findings, NextStep
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import Reading, Resource, Sample, Schedule, Scope

_MIN_GRACE_SECONDS = 60.0  # How long a series outlives its source.
_MAX_ENDED = 64  # Series that have ended, and are kept for `finish`.
_EPOCH_MARGIN = 1.1  # A new worker may reach this many times the peak of its predecessors.
_END_OF_RUN = 0.9  # From this share of its length on, a run is ending.
_MIN_FITTED_SECONDS = 8.0
_LONG_LEAK_SECONDS = 600.0  # No imports take this long, and a late progress bar must not erase such a leak.

log = logging.getLogger(__name__)


class Analyzer:
    """Analyses one job. With `will_finish`, it keeps what `finish` needs. It logs changed verdicts at debug level."""

    def __init__(
        self,
        sustain: float,
        cap: int = DEFAULT_CAP,
        expected_growth: int = 0,
        *,
        will_finish: bool = False,
        log: Log = log,
    ) -> None:
        self._sustain, self._expected_growth, self._will_finish, self._log = sustain, expected_growth, will_finish, log
        self._outlook = Outlook(Schedule())
        self._settings = SeriesSettings(sustain, self._outlook, log, will_finish, inherited={})
        self._selection, self._suspects = Selection(cap), SuspectTracker()
        self._series: dict[str, Series] = {}
        self._host_totals: dict[str, Series] = {}  # Those that are of a container's host memory.
        self._ended: list[Series] = []
        self._issues: dict[tuple[str, Reason], SourceIssue] = {}  # Each one that the run has had, by its key.
        self._issue_seconds: dict[tuple[str, Reason], float] = {}
        self._last, self._probed = Sample(0.0, []), False
        self._probe_advice: NextStep = Advice.USE_PROBE  # For Python processes that have no probe.
        self._deaths = DeathTracker()
        self._job_exit: JobExit | None = None

    @property
    def deaths(self) -> tuple[Death, ...]:
        return self._deaths.deaths

    def sustain_so_far(self) -> float:
        """The sustain that `finish` would use if the run ended now."""
        fitted = max(_MIN_FITTED_SECONDS, fitted_sustain(self._sustain, self._working_time()))
        return min(self._sustain, fitted) if self._will_finish else self._sustain

    def add(self, sample: Sample) -> Findings:
        """Take the next sample, and return the findings so far."""
        return self._report(sample, self.feed(sample))

    def growth_starts(self, keys: Iterable[str]) -> dict[str, GrowthStart]:
        """Where these series began to grow, for an analyzer that will lack the samples of that time."""
        return dict(start for key in keys if key in self._series for start in self._series[key].growth_starts())

    def inherit(self, starts: Mapping[str, GrowthStart]) -> None:
        """Take another analyzer's `growth_starts`, before the first sample."""
        self._settings.inherited.update(starts)

    def note_thinning(self) -> None:
        """Call it before the first sample of a thinned recording."""
        self._outlook.is_thinned = True

    def expect_growth(self, growth: int) -> None:
        """Change the expected growth from the next sample on, without a replay."""
        self._expected_growth = growth
        for series in self._series.values():
            series.expect_growth(growth)

    def take_over(self, earlier: "Analyzer") -> Findings:
        """Replace an analyzer with other settings, whose last sample this one has had too. Returns the findings.

        What does not depend on the settings is kept as it was, since a replay has only a part of the samples.
        """
        self._deaths, self._job_exit = earlier._deaths, earlier._job_exit
        self._selection, self._suspects = earlier._selection, earlier._suspects
        for key, series in self._series.items():
            if same := earlier._series.get(key):
                series.take_over(same)
        return self._report(self._last, [self._series[reading.key] for reading in self._last.readings])

    def _report(self, sample: Sample, fed: list[Series]) -> Findings:
        time, findings = sample.time, self._live_findings(fed)
        # Most short-lived processes are seen once, and are not worth a series in Prometheus.
        new = (series.reading.subject for series in fed if series.first_seen == time > 0)
        shown, folded = self._selection.split(findings, [s for s in new if s.matches(Scope.PROCESS, Resource.HOST)])
        shown = self._suspects.assign(shown)
        return self._with_outlook(Findings(time, shown, folded, sample.issues, self._sustain, probed=sample.probed))

    def feed(self, sample: Sample) -> list[Series]:
        """Take the next sample without drawing conclusions, which a replay needs only at its end."""
        time = sample.time
        if sample.events != NO_EVENTS:
            self._add_events(sample)
        if sample.events_only:
            return []
        for issue in sample.issues:
            self._issues[issue.key] = issue
            self._issue_seconds[issue.key] = self._issue_seconds.get(issue.key, 0.0) + time - self._last.time
        self._last = sample
        self._follow_outlook(sample)
        present = {reading.key: reading for reading in sample.readings}
        if not self._series.keys() <= present.keys():
            self._retire_absent(present, sample)
        fed = []
        for reading in sample.readings:
            series = self._series.get(reading.key)
            if series is None or series.reading.own != reading.own:
                series = self._begin(reading, time)
            series.add(time, reading, present.get(reading.part_of or reading.key))
            fed.append(series)
            if reading.details.allocators:
                self._deaths.count_failures(reading)
        if len(self._host_totals) > 1:
            share_room(self._host_totals.values())
        for key, probe in sample.probes.items():
            if series := self._series.get(key):
                series.probe = with_earlier_inspections(probe, series.probe)
        if sample.probed:
            # The probe was asked for already, so all that is left to say is why it was not found.
            missing = (issue for issue in sample.issues if issue.key == (Source.PROBE, Reason.NOT_FOUND))
            self._probed, self._probe_advice = True, next(missing, None)
        return fed

    def finish(self) -> Findings:
        """The findings for the run as a whole: without its teardown, and with a sustain that fits its length."""
        return self._finish(lambda finding: overrides.adopt_holder_growth(finding, self._outlook.work_began()))

    def finish_brief_look(self, probe_advice: NextStep = None, footprint: float = 0) -> Findings:
        """As `finish`, for a job that was running before and goes on. The advice is for a Python without a probe.

        `footprint` is the host memory that memslope itself may have added to the job meanwhile.
        """
        self._probe_advice = probe_advice
        findings = self._finish(lambda finding: judge_briefly(finding, self._last.time, footprint))
        return findings._replace(joined_late=True, suggested_limit=None)

    def _finish(self, override: Callable[[Finding], Finding]) -> Findings:
        length = self._working_time()
        sustain = fitted_sustain(self._sustain, length)
        reported = list(filter(self._belongs_in_report, (*self._series.values(), *self._ended)))
        findings = [each.with_working_size(override(found)) for each in reported if (found := each.finish(length))]
        descriptors = (series.descriptors.finish(length) for series in reported if series.descriptors)
        findings += [override(finding) for finding in descriptors if finding and finding.grows]
        issues = [issue for issue in self._issues.values() if self._is_significant(issue, sustain)]
        findings = self._conclude(findings, sustain, issues)
        for finding in findings:
            log_verdict(self._log, finding.reading, finding.assessment)
        findings = with_last_peaks(findings, self.deaths, self._job_exit)
        if self._job_exit:  # Otherwise what followed the main process may be another job.
            overrides.restore_working_totals(findings)
        shown, folded = self._selection.split(findings)
        # A new tracker has no incumbents, so a live run and its recording name the same suspect.
        shown = SuspectTracker().assign(shown)
        result = self._with_outlook(Findings(self._last.time, shown, folded, sustain=sustain, probed=self._probed))
        deaths = with_diagnoses(self.deaths, findings)
        result = result._replace(issues=tuple(issues), issue_seconds=dict(self._issue_seconds), deaths=deaths)
        return result._replace(suggested_limit=suggest_for_run(result, self._job_exit))

    def _live_findings(self, series: list[Series]) -> list[Finding]:
        descriptors = (each.descriptors for each in series if each.descriptors)
        growing = [each for each in descriptors if each.detector.assessment.onset is not None]
        return self._conclude([each.finding() for each in series + growing], self._sustain, self._last.issues)

    def _add_events(self, sample: Sample) -> None:
        """A death is judged by the series as they were before it."""
        self._job_exit = sample.events.job_exit or self._job_exit
        series = self._series
        job = JobState(series, self._outlook, self._sustain, lambda: self._live_findings(list(series.values())))
        with internal_errors.caught(self._log, "A death may be missing from the findings"):
            self._deaths.add(sample.time, sample.events, job)

    def _follow_outlook(self, sample: Sample) -> None:
        """Note the job's schedule and progress. At its first step, all growth so far turns out to be its start-up."""
        outlook = self._outlook
        outlook.schedule = sample.schedule
        if sample.progress is None:
            return
        outlook.add_progress(sample.time, sample.progress, has_long_leak=self._has_long_leak(sample.time))
        if outlook.start_up_ended == sample.time:
            self._ended = []
            for series in self._series.values():
                series.restart(sample.time)

    def _has_long_leak(self, time: float) -> bool:
        own = (series.detector.assessment for series in self._series.values() if series.reading.own)
        return any(
            found.verdict is Verdict.LEAKING and time - (found.onset or 0) >= _LONG_LEAK_SECONDS for found in own
        )

    def _working_time(self) -> float:
        """The run's length so far, without a start-up that is known."""
        return self._last.time - (self._outlook.start_up_ended or 0)

    def _with_outlook(self, findings: Findings) -> Findings:
        outlook, time = self._outlook, findings.time
        findings = findings._replace(progress=outlook.progress(time), ends_at=outlook.ends_at(time))
        caught = self._deaths.caught_gpu_errors
        return findings._replace(work_began=outlook.work_began(), deaths=self.deaths, caught_gpu_errors=caught)

    def _is_significant(self, issue: SourceIssue, sustain: float) -> bool:
        """True of every failure, and of each other issue that covered a tenth of the run, except a completed start."""
        if issue.reason is Reason.ELSEWHERE:
            return self._launcher_hid_the_job(issue, sustain)
        has_started = issue.reason == Reason.STARTING and issue not in self._last.issues
        return issue.severity is Severity.FAILING or (self._covered_much_of_run(issue) and not has_started)

    def _launcher_hid_the_job(self, issue: SourceIssue, sustain: float) -> bool:
        """Whether waits for a launcher cost the run its verdict. A local job may wait too, as to copy its data."""
        is_long, ended_in_wait = self._covered_much_of_run(issue), issue in self._last.issues
        if ended_in_wait:
            return is_long or bool(self._job_exit and self._job_exit.status)
        return is_long and self._issue_seconds[issue.key] >= sustain

    def _covered_much_of_run(self, issue: SourceIssue) -> bool:
        return self._issue_seconds[issue.key] >= 0.1 * self._last.time

    def _conclude(self, findings: list[Finding], sustain: float, issues: Iterable[SourceIssue]) -> list[Finding]:
        """Add what follows from seeing the series together."""
        if any(issue.reason is Reason.ELSEWHERE for issue in issues):
            overrides.withhold_stable(findings)
        overrides.mark_stand_ins(findings)
        if any(finding.assessment.onset is not None for finding in findings):
            overrides.lift_pool_leaks(findings)
            overrides.share_forecasts(findings)
            diagnose(findings, self._last.time, sustain, self._probe_advice)
        return findings

    def _begin(self, reading: Reading, time: float) -> Series:
        if earlier := self._series.get(reading.key):
            self._retire(earlier)
        expected = Expectation(growth=self._expected_growth)
        if group := self._series.get(reading.member_of or ""):
            group.last_joined = time
            # Workers that grow through an epoch and are then replaced do no harm until they outgrow the last ones.
            expected = expected._replace(level=_EPOCH_MARGIN * group.former_members_peak)
        series = Series(reading, time, self._settings, expected)
        self._series[reading.key] = series
        if reading.subject.matches(Scope.CONTAINER, Resource.HOST):
            self._host_totals[reading.key] = series
        return series

    def _retire_absent(self, present: Collection[str], sample: Sample) -> None:
        for series in [series for key, series in self._series.items() if key not in present]:
            subject = series.reading.subject
            # A process is gone for good. Any other series may only have lost its source for a while.
            gone = subject.pid is not None and subject.resource is Resource.HOST and not sample.is_incomplete
            if gone or sample.time - series.last_seen > max(self._sustain, _MIN_GRACE_SECONDS):
                self._retire(series)

    def _retire(self, series: Series) -> None:
        del self._series[series.reading.key]
        if self._host_totals.pop(series.reading.key, None):
            share_room(self._host_totals.values())
        if group := self._series.get(series.reading.member_of or ""):
            group.former_members_peak = max(group.former_members_peak, series.peak)
        if self._will_finish and series.last_seen > series.first_seen:
            self._ended.append(series)
            if len(self._ended) > _MAX_ENDED:
                self._ended.remove(min(self._ended, key=self._importance))

    def _importance(self, series: Series) -> tuple[bool, int, float]:
        rank = max(VERDICT_RANK[each.detector.assessment.verdict] for each in (series, series.descriptors) if each)
        return self._belongs_in_report(series), rank, series.peak * (series.last_seen - series.first_seen)

    def _belongs_in_report(self, series: Series) -> bool:
        reading = series.reading
        if not reading.own:
            return self._series.get(reading.key) is series and series.first_seen <= _END_OF_RUN * self._last.time
        if reading.member_of is None or series.last_seen >= _END_OF_RUN * self._last.time:
            return True
        # A worker that was replaced is covered by its group. One that was not may be why the job ended.
        groups = (group for group in (*self._series.values(), *self._ended) if group.reading.key == reading.member_of)
        return all(group.last_joined <= series.last_seen for group in groups)
