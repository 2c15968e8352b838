"""Attributes files in /dev/shm that are closed before any scan sees them, by how much the job's processes write.

The kernel does not tell who wrote a file. But if the mount keeps growing by just what the job writes, it is the job.
"""

import mmap
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.process.process import Process, Processes

_TOLERANCE = 0.05
_REMEMBERED, _MIN_MATCHES, _MIN_MATCHING_SHARE = 8, 3, 0.7


class _Output(NamedTuple):
    """The bytes that a process may have put into a tmpfs in its life, in each of two ways."""

    written: int  # With write(), other than to a disk.
    mapped: int  # Pages that it has faulted in, other than those that it still holds as its own.


class WriteMatcher:
    """Compares each rise in a mount's use with the job's output in the same time."""

    def __init__(self, procfs: Procfs) -> None:
        self._procfs = procfs
        self._outputs: dict[Process, _Output] = {}
        self._matches: deque[bool] = deque(maxlen=_REMEMBERED)

    def explains(self, rise: int, processes: Processes) -> bool:
        """Whether the job caused this rise since the last call. One match could be chance, so most must match."""
        before, self._outputs = self._outputs, {}
        written = mapped = 0
        for process in processes:
            with suppress(OSError):
                now = self._outputs[process] = self._read_output(process)
                last = before.get(process, now)
                written, mapped = written + now.written - last.written, mapped + now.mapped - last.mapped
        if rise <= 0:
            return False
        matches = any(abs(output - rise) <= _TOLERANCE * rise for output in (written, mapped))
        self._matches.append(matches)
        return matches and sum(self._matches) >= max(_MIN_MATCHES, _MIN_MATCHING_SHARE * len(self._matches))

    def _read_output(self, process: Process) -> _Output:
        faulted = self._procfs.stat(process.pid).faults * mmap.PAGESIZE
        return _Output(self._procfs.written_off_disk(process.pid), faulted - process.memory.anonymous)
