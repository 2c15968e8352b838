"""The cause rules that rest on one of the probe's inspections."""

from memslope.analysis.causes.context import LITTLE, MOST, HeapSummary, RuleInput, is_flat
from memslope.analysis.causes.holders import blame_holder
from memslope.model import evidence as found
from memslope.model.evidence import Advice, Observation
from memslope.model.findings import Cause, Diagnosis
from memslope.model.heap import HolderGrowth, PileUp
from memslope.model.samples import Resource

_MIN_SHARE = 0.3  # Of the growth. It is low because Python sees only a part of what its objects hold.
_MINOR_SHARE = 0.1
_MIN_GRAPHS, _MAX_BYTES_PER_GRAPH = 2, 2**33
_BYTES_PER_BLOCK = 100  # A typical small allocation of Python's.
_MAX_BYTES_PER_HANDLE = 2**20  # What holds more than this for each open handle is kept for other reasons.
_MAX_BYTES_PER_THREAD = 2**20  # Of its stack, its thread-local storage and its share of the allocator.
_COMPILER_HOLDERS = ("jax.", "jaxlib.", "torch.", "sympy.", "linecache.", "[")


def thread_pile_up(case: RuleInput, heap: HeapSummary) -> Diagnosis | None:
    """Threads or tasks multiply, and they explain the growth with what they hold or may each take natively."""
    if not (pile_up := heap.inspection.pile_up):
        return None
    held = heap.share(*(gain for gain in heap.gains if gain.in_threads))
    native = 0 if heap.on_gpu else pile_up.added * _MAX_BYTES_PER_THREAD / heap.growth
    elsewhere = heap.share(*heap.gains) - held
    if held + native < _MIN_SHARE or elsewhere >= max(_MIN_SHARE, held):
        return None
    return _blame_threads(pile_up, heap)


def _blame_threads(pile_up: PileUp, heap: HeapSummary) -> Diagnosis:
    advice = Advice.LIMIT_TASKS if pile_up.unit == "tasks" else None
    evidence = found.ThreadsGrew(pile_up, heap.seconds)
    return Diagnosis(Cause.THREAD_PILE_UP, (evidence,), advice, holder=pile_up.function, location=pile_up.location)


def recompilation(case: RuleInput, heap: HeapSummary) -> Diagnosis | None:
    """A framework keeps compiling, and no holder outside its caches explains the growth."""
    compilations = heap.inspection.compilations
    outside = (gain for gain in heap.gains if not (gain.holder or "").startswith(_COMPILER_HOLDERS))
    if not compilations or heap.share(*outside) >= _MIN_SHARE:
        return None
    advice = Advice.PAD_FOR_JIT if compilations.framework == "jax" else None
    return Diagnosis(Cause.RECOMPILATION, (found.KeepsCompiling(compilations),), advice, location=compilations.location)


def reference_cycles(case: RuleInput, heap: HeapSummary) -> Diagnosis | None:
    """Unreachable objects pile up, and outweigh what holders gain."""
    garbage = heap.garbage
    if not garbage or heap.share(garbage) < max(_MIN_SHARE, heap.share(*heap.gains)):
        return None
    enabled = heap.diffs[-1].collecting
    evidence = found.GarbageGrew(garbage, heap.seconds, collector_enabled=enabled)
    advice, location = None if enabled else Advice.ENABLE_COLLECTOR, garbage.location or heap.making_line
    return Diagnosis(Cause.REFERENCE_CYCLES, (evidence,), advice, holder=heap.path_of(garbage), location=location)


def retained_objects(case: RuleInput, heap: HeapSummary) -> Diagnosis | None:
    """Holders gain enough to explain the growth. Less will do for an extension's objects, which may hold more."""
    if not heap.gains or heap.share(*heap.gains) < (_MINOR_SHARE if heap.gains[0].opaque else _MIN_SHARE):
        return None
    return _blame_main_holder(heap, heap.gains[0])


