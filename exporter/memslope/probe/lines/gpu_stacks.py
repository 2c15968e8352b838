"""Finds the line that allocates GPU memory that stays, from PyTorch's own record of each block's stack."""

from __future__ import annotations

from collections import Counter
from time import monotonic

from ..classes import loaded
from ..job_code import JobCode
from ..threads import sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ..job_code import Location

_MAJORITY = 0.6


def find_allocating_line(job: JobCode, seconds: float, must_end: Callable[[], bool]) -> Location | None:
    """Record for this long. The blocks that are there half way and still at the end count, and a step's own do not."""
    cuda, memory = loaded("torch").get("cuda"), loaded("torch.cuda.memory")
    is_recording = loaded("torch._C").get("_cuda_isHistoryEnabled")
    # A record that the job keeps must not be ended, and older releases do not tell whether it keeps one.
    if cuda is None or not cuda.is_initialized() or is_recording is None or is_recording():
        return None
    memory["_record_memory_history"]("state", context="state", stacks="python", max_entries=1)
    try:
        halves = []
        for _ in range(2):
            end = monotonic() + seconds / 2
            while monotonic() < end and not must_end():
                sleep(0.05)
            halves.append(_blocks(memory["_snapshot"](), job))
    finally:
        memory["_record_memory_history"](None)
    lasting: Counter[tuple[str, int, str]] = Counter()
    for _, size, line in halves[0] & halves[1]:
        lasting[line] += size
    # A step's own blocks get the same addresses each time, so the line must also have more by the end.
    gained: Counter[tuple[str, int, str]] = Counter()
    for half, sign in zip(halves, (-1, 1)):
        for _, size, line in half:
            gained[line] += sign * size
    kept = gained & lasting
    for (file, number, function), size in kept.most_common()[:1]:
        if size >= _MAJORITY * sum(kept.values()):
            return {"file": file, "line": number, "function": function}
    return None


def _blocks(snapshot: dict[str, Any], job: JobCode) -> set[tuple[int, int, tuple[str, int, str]]]:
    """The address, the size and the job's own line of each block in use that has a stack."""
    found = set()
    for segment in snapshot["segments"]:
        address = segment["address"]
        for block in segment["blocks"]:
            own = [frame for frame in block.get("frames", ()) if job.owns(frame["filename"])]
            if own and block["state"] == "active_allocated":
                found.add((address, block["size"], (own[0]["filename"], own[0]["line"], own[0]["name"])))
            address += block["size"]
    return found
