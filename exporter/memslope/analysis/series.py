"""One series from its first reading to its last: its detector, its limit, and its allocators' counters."""

import logging

from memslope.analysis.overrides import POOLED_FRAMEWORKS, adopt_pool_leak
from memslope.detector.assessment import Assessment
from memslope.detector.detector import Detector, Expectation
from memslope.detector.replay_buffer import ReplayBuffer, fitted_sustain
from memslope.logs import Log
from memslope.model.findings import ALLOCATED, RESERVED, BreakdownHistory, Finding, RunSummary
from memslope.model.samples import FRAMEWORKS, Basis, ProbeResult, Reading

_OOM_WAIT_SECONDS = 15.0  # An allocator whose pool is full tries for 10 s before the job fails.
_FULL_POOL_MARGIN = 0.01
_COUNTERS = [(framework, name) for framework in FRAMEWORKS for name in (ALLOCATED, RESERVED)]


class Series:
    """The state of one series. Each counter of an allocator is a Series too, inside that of its process."""

    def __init__(
        self, reading: Reading, time: float, sustain: float, expected: Expectation, log: Log, *, will_finish: bool
    ) -> None:
        self.reading, self.probe, self.detector = reading, ProbeResult(), Detector(sustain, expected)
        self.first_seen = self.last_seen = time
        self.peak, self._peak_time = 0, time
        self.former_members_peak = 0  # Of a group: the most that any member held that has since ended.
        self.last_joined = time  # Of a group: when it last gained a member.
        self._sustain, self._expected, self._log = sustain, expected, log
        self._buffer = ReplayBuffer(sustain, expected) if will_finish else None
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
        if not reading.stale:
            before, now = self.detector.assessment, self.detector.add(time, size)
            if now is not before and (now.verdict is not before.verdict or now.blocked_by != before.blocked_by):
                log_verdict(self._log, reading, now, time)
            if now.onset is not None or self._breakdown or self._buffer:
                self._update_breakdown(time, size, grew=before.onset is not None, grows=now.onset is not None)
            if size > self.peak:
                self.peak, self._peak_time = size, time
            if self._buffer:
                self._buffer.add(time, size, self._ceiling, now)
                if reading.basis == Basis.UPPER_BOUND:
                    self._last_upper_bound = time, reading
        if self._counters or reading.details.allocators:
            self._update_counters(time, reading, total)

    def finding(self) -> Finding:
        """The finding after the latest reading."""
        reading, assessment, time = self.reading, self.detector.assessment, self.last_seen
        forecast = breakdown = None
        if assessment.onset is not None:
            size, ceiling, breakdown = reading.bytes - reading.doubtful, self._ceiling, self._breakdown
            forecast = None if ceiling is None else assessment.forecast(ceiling, time, size)
            if breakdown and self._buffer:
                breakdown = breakdown.between(assessment.onset, time)
        finding = Finding(reading, assessment, self._limit, forecast, breakdown=breakdown, probe=self.probe)
        if not self._counters:
            return finding
        counters = {key: counter.finding() for key, counter in self._counters.items() if counter.last_seen == time}
        return adopt_pool_leak(finding._replace(counters=counters))

    def finish(self, run_length: float) -> Finding | None:
        """The finding at the end of the run, if the series had any reading that counts."""
        if not self._buffer or not self._buffer.downsampled:
            return None
        finding, time = final_finding(self.reading, self._limit, self._buffer, run_length)
        if self._last_upper_bound:
            bound_time, bound = self._last_upper_bound
            # The detector was given only the certain part of an upper bound, but the whole of it is shown.
            finding = finding._replace(reading=bound) if bound_time >= time else finding
        breakdown = self._breakdown and self._breakdown.between(finding.assessment.onset or 0, time)
        counters = {key: found for key, counter in self._counters.items() if (found := counter.finish(run_length))}
        return adopt_pool_leak(finding._replace(breakdown=breakdown, probe=self.probe, counters=counters))

    def _update_breakdown(self, time: float, size: int, *, grew: bool, grows: bool) -> None:
        # A short run is assessed anew at its end, and may then have grown where it did not seem to.
        short_run = bool(self._buffer) and fitted_sustain(self._sustain, time) < self._sustain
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
            limit, occupied = (total.limit, total.occupied or 0) if total else (None, 0)
            # What the allocator has reserved but not handed out is still free to this counter.
            occupied -= (reading.bytes if usage.reserved is None else usage.reserved) - size
            if usage.limit:
                limit, occupied = usage.limit, size
            key = f"{reading.key}/{framework}/{name}"
            counted = Reading(key, reading.subject, size, limit=limit, occupied=max(size, occupied))
            if not (counter := self._counters.get((framework, name))):
                will_finish = bool(self._buffer)
                counter = Series(counted, time, self._sustain, self._expected, self._log, will_finish=will_finish)
                self._counters[framework, name] = counter
            if name == ALLOCATED and framework in POOLED_FRAMEWORKS and counter._waits_for_room(time, size):
                counted = counted._replace(stale=True)
            counter.add(time, counted, counted)

    def _waits_for_room(self, time: float, size: int) -> bool:
        """Whether live tensors have just filled their pool. The allocator's wait must not pass for levelling off."""
        assessment, ceiling = self.detector.assessment, self._ceiling
        if not ceiling or assessment.onset is None or time - self._peak_time > _OOM_WAIT_SECONDS:
            return False
        margin = max(_FULL_POOL_MARGIN * ceiling, assessment.steps.size if assessment.steps else 0)
        return ceiling - margin <= size <= self.peak


def final_finding(reading: Reading, limit: int | None, buffer: ReplayBuffer, length: float) -> tuple[Finding, float]:
    """The finding for a live or imported series at the last moment before its teardown, and that moment's time."""
    time, value, ceiling, assessment = buffer.finish(length)
    forecast = None if ceiling is None else assessment.forecast(ceiling, time, value)
    summary = RunSummary(buffer.downsampled, time, ceiling, buffer.longest_leak)
    return Finding(reading._replace(bytes=round(value)), assessment, limit, forecast, run_summary=summary), time


def log_verdict(log: Log, reading: Reading, assessment: Assessment, time: float | None = None) -> None:
    """Log a verdict and the detector's test that blocked a worse one. Without `time`, it is the final verdict."""
    if log.isEnabledFor(logging.DEBUG):
        subject, when = reading.subject, "final" if time is None else f"at {time:.1f} s"
        name = f"{subject.scope} {subject.name}, {subject.resource} (series {reading.key})"
        log.debug("%s: %s, verdict=%s blocked_by=%s", name, when, assessment.verdict, assessment.blocked_by)