def retained_graphs(case: RuleInput, heap: HeapSummary) -> Diagnosis | None:
    """A holder gains autograd graphs that the probe cannot weigh, so that only their number is known."""
    enough = max(_MIN_GRAPHS, heap.growth / _MAX_BYTES_PER_GRAPH)
    for gain in heap.gains:
        arrays = gain.arrays
        in_this_memory = arrays and not (heap.on_gpu and arrays.device == "cpu")
        if arrays and in_this_memory and gain.opaque and arrays.grad_fn and arrays.count >= enough:
            return blame_holder(heap, gain)
    return None


def growing_graph(case: RuleInput, heap: HeapSummary) -> Diagnosis | None:
    """The main gain is a graph that is never detached. Its nodes weigh little, but pin the blocks between them."""
    if heap.on_gpu or not heap.gains or heap.gains[0].type != "graph" or not heap.inspection.has_paths:
        return None
    used, _ = heap.malloc_rates()
    return blame_holder(heap, heap.gains[0]) if used < case.finding.slope / 2 else None


def profiler_left_on(case: RuleInput, heap: HeapSummary) -> Diagnosis | None:
    """A framework's profiler records all the time. Its events are in native memory."""
    if not (profiler := heap.inspection.profiler) or heap.on_gpu:
        return None
    evidence = found.ProfilerIsOn(profiler)
    return Diagnosis(Cause.NATIVE_HEAP, (evidence,), Advice.STOP_PROFILER, location=profiler.location)


def malloc_fragmentation(case: RuleInput, heap: HeapSummary) -> Diagnosis | None:
    """The C library's free memory grows while what is in use does not."""
    slope, rates = case.finding.slope, [diff.heap for diff in heap.diffs if diff.heap]
    if heap.on_gpu or len(rates) < len(heap.diffs):
        return None
    if heap.inspection.has_paths:
        # These figures are of single moments, and a step's own blocks may be in use at one and free at the next.
        rates = [heap.malloc_rates()]
    if not all(abs(used) < LITTLE * slope and free > slope / 2 for used, free in rates):
        return None
    _, free = rates[-1]
    gain = next((gain for gain in heap.gains[:1] if gain.arrays), None)
    pinned_by = gain and found.HolderGrew(gain, heap.seconds, has_path=heap.inspection.has_paths)
    evidence = found.MallocHeapGrew(free, in_use=False, pinned_by=pinned_by)
    holder, location = gain and heap.path_of(gain), (gain and gain.location) or heap.making_line
    return Diagnosis(Cause.ALLOCATOR_FRAGMENTATION, (evidence,), Advice.TUNE_MALLOC, holder=holder, location=location)


def only_holder(case: RuleInput, heap: HeapSummary) -> Diagnosis | None:
    """Nothing else in the whole heap grows but a holder that weighs too little, or whose objects cannot be weighed."""
    if not heap.inspection.has_paths or not heap.is_whole or not heap.gains or not heap.process_grew():
        return None
    if heap.share(*heap.gains) > _MINOR_SHARE:
        return _blame_main_holder(heap, heap.gains[0])
    hidden = (gain for gain in heap.gains if gain.opaque and gain.type != "size" and gain.location)
    return next((_blame_main_holder(heap, gain) for gain in hidden if not heap.on_gpu), None)


def outside_gpu_allocator(case: RuleInput, heap: HeapSummary) -> Diagnosis | None:
    """GPU memory leaks, and neither Python's objects nor any allocator's counters grow."""
    finding = case.finding
    if not heap.on_gpu or not finding.leaks or not _rules_out_python(heap):
        return None
    if not finding.counters or not all(is_flat(counter, finding.slope) for counter in finding.counters.values()):
        return None
    return Diagnosis(Cause.NATIVE_HEAP, (Observation.GROWS_OUTSIDE_ALLOCATOR,), Advice.CHECK_CUDA_LIBRARIES)


