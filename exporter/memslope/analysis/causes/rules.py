"""The cause rules: first those that need only /proc and the GPU driver, then those that need the probe."""

from mmap import PAGESIZE

from memslope.analysis.causes.context import LITTLE, MOST, HeapSummary, RuleInput
from memslope.model import evidence as found
from memslope.model.evidence import Advice, Observation
from memslope.model.findings import ALLOCATED, RESERVED, Cause, Diagnosis, Finding
from memslope.model.heap import HolderGrowth
from memslope.model.samples import NATIVE, WORKERS, Basis, Resource, Scope
from memslope.units import MIB

_MIN_NEW_PROCESSES = 3
_MIN_PROCESS_BYTES = MIB / 16
_MIN_SHARE = 0.3  # Of the growth. It is low because Python sees only a part of what its objects hold.
_MINOR_SHARE = 0.1
_MIN_GRAPHS, _MAX_BYTES_PER_GRAPH = 2, 2**33
_BYTES_PER_BLOCK = 100  # A typical small allocation of Python's.


def shm_files(case: RuleInput) -> Diagnosis | None:
    """The job's own /dev/shm fills."""
    reading = case.finding.reading
    if reading.subject.resource is not Resource.SHM or reading.basis == Basis.MACHINE or case.finding.is_imported:
        return None
    return Diagnosis(Cause.SHARED_MEMORY, (Observation.SHM_FILES_GROW,), Advice.DELETE_SHM_FILES)


def process_pile_up(case: RuleInput) -> Diagnosis | None:
    """A group gains members, each about as large as the others. If they are larger, something else grows too."""
    reading, added = case.finding.reading, case.change(lambda details: details.processes)
    count = reading.details.processes
    if not reading.subject.matches(Scope.GROUP, Resource.HOST) or not count or added < _MIN_NEW_PROCESSES:
        return None
    bytes_each = case.change() / added
    if not _MIN_PROCESS_BYTES < bytes_each <= 1.5 * reading.bytes / count:
        return None
    return Diagnosis(Cause.PROCESS_PILE_UP, (found.ProcessesGrew(count, bytes_each),))


def shared_memory(case: RuleInput) -> Diagnosis | None:
    """Most of the growth is shared memory, of a kind other than pinned memory."""
    if not _is_mostly_shared(case) or _may_be_pinned(case):
        return None
    advice = None if case.finding.reading.subject.pid else Advice.DELETE_SHM_FILES
    return Diagnosis(Cause.SHARED_MEMORY, (Observation.SHARED_MEMORY_GROWS,), advice)


def pinned_memory(case: RuleInput) -> Diagnosis | None:
    """Most of the growth is CUDA's page-locked memory."""
    if not _is_mostly_shared(case) or not _may_be_pinned(case):
        return None
    return Diagnosis(Cause.SHARED_MEMORY, (Observation.PINNED_MEMORY_GROWS,), Advice.RELEASE_PINNED)


def copy_on_write(case: RuleInput) -> Diagnosis | None:
    """Workers' private memory grows, while their number and their resident size do not."""
    resident = case.host_share(lambda details: details.resident)
    if case.finding.reading.subject.group != WORKERS or resident is None or abs(resident) > LITTLE:
        return None
    if case.change(lambda details: details.processes):
        return None
    # Whoever writes to a shared page takes the fault.
    if (faults := case.host_share(lambda details: details.faults)) is not None and faults * PAGESIZE < LITTLE:
        return Diagnosis(Cause.WORKER_COPY_ON_WRITE, (Observation.PARENT_REWRITES_PAGES,), Advice.FORK_EARLY)
    return Diagnosis(Cause.WORKER_COPY_ON_WRITE, (Observation.WORKERS_COPY_PAGES,))


