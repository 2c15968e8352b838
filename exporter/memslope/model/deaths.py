"""Deaths by memory, and the limit that a job needs, as records. docs/deaths.md says how each is decided."""

from enum import StrEnum
from typing import NamedTuple

from memslope.model.events import AllocationError, DeathKind
from memslope.model.heap import Location
from memslope.model.samples import Resource, Subject

RESOURCES = {
    DeathKind.OOM_KILL: Resource.HOST,
    DeathKind.GPU_OOM: Resource.GPU,
    DeathKind.SHM_FULL: Resource.SHM,
    DeathKind.TOO_MANY_FILES: Resource.FDS,
}
"""What runs out in each kind of death."""


class Pattern(StrEnum):
    """What the memory had been doing before a death."""

    LEAK = "leak"
    SPIKE = "spike"
    TOO_SMALL = "too-small"
    NEIGHBOUR = "neighbour"


class Growth(NamedTuple):
    """The growth that led to a death."""

    slope: float  # Bytes per second.
    seconds: float
    holder: str | None = None
    location: Location | None = None
    cause: str | None = None
    size_at_end: int | None = None  # What it would have come to when the job was to end, if that is known.
    may_be_load: bool = False  # It was most of a young job's life, and nothing tells whether its work had begun.


class Spikes(NamedTuple):
    """Short peaks that a job came back from."""

    number: int
    last_height: int
    period: float | None = None  # Seconds from one to the next, if they are regular.


class Course(NamedTuple):
    """The figures of the memory that ran out. Sizes are in bytes, and descriptors are scaled as in a Reading."""

    limit: int | None = None
    level: int | None = None  # Its usual size before the end.
    peak: int | None = None  # The most that it is known to have reached.
    rise_seconds: float | None = None  # It went from `level` to its end within this time.
    age: float | None = None  # Seconds from the job's start.
    growth: Growth | None = None
    drift: int | None = None  # How far its level had risen since its start-up, if that is much.
    spikes: Spikes | None = None
    others: int | None = None  # What others held under the same limit.


class DeathSummary(NamedTuple):
    """A death in words, as it is passed on in metrics, the termination message and a pod's annotation."""

    time: float  # Unix time.
    kind: DeathKind
    pattern: Pattern | None = None
    certain: bool = True
    container: str | None = None
    process: str | None = None
    pid: int | None = None
    rank: int | None = None
    gpu: str | None = None
    explanation: str = ""  # What the memory had been doing. It does not repeat the fields above.
    next_step: str = ""
    limit_bytes: int | None = None  # Of the memory that ran out. None for descriptors.
    may_be_load: bool = False  # As for its Growth. Such a leak is no reason to page.
    from_kubelet: bool = False  # No agent saw it, so it is known only from its pod's status.


class Death(NamedTuple):
    """The end of a process for lack of memory or file descriptors."""

    kind: DeathKind
    time: float  # In the time of samples.
    subject: Subject  # The process, or its container if that is all that is known.
    pattern: Pattern | None = None
    certain: bool = True  # False if it is only likely that this ended the process.
    course: Course = Course()
    error: AllocationError | None = None
    is_guess: bool = False  # Several processes ended together, and the subject is the likeliest victim.
    stored: DeathSummary | None = None  # An agent's own words, read back from Prometheus. They replace `course`.


class LimitBasis(StrEnum):
    """What a suggested limit rests on."""

    PEAK = "peak"
    LEAK_TO_END = "leak-to-end"  # The size that a leak would reach by the job's end.
    MORE_THAN = "more-than"  # The job was killed, so its need is only known to be higher than what it reached.


class LimitSuggestion(NamedTuple):
    """A host memory limit for the next run."""

    bytes: int  # `need` with the margin, rounded up.
    basis: LimitBasis
    need: int
    limit: int | None = None  # The one that the run had, unless that was only the machine's memory.
    close_peaks: int = 0  # Peaks that came within 5% of that limit, if they recurred.
    oversized: bool = False  # That limit is far above any use.
    leaks: bool = False  # The job leaks and its end is unknown, so a longer run needs more.
    cut_short: bool = False  # The run failed or was stopped, so a whole one may need more.
    estimated: bool = False  # The peak fell between two samples, and no cgroup of the job's own has measured it.
