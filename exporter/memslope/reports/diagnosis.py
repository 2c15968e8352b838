"""Puts a diagnosis into words: its evidence, its next step, and a test for each likely cause.

An error in wording is logged and costs only those words, as /metrics and /report are built from them.
"""

import logging
from collections.abc import Callable
from typing import assert_never

from memslope.logs import internal_errors
from memslope.model import evidence as found
from memslope.model.evidence import Advice, Evidence, Observation
from memslope.model.findings import Cause, Diagnosis
from memslope.model.heap import HolderGrowth
from memslope.model.issues import SourceIssue
from memslope.units import MIB, format_duration, format_rate, format_size

log = logging.getLogger(__name__)

FIXES = {  # The usual next step for a cause.
    Cause.RETAINED_TENSORS: "Reset or bound that holder, or keep numbers there in place of tensors.",
    Cause.RETAINED_OBJECTS: "Reset that holder each epoch, or bound it, as deque(maxlen=N) does.",
    Cause.REFERENCE_CYCLES: "Call gc.collect() after each round. Then break the cycle, as with a weakref.",
    Cause.ALLOCATOR_FRAGMENTATION: "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    Cause.NATIVE_HEAP: "Run a short job under heaptrack, or memray --native for Python, to see which call allocates.",
    Cause.WORKER_COPY_ON_WRITE: "Keep the dataset's lists in NumPy or Arrow arrays, which reading does not copy.",
    Cause.SHARED_MEMORY: "Clone what you keep of a batch from a worker, and release the shared segments that you make.",
    Cause.PROCESS_PILE_UP: "Join each pool, loader or subprocess before starting the next, or reuse one.",
}
TESTS = {  # How to check a cause that is only likely.
    Cause.RETAINED_TENSORS: "Turn off logging and metrics for a few minutes, and see whether the growth stops.",
    Cause.RETAINED_OBJECTS: "Compare two heap snapshots, as tracemalloc or your runtime's profiler takes them.",
    Cause.REFERENCE_CYCLES: "Force a full garbage collection each round, and see whether the growth stops.",
    Cause.ALLOCATOR_FRAGMENTATION: "Run with one fixed batch size, and see whether the growth stops.",
    Cause.NATIVE_HEAP: "Run a short job under heaptrack, and see whether one call's allocations are never freed.",
    Cause.WORKER_COPY_ON_WRITE: "Run with num_workers=0, and see whether the growth stops.",
    Cause.SHARED_MEMORY: "Count the entries of /proc/PID/fd and /dev/shm twice, a minute apart.",
    Cause.PROCESS_PILE_UP: "Count the job's processes twice, an epoch apart.",
}
ADVICE = {
    Advice.KEEP_NUMBERS: "Keep loss.item() or tensor.detach() there, not the tensor with its graph.",
    Advice.DETACH: "Detach that tensor at each step, or use loss.item() in a running total.",
    Advice.EXPECT_GROWTH: "It stops when it is full. Make it smaller, or state its size with --expect-growth.",
    Advice.ENABLE_COLLECTOR: "Turn the collector on with gc.enable(), or call gc.collect() every few hundred steps.",
    Advice.REMOVE_HOOKS: "Register the hook once, or call remove() on its handle after use.",
    Advice.CLOSE_FIGURES: "Call plt.close(figure) after saving or logging each figure.",
    Advice.TUNE_MALLOC: "Set MALLOC_MMAP_THRESHOLD_=131072, or preload jemalloc or tcmalloc.",
    Advice.PAD_BATCHES: "Pad batches to a few fixed sizes, so that freed blocks fit again.",
    Advice.CHECK_CUDA_LIBRARIES: "Run compute-sanitizer --leak-check full to find the CUDA library that allocates.",
    Advice.FORK_EARLY: "Start the workers with forkserver or spawn, or before the parent allocates what it rewrites.",
    Advice.CHECK_DATASET: "Look for what the dataset keeps in __getitem__. With num_workers=0, the probe can name it.",
    Advice.RELEASE_PINNED: "Do not keep pinned batches: clone what you keep. To test it, run with pin_memory=False.",
    Advice.DELETE_SHM_FILES: (
        "Clone what you keep of a DataLoader's batches. Otherwise list /dev/shm twice to see which files stay, "
        "and have their maker delete them."
    ),
    Advice.USE_PROBE: "Run it with the probe: memslope run --probe, or in a pod with the sidecar, memslope.io/probe.",
}
OBSERVATIONS = {
    Observation.SHM_FILES_GROW: "files pile up in /dev/shm",
    Observation.SHARED_MEMORY_GROWS: "the growth is shared memory or files in a tmpfs",
    Observation.PINNED_MEMORY_GROWS: "the growth is shared memory outside /dev/shm, as CUDA's pinned memory is",
    Observation.PARENT_REWRITES_PAGES: "the parent rewrites its pages, and its workers are left with the old ones",
    Observation.WORKERS_COPY_PAGES: "the workers copy their parent's pages: their private memory grows, but not RSS",
    Observation.COMPILED_CODE_GROWS: "private memory grows in compiled code that has no garbage collector",
    Observation.GROWS_OUTSIDE_ALLOCATOR: "GPU memory grows outside the framework's allocator",
    Observation.GROWS_OUTSIDE_PYTHON: "neither Python's objects nor a framework's tensors account for the growth",
    Observation.NO_SNAPSHOT: "the probe has no heap snapshot of this growth: one needs time and room under the limit",
    Observation.PARTIAL_SNAPSHOT: "the heap snapshots did not cover the whole heap",
    Observation.NOTHING_GROWS_IN_PYTHON: "heap snapshots show nothing in Python that grows",
    Observation.HOST_MEMORY_IS_FLAT: "its host memory is flat",
    Observation.GPU_MEMORY_IS_FLAT: "its GPU memory is flat",
}
_TYPES_NAMED_BY_ARRAYS = ("Tensor", "Parameter", "ArrayImpl", "ndarray", "list", "tuple", "dict", "OrderedDict")


