"""What memslope makes of the samples so far. Every output is a view of this."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from memslope.detector.assessment import VERDICT_RANK, Assessment, Forecast, Verdict, worst
from memslope.detector.downsampled_series import DownsampledSeries
from memslope.detector.replay_buffer import LeakInterval
from memslope.model.breakdown import BreakdownHistory
from memslope.model.issues import SourceIssue
from memslope.model.samples import ProbeResult, Reading, Subject

ALLOCATED, RESERVED = "allocated", "reserved"
_MIN_URGENT_SECONDS = 10.0


class RunSummary(NamedTuple):
    """What is known of a series in a finished run."""

    downsampled: DownsampledSeries
    judged_at: float
    """The last moment before its teardown."""
    ceiling: float | None
    """The size at which it would then have met its limit."""
    longest_leak: LeakInterval | None = None
    """Its longest leak that ended before the run did."""


class Cause(StrEnum):
    RETAINED_TENSORS = "retained-tensors"
    RETAINED_OBJECTS = "retained-objects"
    REFERENCE_CYCLES = "reference-cycles"
    ALLOCATOR_FRAGMENTATION = "allocator-fragmentation"
    NATIVE_HEAP = "native-heap"
    WORKER_COPY_ON_WRITE = "worker-copy-on-write"
    SHARED_MEMORY = "shared-memory"
    PROCESS_PILE_UP = "process-pile-up"


class Hypothesis(NamedTuple):
    """A cause that the evidence does not decide on."""

    cause: Cause
    test: str


class Diagnosis(NamedTuple):
    cause: Cause | None = None
    evidence: tuple[str, ...] = ()
    gist: str = ""
    """The evidence without its figures, for where it must stay the same from sample to sample."""
    next_step: str = ""
    likely: tuple[Hypothesis, ...] = ()


class AllocatorTrend(NamedTuple):
    """An allocator's own figure, with its trend."""

    framework: str
    name: str
    bytes: int
    assessment: Assessment
    limit: int | None
    forecast: Forecast | None


class Suspect(NamedTuple):
    """The process or group that is most to blame for a total's growth."""

    subject: Subject
    slope: float  # Its own, in bytes per second.


class Finding(NamedTuple):
    reading: Reading
    assessment: Assessment
    limit: int | None = None
    forecast: Forecast | None = None
    run_summary: RunSummary | None = None
    breakdown: BreakdownHistory | None = None
    probe: ProbeResult = ProbeResult()
    counters: tuple[AllocatorTrend, ...] = ()
    inside_pool: bool = False
    """The assessment is an allocator's, whose pool hides the growth from the driver."""
    diagnosis: Diagnosis | None = None
    """Of growth that has lasted."""
    stands_in_for_container: bool = False  # The job's own GPU, where no container has a series for it.
    suspect: Suspect | None = None  # Of a growing container, or of a device that stands in for one.

    @property
    def slope(self) -> float:
        """Bytes per second, and 0 while that is unknown."""
        return self.assessment.slope or 0

    def is_within(self, total: "Finding") -> bool:
        """Whether this is a process or a group whose memory counts towards that container or device."""
        part, whole = self.reading.subject, total.reading.subject
        same_memory = part.resource == whole.resource and part.gpu == whole.gpu
        return part.pid is not None and same_memory and whole.container in (part.container, None)

    @property
    def still_rises(self) -> bool:
        """A start-up is called growing for some time after it has ended."""
        return self.breakdown is None or self.breakdown.still_rises()

    @property
    def seconds_to_limit(self) -> float | None:
        return self.forecast.likely if self.forecast else None

    def is_sustained(self, now: float, sustain: float) -> bool:
        """Whether the growth has lasted long enough to look for its cause.

        That is after the sustain, or sooner if the limit is so near that the job would die before any verdict.
        """
        assessment = self.assessment
        if assessment.onset is None or assessment.within_expected_growth:
            return False
        if assessment.verdict is Verdict.LEAKING:
            return True
        lasted, left = (
            (self.run_summary.judged_at if self.run_summary else now) - assessment.onset,
            self.seconds_to_limit,
        )
        urgent = left is not None and lasted >= max(left, _MIN_URGENT_SECONDS)
        return (lasted >= sustain or urgent) and self.still_rises

    def is_graver_than(self, other: "Finding") -> bool:
        """By its verdict, or else by a limit that is clearly nearer."""
        own, its = VERDICT_RANK[self.assessment.verdict], VERDICT_RANK[other.assessment.verdict]
        if own != its or not self.forecast:
            return own > its
        return not other.forecast or 2 * self.forecast.likely < other.forecast.likely


class Findings(NamedTuple):
    time: float = 0.0
    shown: Sequence[Finding] = ()
    folded: Sequence[Finding] = ()
    """Processes and groups beyond the cap."""
    issues: tuple[SourceIssue, ...] = ()
    sustain: float | None = None
    notes: tuple[str, ...] = ()
    """What was assumed or left out in reading a file."""
    probed: bool = False

    @property
    def verdict(self) -> Verdict:
        return worst(finding.assessment.verdict for finding in (*self.shown, *self.folded) if finding.reading.own)
