"""The interface of a collector, and the sample under construction that collectors add to."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from memslope.collectors.kernel.cgroup import Cgroup
from memslope.collectors.process.process import Process
from memslope.logs import internal_errors
from memslope.model.events import AllocationError, JobExit, OomKills, ProcessExit
from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.model.samples import ProbeResult, Progress, Reading, Schedule
from memslope.text import printable

log = logging.getLogger(__name__)


class Container(NamedTuple):
    """The watched processes of one container. Those outside any container form one without an ID or a name."""

    id: str | None
    name: str | None
    processes: list[Process]


def host_key(container_id: str | None) -> str:
    """The key of a container's host memory."""
    return f"host/{container_id or ''}"


class JobCgroup(NamedTuple):
    """The cgroup that a container's processes are in."""

    cgroup: Cgroup
    cgroup_limit: int | None  # Its own hard limit, and not a parent's.
    overhead: int | None  # What it is charged beyond the job's memory. None if it holds other programs too.


class Collector(ABC):
    """Measures one kind of thing. To add one, implement this and list it in `Sampler`."""

    name: str  # The `collector` label of its duration.
    source: str  # The source that is reported as failing if it raises.

    def prepare(self) -> None:  # noqa: B027
        """Read what must be read before any collector lists processes."""

    @abstractmethod
    def collect(self, sample: "SampleBuilder") -> None:
        """Add readings to the sample. What cannot be measured is left out, and explained by an issue."""

    def collect_last_events(self, sample: "SampleBuilder") -> None:  # noqa: B027
        """Add the events since the last sample, and no readings. It is called once, when the watch ends."""

    def close(self) -> None:  # noqa: B027
        """Release descriptors and helper processes."""


@dataclass
class SampleBuilder:
    """A sample while it is being collected. Each collector sees what those before it have added."""

    time: float = 0.0
    processes: Mapping[int, Process] = field(default_factory=dict)  # The watched ones, parents first.
    containers: list[Container] = field(default_factory=list)
    own_pids: Set[int] = frozenset()  # memslope's own processes.
    copied_pids: Set[int] = frozenset()  # The processes of which a probe has a copy at present, for a heap snapshot.
    may_have_copies: bool = False  # Such a copy may have come and gone since the last sample.
    cgroups: dict[str | None, JobCgroup] = field(default_factory=dict)  # By the container's ID.
    job_exit: JobExit | None = None
    readings: list[Reading] = field(default_factory=list)
    issues: list[SourceIssue] = field(default_factory=list)
    probes: Mapping[str, ProbeResult] = field(default_factory=dict)
    probed: bool = False
    progress: Progress | None = None
    schedule: Schedule = field(default_factory=Schedule)
    exits: list[ProcessExit] = field(default_factory=list)
    kills: list[OomKills] = field(default_factory=list)
    errors: list[AllocationError] = field(default_factory=list)
    ordinary_errors: list[str] = field(default_factory=list)

    def add_error(self, collector: Collector, error: Exception) -> None:
        """Turn an unexpected exception into an issue of the collector's source, so that the sample goes on."""
        internal_errors.report(log, f"The {collector.name} collector failed, so its figures are missing", error)
        message = printable(f"Reading {collector.source} failed: {error!r}.")
        self.issues.append(SourceIssue(collector.source, Reason.ERROR, Severity.FAILING, message))