def evidence_lines(diagnosis: Diagnosis) -> list[str]:
    return [_guarded(_describe, item) for item in diagnosis.evidence]


def stable_evidence(diagnosis: Diagnosis) -> str:
    """What decided the cause, without figures, so that it stays the same from sample to sample. Empty without one."""
    return _guarded(lambda: _describe_without_figures(diagnosis.evidence[0])) if diagnosis.cause else ""


def next_step(diagnosis: Diagnosis) -> str:
    """What to do next: the fix for the cause, or else a way to find the cause."""
    advice, cause = diagnosis.advice, diagnosis.cause
    if isinstance(advice, SourceIssue):
        return f"{advice.message} {advice.fix}".strip()
    if advice:
        return _guarded(lambda: ADVICE[advice])
    return _guarded(lambda: FIXES[cause] if cause else TESTS[diagnosis.likely[0]])


def likely_tests(diagnosis: Diagnosis) -> dict[Cause, str]:
    """How to check each likely cause. What a DataLoader worker retains has a test of its own."""
    tests = {cause: _guarded(TESTS.__getitem__, cause) for cause in diagnosis.likely}
    return tests | {Cause.RETAINED_OBJECTS: next_step(diagnosis)} if diagnosis.advice is Advice.CHECK_DATASET else tests


def explanation(diagnosis: Diagnosis, *, briefly: bool = False) -> list[str]:
    """The cause and its fix, or the likely causes and their tests. `briefly` always gives two lines."""
    evidence, step = evidence_lines(diagnosis), next_step(diagnosis)
    if diagnosis.cause:
        return [f"Cause: {diagnosis.cause}: {'; '.join(evidence)}.", f"Next: {step}"]
    unknown = "; ".join(["Cause: not known", *evidence])
    tests = likely_tests(diagnosis)
    if briefly:
        return [f"{unknown}. Likely: {', '.join(tests)}.", f"Next: {step}"]
    lines = [f"{unknown}. Likely ones, and a test for each:", *(f"  {cause}: {test}" for cause, test in tests.items())]
    return lines if step in tests.values() else [*lines, f"Next: {step}"]


def _guarded(word: Callable[..., str], *args: object) -> str:
    with internal_errors.caught(log, "Part of a diagnosis could not be put into words, and is left out"):
        return word(*args)
    return "(missing because of an internal error)"


