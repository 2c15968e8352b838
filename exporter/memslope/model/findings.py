"""Findings: what analysis concludes from the samples so far. Metrics, reports and logs are views of them."""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from statistics import median
from types import MappingProxyType
from typing import NamedTuple

from memslope.detector.assessment import VERDICT_RANK, Assessment, Forecast, Verdict, worst
from memslope.detector.replay_buffer import DownsampledSeries, LeakInterval
from memslope.model.deaths import Death, LimitSuggestion
from memslope.model.evidence import Advice, Evidence
from memslope.model.heap import Location
from memslope.model.issues import Reason, SourceIssue
from memslope.model.samples import Basis, Details, ProbeResult, Reading, Subject

ALLOCATED, RESERVED = "allocated", "reserved"  # The two counters of an allocator.
_MIN_URGENT_SECONDS = 10.0
_MIN_POINTS, _MAX_POINTS = 6, 48
_MIN_LATE_SHARE = 0.08  # Of the whole growth. With less in the last quarter, the growth has ended.

Figure = Callable[[Details], int | None]  # Picks one figure from a reading's details.
NextStep = Advice | SourceIssue | None  # Advice, or an issue to fix first. None stands for the usual step.


class _Point(NamedTuple):
    time: float
    size: int
    details: Details


class BreakdownHistory:
    """A few evenly spaced readings from across a series' growth, which show what else changed along with its size."""

    def __init__(self) -> None:
        self._points: list[_Point] = []
        self._spacing = 0.0

    def add(self, time: float, size: int, details: Details) -> None:
        points = self._points
        if points and time - points[-1].time < self._spacing:
            return
        points.append(_Point(time, size, details))
        if len(points) > _MAX_POINTS:
            del points[1::2]
            self._spacing = (time - points[0].time) / _MAX_POINTS * 2

    def between(self, start: float, end: float) -> "BreakdownHistory":
        part = BreakdownHistory()
        part._points = [point for point in self._points if start <= point.time <= end]
        return part

    def change(self, figure: Figure | None = None) -> float | None:
        """How much a figure, or else the size, rose from the second quarter to the last. The first may be start-up."""
        quarter = len(self._points) // 4
        return self._change(figure, self._points[quarter : 2 * quarter + 1], self._points[-quarter - 1 :])

    def latest(self) -> tuple[int, Details] | None:
        """A size and its details from one moment. At a run's end, a finding's own details are of its teardown."""
        return (self._points[-1].size, self._points[-1].details) if self._points else None

    def is_still_rising(self) -> bool:
        """Whether the size rose from the third quarter to the last."""
        points, quarter = self._points, len(self._points) // 4
        late = self._change(None, points[-2 * quarter - 1 : -quarter], points[-quarter:])
        return late is not None and late > max(0, _MIN_LATE_SHARE * (points[-1].size - points[0].size))

    def _change(self, figure: Figure | None, early: list[_Point], late: list[_Point]) -> float | None:
        values = ([figure(point.details) if figure else point.size for point in part] for part in (early, late))
        before, after = ([value for value in part if value is not None] for part in values)
        return median(after) - median(before) if len(self._points) >= _MIN_POINTS and before and after else None


class RunSummary(NamedTuple):
    """What is known of a series only once its run has finished."""

    downsampled: DownsampledSeries
    assessed_at: float  # The last moment before the teardown.
    ceiling: float | None  # The size at which it would then have met its limit.
    longest_leak: LeakInterval | None = None  # Of the leaks that ended before the run did.


class Cause(StrEnum):
    """Why memory grows. Each has a rule in analysis/causes, text in reports/diagnosis.py, and docs/causes.md."""

    RETAINED_TENSORS = "retained-tensors"
    RETAINED_OBJECTS = "retained-objects"
    REFERENCE_CYCLES = "reference-cycles"
    ALLOCATOR_FRAGMENTATION = "allocator-fragmentation"
    NATIVE_HEAP = "native-heap"
    WORKER_COPY_ON_WRITE = "worker-copy-on-write"
    SHARED_MEMORY = "shared-memory"
    PROCESS_PILE_UP = "process-pile-up"
    RECOMPILATION = "recompilation"
    THREAD_PILE_UP = "thread-pile-up"
    OPEN_HANDLES = "open-handles"


