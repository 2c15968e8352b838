"""What a process costs, with all its threads and helper processes."""

import os
import time
from contextlib import suppress

from memslope.collectors.kernel.files import read_counters
from memslope.collectors.kernel.procfs import Procfs


def family(pid: int) -> list[int]:
    procfs, children = Procfs(), []
    for other in procfs.pids():
        with suppress(OSError):
            children += [other] * (procfs.stat(other).parent == pid)
    return [pid, *children]


def cpu_seconds(pid: int) -> float:
    """By each process's CPU clock, which has its ended threads too."""
    return sum(time.clock_gettime((~member << 3) | 2) for member in family(pid))


def private_bytes(pid: int, *, helpers: bool = True) -> int:
    members = family(pid) if helpers else [pid]
    return 1024 * sum(read_counters(f"/proc/{member}/status")[b"RssAnon"] for member in members)


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))
