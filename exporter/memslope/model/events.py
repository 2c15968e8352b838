"""Events: what happened to a job between two samples. They are the evidence from which analysis concludes a death."""

from enum import StrEnum
from typing import NamedTuple

from memslope.model.heap import Location


class DeathKind(StrEnum):
    """What a process ran out of."""

    OOM_KILL = "oom-kill"
    GPU_OOM = "gpu-oom"
    SHM_FULL = "shm-full"
    TOO_MANY_FILES = "too-many-files"


class ProcessExit(NamedTuple):
    """The end of a watched process."""

    process: str  # The key of its host memory.
    status: int | None = None  # Its exit status, or minus the signal that ended it. None if its parent took it first.
    after_kill: bool = False  # It is the first to be seen gone since its cgroup counted an OOM kill.


class JobExit(NamedTuple):
    """The end of the command that `run` started."""

    status: int  # Its exit status, or minus the signal that ended it.
    pid: int
    peak: int | None = None  # What one of its processes reached, if that is more than any sample had shown.
    full_shm: int | None = None  # The size of memslope's own /dev/shm, if that is full now.
    children_touched: int = (
        0  # The memory that the children of its first process have faulted in, over all their lives.
    )


class KillScope(StrEnum):
    """Who else may have been the victim of a kill that was counted."""

    OWN = "own"  # Nobody: the cgroup holds only the job.
    SHARED = "shared"  # The cgroup holds other programs too, or a probe's copy of the job.
    MACHINE = "machine"  # The cgroup's own counter could not be read.


class OomKills(NamedTuple):
    """That the kernel has counted OOM kills, which may have been in a container."""

    container: str  # The key of its host memory.
    victims: int = 1
    scope: KillScope = KillScope.OWN
    at_limit: bool | None = None  # Whether its cgroup met its own limit. If not, a parent or the machine ran out.
    peak: int | None = None  # Its cgroup's high-water mark without the page cache, if that has just risen.


class AllocationError(NamedTuple):
    """An exception for lack of GPU memory, /dev/shm or file descriptors, as a probe saw it. Sizes are in bytes."""

    kind: DeathKind
    process: str  # The key of its host memory.
    fatal: bool = True  # Nothing caught it.
    location: Location | None = None
    gpu: str | None = None  # As in a Subject.
    requested: int | None = None
    allocated: int | None = None  # By live tensors.
    reserved: int | None = None  # By the framework's allocator.
    free: int | None = None  # On the device.
    capacity: int | None = None  # The device's memory, or the part of it that the process may use.
    times: int = 1  # Of one that was caught: how many the process has caught so far, with this one.


class Events(NamedTuple):
    """All events since the sample before."""

    exits: tuple[ProcessExit, ...] = ()
    kills: tuple[OomKills, ...] = ()
    errors: tuple[AllocationError, ...] = ()
    job_exit: JobExit | None = None
    ordinary_errors: tuple[str, ...] = ()  # The processes that a probe saw end by an exception of another kind.

    def then(self, later: "Events") -> "Events":
        """These events and some later ones, as one."""
        return Events(
            self.exits + later.exits,
            self.kills + later.kills,
            self.errors + later.errors,
            later.job_exit or self.job_exit,
            self.ordinary_errors + later.ordinary_errors,
        )


NO_EVENTS = Events()