class Risk(StrEnum):
    """How urgent a series' growth is, from least to most. analysis/risk.py decides it."""

    NONE = "none"
    WARNING = "warning"  # It leaks.
    CRITICAL = "critical"  # The evidence says that the job will soon die of it.


RISK_RANK = {risk: position for position, risk in enumerate(Risk)}


class Doubt(StrEnum):
    """Why a forecast is not taken to mean that the job will die."""

    FINISHES_FIRST = "finishes-first"
    DEADLINE_FIRST = "deadline-first"
    WARM_UP = "warm-up"
    EXPECTED_GROWTH = "expected-growth"
    AMPLE_HEADROOM = "ample-headroom"
    TOO_BRIEF = "too-brief"
    SURVIVED_BEFORE = "survived-before"


class RiskAssessment(NamedTuple):
    """The risk of one series, and what it rests on."""

    level: Risk = Risk.NONE
    trusted: bool = False  # The evidence supports that the limit will be reached, however far away it is.
    doubt: Doubt | None = None  # Set if there is a forecast that is not trusted.
    first_critical: float | None = None  # When the chart's default alerts would first have paged.


NO_RISK = RiskAssessment()


class RunProgress(NamedTuple):
    """How far a training run has come, and how long it has to go."""

    step: int
    total: int | None = None
    steps_per_second: float | None = None
    seconds_left: float | None = None  # To the job's end. None if that is in any doubt.


class Diagnosis(NamedTuple):
    """The cause of a series' growth, or else the likely ones."""

    cause: Cause | None = None
    evidence: tuple[Evidence, ...] = ()  # If there is a cause, the first item is what decided it.
    advice: NextStep = None  # The usual step is the cause's fix, or else the likeliest one's test.
    likely: tuple[Cause, ...] = ()  # The causes that the evidence leaves open, the likeliest first.
    holder: str | None = None  # The path from the job's variables to what keeps the memory.
    location: Location | None = None  # The line that keeps the memory, or else the one that makes it.
    share: float = 1  # Of the growth, that is the holder's.
    slope: float = 0  # This and the next are of the process that the evidence is of.
    bytes_per_step: float | None = None


class Finding(NamedTuple):
    """All that is concluded of one series."""

    reading: Reading
    assessment: Assessment
    limit: int | None = None
    forecast: Forecast | None = None
    run_summary: RunSummary | None = None
    breakdown: BreakdownHistory | None = None
    probe: ProbeResult = ProbeResult()
    counters: Mapping[tuple[str, str], "Finding"] = MappingProxyType({})  # By framework, and ALLOCATED or RESERVED.
    inside_pool: bool = False  # The assessment is that of live tensors in a pool, which hides them from the driver.
    diagnosis: Diagnosis | None = None  # Of sustained growth.
    stands_in_for_container: bool = False  # The job's own GPU, where no container has a series for it.
    suspect: "Finding | None" = None  # The process or group most to blame for a growing container or its stand-in.
    risk: RiskAssessment = NO_RISK
    progress: RunProgress | None = None  # The job's, while the series grows.
    timeless: bool = False  # Its file has steps and no times, so all its times are steps.
    joined_late: bool = False  # It is of a brief look at a running job, so its times count from that look's start.
    goes_on: bool = False  # It is analyzed as a whole run, but is of a job that still runs.
    may_grow: bool = False  # Such a look saw signs of growth, but too few for a verdict.
    peak: int | None = None  # Its highest size, between samples too where the kernel tells it.
    close_peaks: int = 0  # Of a container's host memory: peaks within 5% of its limit that it came back from.

    @property
    def subject(self) -> Subject:
        return self.reading.subject

    @property
    def slope(self) -> float:
        """Bytes per second, and 0 while that is unknown."""
        return self.assessment.slope or 0

    @property
    def seconds_to_limit(self) -> float | None:
        return self.forecast.likely if self.forecast else None

    @property
    def bytes_per_step(self) -> float | None:
        """The growth per training step, while it grows and the run's pace is known."""
        pace = self.progress.steps_per_second if self.progress else None
        return self.slope / pace if pace and self.grows else None

    @property
    def step_at_limit(self) -> int | None:
        """The training step at which the limit is forecast to be reached."""
        if not self.forecast or not self.progress or not self.progress.steps_per_second:
            return None
        return self.progress.step + round(self.forecast.likely * self.progress.steps_per_second)

    @property
    def counts_descriptors(self) -> bool:
        """Whether it is of a process's open file descriptors. There is such a finding only while they grow."""
        return self.reading.basis == Basis.COUNT

    @property
    def grows(self) -> bool:
        """Whether the verdict is growing or leaking."""
        return self.assessment.onset is not None

    @property
    def leaks(self) -> bool:
        return self.assessment.verdict is Verdict.LEAKING

    @property
    def is_imported(self) -> bool:
        """Whether another tool measured the series."""
        return self.reading.basis in (Basis.FILE, Basis.PERCENT)

    def is_within(self, total: "Finding") -> bool:
        """Whether this is a process or a group whose memory counts towards that container or device."""
        part, whole = self.reading.subject, total.reading.subject
        same_memory = part.resource == whole.resource and part.gpu == whole.gpu
        return part.pid is not None and same_memory and whole.container in (part.container, None)

    def is_sustained(self, now: float, sustain: float) -> bool:
        """Whether the growth has lasted long enough to look for its cause.

        That is after the sustain, or sooner if the limit is so near that the job would die before any verdict.
        Any growth will do for someone who has asked for a brief look.
        """
        onset = self.assessment.onset
        if onset is None or self.assessment.within_expected_growth:
            return False
        if self.leaks or self.joined_late:
            return True
        lasted = (self.run_summary.assessed_at if self.run_summary else now) - onset
        urgent = self.forecast is not None and lasted >= max(self.forecast.likely, _MIN_URGENT_SECONDS)
        # A start-up is still called growing for some time after it has ended.
        return (lasted >= sustain or urgent) and (self.breakdown is None or self.breakdown.is_still_rising())

    def is_worse_than(self, other: "Finding") -> bool:
        """Whether it has a worse verdict, or the same verdict and a clearly nearer limit."""
        rank, other_rank = VERDICT_RANK[self.assessment.verdict], VERDICT_RANK[other.assessment.verdict]
        if rank != other_rank or not self.forecast:
            return rank > other_rank
        return not other.forecast or 2 * self.forecast.likely < other.forecast.likely


