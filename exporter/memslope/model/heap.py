"""What the probe found by comparing heap snapshots of a Python process. Field names are those of its protocol."""

from collections.abc import Mapping
from enum import StrEnum
from typing import NamedTuple


class Location(NamedTuple):
    """A line of the job's own code."""

    file: str
    line: int
    function: str

    def __str__(self) -> str:
        """Such as `train.py:88 in validation_step`."""
        place = f"{self.file.rpartition('/')[2]}:{self.line}"
        return place if self.function == "<module>" else f"{place} in {self.function}"


class ArraySummary(NamedTuple):
    """The tensors or NumPy arrays among some new objects."""

    type: str
    count: int  # type: ignore[assignment]
    device: str
    dtype: str
    shape: tuple[int, ...] | None = None  # None if they differ.
    grad_fn: str | None = None


class HolderGrowth(NamedTuple):
    """What one holder (a list, a dict, an attribute) has gained, or what has become garbage. Sizes are in bytes."""

    type: str  # Of the new members. `size` for one object that has grown, `graph` for a lengthening autograd graph.
    count: int  # type: ignore[assignment]
    host: int
    gpu: int
    in_tensors: int
    opaque: bool  # Some members may hold more memory than the probe can measure.
    arrays: ArraySummary | None = None
    holder: str | None = None
    holder_type: str | None = None
    bounded: bool = False  # The holder has a maximum length.
    role: str | None = None  # What the holder is for: queue, metric, cache and so on.
    location: Location | None = None  # The line that adds to it.
    in_views: int = 0  # In storage of which only a small view is wanted.
    in_shared: int = 0  # In tensors in shared memory.
    handles: int = 0  # Open files, sockets and connections.
    in_threads: bool = False  # It is threads or tasks that pile up, or their variables.


class HeapDiff(NamedTuple):
    """The difference between two heap snapshots."""

    seconds: float
    whole: bool  # The snapshots covered the whole heap.
    collecting: bool  # The garbage collector is enabled.
    blocks: int  # The change in the number of Python's small allocations.
    heap: tuple[float, float] | None  # Growth of the C library's used and free memory, in bytes per second.
    gains: tuple[HolderGrowth, ...]
    garbage: HolderGrowth | None
    instances: Mapping[str, int]  # New instances, by class name. Only probes of release 0.1.0 count them.


class PileUp(NamedTuple):
    """Threads or asyncio tasks that are started and do not end."""

    unit: str  # `threads` or `tasks`.
    function: str | None  # That they run. None for threads outside Python.
    count: int  # type: ignore[assignment]
    added: int  # During the inspection.
    location: Location | None = None  # The line that starts them, or else the one at which they wait.


class Activity(NamedTuple):
    """Something that the job keeps doing: compiling, profiling, or opening descriptors."""

    framework: str | None
    count: int  # type: ignore[assignment]
    location: Location | None = None


class Inspection(NamedTuple):
    """What one round of heap snapshots found, and the line watch after it."""

    diffs: tuple[HeapDiff, ...]
    time: float  # Of its last snapshot.
    host_growth: int  # Bytes of host memory that the process gained in the time of the last diff.
    has_paths: bool = True  # False from a probe of release 0.1.0, which names a holder by its owner's class.
    uneven: int = 0  # Bytes that holders gained in only one interval. They may be a leak's, or a queue's.
    pile_up: PileUp | None = None
    compilations: Activity | None = None  # In the later half of the growth.
    profiler: Activity | None = None
    descriptors: Activity | None = None
    host_line: Location | None = None  # The line that makes the host memory that stays, where nothing holds it.
    gpu_line: Location | None = None

    @property
    def activities(self) -> list["PileUp | Activity"]:
        return [each for each in (self.pile_up, self.compilations, self.profiler, self.descriptors) if each]

    @property
    def has_line(self) -> bool:
        last = self.diffs[-1]
        suspects = [each for each in (*last.gains, last.garbage, *self.activities) if each]
        return bool(self.host_line or self.gpu_line or any(each.location for each in suspects))


class RefusalReason(StrEnum):
    """Why a probe takes no heap snapshots."""

    PAUSE = "pause"
    HEADROOM = "headroom"
    PINNED = "pinned"
    REFUSED = "refused"
    BAD_SETTING = "bad-setting"
    UNKNOWN_PYTHON = "unknown-python"
    UNSUPPORTED = "unsupported"
    FAILED = "failed"


class Refusal(NamedTuple):
    """A probe has declined an inspection, or given it up."""

    reason: RefusalReason
    pause: float | None = None  # The seconds for which it would have stopped the job, if that is the reason.
    max_pause: float | None = None
    error: str | None = None  # The class of the exception, if it failed with one.
