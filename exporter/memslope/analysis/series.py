"""One series from its first reading to its last: its detector, its limit, and its risk and its allocators' counters."""

import logging
from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from memslope.analysis.descriptors import MIN_NEW_DESCRIPTORS, descriptor_reading
from memslope.analysis.outlook import Outlook
from memslope.analysis.overrides import POOLED_FRAMEWORKS, adopt_pool_leak
from memslope.analysis.risk import RiskTracker
from memslope.analysis.usage_history import UsageHistory
from memslope.analysis.working_size import WorkingSize
from memslope.detector.assessment import Assessment
from memslope.detector.detector import NOTHING_EXPECTED, Detector, Expectation, GrowthStart
from memslope.detector.replay_buffer import AssessedSample, ReplayBuffer, fitted_sustain
from memslope.logs import Log
from memslope.model.findings import ALLOCATED, RESERVED, BreakdownHistory, Finding, RunSummary
from memslope.model.samples import FRAMEWORKS, Basis, ProbeResult, Reading, Resource

_OOM_WAIT_SECONDS = 15.0  # An allocator whose pool is full tries for 10 s before the job fails.
_FULL_MARGIN = 0.01
_COUNTERS = [(framework, name) for framework in FRAMEWORKS for name in (ALLOCATED, RESERVED)]


class SeriesSettings(NamedTuple):
    """What all the series of one job share."""

    sustain: float
    outlook: Outlook
    log: Log
    will_finish: bool  # They keep what `finish` needs.
    inherited: dict[str, GrowthStart]  # By series key, from before the first sample.