def compiled_code(case: RuleInput) -> Diagnosis | None:
    """A process without an interpreter leaks private memory."""
    if case.finding.probe.runtime != NATIVE or not case.finding.leaks:
        return None
    private = (case.host_share(lambda d: d.anonymous) or 0) + (case.host_share(lambda d: d.swap) or 0)
    return Diagnosis(Cause.NATIVE_HEAP, (Observation.COMPILED_CODE_GROWS,)) if private >= MOST else None


def _is_mostly_shared(case: RuleInput) -> bool:
    return (case.host_share(lambda d: d.shared) or case.host_share(lambda d: d.resident_shared) or 0) >= MOST


def _may_be_pinned(case: RuleInput) -> bool:
    """Pinned memory needs a GPU, and counts as shared, but takes no descriptor and is not in /dev/shm."""
    subject, totals = case.finding.reading.subject, case.job.totals
    if gpu_pids := case.job.processes[Resource.GPU]:
        on_gpu = subject.pid in gpu_pids
    else:
        on_gpu = any(total.reading.subject.resource is Resource.GPU for total in totals)
    shm = [total for total in totals if total.reading.subject.resource is Resource.SHM]
    outside_shm = bool(shm) and not any(map(case.grows_along, shm))
    return subject.scope is Scope.PROCESS and on_gpu and outside_shm and not case.descriptors_grow()


def reference_cycles(case: RuleInput) -> Diagnosis | None:
    """Unreachable objects pile up, and outweigh what holders gain."""
    heap = case.heap
    if not heap or not heap.garbage or heap.share(heap.garbage) < max(_MIN_SHARE, heap.share(*heap.gains)):
        return None
    enabled = heap.diffs[-1].collecting
    evidence = found.GarbageGrew(heap.garbage, heap.seconds, collector_enabled=enabled)
    return Diagnosis(Cause.REFERENCE_CYCLES, (evidence,), None if enabled else Advice.ENABLE_COLLECTOR)


def retained_objects(case: RuleInput) -> Diagnosis | None:
    """Holders gain enough to explain the growth. Less will do for an extension's objects, which may hold more."""
    heap = case.heap
    if not heap or not heap.gains or heap.share(*heap.gains) < (_MINOR_SHARE if heap.gains[0].opaque else _MIN_SHARE):
        return None
    return _blame_holder(heap, heap.gains[0])


def retained_graphs(case: RuleInput) -> Diagnosis | None:
    """A holder gains autograd graphs that the probe cannot weigh, so that only their number is known."""
    if not (heap := case.heap):
        return None
    enough = max(_MIN_GRAPHS, heap.growth / _MAX_BYTES_PER_GRAPH)
    for gain in heap.gains:
        arrays = gain.arrays
        in_this_memory = arrays and not (heap.on_gpu and arrays.device == "cpu")
        if arrays and in_this_memory and gain.opaque and arrays.grad_fn and arrays.count >= enough:
            return _blame_holder(heap, gain)
    return None


def allocator_reserve(case: RuleInput) -> Diagnosis | None:
    """A framework's reserve grows while its live tensors are flat."""
    finding = case.finding
    for (framework, name), reserve in finding.counters.items():
        live = finding.counters.get((framework, ALLOCATED))
        keeps_up = name == RESERVED and reserve.grows and reserve.slope >= finding.slope / 2
        if live and keeps_up and _is_flat(live, reserve.slope):
            usage = finding.reading.details.allocator(framework)
            evidence = found.ReserveGrew(reserve.reading.bytes, live.reading.bytes, usage.retries if usage else None)
            advice = None if framework == "pytorch" else Advice.PAD_BATCHES
            return Diagnosis(Cause.ALLOCATOR_FRAGMENTATION, (evidence,), advice)
    return None


