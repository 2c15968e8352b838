"""What to do about each cause, and how to test for it. docs/causes.md has more."""

from memslope.model.findings import Cause, Diagnosis

KEEP_NUMBERS = "Keep loss.item() or tensor.detach() there, not the tensor with its graph."
DETACH = "Detach that tensor at each step, or use loss.item() in a running total."
EXPECT_GROWTH = "It stops when it is full. Make it smaller, or state its size with --expect-growth."
ENABLE_COLLECTOR = "Turn the collector back on with gc.enable(), or call gc.collect() every few hundred steps."
REMOVE_HOOKS = "Register the hook once, or call remove() on its handle after use."
CLOSE_FIGURES = "Call plt.close(figure) after saving or logging each figure."
TUNE_MALLOC = "Set MALLOC_MMAP_THRESHOLD_=131072, or preload jemalloc or tcmalloc."
TUNE_POOL = "Pad batches to a few fixed sizes, so that freed blocks fit again."
OUTSIDE_FRAMEWORK = "Look for CUDA libraries that allocate for themselves: run compute-sanitizer --leak-check full."
FORK_EARLY = "Start the workers with forkserver or spawn, or before the parent allocates what it rewrites."
IN_WORKERS = "Look for what the dataset keeps in __getitem__. With num_workers=0, the probe can name it."
RELEASE_PINNED = "Do not keep pinned batches: clone what you keep. To test it, run with pin_memory=False."
CLOSE_TEMPORARIES = "List /dev/shm twice to see which files stay, and have their maker delete or release them."

NEXT_STEPS = {
    Cause.RETAINED_TENSORS: "Reset or bound that holder, or keep numbers there in place of tensors.",
    Cause.RETAINED_OBJECTS: "Reset that holder each epoch, or bound it, as deque(maxlen=N) does.",
    Cause.REFERENCE_CYCLES: "Call gc.collect() after each round. Then break the cycle, as with a weakref.",
    Cause.ALLOCATOR_FRAGMENTATION: "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    Cause.NATIVE_HEAP: "Run a short job under heaptrack, or memray --native for Python, to see which call allocates.",
    Cause.WORKER_COPY_ON_WRITE: "Keep the dataset's lists in NumPy or Arrow arrays, which reading does not copy.",
    Cause.SHARED_MEMORY: "Clone what you keep of a batch from a worker, and release the shared segments that you make.",
    Cause.PROCESS_PILE_UP: "Join each pool, loader or subprocess before starting the next, or reuse one.",
}
TESTS = {
    Cause.RETAINED_TENSORS: "Turn off logging and metrics for a few minutes, and see whether the growth stops.",
    Cause.RETAINED_OBJECTS: "Compare two heap snapshots, as tracemalloc or your runtime's profiler takes them.",
    Cause.REFERENCE_CYCLES: "Force a full garbage collection each round, and see whether the growth stops.",
    Cause.ALLOCATOR_FRAGMENTATION: "Run with one fixed batch size, and see whether the growth stops.",
    Cause.NATIVE_HEAP: "Run a short job under heaptrack, and see whether one call's allocations are never freed.",
    Cause.WORKER_COPY_ON_WRITE: "Run with num_workers=0, and see whether the growth stops.",
    Cause.SHARED_MEMORY: "Count the entries of /proc/PID/fd and /dev/shm twice, a minute apart.",
    Cause.PROCESS_PILE_UP: "Count the job's processes twice, an epoch apart.",
}
USE_PROBE = "Run it with the probe: memslope run --probe, or in a pod with the sidecar, memslope.io/probe."


def decided(cause: Cause, gist: str, *evidence: str, step: str | None = None) -> Diagnosis:
    return Diagnosis(cause, evidence or (gist,), gist, step or NEXT_STEPS[cause])
