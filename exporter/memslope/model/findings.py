"""Findings: what analysis concludes from the samples so far. Metrics, reports and logs are views of them."""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from statistics import median
from types import MappingProxyType
from typing import NamedTuple

from memslope.detector.assessment import VERDICT_RANK, Assessment, Forecast, Verdict, worst
from memslope.detector.replay_buffer import DownsampledSeries, LeakInterval
from memslope.model.evidence import Advice, Evidence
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


class Risk(StrEnum):
    """How urgent a series' growth is, from least to most. analysis/risk.py decides it."""

    NONE = "none"
    WARNING = "warning"  # It leaks.
    CRITICAL = "critical"  # The evidence says that the job will soon die of it.


RISK_RANK = {risk: position for position, risk in enumerate(Risk)}


class Diagnosis(NamedTuple):
    """The cause of a series' growth, or else the likely ones."""

    cause: Cause | None = None
    evidence: tuple[Evidence, ...] = ()  # If there is a cause, the first item is what decided it.
    advice: NextStep = None  # The usual step is the cause's fix, or else the likeliest one's test.
    likely: tuple[Cause, ...] = ()  # The causes that the evidence leaves open, the likeliest first.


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
        """
        onset = self.assessment.onset
        if onset is None or self.assessment.within_expected_growth:
            return False
        if self.leaks:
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

    def with_issue(self, issue: SourceIssue) -> "Findings":
        return self._replace(issues=(*(other for other in self.issues if other.key != issue.key), issue))

    @property
    def blind_spots(self) -> list[SourceIssue]:
        return [issue for issue in self.issues if issue.is_blind_spot]

    @property
    def verdict(self) -> Verdict:
        """The job's verdict: the worst among its own series."""
        return worst(finding.assessment.verdict for finding in (*self.shown, *self.folded) if finding.reading.own)