def malloc_fragmentation(case: RuleInput) -> Diagnosis | None:
    """The C library's free memory grows while what is in use does not."""
    heap, slope = case.heap, case.finding.slope
    if not heap or heap.on_gpu:
        return None
    rates = [diff.heap for diff in heap.diffs if diff.heap]
    if len(rates) < len(heap.diffs) or not all(abs(used) < LITTLE * slope and free > slope / 2 for used, free in rates):
        return None
    _, free = rates[-1]
    pinned_by = found.HolderGrew(heap.gains[0], heap.seconds) if heap.gains and heap.gains[0].arrays else None
    evidence = found.MallocHeapGrew(free, in_use=False, pinned_by=pinned_by)
    return Diagnosis(Cause.ALLOCATOR_FRAGMENTATION, (evidence,), Advice.TUNE_MALLOC)


def outside_gpu_allocator(case: RuleInput) -> Diagnosis | None:
    """GPU memory leaks, and neither Python's objects nor any allocator's counters grow."""
    finding, heap = case.finding, case.heap
    if not heap or not heap.on_gpu or not finding.leaks or not _rules_out_python(heap):
        return None
    if not finding.counters or not all(_is_flat(counter, finding.slope) for counter in finding.counters.values()):
        return None
    return Diagnosis(Cause.NATIVE_HEAP, (Observation.GROWS_OUTSIDE_ALLOCATOR,), Advice.CHECK_CUDA_LIBRARIES)


def outside_python(case: RuleInput) -> Diagnosis | None:
    """Host memory leaks, and neither Python's objects nor fragmentation can explain it."""
    finding, heap, slope = case.finding, case.heap, case.finding.slope
    if not heap or heap.on_gpu or not finding.leaks or not _rules_out_python(heap):
        return None
    # Growth that had just ended still has its slope, and a snapshot would find nothing to account for it.
    if finding.probe.host_growth < slope * heap.diffs[-1].seconds / 2:
        return None
    if sum(diff.blocks for diff in heap.diffs) * _BYTES_PER_BLOCK > _MINOR_SHARE * heap.growth:
        return None
    rates = [diff.heap or (0, 0) for diff in heap.diffs]
    used, free = (sum(part) / len(rates) for part in zip(*rates, strict=True))
    # Small tensors that are kept can fragment a heap whose figures are not known.
    if free > (1 - MOST) * slope or (used < slope / 2 and any(gain.arrays for gain in heap.gains)):
        return None
    malloc = [found.MallocHeapGrew(used, in_use=True)] if used >= slope / 2 else []
    return Diagnosis(Cause.NATIVE_HEAP, (Observation.GROWS_OUTSIDE_PYTHON, *malloc))


def _blame_holder(heap: HeapSummary, gain: HolderGrowth) -> Diagnosis:
    has_graph = bool(gain.arrays and gain.arrays.grad_fn)
    advice = Advice.DETACH if gain.type == "graph" else Advice.KEEP_NUMBERS if has_graph else None
    if gain.bounded and not has_graph:
        advice = Advice.EXPECT_GROWTH
    elif (gain.holder or "").endswith("hooks"):
        advice = Advice.REMOVE_HOOKS
    elif gain.holder == "Gcf.figs":  # Matplotlib's open figures.
        advice = Advice.CLOSE_FIGURES
    tensors = has_graph or heap.on_gpu or 2 * gain.in_tensors >= gain.host + gain.gpu
    cause = Cause.RETAINED_TENSORS if tensors else Cause.RETAINED_OBJECTS
    return Diagnosis(cause, (found.HolderGrew(gain, heap.seconds),), advice)


def _rules_out_python(heap: HeapSummary) -> bool:
    """Whether the snapshots covered the whole heap, and nothing that it gained could hide the memory."""
    seen = [gain for diff in heap.diffs for gain in (*diff.gains, diff.garbage) if gain]
    may_hide = any(gain.opaque for gain in heap.gains) or heap.instances_without_holder()
    return all(diff.whole for diff in heap.diffs) and not may_hide and heap.share(*seen) <= _MINOR_SHARE


def _is_flat(counter: Finding, slope: float) -> bool:
    """Whether a counter is flat beside that slope. Its error counts, as swings within a step can hide a slow rise."""
    fit = counter.assessment.trend
    return fit is not None and not counter.leaks and fit.slope + fit.error < LITTLE * slope
