"""What was measured at one moment. A live job and a recording both come down to this."""

from collections.abc import Mapping
from enum import StrEnum
from types import MappingProxyType
from typing import NamedTuple

from memslope.sources.gap import Gap
from memslope.sources.probe.messages import Difference


class Scope(StrEnum):
    PROCESS = "process"
    GROUP = "group"
    CONTAINER = "container"
    DEVICE = "device"


class Resource(StrEnum):
    HOST = "host"
    GPU = "gpu"
    SHM = "shm"


class Role(StrEnum):
    MAIN = "main"
    LAUNCHER = "launcher"
    RANK = "rank"
    WORKER = "worker"
    OTHER = "other"


class Basis(StrEnum):
    """Where a figure comes from."""

    CGROUP = "cgroup"
    PROCESSES = "processes"
    UPPER_BOUND = "upper-bound"
    MACHINE = "machine"
    """A /dev/shm that other programs use too."""
    FILE = "file"
    """Another tool measured it."""
    PROBE = "probe"
    """The framework's own figure, which lacks the driver's share."""
    PERCENT = "percent"
    """Another tool gave it as a share of an unknown whole. A percent then stands as BYTES_PER_PERCENT."""


BYTES_PER_PERCENT = 2**28


class Subject(NamedTuple):
    """Whose memory, and which. A group has the name, PID and rank of the process that it works for."""

    scope: Scope
    resource: Resource
    name: str
    pid: int | None = None
    role: Role | None = None
    rank: int | None = None
    container: str | None = None
    gpu: str | None = None
    group: str | None = None
    """`workers` or `children`."""
    uuid: str | None = None


class Reading(NamedTuple):
    key: str
    """The same for as long as it is the same series."""
    subject: Subject
    bytes: int
    """What cannot be reclaimed."""
    details: Mapping[str, int] = MappingProxyType({})
    """Kinds of memory and counts. What is unknown is left out."""
    part_of: str | None = None
    """The key of the total whose limit this shares."""
    member_of: str | None = None
    """The key of the group that a process counts towards."""
    limit: int | None = None
    occupied: int | None = None
    """All that counts against the limit, a neighbour's memory included."""
    basis: str | None = None
    """A Basis for a sum of host memory, an Attribution for a device."""
    own: bool = True
    """False where growth could be someone else's. Such a series never sets the job's verdict."""
    doubtful: int = 0
    """The part of `bytes` that may be counted twice, or was there before it was mapped. Its growth is not judged."""
    stale: bool = False
    """A repeat of the last reading, as the source has not answered since. It is shown, and not judged."""


class Clue(NamedTuple):
    """What a closer look at a growing process has found."""

    runtime: str | None = None
    censuses: tuple[Difference, ...] = ()
    """Successive ones, which must agree."""
    counted_at: float = 0.0
    has_probe: bool = False
    rose: int = 0
    """How much host memory it gained between the last two censuses."""


class Sample(NamedTuple):
    time: float
    """Seconds since the first sample."""
    readings: list[Reading]
    gaps: tuple[Gap, ...] = ()
    clues: Mapping[str, Clue] = MappingProxyType({})
    """By the key of a process's host memory."""
    probed: bool = False
    """A probe answers, or should."""