def tensors_outside_python(case: RuleInput, heap: HeapSummary) -> Diagnosis | None:
    """No Python object holds the GPU memory, but the framework's own record shows the line that allocates it."""
    if not heap.on_gpu or not heap.is_whole or not heap.making_line:
        return None
    evidence = Observation.TENSORS_HELD_NATIVELY
    return Diagnosis(Cause.RETAINED_TENSORS, (evidence,), Advice.CHECK_NATIVE_HOLDER, location=heap.making_line)


def outside_python(case: RuleInput, heap: HeapSummary) -> Diagnosis | None:
    """Host memory leaks, and neither Python's objects nor fragmentation can explain it."""
    slope = case.finding.slope
    if heap.on_gpu or not case.finding.leaks or not _rules_out_python(heap) or not heap.process_grew():
        return None
    if sum(diff.blocks for diff in heap.diffs) * _BYTES_PER_BLOCK > _MINOR_SHARE * heap.growth:
        return None
    used, free = heap.malloc_rates()
    # Small tensors that are kept can fragment a heap whose figures are not known.
    if free > (1 - MOST) * slope or (used < slope / 2 and any(gain.arrays for gain in heap.gains)):
        return None
    if descriptors := heap.inspection.descriptors:
        return _blame_descriptors(case, heap) if descriptors.count * _MAX_BYTES_PER_HANDLE > heap.growth else None
    malloc = [found.MallocHeapGrew(used, in_use=True)] if used >= slope / 2 else []
    return Diagnosis(Cause.NATIVE_HEAP, (Observation.GROWS_OUTSIDE_PYTHON, *malloc), location=heap.making_line)


def open_descriptors(case: RuleInput, heap: HeapSummary) -> Diagnosis | None:
    """What a process's descriptors are: those of threads, of shared tensors, or handles that are left open."""
    if pile_up := heap.inspection.pile_up:
        return _blame_threads(pile_up, heap)
    if gain := next((gain for gain in heap.gains if gain.in_shared), None):
        return blame_holder(heap, gain, Cause.SHARED_MEMORY)
    if not heap.inspection.descriptors:
        return None
    if gain := next((gain for gain in heap.gains if gain.handles), None):
        return blame_holder(heap, gain, Cause.SHARED_MEMORY if _shm_grows(case) else Cause.OPEN_HANDLES)
    return _blame_descriptors(case, heap) if heap.is_whole else None


def _shm_grows(case: RuleInput) -> bool:
    return any(total.subject.resource is Resource.SHM and total.grows for total in case.job.totals)


def _blame_descriptors(case: RuleInput, heap: HeapSummary) -> Diagnosis:
    descriptors = heap.inspection.descriptors
    assert descriptors
    cause = Cause.SHARED_MEMORY if _shm_grows(case) else Cause.OPEN_HANDLES
    return Diagnosis(cause, (found.KeepsOpening(descriptors, heap.seconds),), location=descriptors.location)


def _blame_main_holder(heap: HeapSummary, gain: HolderGrowth) -> Diagnosis:
    is_handles = heap.inspection.descriptors and gain.host < gain.handles * _MAX_BYTES_PER_HANDLE
    diagnosis = blame_holder(heap, gain, Cause.OPEN_HANDLES if is_handles else None)
    evidence, share = diagnosis.evidence, 1.0
    for second in heap.gains[1:2] if heap.inspection.has_paths and gain is heap.gains[0] else ():
        if heap.share(second) >= LITTLE:
            evidence += (found.SecondHolder(second, heap.seconds),)
            share = heap.share(gain) / heap.share(*heap.gains)
    return diagnosis._replace(evidence=evidence, share=share, location=diagnosis.location or heap.making_line)


def _rules_out_python(heap: HeapSummary) -> bool:
    """Whether the snapshots covered the whole heap, and nothing that it gained could hide the memory."""
    seen = [gain for diff in heap.diffs for gain in (*diff.gains, diff.garbage) if gain]
    may_hide = any(gain.opaque for gain in heap.gains) or heap.instances_without_holder()
    return heap.is_whole and not may_hide and heap.share(*seen) + heap.inspection.uneven / heap.growth <= _MINOR_SHARE
