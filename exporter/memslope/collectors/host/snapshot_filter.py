"""Keeps the memory of the probe's heap snapshots out of a container's figures."""

from memslope.collectors.host.cgroup_usage import CgroupReading
from memslope.collectors.kernel.cgroup import CgroupUsage
from memslope.collectors.process.process import Process
from memslope.model.samples import Reading


class SnapshotFilter:
    """While a process has a copy, private memory is the last figure from before, plus the processes' change since."""

    def __init__(self) -> None:
        self._usage: CgroupUsage | None = None
        self._anonymous: dict[Process, int] = {}
        self._total: Reading | None = None

    def usage(self, cgroup: CgroupReading, processes: list[Process], *, is_copied: bool) -> CgroupReading:
        if not is_copied:
            self._usage = cgroup.usage
            self._anonymous = {process: process.memory.anonymous for process in processes} if cgroup.usage else {}
            return cgroup
        if not cgroup.usage or not self._usage:
            return cgroup._replace(usage=None)
        change = sum(p.memory.anonymous - self._anonymous[p] for p in processes if p in self._anonymous)
        anonymous = min(cgroup.usage.memory.anonymous, max(0, self._usage.memory.anonymous + change))
        memory = cgroup.usage.memory._replace(anonymous=anonymous)
        return cgroup._replace(usage=cgroup.usage._replace(memory=memory, kernel=self._usage.kernel))

    def total(self, total: Reading, *, is_copied: bool) -> Reading:
        """Likewise for all that counts against its limit."""
        before = self._total
        if not is_copied:
            self._total = total
        elif before and before.occupied and total.occupied and before.limit == total.limit:
            return total._replace(occupied=min(total.occupied, max(0, before.occupied + total.bytes - before.bytes)))
        return total
