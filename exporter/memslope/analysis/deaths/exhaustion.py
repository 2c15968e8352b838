"""Without a probe, a process that fails says nothing of why. This tells whether it had just run out of something."""

import signal
from itertools import pairwise

from memslope.analysis.deaths.patterns import END_SECONDS, Circumstances, explain
from memslope.detector.replay_buffer import Cell
from memslope.model.deaths import Pattern
from memslope.model.events import DeathKind
from memslope.model.samples import BYTES_PER_DESCRIPTOR
from memslope.signals import SIGNAL_STATUS_BASE

_CRASHES = (signal.SIGBUS, signal.SIGABRT, signal.SIGSEGV)
_FULL_MARGINS = {DeathKind.GPU_OOM: 0.03, DeathKind.SHM_FULL: 0.05, DeathKind.TOO_MANY_FILES: 0.01}  # Of the limit.
_MIN_FREE_DESCRIPTORS = 2
_BUS_ERROR_MARGIN = 0.5  # A bus error is how a write to a full tmpfs fails through a mapping, and little else is.
_MAX_FULL_SECONDS = {DeathKind.GPU_OOM: END_SECONDS, DeathKind.SHM_FULL: 2.5}  # JAX waits for room before it fails.
_NEW_PEAK_FACTOR = 1.25
_UNSEEN_INTERVALS = 1.5  # Growth is taken to have gone on for this many samples after the last.


def ending_signal(status: int) -> int | None:
    """The signal that ended a process, or the command that a shell waited for."""
    if status < 0:
        return -status
    return status - SIGNAL_STATUS_BASE if SIGNAL_STATUS_BASE < status <= SIGNAL_STATUS_BASE + signal.SIGSYS else None


def is_failure(status: int) -> bool:
    """Whether a process failed by itself. One that is told to stop, or killed, has not."""
    return status != 0 and ending_signal(status) in (None, *_CRASHES)


def ran_out(kind: DeathKind, facts: Circumstances, status: int | None) -> bool:
    """Whether a lack of this memory is the likely reason for an exit. `status` is a failure, or unknown."""
    if not facts.limit or not facts.cells:
        return False
    full = facts.limit - facts.last_others - _margin(kind, facts.limit, status)
    recent = [cell for cell in facts.cells if cell.time >= min(facts.cells[-1].time, facts.time - END_SECONDS)]
    top = max(reversed(recent), key=lambda cell: cell.high)
    run_up = [cell for cell in facts.cells if cell.time <= top.time]
    if max(_reach(kind, run_up, full), facts.reached or 0) < full:
        return False
    pattern, course = explain(facts)
    if pattern is Pattern.LEAK or kind is DeathKind.TOO_MANY_FILES:
        return True
    if kind is DeathKind.GPU_OOM and (status is None or course.spikes):
        return False
    # A caching allocator fills its GPU and is fine, and so does a data set /dev/shm. It must have only just filled.
    if pattern is Pattern.NEIGHBOUR and course.level is not None:
        return True
    full_times = [cell.time for cell in facts.cells if cell.last >= full]
    return len(full_times) < 3 or full_times[-1] - full_times[0] <= _MAX_FULL_SECONDS[kind]


def _margin(kind: DeathKind, limit: int, status: int | None) -> float:
    if kind is DeathKind.SHM_FULL and status and ending_signal(status) == signal.SIGBUS:
        return _BUS_ERROR_MARGIN * limit
    least = _MIN_FREE_DESCRIPTORS * BYTES_PER_DESCRIPTOR if kind is DeathKind.TOO_MANY_FILES else 0
    return max(_FULL_MARGINS[kind] * limit, least)


def _reach(kind: DeathKind, cells: list[Cell], full: float) -> float:
    """How high a series may have gone after the last of these cells, which is its highest."""
    top, sizes = cells[-1].high, [cell.last for cell in cells]
    waited = _MAX_FULL_SECONDS.get(kind, END_SECONDS)
    # Samples of its teardown may repeat the top.
    while len(sizes) > 1 and sizes[-1] == sizes[-2] and cells[-1].time - cells[len(sizes) - 2].time <= waited:
        sizes.pop()
    steps = [later - earlier for earlier, later in pairwise(sizes[-3:])]
    if len(steps) == 2 and min(steps) > 0 and kind is not DeathKind.SHM_FULL:
        return top + _UNSEEN_INTERVALS * min(steps)
    # Batches come into /dev/shm whole, so one that does not fit fails with much room left.
    is_record = top > _NEW_PEAK_FACTOR * max(sizes[:-3], default=0) or min(steps, default=0) > 0
    if kind is DeathKind.SHM_FULL and steps and is_record and 2 * top >= full:
        return top + _UNSEEN_INTERVALS * max(steps)
    return top
