"""The words of each next step. `{holder}` stands for the holder's path, and `{owner}` for the object that has it."""

from memslope.model.evidence import Advice
from memslope.model.findings import Cause

FIXES = {  # The usual next step for a cause.
    Cause.RETAINED_TENSORS: "Reset or bound {holder}, or keep numbers there in place of tensors.",
    Cause.RETAINED_OBJECTS: "Reset {holder} each epoch, or bound it, as deque(maxlen=N) does.",
    Cause.REFERENCE_CYCLES: "Call gc.collect() after each round. Then break the cycle, as with a weakref.",
    Cause.ALLOCATOR_FRAGMENTATION: "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.",
    Cause.NATIVE_HEAP: "Run a short job under heaptrack, or memray --native for Python, to see which call allocates.",
    Cause.WORKER_COPY_ON_WRITE: "Keep the dataset's lists in NumPy or Arrow arrays, which reading does not copy.",
    Cause.SHARED_MEMORY: "Clone what you keep of a batch from a worker, and release the shared segments that you make.",
    Cause.PROCESS_PILE_UP: "Join each pool, loader or subprocess before starting the next, or reuse one.",
    Cause.RECOMPILATION: (
        "Compile once, outside the loop, and pad inputs to a few shapes. TORCH_LOGS=recompiles says why."
    ),
    Cause.THREAD_PILE_UP: "Tell each thread to stop when its work is dropped, and join it, or use one pool for all.",
    Cause.OPEN_HANDLES: "Close each file, socket or connection after use, as a `with` block does.",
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
    Cause.RECOMPILATION: "Set TORCH_LOGS=recompiles or JAX_LOG_COMPILES=1, and see whether compiling ever ends.",
    Cause.THREAD_PILE_UP: "Count the entries of /proc/PID/task twice, a minute apart.",
    Cause.OPEN_HANDLES: "List /proc/PID/fd twice, a minute apart, and see which files stay open.",
}
# Alerts drop each sentence with --attach or --probe, and give the pod's own command. Keep other advice out of those.
ADVICE = {
    Advice.KEEP_NUMBERS: "Keep loss.item() or tensor.detach() there, not the tensor with its graph.",
    Advice.DETACH: "Detach that tensor at each step, or use loss.item() in a running total.",
    Advice.EXPECT_GROWTH: "It stops when it is full. Make it smaller, or state its size with --expect-growth.",
    Advice.ENABLE_COLLECTOR: "Turn the collector on with gc.enable(), or call gc.collect() every few hundred steps.",
    Advice.REMOVE_HOOKS: "Register the hook once, or call remove() on its handle after use.",
    Advice.CLOSE_FIGURES: "Call plt.close(figure) after saving or logging each figure.",
    Advice.COPY_VIEW: (
        "Keep a copy of the slice, with .clone() or .copy(). A view keeps the whole of what it was cut from."
    ),
    Advice.COPY_BATCH: (
        "Keep a .clone() of what you need. A tensor from a worker keeps its shared memory and a descriptor."
    ),
    Advice.BOUND_QUEUE: (
        "The producer outruns the consumer. Add back-pressure: give the queue a maxsize, or limit what is pending."
    ),
    Advice.COPY_ROWS: "Its members grow as they are used. Copy each before you load into it or change it.",
    Advice.BOUND_CACHE: "Give that cache a maximum size, clear it from time to time, or remove it.",
    Advice.RESET_METRIC: "Call {owner}.reset() at the end of each epoch.",
    Advice.AVOID_CYCLE: "itertools.cycle keeps all that it has yielded. Loop with `while True: yield from loader`.",
    Advice.RAISE_NEW_EXCEPTION: (
        "Raise a new exception each time. One that is raised again keeps the frames of every raise."
    ),
    Advice.KEEP_MESSAGES: "Keep str(error), not the exception: its traceback keeps the variables of every frame.",
    Advice.ADD_HANDLER_ONCE: "Add the handler once, or remove and close it after use.",
    Advice.REDUCE_LOGITS: "Give the Trainer preprocess_logits_for_metrics, or set batch_eval_metrics=True.",
    Advice.STOP_CONCATENATING: "Stop adding to {holder}: write its parts out as they come, or keep only the last.",
    Advice.LIMIT_TASKS: (
        "Await or cancel each task, with a timeout, and limit how many are started, as with a semaphore."
    ),
    Advice.PAD_FOR_JIT: (
        "Pad inputs to a few shapes, and call jax.jit once, outside the loop. JAX_LOG_COMPILES=1 shows each."
    ),
    Advice.STOP_PROFILER: "Stop the profiler after a few steps, or give it a schedule.",
    Advice.CHECK_NATIVE_HOLDER: (
        "Look at what keeps them outside Python: a registered callback, a graph or an extension."
    ),
    Advice.TUNE_MALLOC: (
        "Set MALLOC_MMAP_THRESHOLD_=131072, call malloc_trim(0) at times, or preload jemalloc or tcmalloc."
    ),
    Advice.PAD_BATCHES: "Pad batches to a few fixed sizes, so that freed blocks fit again.",
    Advice.CHECK_CUDA_LIBRARIES: "Run compute-sanitizer --leak-check full to find the CUDA library that allocates.",
    Advice.FORK_EARLY: "Start the workers with forkserver or spawn, or before the parent allocates what it rewrites.",
    Advice.CHECK_DATASET: (
        "Look for what the dataset keeps in __getitem__. "
        "To have it named, use memslope attach PID, or kubectl memslope POD --attach."
    ),
    Advice.RELEASE_PINNED: "Do not keep pinned batches: clone what you keep. To test it, run with pin_memory=False.",
    Advice.DELETE_SHM_FILES: (
        "Clone what you keep of a DataLoader's batches. Otherwise list /dev/shm twice to see which files stay, "
        "and have their maker delete them."
    ),
    Advice.USE_PROBE: (
        "Look inside the running job: memslope attach PID, or kubectl memslope POD --attach. "
        "For the next run, use memslope run --probe."
    ),
}
AFTER_THE_RUN = {  # In place of advice that needs a running job.
    Advice.CHECK_DATASET: (
        "Look for what the dataset keeps in __getitem__. To have it named, use memslope run --probe for the next run."
    ),
    Advice.USE_PROBE: (
        "Use memslope run --probe for the next run. "
        "Or look inside that while it runs, with memslope attach PID or kubectl memslope POD --attach."
    ),
}


def local_path(holder: str) -> str:
    """A holder's path as the code of the function that has it writes it."""
    return holder.rpartition("().")[2]


def fill_in(advice: str, holder: str | None) -> str:
    """Put the holder's names into a piece of advice."""
    path = local_path(holder or "")
    owner = path.rpartition(".")[0]
    return advice.format(holder=f"`{path}`" if path else "that holder", owner=owner or "metric")
