"""Takes a round of heap snapshots, each in a child process, if the job can afford them."""

from __future__ import annotations

import gc
import marshal
import os
from time import monotonic

from .child import Child, SharedSlots
from .frameworks import running_profiler
from .headroom import Headroom, read_figures
from .heap.task import MAX_SNAPSHOTS, MIN_SNAPSHOTS, RESULT_SLOT, SnapshotTask
from .job_code import JobCode

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Result = dict[str, Any]

MAX_PAUSE_VARIABLE, _DEFAULT_MAX_PAUSE = "MEMSLOPE_PROBE_MAX_PAUSE", 5.0
_PAUSE_PER_BYTE = 0.02 / 2**30  # For copying page tables, until it has been measured.
_MIN_BYTES_TO_MEASURE = 2**30
_WALK_SECONDS, _COMPARE_SECONDS = 60.0, 30.0
_NICENESS, _MIN_NICENESS = 10, 1
_STARVED_SHARE = 0.4  # Of a core.
_TRIES = 3
_UNEVEN_SHARE, _MIN_UNEVEN_BYTES = 0.3, 2**20
_SAFE_PINNING_KERNEL = (5, 12)


class DeclinedError(Exception):
    """No snapshot can be had."""

    def __init__(self, reason: str, **details: object) -> None:
        super().__init__(reason)
        self.refusal = {"reason": reason, **details}


def max_pause() -> float:
    try:
        return float(os.environ.get(MAX_PAUSE_VARIABLE, "").strip().rstrip("s") or _DEFAULT_MAX_PAUSE)
    except ValueError:
        raise DeclinedError("bad-setting") from None


class SnapshotTaker:
    """It lasts as long as the process, and learns what a snapshot costs there."""

    def __init__(self, fork_handlers: list[Any]) -> None:
        self._fork_handlers = fork_handlers
        self.paused = 0.0  # Seconds for which the job has been stopped, in all.
        self._pause_per_byte, self._niceness = _PAUSE_PER_BYTE, _NICENESS

    def take_round(
        self,
        job: JobCode,
        long_running: set[int],
        wait: Callable[[float], Headroom],
        must_end: Callable[[], bool],
        *,
        whole: bool,
    ) -> list[Result]:
        """The results of three snapshots or more. The last has the comparison. Raises DeclinedError.

        `wait` is given the time of the last one. It returns when the next is due, with the headroom then.
        """
        slots = SharedSlots(MAX_SNAPSHOTS + 1)
        results: list[Result] = []
        try:
            while len(results) < MIN_SNAPSHOTS or (len(results) < MAX_SNAPSHOTS and _is_in_doubt(results)):
                for tries_left in reversed(range(_TRIES)):
                    headroom = wait(results[-1]["time"] if results else 0.0)
                    task = SnapshotTask(slots, job, long_running, len(results), whole=whole)
                    # It takes every lock of the allocator, and so is the likeliest to meet one that is held.
                    task.reads_malloc &= tries_left > 0
                    if result := self._take(task, slots, headroom, must_end):
                        results.append(result)
                        break
                else:
                    raise DeclinedError("failed")
        finally:
            slots.close()
        return results

    def _take(
        self, task: SnapshotTask, slots: SharedSlots, headroom: Headroom, must_end: Callable[[], bool]
    ) -> Result | None:
        """None if the child was stuck or crashed."""
        status = read_figures("/proc/self/status")
        private = self._check_cost(status, headroom)
        deadline, is_out_of_room = monotonic() + _WALK_SECONDS, False

        def is_over() -> bool:
            nonlocal is_out_of_room
            is_out_of_room = headroom.share_used() >= 1
            return is_out_of_room or must_end() or monotonic() > deadline + _COMPARE_SECONDS

        slots.write(RESULT_SLOT, b"")
        figures = _process_figures(status)
        # A child that may have to get out of the way must get the CPU to do so.
        niceness = _MIN_NICENESS if headroom.could_run_out(private) else self._niceness
        child = Child(lambda threads: task.run(threads, headroom, deadline, niceness), self._fork_handlers)
        child.run(is_over)
        if not child.was_made:
            raise DeclinedError("refused")
        self.paused += child.pause
        if private >= _MIN_BYTES_TO_MEASURE:
            self._pause_per_byte = (self._pause_per_byte + child.pause / private) / 2
        if not (data := slots.read(RESULT_SLOT)):
            if is_out_of_room or monotonic() > deadline:
                raise DeclinedError("headroom" if is_out_of_room else "failed")
            return None
        result: Result = {**marshal.loads(data), **figures, "time": child.started, "pause": child.pause}
        if "refusal" in result:
            raise DeclinedError(**result["refusal"])
        # The longer a child lives, the more pages the job copies. On a busy machine it must not wait too politely.
        if result["cpu_seconds"] < _STARVED_SHARE * (monotonic() - child.started - child.pause):
            self._niceness = _MIN_NICENESS
        return result

    def _check_cost(self, status: dict[bytes, int], headroom: Headroom) -> int:
        """Returns the size of the memory that the child will share. Raises DeclinedError."""
        private = status.get(b"RssAnon", status.get(b"VmRSS", 0)) + status.get(b"VmSwap", 0)
        pinned, pause = status.get(b"VmPin", 0), private * self._pause_per_byte
        if pause > max_pause():
            # One slow copy must not rule out all later ones.
            self._pause_per_byte = min(self._pause_per_byte, (self._pause_per_byte + _PAUSE_PER_BYTE) / 2)
            raise DeclinedError("pause", pause=pause, max_pause=max_pause())
        # Since that kernel, pages that are pinned for RDMA are copied at once. Before it, the device could lose them.
        release = tuple(int(part) for part in os.uname().release.split(".")[:2] if part.isdigit())
        if pinned and release < _SAFE_PINNING_KERNEL:
            raise DeclinedError("pinned")
        if not headroom.allow_snapshot(private, status.get(b"VmPTE", 0) + pinned):
            raise DeclinedError("headroom")
        return private


def _process_figures(status: dict[bytes, int]) -> Result:
    return {
        "resident": sum(status.get(name, 0) for name in (b"RssAnon", b"RssShmem", b"VmSwap")),
        "threads": status.get(b"Threads", 0),
        "descriptors": _count_descriptors(),
        "collecting": gc.isenabled() and gc.get_threshold()[0] > 0,
        "profiler": running_profiler(),
    }


def _count_descriptors() -> int:
    # From Linux 6.2, the directory's size is their number.
    return os.stat("/proc/self/fd").st_size or len(os.listdir("/proc/self/fd"))


def _is_in_doubt(results: list[Result]) -> bool:
    """Whether another snapshot could change the answer.

    One object, such as a batch, is larger twice in a row one time in six. And a holder may gain only now and then.
    """
    last = results[-1]
    if last["pile_up"]:
        return False
    main = last["gains"][0] if last["gains"] else None
    grown = max(_MIN_UNEVEN_BYTES, last["resident"] - results[0]["resident"])
    return bool(main and main["type"] == "size" and not main["role"]) or last["uneven"] > _UNEVEN_SHARE * grown
