"""Reads the kernel's counts of OOM kills: a cgroup's, also when its last process has gone, and the machine's."""

import os
from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.kernel.cgroup import Cgroup
from memslope.collectors.kernel.files import read_counters
from memslope.collectors.kernel.procfs import Procfs


class OomCounts(NamedTuple):
    """A cgroup's counters at one moment."""

    kills: int
    limit_hits: int | None  # Times that its own limit left no room. Under v1, also those that reclaim then mended.
    mark: int | None  # Its high-water mark.


class OomCounter:
    """A cgroup's directory, held open: a path through /proc/PID/root goes with that process. Raises OSError."""

    def __init__(self, cgroup: Cgroup) -> None:
        self._descriptor = os.open(cgroup.directory, os.O_PATH | os.O_DIRECTORY)
        self._status = os.fstat(self._descriptor)
        self.cgroup = cgroup._replace(directory=f"/proc/self/fd/{self._descriptor}")

    def counts(self, cgroup: Cgroup) -> bool:
        """Whether that is the same cgroup, by another path or not."""
        return os.path.samestat(os.stat(cgroup.directory), self._status)

    def read(self) -> OomCounts | None:
        """None once the cgroup is removed, and before Linux 4.13."""
        cgroup = self.cgroup
        kills = cgroup.oom_kills()
        return None if kills is None else OomCounts(kills, cgroup.limit_hits(), cgroup.high_water_mark())

    def close(self) -> None:
        os.close(self._descriptor)


def machine_oom_kills(procfs: Procfs) -> int | None:
    """All OOM kills since the machine started, in any cgroup."""
    with suppress(OSError):
        return read_counters(f"{procfs.root}/vmstat").get(b"oom_kill")
    return None
