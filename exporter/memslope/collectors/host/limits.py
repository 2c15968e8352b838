"""Combines the limits on a container's memory, and reads memslope's own use of one that a pod's containers share."""

from collections.abc import Set
from contextlib import suppress

from memslope.collectors.kernel.capacity import Capacity
from memslope.collectors.kernel.cgroup import Cgroup, find_cgroup, read_cgroup_path
from memslope.collectors.kernel.containers import find_pod_container
from memslope.collectors.platform import Platform
from memslope.collectors.process.process import Processes, find_readable


def tightest(capacities: list[Capacity]) -> Capacity:
    """The lowest limit, with the least room that any of them leaves."""
    if not capacities:
        return Capacity(None, 0)
    # A container without a limit is given nearly the machine's, and must still share that with its neighbours.
    limit = min(capacity.limit or 0 for capacity in capacities)
    return Capacity(limit, limit - min(capacity.room for capacity in capacities))


class SidecarUsage:
    """The memory of memslope's own container, if that is in the watched pod. It counts against the pod's limit."""

    def __init__(self, platform: Platform) -> None:
        self._procfs, self._host_pids = platform.procfs, platform.host_pids
        self._in_pod: bool | None = None
        self._cgroup: Cgroup | None = None

    def read(self, processes: Processes, own_pids: Set[int]) -> int:
        if self._in_pod is None:
            with suppress(OSError):
                self._locate(processes)
        if not self._in_pod:
            return 0
        with suppress(OSError):
            if self._cgroup:
                return self._cgroup.read()[0].charged
        held = 0
        for pid in own_pids:
            with suppress(OSError):
                held += self._procfs.held(pid)
        return held

    def _locate(self, processes: Processes) -> None:
        procfs, in_pod = self._procfs, True
        # Among the node's processes, memslope may be the node agent. Only its mounts tell.
        if self._host_pids:
            own, job = (find_pod_container(procfs, pid) for pid in (procfs.own_pid(), find_readable(processes).pid))
            in_pod = bool(own and job and own.pod_uid == job.pod_uid)
        self._in_pod = in_pod
        if in_pod and (cgroup_path := read_cgroup_path(procfs, "self")):
            self._cgroup = find_cgroup(procfs, cgroup_path, "self")
