"""What one child process does: take a snapshot, leave it for the next child, and compare it with the earlier ones."""

from __future__ import annotations

import marshal
import os
import sys
from _thread import start_new_thread
from time import monotonic, sleep, thread_time

from ..child import SharedSlots
from ..frames import function_name
from ..headroom import Headroom
from ..job_code import JobCode
from ..malloc import read_malloc
from .growth import find_gains
from .holders import describe, describe_pile_up, describe_tasks
from .moves import EarlierTree, follow_moves
from .snapshot import LIBRARY_CODE, Snapshot
from .tree import SavedNode
from .unreached import GARBAGE, NATIVE_CODE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

MIN_SNAPSHOTS, MAX_SNAPSHOTS = 3, 5
RESULT_SLOT = MAX_SNAPSHOTS  # The slots before it have the snapshots.
_MAX_GAINS = 8
_GUARD_SECONDS, _SWITCH_SECONDS = 0.004, 0.001
_WALK_SHARE = 0.7  # Of the allowance. The rest is for what the job copies while the walk ends and is compared.


class SnapshotTask:
    """One snapshot of a round. It is made in the job and run in the child."""

    def __init__(self, slots: SharedSlots, job: JobCode, long_running: set[int], number: int, *, whole: bool) -> None:
        self._slots, self._job, self._long_running = slots, job, long_running
        self._number, self._whole = number, whole
        self.reads_malloc = whole
        self._walk_must_end = False

    def run(self, threads: dict[int, FrameType], headroom: Headroom, deadline: float, niceness: int) -> None:
        """It leaves its result, or else a `refusal`, in RESULT_SLOT."""
        try:
            sys.setswitchinterval(_SWITCH_SECONDS)
            start_new_thread(self._guard, (headroom, deadline))
            os.nice(niceness)  # On Linux, that is of this thread alone.
            result = self._take(threads)
        except Exception as error:
            result = {"refusal": {"reason": "failed", "error": type(error).__name__}}
        self._slots.write(RESULT_SLOT, marshal.dumps(result))

    def _guard(self, headroom: Headroom, deadline: float) -> None:
        """Watch the room from here as well as from the job, whose GIL a C call may hold while it writes its pages."""
        while (used := headroom.share_used()) < 1:
            self._walk_must_end |= used > _WALK_SHARE or monotonic() > deadline
            sleep(_GUARD_SECONDS)
        self._slots.write(RESULT_SLOT, marshal.dumps({"refusal": {"reason": "headroom"}}))
        os._exit(0)

    def _take(self, threads: dict[int, FrameType]) -> dict[str, Any]:
        result: dict[str, Any] = {"blocks": sys.getallocatedblocks()}
        if self.reads_malloc:
            # First, as the walk allocates too. It can take seconds in a heap of many holes.
            started = thread_time()
            result.update(malloc=read_malloc(), malloc_seconds=thread_time() - started)
        snapshot = Snapshot(self._job, threads, self._long_running)
        snapshot.take(lambda: self._walk_must_end, whole=self._whole)
        thread_counts = {function_name(code): count for code, count in snapshot.thread_functions().items()}
        saved = snapshot.root.pack(), snapshot.comparable, thread_counts
        if self._number + 1 >= MIN_SNAPSHOTS:
            earlier = [marshal.loads(self._slots.read(slot)) for slot in range(self._number)]
            result.update(_compare([*earlier, saved], snapshot))
        self._slots.write(self._number, marshal.dumps(saved))
        return {**result, "whole": snapshot.is_whole, "cpu_seconds": thread_time()}


def _compare(saved: list[Any], snapshot: Snapshot) -> dict[str, Any]:
    trees, comparable, thread_counts = zip(*saved)
    # A root that is new in a whole snapshot had nothing before. After one that was cut short, that is not known.
    roots = set(snapshot.comparable).intersection(*comparable) | ({GARBAGE} if snapshot.is_whole else set())
    moved = follow_moves(list(map(EarlierTree, trees[:-1], comparable)), trees[-1])
    starts = [[root] for root in roots] + [path for path in moved if path[0] in set(snapshot.comparable) - roots]
    found = find_gains([SavedNode(*tree) for tree in trees], sorted(starts))
    gains = [gain for gain in found if gain.is_steady()]
    garbage = [gain for gain in gains if gain.paths[0][0] == GARBAGE and gain.members]
    held = [gain for gain in gains if gain.paths[0][0] != GARBAGE]
    for other in garbage[1:]:
        other.members = None
        garbage[0].absorb(other)
    described = [describe(gain, snapshot) for gain in held[:_MAX_GAINS]]
    if any(gain["holder_type"] == "StringIO" for gain in described):
        # It keeps its parts in a list that it hides from the collector.
        described = [gain for gain in described if not gain["holder"].startswith(f"{NATIVE_CODE}.list")]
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
        "uneven": round(sum(sum(gain.sizes()) for gain in found if not gain.is_steady())),
        "pile_up": pile_up or describe_tasks(held, snapshot),
    }
