"""One series, from its first reading to its last."""

from collections.abc import Mapping

from memslope.detector.assessment import Assessment, Forecast, Verdict
from memslope.detector.detector import Detector, Expectation
from memslope.detector.replay_buffer import ReplayBuffer, fitted_sustain
from memslope.model.breakdown import BreakdownHistory
from memslope.model.findings import ALLOCATED, RESERVED, AllocatorTrend, Finding, RunSummary
from memslope.model.samples import FRAMEWORKS, Basis, ProbeResult, Reading

_POOLED = ("jax", "tensorflow")
"""They reserve most of the GPU at their start."""
_DYING_SECONDS = 15.0
_LAST_SHARE = 0.01
_COUNTERS = [(framework, name) for framework in FRAMEWORKS for name in (ALLOCATED, RESERVED)]


class Series:
    __slots__ = (
        "_bound",
        "_breakdown",
        "_ceiling",
        "_counters",
        "_limit",
        "_peaked",
        "_terms",
        "began",
        "ended_peak",
        "joined",
        "peak",
        "probe",
        "reading",
        "seen",
        "tape",
        "trend",
    )

    def __init__(self, reading: Reading, time: float, sustain: float, expected: Expectation, *, taped: bool) -> None:
        self.reading = reading
        self.trend, self.tape = Detector(sustain, expected), ReplayBuffer(sustain, expected) if taped else None
        self.began = self.seen = self._peaked = time
        self.peak = 0
        self.ended_peak = 0
        """Of a group: the most that any of its former members held."""
        self.joined = time
        """Of a group: when it last gained a member."""
        self._limit: int | None = None
        self._ceiling: int | None = None
        self._bound: tuple[float, Reading] | None = None
        self._terms = sustain, expected
        self._breakdown: BreakdownHistory | None = None
        self._counters: dict[tuple[str, str], Series] = {}
        self.probe = ProbeResult()

    def add(self, time: float, reading: Reading, total: Reading | None) -> None:
        """`total` is the reading that has this one's limit."""
        self.reading, self.seen = reading, time
        size = reading.bytes - reading.doubtful
        self._limit = limit = total.limit if total else None
        # The size at which this series would fill the limit, if all else stayed as it is.
        ceiling = self._ceiling = size + limit - (total.occupied or 0) if total and limit else None
        if not reading.stale:
            was_calm = self.trend.assessment.onset is None
            grows = self.trend.add(time, size).onset is not None
            if grows or self._breakdown or self.tape:
                self._follow(time, size, grows=grows, began=grows and was_calm)
            if size > self.peak:
                self.peak, self._peaked = size, time
            if self.tape:
                self.tape.add(time, size, ceiling, self.trend.assessment)
                self._bound = (time, reading) if reading.basis == Basis.UPPER_BOUND else self._bound
        if self._counters or reading.details.allocators:
            self._count(time, reading, total)

    def finding(self) -> Finding:
        reading, assessment = self.reading, self.trend.assessment
        forecast = _forecast(assessment, self._ceiling, self.seen, reading.bytes - reading.doubtful)
        breakdown = self._breakdown if assessment.onset is not None else None
        if breakdown and self.tape:
            breakdown = breakdown.between(assessment.onset or 0, self.seen)
        finding = Finding(reading, assessment, self._limit, forecast, None, breakdown, self.probe)
        if not self._counters:
            return finding
        return _with_counters(
            finding, {key: one.finding() for key, one in self._counters.items() if one.seen == self.seen}
        )

    def finish(self, run_length: float) -> Finding | None:
        if not self.tape or not self.tape.downsampled:
            return None
        time, value, ceiling, assessment = self.tape.finish(run_length)
        was_bound = self._bound and self._bound[0] >= time
        reading = self._bound[1] if self._bound and was_bound else self.reading._replace(bytes=round(value))
        forecast = _forecast(assessment, ceiling, time, value)
        run_summary = RunSummary(self.tape.downsampled, time, ceiling, self.tape.longest_leak)
        breakdown = self._breakdown and self._breakdown.between(assessment.onset or 0, time)
        finding = Finding(reading, assessment, self._limit, forecast, run_summary, breakdown, self.probe)
        return _with_counters(
            finding, {key: found for key, one in self._counters.items() if (found := one.finish(run_length))}
        )

    def _waits_for_room(self, time: float, size: int) -> bool:
        """Of live tensors that have filled their pool. Its allocator tries for 10 s before the job fails."""
        assessment, ceiling = self.trend.assessment, self._ceiling
        if not ceiling or assessment.onset is None or time - self._peaked > _DYING_SECONDS:
            return False
        margin = max(_LAST_SHARE * ceiling, assessment.steps.size if assessment.steps else 0)
        return ceiling - margin <= size <= self.peak

    def _follow(self, time: float, size: int, *, grows: bool, began: bool) -> None:
        """A short run is judged anew at its end, and may then have grown where it did not seem to."""
        short_run = bool(self.tape) and fitted_sustain(self._terms[0], time) < self._terms[0]
        if not self._breakdown or (began and not short_run):
            self._breakdown = BreakdownHistory()
        if grows or short_run:
            self._breakdown.add(time, size, self.reading.details)
        elif not self.tape:
            self._breakdown = None

    def _count(self, time: float, reading: Reading, total: Reading | None) -> None:
        """Each counter of an allocator is a series of its own, which can also use what the allocator has reserved."""
        for framework, name in _COUNTERS:
            usage = reading.details.allocator(framework)
            size = usage and (usage.allocated if name == ALLOCATED else usage.reserved)
            if usage is None or size is None:
                # A process that ends loses its probe first.
                if not self.tape:
                    self._counters.pop((framework, name), None)
                continue
            limit, occupied = (total.limit, total.occupied or 0) if total else (None, 0)
            occupied -= (reading.bytes if usage.reserved is None else usage.reserved) - size
            if pool := usage.limit:
                limit, occupied = pool, size
            counted = Reading(reading.key, reading.subject, size, limit=limit, occupied=max(size, occupied))
            if (framework, name) not in self._counters:
                self._counters[framework, name] = Series(counted, time, *self._terms, taped=bool(self.tape))
            counter = self._counters[framework, name]
            # That wait must not pass for levelling off.
            if name == ALLOCATED and framework in _POOLED and counter._waits_for_room(time, size):
                counted = counted._replace(stale=True)
            counter.add(time, counted, counted)


