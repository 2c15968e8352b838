"""What Prometheus still knows of past jobs, as records. Times are Unix times. docs/history.md gives their sources."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from memslope.model.deaths import DeathSummary, LimitSuggestion
from memslope.model.findings import Diagnosis
from memslope.model.samples import Resource


class Job(NamedTuple):
    """A workload. A label that its series lack is empty, here and in a Container."""

    cluster: str
    namespace: str
    name: str
    kind: str


class Container(NamedTuple):
    """All runs of one container in the pods of one name."""

    job: Job
    pod: str
    name: str


class GpuRun(NamedTuple):
    """A pod's GPUs, and since when they had been in use."""

    pod: str
    started: float
    gpus: int


class PastDeath(NamedTuple):
    """A death, with the GPUs that its job had in use just before."""

    container: Container
    summary: DeathSummary
    approximate: bool = False  # Its time is when a counter or a status was seen to change, which may be minutes late.
    gpu_runs: Sequence[GpuRun] = ()

    @property
    def gpus(self) -> int | None:
        return sum(run.gpus for run in self.gpu_runs) or None

    @property
    def gpu_hours(self) -> float | None:
        return gpu_hours([self])


def gpu_hours(deaths: Sequence[PastDeath]) -> float | None:
    """The GPU hours that were running at one job's deaths. Those that ran at several count once."""
    longest: dict[tuple[str, float], float] = {}
    for death in deaths:
        for run in death.gpu_runs:
            hours = run.gpus * (death.summary.time - run.started) / 3600
            longest[run.pod, run.started] = max(hours, longest.get((run.pod, run.started), 0))
    return sum(longest.values()) if longest else None


class LeakOutcome(StrEnum):
    """How a leak ended."""

    ONGOING = "ongoing"
    LEVELLED_OFF = "levelled-off"
    CONTAINER_ENDED = "container-ended"


class PastLeak(NamedTuple):
    """The latest leak of one kind of memory in a job's container, with its figures when it was last seen."""

    container: Container
    resource: Resource
    gpu: str | None
    pods: int  # Of the job, that had such a leak.
    last_seen: float
    outcome: LeakOutcome
    slope: float | None = None  # Bytes, or descriptors, per second.
    onset: float | None = None
    size: float | None = None
    job_end: float | None = None
    diagnosis: Diagnosis | None = None


class Peak(NamedTuple):
    """The highest host memory of a job's containers of one name and one limit."""

    container: Container  # The one that reached it.
    bytes: int
    sampled: bool = False  # It is the highest scraped value, so the true peak may be higher.
    limit: int | None = None  # None if it was only their node's memory.
    close_peaks: int = 0
    starting: bool = False  # That container has only just started.
    pods: frozenset[str] = frozenset()


class ContainerLimit(NamedTuple):
    """The host memory limit that is suggested for the containers of a Peak."""

    peak: Peak
    suggestion: LimitSuggestion


class JobHistory(NamedTuple):
    """All that is known of one job."""

    job: Job
    pods: int
    deaths: Sequence[PastDeath] = ()  # The oldest first.
    leaks: Sequence[PastLeak] = ()
    limits: Sequence[ContainerLimit] = ()  # The largest first.


class History(NamedTuple):
    """The jobs that memslope watched between two times."""

    start: float
    end: float
    jobs: Sequence[JobHistory]
    data_start: float | None = None  # When memslope's series begin, if that is well after `start`.
    retention: float | None = None  # The server's, in seconds, if it does not reach back to `start`.
    notes: Sequence[str] = ()