def _describe(item: Evidence) -> str:
    match item:
        case Observation():
            return OBSERVATIONS[item]
        case found.HolderGrew(conclusive=False):
            return f"{_describe(item._replace(conclusive=True))}, which may not explain it"
        case found.HolderGrew(gain, seconds) | found.GarbageGrew(gain, seconds):
            return f"{_count_gain(gain)} in {format_duration(seconds)}, {_kept_by(item)}"
        case found.InstancesGrew(name, added):
            return f"+{added:,} {name} objects, whose holder was not found"
        case found.ReserveGrew(reserved, live, retries):
            text = f"the allocator's reserve has grown to {format_size(reserved)}"
            text += f", while live tensors stay near {format_size(live)}"
            return f"{text}; it has had to empty its cache and try again {retries:,} times" if retries else text
        case found.MallocHeapGrew(rate, in_use=True):
            return f"the C library's heap in use grows at {format_rate(rate)}"
        case found.MallocHeapGrew(rate, pinned_by=pinned_by):
            text = f"the C library's free but unusable memory grows at {format_rate(rate)}"
            text += ", while what is in use does not"
            return f"{text}; between its free blocks lie {_describe(pinned_by)}" if pinned_by else text
        case found.ProcessesGrew(count, bytes_each):
            return f"processes pile up: there are {count:,} now, of {format_size(bytes_each)} each"
        case found.DescriptorsGrew(count):
            return f"its open descriptors grow too, to {count:,}"
        case found.RanksGrew(ranks, all_grow):
            every = f"all {ranks} ranks here grow, so look at what they all do, such as the step or its data"
            one = f"of {ranks} ranks here only this one grows, so look at what it alone does, such as logging"
            return every if all_grow else one
        case found.ManagedRuntime(name):
            collector = "whose garbage collector may not count GPU or native memory, and so run too seldom"
            return f"it runs on {name}, {collector}"
    assert_never(item)


def _describe_without_figures(item: Evidence) -> str:
    """Only evidence that can decide a cause needs a case here."""
    match item:
        case found.HolderGrew() | found.GarbageGrew():
            return f"{_name_gain(item.gain)}, {_kept_by(item)}"
        case found.ReserveGrew():
            return "the allocator's reserve grows while live tensors do not"
        case found.MallocHeapGrew(in_use=False):
            return "the C library's heap grows while what is in use does not"
        case found.ProcessesGrew():
            return "processes are started and do not end"
    return _describe(item)


def _kept_by(item: found.HolderGrew | found.GarbageGrew) -> str:
    if isinstance(item, found.HolderGrew):
        return f"held by the {'bounded ' if item.gain.bounded else ''}{item.gain.holder_type} `{item.gain.holder}`"
    condition = "" if item.collector_enabled else " while the collector is off"
    return f"unreachable, but kept by a reference cycle{condition}"


def _name_gain(gain: HolderGrowth) -> str:
    """What was gained. The shape is left out, as it may differ from one snapshot to the next."""
    if gain.type == "size":
        return "one object that keeps getting larger"
    if gain.type == "graph":
        return "nodes of an autograd graph that is never detached"
    if not (arrays := gain.arrays):
        return f"{gain.type} objects"
    kind = "tensors" if arrays.type == "tensor" else "NumPy arrays"
    kind = f"{'scalar ' if arrays.shape == () else ''}{kind}{' with grad_fn' if arrays.grad_fn else ''}"
    return kind if gain.type in _TYPES_NAMED_BY_ARRAYS else f"{gain.type} objects with {kind}"


def _count_gain(gain: HolderGrowth) -> str:
    """Such as `+3,000 scalar tensors with grad_fn (float32, cuda:0, MseLossBackward0)`."""
    arrays, size = gain.arrays, gain.host + gain.gpu
    if gain.type == "size":
        return f"+{format_size(size)} in one object"
    count = arrays.count if arrays and gain.type in _TYPES_NAMED_BY_ARRAYS else gain.count
    traits = []
    if arrays and gain.type != "graph":
        traits = ["x".join(map(str, arrays.shape or ())), arrays.dtype, arrays.device, arrays.grad_fn]
    if size >= MIB and not gain.opaque:
        traits.append(f"{format_size(size)} in all")
    return f"+{count:,} {_name_gain(gain)}" + (f" ({known})" if (known := ", ".join(filter(None, traits))) else "")