def _with_counters(finding: Finding, found: Mapping[tuple[str, str], Finding]) -> Finding:
    """A leak inside a pool that is reserved beforehand becomes the series' own, as the job dies of it all the same."""
    if not found:
        return finding
    counters = tuple(
        AllocatorTrend(*key, f.reading.bytes, f.assessment, f.limit, f.forecast) for key, f in found.items()
    )
    hidden = [f for (framework, name), f in found.items() if name == ALLOCATED and _is_hidden(framework, f, finding)]
    if not hidden:
        return finding._replace(counters=counters)
    inner = hidden[0]
    reading = finding.reading._replace(bytes=inner.reading.bytes) if inner.run_summary else finding.reading
    return inner._replace(reading=reading, probe=finding.probe, counters=counters, inside_pool=True)


def _is_hidden(framework: str, live: Finding, whole: Finding) -> bool:
    """PyTorch's live tensors swing within each step, and its reserve soon follows them, so only their leak counts."""
    if framework in _POOLED:
        return live.assessment.onset is not None and live.is_graver_than(whole)
    return live.assessment.verdict is Verdict.LEAKING and whole.assessment.verdict is not Verdict.LEAKING


def _forecast(assessment: Assessment, ceiling: float | None, time: float, value: float) -> Forecast | None:
    return None if ceiling is None or assessment.peaks is None else assessment.forecast(ceiling, time, value)