class Findings(NamedTuple):
    """The findings for all series of one job, after one sample or at the end of its run."""

    time: float = 0.0
    shown: Sequence[Finding] = ()
    folded: Sequence[Finding] = ()  # Processes and groups beyond the cap, which views only count.
    issues: tuple[SourceIssue, ...] = ()
    sustain: float | None = None
    notes: tuple[str, ...] = ()  # What an importer assumed or left out in reading a file.
    probed: bool = False
    issue_seconds: Mapping[tuple[str, Reason], float] = MappingProxyType({})  # Of a finished run, by issue key.
    progress: RunProgress | None = None
    ends_at: float | None = None  # When the job will end, by its deadline or its progress.
    work_began: float | None = None  # The later of the first step and the warm-up's end, if there is either.
    joined_late: bool = False  # As for a Finding.
    deaths: tuple[Death, ...] = ()  # The oldest first.
    caught_gpu_errors: int = 0  # Allocations that failed without ending their process, as far as probes tell.
    suggested_limit: LimitSuggestion | None = None  # Of a finished run.
    unused_options: frozenset[str] = frozenset()  # Of a saved run: those that the user gave, and that do not apply.

    def with_issue(self, issue: SourceIssue) -> "Findings":
        return self._replace(issues=(*(other for other in self.issues if other.key != issue.key), issue))

    @property
    def blind_spots(self) -> list[SourceIssue]:
        return [issue for issue in self.issues if issue.is_blind_spot]

    @property
    def verdict(self) -> Verdict:
        """The job's verdict: the worst among its own series. It is unknown where stable would mislead."""
        own = [finding for finding in (*self.shown, *self.folded) if finding.reading.own]
        verdict = worst(finding.assessment.verdict for finding in own)
        in_doubt = any(f.may_grow for f in own) or any(issue.rules_out_stable for issue in self.issues)
        return Verdict.UNKNOWN if verdict is Verdict.STABLE and in_doubt else verdict

    @property
    def risk(self) -> Risk:
        """The job's risk: the highest among its own series."""
        levels = (finding.risk.level for finding in (*self.shown, *self.folded) if finding.reading.own)
        return max(levels, key=RISK_RANK.__getitem__, default=Risk.NONE)
