"""Samples: everything that was measured at one moment, whether it comes from a live job or from a recording."""

from collections.abc import Mapping
from enum import StrEnum
from types import MappingProxyType
from typing import NamedTuple

from memslope.model.events import NO_EVENTS, Events
from memslope.model.heap import Inspection, Refusal
from memslope.model.issues import Reason, Source, SourceIssue

FRAMEWORKS = ("pytorch", "jax", "tensorflow")
NATIVE, PYTHON = "native", "python"  # The two runtimes that cause rules treat specially.
WORKERS, CHILDREN = "workers", "children"  # The kinds of group.
TOTAL_NAME = "total"  # The name of a total that belongs to no container.
BYTES_PER_PERCENT = 2**28  # The detector works in bytes, so a series known only in percent is stored at this scale.
BYTES_PER_DESCRIPTOR = 2**17  # Likewise. The detector's smallest rise, of 3 MiB, is then 24 descriptors.


class Scope(StrEnum):
    """What a series adds up."""

    PROCESS = "process"
    GROUP = "group"  # The workers or other children of one process.
    CONTAINER = "container"  # A container, or the whole job where there is none.
    DEVICE = "device"


class Resource(StrEnum):
    """What a series measures: one kind of memory, or open file descriptors."""

    HOST = "host"
    GPU = "gpu"
    SHM = "shm"
    FDS = "fds"


class Role(StrEnum):
    """The part that a process plays in a training job."""

    MAIN = "main"
    LAUNCHER = "launcher"
    RANK = "rank"
    WORKER = "worker"
    OTHER = "other"


class Basis(StrEnum):
    """Where a figure comes from."""

    CGROUP = "cgroup"
    PROCESSES = "processes"
    UPPER_BOUND = "upper-bound"  # A sum of processes in which shared pages count more than once.
    MACHINE = "machine"  # A /dev/shm that other programs use too.
    FILE = "file"  # Another tool measured it.
    PROBE = "probe"  # The framework's own figure, which lacks the driver's share.
    PERCENT = "percent"  # Another tool gave it as a share of an unknown whole. See BYTES_PER_PERCENT.
    COUNT = "count"  # It is a number of file descriptors. See BYTES_PER_DESCRIPTOR.


class Attribution(StrEnum):
    """How far a GPU driver tells which process holds a device's memory."""

    EXACT = "exact"  # It gives PIDs of our namespace, and their bytes.
    PRESENCE = "presence"  # It gives PIDs of our namespace, but not their bytes.
    NONE = "none"  # The PIDs may be the host's, so finding one of them in /proc proves nothing.


class Subject(NamedTuple):
    """Whose memory a series measures, and which. A group has the name, PID and rank of the process that owns it."""

    scope: Scope
    resource: Resource
    name: str
    pid: int | None = None
    role: Role | None = None
    rank: int | None = None
    container: str | None = None
    gpu: str | None = None
    group: str | None = None  # WORKERS or CHILDREN.
    uuid: str | None = None

    @classmethod
    def of_container(cls, resource: Resource, container: str | None, gpu: str | None = None) -> "Subject":
        return cls(Scope.CONTAINER, resource, container or TOTAL_NAME, container=container, gpu=gpu)

    def matches(self, scope: Scope, resource: Resource) -> bool:
        return self.scope == scope and self.resource == resource


class AllocatorUsage(NamedTuple):
    """A framework's own count of its allocator's memory on one device, in bytes."""

    framework: str
    allocated: int  # Held by live tensors.
    reserved: int | None = None  # Taken from the driver, whether in use or cached.
    retries: int | None = None  # Times that it had to empty its cache to find room.
    limit: int | None = None  # The size of its pool, if that is less than the device.
    ooms: int | None = None  # Allocations that have failed, whether or not the job caught the error.
    peak: int | None = None  # The most that PyTorch has reserved, or that another framework has allocated.


class Details(NamedTuple):
    """The figures that go with a reading. Sizes are in bytes, and what is unknown or does not apply is None."""

    anonymous: int | None = None
    shared: int | None = None
    file: int | None = None
    swap: int | None = None
    kernel: int | None = None
    descriptors: int | None = None  # Open file descriptors of a process.
    processes: int | None = None  # Members of a group or a container.
    resident: int | None = None  # A group's RSS, added up with shared pages counted for each member.
    resident_shared: int | None = None  # The shared memory that a group's members map.
    faults: int | None = None  # Page faults of a group's members.
    oom_kills: int | None = None
    started: int | None = None  # When the container started, as Unix time.
    unexplained: int | None = None  # The part of a GPU's use that no watched process is known to hold.
    descriptor_limit: int | None = None  # The soft limit on a process's open file descriptors.
    peak: int | None = None  # The highest peak so far that fell between two samples.
    own_limit: int | None = None  # The limit that was set for this container alone, if any.
    allocators: tuple[AllocatorUsage, ...] = ()

    def allocator(self, framework: str) -> AllocatorUsage | None:
        return next((usage for usage in self.allocators if usage.framework == framework), None)


class Reading(NamedTuple):
    """One series' value in one sample."""

    key: str  # Identifies the series from one sample to the next.
    subject: Subject
    bytes: int  # Memory that cannot be reclaimed.
    details: Details = Details()
    part_of: str | None = None  # The key of the total whose limit this series shares.
    member_of: str | None = None  # The key of the group that a process counts towards.
    limit: int | None = None
    occupied: int | None = None  # All that counts against the limit, a neighbour's memory included.
    basis: str | None = None  # A Basis, or for a device an Attribution.
    own: bool = True  # False if its growth could be another job's. Such a series never sets the job's verdict.
    doubtful: int = 0  # Bytes that may be counted twice or existed before they were mapped. The detector ignores them.
    stale: bool = False  # The source has not answered, or the process is exiting. The detector ignores it.


class ProbeResult(NamedTuple):
    """What a closer look at a process has found: its runtime and, if it has a probe, how its heap changed."""

    runtime: str | None = None
    has_probe: bool = False
    inspections: tuple[Inspection, ...] = ()  # The oldest first.
    refusal: Refusal | None = None  # Of the latest request for one.
    has_tensors: bool | None = None  # Whether it has loaded a framework that has tensors. None if that is not known.


class Progress(NamedTuple):
    """How far a training run has come."""

    step: int  # Steps done since the run began. It does not start again with each epoch.
    total: int | None = None  # The steps of the whole run. None if that is in any doubt.


class Schedule(NamedTuple):
    """When a job started, and what was declared about its times."""

    started: float = 0.0  # In the time of samples, so it is negative if the job is older than its first sample.
    warmup: float = 0.0  # Seconds from its start for which growth is by design.
    deadline: float | None = None  # Seconds from its start after which it is ended anyway.


class Sample(NamedTuple):
    """The readings of all series at one moment, and the issues of the sources."""

    time: float  # Seconds since the first sample.
    readings: list[Reading]
    issues: tuple[SourceIssue, ...] = ()
    probes: Mapping[str, ProbeResult] = MappingProxyType({})  # By the key of a process's host memory.
    probed: bool = False  # A probe answers, or was asked for.
    durations: Mapping[str, float] = MappingProxyType({})  # Seconds that each collector took. They are not recorded.
    progress: Progress | None = None  # As the job's probes tell it.
    schedule: Schedule = Schedule()
    events: Events = NO_EVENTS
    events_only: bool = False  # It is taken when the watch ends, and has nothing else.

    @property
    def is_incomplete(self) -> bool:
        """Whether reading /proc failed, so that a process or a container that is missing may still be running."""
        return any(issue.key == (Source.PROCFS, Reason.ERROR) for issue in self.issues)