class Series:
    """The state of one series. Each counter of an allocator, and a process's descriptors, are a Series inside it."""

    def __init__(
        self,
        reading: Reading,
        time: float,
        settings: SeriesSettings,
        expected: Expectation,
        *,
        is_counter: bool = False,
    ) -> None:
        sustain = settings.sustain
        self.reading, self.probe = reading, ProbeResult()
        self._settings, self._expected = settings, expected
        self.detector = self._new_detector(time)
        self.descriptors: Series | None = None  # Once the process has opened some more than it had.
        self._fewest_descriptors = inf
        self._risk = RiskTracker(self.detector, settings.outlook)
        self.first_seen = self.last_seen = time
        self.peak, self._peak_time = 0, time
        self._unseen_peak = 0
        subject = reading.subject
        # A process's memory has no limit but its container's, and there may be thousands of processes.
        has_limit = subject.pid is None or subject.resource is Resource.FDS
        self.history = UsageHistory() if has_limit and not is_counter else None
        self.former_members_peak = 0  # Of a group: the most that any member held that has since ended.
        self.last_joined = time  # Of a group: when it last gained a member.
        self._buffer = ReplayBuffer(sustain, expected) if settings.will_finish else None
        is_of_workers = bool(subject.group or reading.member_of) and subject.resource is Resource.HOST
        self._working_size = WorkingSize(time) if settings.will_finish and is_of_workers and not is_counter else None
        self.room_share = 1.0  # The share of the free room that is left to it by others that grow under its limit.
        self._limit: int | None = None
        self._ceiling: int | None = None  # The size at which it would fill the limit, if all else stayed as it is.
        self._last_upper_bound: tuple[float, Reading] | None = None
        self._breakdown: BreakdownHistory | None = None
        self._counters: dict[tuple[str, str], Series] = {}

    def add(self, time: float, reading: Reading, total: Reading | None) -> None:
        """Take the next reading. `total` is the reading that has this one's limit."""
        self.reading, self.last_seen = reading, time
        size = reading.bytes - reading.doubtful
        self._limit = limit = total.limit if total else None
        self._ceiling = size + limit - (total.occupied or 0) if total and limit else None
        if (unseen := reading.details.peak) and unseen > self._unseen_peak:
            self._unseen_peak = unseen
        if self.history:
            others = max(0, (total.occupied or 0) - size) if total else 0
            self.history.add(time, size, unseen, limit, others)
        if self.room_share < 1 and self._ceiling is not None and limit:
            # It is judged as if it had its share of the limit to itself.
            self._ceiling, limit = (
                round(size + (self._ceiling - size) * self.room_share),
                round(limit * self.room_share),
            )
        if not reading.stale:
            self._judge(time, size, limit)
        if self._counters or reading.details.allocators:
            self._update_counters(time, reading, total)
        if (count := reading.details.descriptors) is not None and (
            count != self._fewest_descriptors or self.descriptors
        ):
            self._update_descriptors(time, reading, count)

    def _judge(self, time: float, size: int, limit: int | None) -> None:
        reading, before, now = self.reading, self.detector.assessment, self.detector.add(time, size)
        if now is not before and (now.verdict is not before.verdict or now.blocked_by != before.blocked_by):
            log_verdict(self._settings.log, reading, now, time)
        if now.onset is not None or before.onset is not None:
            self._risk.update(time, size, self._ceiling if reading.own else None, limit)
        if now.onset is not None or self._breakdown or self._buffer:
            self._update_breakdown(time, size, grew=before.onset is not None, grows=now.onset is not None)
        if self.history and now.onset is not None:
            self.history.note_growth(time, size, now)
        if size > self.peak:
            self.peak, self._peak_time = size, time
        if self._buffer:
            self._buffer.add(time, size, self._ceiling, now)
            if reading.basis == Basis.UPPER_BOUND:
                self._last_upper_bound = time, reading
        if self._working_size:
            self._working_size.add(time, reading)

    def restart(self, time: float) -> None:
        """Forget the growth so far, as it was the job's start-up."""
        self.detector, self._breakdown = self._new_detector(time), None
        self._risk = self._risk.restarted(self.detector)
        self._buffer = self._buffer and self._buffer.restarted(time)
        self.descriptors, self._fewest_descriptors = None, inf
        for counter in self._counters.values():
            counter.restart(time)

    def _new_detector(self, time: float) -> Detector:
        detector = Detector(self._settings.sustain, self._expected)
        if start := self._settings.inherited.get(self.reading.key):
            detector.inherit(start, time)
        return detector

    def expect_growth(self, growth: int) -> None:
        self._expected = self._expected._replace(growth=growth)
        self.detector.expect(self._expected)
        for counter in self._counters.values():
            counter.expect_growth(growth)

    def growth_starts(self) -> Iterator[tuple[str, GrowthStart]]:
        """Its own and those of the series inside it, each with its key."""
        for series in (self, self.descriptors, *self._counters.values()):
            if series and (start := series.detector.growth_start):
                yield series.reading.key, start

    def take_over(self, earlier: "Series") -> None:
        """Keep the peaks and the inspections that an earlier analysis of this series has seen."""
        self.first_seen, self.probe = earlier.first_seen, earlier.probe
        self._unseen_peak = max(self._unseen_peak, earlier.true_peak)
        if self.history and earlier.history:
            earlier.history.growth = self.history.growth
            self.history = earlier.history

    @property
    def true_peak(self) -> int:
        """The highest size so far, between samples too."""
        return max(self.peak, self._unseen_peak, self.reading.bytes - self.reading.doubtful)

    def finding(self) -> Finding:
        """The finding after the latest reading."""
        reading, assessment, time = self.reading, self.detector.assessment, self.last_seen
        forecast = breakdown = progress = None
        if assessment.onset is not None:
            size, ceiling, breakdown = reading.bytes - reading.doubtful, self._ceiling, self._breakdown
            forecast = None if ceiling is None else assessment.forecast(ceiling, time, size)
            progress = self._settings.outlook.progress(time)
            if breakdown and self._buffer:
                breakdown = breakdown.between(assessment.onset, time)
        finding = Finding(
            reading,
            assessment,
            self._limit,
            forecast,
            breakdown=breakdown,
            probe=self.probe,
            risk=self._risk.current,
            progress=progress,
            peak=self.true_peak,
            close_peaks=self.history.close_peaks if self.history else 0,
        )
        if not self._counters:
            return finding
        counters = {key: counter.finding() for key, counter in self._counters.items() if counter.last_seen == time}
        return adopt_pool_leak(finding._replace(counters=counters))

    def finish(self, run_length: float) -> Finding | None:
        """The finding at the end of the run, if the series had any reading that counts."""
        if not self._buffer or not self._buffer.has_samples:
            return None
        last = self._buffer.finish(run_length)
        own_limit, time = self._limit and round(self._limit * self.room_share), last.time
        finding = final_finding(self.reading, own_limit, self._buffer, last, self._risk)._replace(limit=self._limit)
        if self._last_upper_bound:
            bound_time, bound = self._last_upper_bound
            # The detector was given only the certain part of an upper bound, but the whole of it is shown.
            finding = finding._replace(reading=bound) if bound_time >= time else finding
        breakdown = self._breakdown and self._breakdown.between(finding.assessment.onset or 0, time)
        counters = {key: found for key, counter in self._counters.items() if (found := counter.finish(run_length))}
        finding = finding._replace(peak=self.true_peak, close_peaks=self.history.close_peaks if self.history else 0)
        return adopt_pool_leak(finding._replace(breakdown=breakdown, probe=self.probe, counters=counters))

    def with_working_size(self, finding: Finding) -> Finding:
        """Its final finding, in which workers have the size that they had before they began to end."""
        return self._working_size.correct(finding) if self._working_size else finding

    def _update_breakdown(self, time: float, size: int, *, grew: bool, grows: bool) -> None:
        # A short run is assessed anew at its end, and may then have grown where it did not seem to.
        sustain, outlook = self._settings.sustain, self._settings.outlook
        short_run = bool(self._buffer) and fitted_sustain(sustain, time - (outlook.start_up_ended or 0)) < sustain
        if not self._breakdown or (grows and not grew and not short_run):
            self._breakdown = BreakdownHistory()
        if grows or short_run:
            self._breakdown.add(time, size, self.reading.details)
        elif not self._buffer:
            self._breakdown = None

    def _update_counters(self, time: float, reading: Reading, total: Reading | None) -> None:
        for framework, name in _COUNTERS:
            usage = reading.details.allocator(framework)
            size = usage and (usage.allocated if name == ALLOCATED else usage.reserved)
            if usage is None or size is None:
                # A process that ends loses its probe first, so a finished run still needs the counter.
                if not self._buffer:
                    self._counters.pop((framework, name), None)
                continue
            if usage.peak and usage.reserved is not None and framework not in POOLED_FRAMEWORKS:
                # What the driver counts beyond the reserve, such as the context, was there at the peak too.
                self._unseen_peak = max(self._unseen_peak, usage.peak + max(0, reading.bytes - usage.reserved))
            limit, occupied = (total.limit, total.occupied or 0) if total else (None, 0)
            # What the allocator has reserved but not handed out is still free to this counter.
            occupied -= (reading.bytes if usage.reserved is None else usage.reserved) - size
            if usage.limit:
                limit, occupied = usage.limit, size
            key = f"{reading.key}/{framework}/{name}"
            counted = Reading(key, reading.subject, size, limit=limit, occupied=max(size, occupied))
            if not (counter := self._counters.get((framework, name))):
                counter = Series(counted, time, self._settings, self._expected, is_counter=True)
                self._counters[framework, name] = counter
            if name == ALLOCATED and framework in POOLED_FRAMEWORKS and counter._waits_for_room(time, size):
                counted = counted._replace(stale=True)
            counter.add(time, counted, counted)

    def _update_descriptors(self, time: float, reading: Reading, count: int) -> None:
        self._fewest_descriptors = min(self._fewest_descriptors, count)
        if self.descriptors or count >= self._fewest_descriptors + MIN_NEW_DESCRIPTORS:
            counted = descriptor_reading(reading)
            self.descriptors = self.descriptors or Series(counted, time, self._settings, NOTHING_EXPECTED)
            # A process that has run out can open no more, which is not levelling off.
            if self.descriptors._is_full(counted.bytes):
                counted = counted._replace(stale=True)
            self.descriptors.add(time, counted, counted)

    def _waits_for_room(self, time: float, size: int) -> bool:
        """Whether live tensors have just filled their pool. The allocator's wait must not pass for levelling off."""
        return time - self._peak_time <= _OOM_WAIT_SECONDS and self._is_full(size)

    def _is_full(self, size: int) -> bool:
        """Whether the series has grown to its limit, and stays there."""
        assessment, ceiling = self.detector.assessment, self._ceiling
        if not ceiling or assessment.onset is None:
            return False
        margin = max(_FULL_MARGIN * ceiling, assessment.steps.size if assessment.steps else 0)
        return ceiling - margin <= size <= self.peak


def final_finding(
    reading: Reading, limit: int | None, buffer: ReplayBuffer, last: AssessedSample, risk: RiskTracker
) -> Finding:
    """The finding for a live or imported series at `last`, which is the last moment before its end."""
    time, value, ceiling, assessment = last
    return Finding(
        reading._replace(bytes=round(value)),
        assessment,
        limit,
        forecast=None if ceiling is None else assessment.forecast(ceiling, time, value),
        run_summary=RunSummary(buffer.downsampled, time, ceiling, buffer.longest_leak),
        risk=risk.assess(assessment, time, value, ceiling if reading.own else None, limit),
        progress=risk.outlook.progress(time),
    )


def log_verdict(log: Log, reading: Reading, assessment: Assessment, time: float | None = None) -> None:
    """Log a verdict and the detector's test that blocked a worse one. Without `time`, it is the final verdict."""
    if log.isEnabledFor(logging.DEBUG):
        subject, when = reading.subject, "final" if time is None else f"at {time:.1f} s"
        name = f"{subject.scope} {subject.name}, {subject.resource} (series {reading.key})"
        log.debug("%s: %s, verdict=%s blocked_by=%s", name, when, assessment.verdict, assessment.blocked_by)
