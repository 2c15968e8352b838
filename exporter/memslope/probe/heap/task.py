"""What one child process does: take a snapshot, leave it for the next child, and compare it with the earlier ones."""

from __future__ import annotations

import marshal
import sys
from time import monotonic, thread_time

from ..child import SharedSlots
from ..frames import function_name
from ..headroom import Headroom
from ..job_code import JobCode
from ..malloc import read_malloc
from .growth import find_gains
from .holders import describe, describe_pile_up, describe_tasks
from .snapshot import LIBRARY_CODE, Snapshot
from .unreached import GARBAGE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

MIN_SNAPSHOTS, MAX_SNAPSHOTS = 3, 5
RESULT_SLOT = MAX_SNAPSHOTS  # The slots before it have the snapshots.
_MAX_GAINS = 8
_CHECK_SECONDS = 0.02


class SnapshotTask:
    """One of a row of snapshots. It is made in the job and run in the child."""

    def __init__(self, slots: SharedSlots, job: JobCode, lasting: set[int], headroom: Headroom, *, whole: bool) -> None:
        self._slots, self._job, self._lasting, self._headroom, self._whole = slots, job, lasting, headroom, whole
        self.number = 0
        self.deadline = 0.0
        self.reads_malloc = whole
        self._next_check = 0.0

    def __call__(self, threads: dict[int, FrameType]) -> None:
        result: dict[str, Any] = {"blocks": sys.getallocatedblocks()}
        if self.reads_malloc:
            # First, as the walk allocates too. It can take seconds in a heap of many holes.
            started = thread_time()
            result.update(malloc=read_malloc(), malloc_seconds=thread_time() - started)
        snapshot = Snapshot(self._job, threads, self._lasting)
        snapshot.take(self._must_end, whole=self._whole)
        thread_counts = {function_name(code): count for code, count in snapshot.thread_functions().items()}
        saved = snapshot.root.save(), snapshot.comparable, thread_counts
        if self.number + 1 >= MIN_SNAPSHOTS:
            earlier = [marshal.loads(self._slots.read(slot)) for slot in range(self.number)]
            result.update(_compare([*earlier, saved], snapshot))
        self._slots.write(self.number, marshal.dumps(saved))
        result.update(whole=snapshot.is_whole, objects=snapshot.walk.objects, cpu_seconds=thread_time())
        self._slots.write(RESULT_SLOT, marshal.dumps(result))

    def _must_end(self) -> bool:
        if monotonic() < self._next_check:
            return False
        self._next_check = monotonic() + _CHECK_SECONDS
        return monotonic() > self.deadline or self._headroom.walk_must_end()


def _compare(saved: list[Any], snapshot: Snapshot) -> dict[str, Any]:
    trees, comparable, thread_counts = zip(*saved)
    # A root that is new in a whole snapshot had nothing before. After one that was cut short, that is not known.
    roots = set(snapshot.comparable).intersection(*comparable) | ({GARBAGE} if snapshot.is_whole else set())
    gains = find_gains(list(trees), sorted(roots))
    garbage = [gain for gain in gains if gain.paths[0][0] == GARBAGE and gain.members]
    held = [gain for gain in gains if gain.paths[0][0] != GARBAGE]
    for other in garbage[1:]:
        other.members = None
        garbage[0].absorb(other)
    described = [describe(gain, snapshot) for gain in held[:_MAX_GAINS]]
    pile_up = describe_pile_up(list(thread_counts), snapshot)
    thread_roots = {f"{function_name(frame.f_code)}()" for stack in snapshot.stacks[1:] for frame in stack}
    for gain in described:
        # A thread has its memory in its variables, or in an entry of its own, as in a threading.local.
        members = sum(interval["count"] for interval in gain["intervals"]) if gain["type"] != "size" else 0
        if pile_up and (gain["paths"][0][0] in thread_roots or members / 2 <= pile_up["added"] <= 2 * members):
            for interval in gain["intervals"]:
                interval["in_threads"] = True
        if gain["paths"][0][0] == LIBRARY_CODE:
            gain["paths"] = []
    return {
        "gains": described,
        "garbage": describe(garbage[0], snapshot) if garbage else None,
        "pile_up": pile_up or describe_tasks(held, snapshot),
    }
