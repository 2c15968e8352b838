"""The evidence for a cause, and the advice that follows from it, as data. reports/diagnosis.py puts both into words."""

from enum import Enum, auto
from typing import NamedTuple

from memslope.model.heap import Activity, HolderGrowth, PileUp, Refusal


class Observation(Enum):
    """Evidence that has no figures."""

    SHM_FILES_GROW = auto()
    SHARED_MEMORY_GROWS = auto()
    PINNED_MEMORY_GROWS = auto()
    PARENT_REWRITES_PAGES = auto()
    WORKERS_COPY_PAGES = auto()
    COMPILED_CODE_GROWS = auto()
    GROWS_OUTSIDE_ALLOCATOR = auto()
    GROWS_OUTSIDE_PYTHON = auto()
    TENSORS_HELD_NATIVELY = auto()
    SEEN_IN_SIBLING = auto()
    NO_SNAPSHOT = auto()
    PARTIAL_SNAPSHOT = auto()
    NOTHING_GROWS_IN_PYTHON = auto()
    HOST_MEMORY_IS_FLAT = auto()
    GPU_MEMORY_IS_FLAT = auto()


class HolderGrew(NamedTuple):
    """A Python holder gained objects in every difference of heap snapshots."""

    gain: HolderGrowth
    seconds: float
    conclusive: bool = True  # False if it may not explain the growth.
    has_path: bool = False  # The holder is named by its path.


class SecondHolder(NamedTuple):
    """Another holder accounts for much of the same growth."""

    gain: HolderGrowth
    seconds: float


class GarbageGrew(NamedTuple):
    """Objects that only a reference cycle keeps alive have piled up."""

    gain: HolderGrowth
    seconds: float
    collector_enabled: bool


class ThreadsGrew(NamedTuple):
    """Threads or asyncio tasks have multiplied."""

    pile_up: PileUp
    seconds: float


class KeepsCompiling(NamedTuple):
    """A framework has compiled again and again during the growth."""

    compilations: Activity


class ProfilerIsOn(NamedTuple):
    """A framework's profiler was recording at every heap snapshot."""

    profiler: Activity


class KeepsOpening(NamedTuple):
    """Descriptors were opened that no Python object holds."""

    descriptors: Activity
    seconds: float


class ProbeDeclined(NamedTuple):
    """The probe takes no heap snapshots."""

    refusal: Refusal


class InstancesGrew(NamedTuple):
    """The instances of a class have multiplied, and their holder was not found."""

    type: str
    added: int


class ReserveGrew(NamedTuple):
    """A framework's allocator reserves more and more, while its live tensors are flat."""

    reserved_bytes: int
    allocated_bytes: int
    retries: int | None  # Times that it had to empty its cache to find room.


class MallocHeapGrew(NamedTuple):
    """The C library's heap grows: either the part that is in use, or the free part alone."""

    bytes_per_second: float
    in_use: bool
    pinned_by: HolderGrew | None = None  # Small arrays that may keep free blocks from being joined.


class ProcessesGrew(NamedTuple):
    """A group keeps gaining members."""

    processes: int
    bytes_each: float


class DescriptorsGrew(NamedTuple):
    """A process keeps opening file descriptors."""

    descriptors: int


class RanksGrew(NamedTuple):
    """Either all ranks of the job grow, or only this one."""

    ranks: int
    all_grow: bool


class ManagedRuntime(NamedTuple):
    """The process has a garbage collector other than Python's."""

    name: str


class StoredText(NamedTuple):
    """An agent's own words for its diagnosis, read back from Prometheus. Either may be empty."""

    evidence: str  # It begins with the line, if there is one.
    next_step: str


_ActivityEvidence = ThreadsGrew | KeepsCompiling | ProfilerIsOn | KeepsOpening
ProbeEvidence = HolderGrew | SecondHolder | GarbageGrew | InstancesGrew | ProbeDeclined | _ActivityEvidence
_OtherEvidence = MallocHeapGrew | ReserveGrew | ProcessesGrew | DescriptorsGrew | RanksGrew | ManagedRuntime
Evidence = Observation | ProbeEvidence | _OtherEvidence | StoredText


class Advice(Enum):
    """A step that fits the evidence better than the usual fix or test for its cause."""

    KEEP_NUMBERS = auto()
    DETACH = auto()
    EXPECT_GROWTH = auto()
    ENABLE_COLLECTOR = auto()
    REMOVE_HOOKS = auto()
    CLOSE_FIGURES = auto()
    COPY_VIEW = auto()
    COPY_BATCH = auto()
    COPY_ROWS = auto()
    BOUND_QUEUE = auto()
    BOUND_CACHE = auto()
    RESET_METRIC = auto()
    AVOID_CYCLE = auto()
    RAISE_NEW_EXCEPTION = auto()
    KEEP_MESSAGES = auto()
    ADD_HANDLER_ONCE = auto()
    REDUCE_LOGITS = auto()
    STOP_CONCATENATING = auto()
    LIMIT_TASKS = auto()
    PAD_FOR_JIT = auto()
    STOP_PROFILER = auto()
    CHECK_NATIVE_HOLDER = auto()
    TUNE_MALLOC = auto()
    PAD_BATCHES = auto()
    CHECK_CUDA_LIBRARIES = auto()
    FORK_EARLY = auto()
    CHECK_DATASET = auto()
    RELEASE_PINNED = auto()
    DELETE_SHM_FILES = auto()
    USE_PROBE = auto()
