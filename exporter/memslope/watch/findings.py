"""What memslope makes of the samples so far. Every output is a view of this."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from memslope.sources.gap import Gap
from memslope.trend.assessment import SEVERITY, Assessment, Forecast, Verdict, worst
from memslope.trend.outline import Outline
from memslope.trend.tape import Spell
from memslope.watch.sample import Clue, Reading
from memslope.watch.trail import Trail

ALLOCATED, RESERVED = "allocated", "reserved"


class Past(NamedTuple):
    """What is known of a series in a finished run."""

    outline: Outline
    judged_at: float
    """The last moment before its teardown."""
    ceiling: float | None
    """The size at which it would then have met its limit."""
    spell: Spell | None = None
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


class Lead(NamedTuple):
    """A cause that the evidence does not decide on."""

    cause: Cause
    test: str


class Diagnosis(NamedTuple):
    cause: Cause | None = None
    evidence: tuple[str, ...] = ()
    gist: str = ""
    """The evidence without its figures, for where it must stay the same from sample to sample."""
    next_step: str = ""
    likely: tuple[Lead, ...] = ()


class Counter(NamedTuple):
    """An allocator's own figure, with its trend."""

    framework: str
    name: str
    bytes: int
    assessment: Assessment
    limit: int | None
    forecast: Forecast | None


class Finding(NamedTuple):
    reading: Reading
    assessment: Assessment
    limit: int | None = None
    forecast: Forecast | None = None
    past: Past | None = None
    trail: Trail | None = None
    clue: Clue = Clue()
    counters: tuple[Counter, ...] = ()
    inside_pool: bool = False
    """The assessment is an allocator's, whose pool hides the growth from the driver."""
    diagnosis: Diagnosis | None = None
    """Of growth that has lasted."""

    @property
    def still_rises(self) -> bool:
        """A start-up is called growing for some time after it has ended."""
        return self.trail is None or self.trail.still_rises()

    @property
    def seconds_to_limit(self) -> float | None:
        return self.forecast.likely if self.forecast else None

    def is_graver_than(self, other: "Finding") -> bool:
        """By its verdict, or else by a limit that is clearly nearer."""
        own, its = SEVERITY[self.assessment.verdict], SEVERITY[other.assessment.verdict]
        if own != its or not self.forecast:
            return own > its
        return not other.forecast or 2 * self.forecast.likely < other.forecast.likely


class Findings(NamedTuple):
    time: float = 0.0
    shown: Sequence[Finding] = ()
    folded: Sequence[Finding] = ()
    """Processes and groups beyond the cap."""
    gaps: tuple[Gap, ...] = ()
    sustain: float | None = None
    notes: tuple[str, ...] = ()
    """What was assumed or left out in reading a file."""
    probed: bool = False

    @property
    def verdict(self) -> Verdict:
        return worst(finding.assessment.verdict for finding in (*self.shown, *self.folded) if finding.reading.own)
