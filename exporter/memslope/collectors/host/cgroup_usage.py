"""Reads the cgroup of a container's processes, and decides whether its usage is theirs alone."""

import os
from collections.abc import Callable, Set
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from memslope.collectors.kernel.capacity import Capacity
from memslope.collectors.kernel.cgroup import Cgroup, CgroupPath, CgroupUsage, find_cgroup
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import CGROUP_ADVICE, RIGHTS_ADVICE
from memslope.collectors.process.process import Processes, find_readable
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.units import MIB

_RECHECK_SECONDS = 10.0
_SHELL_BYTES = 16 * MIB
_UNSEEN_BYTES = 32 * MIB

_issue = partial(SourceIssue, Source.CGROUP)
_NO_CGROUP = "No memory cgroup can be seen, so the total comes from the processes and the limit is the machine's."
_UNREADABLE = "The job's cgroup cannot be read, so the total comes from the processes and its limit is unknown."
_NOT_ALONE = "The job's cgroup holds other processes too, so the total comes from the job's processes."
_NOT_FOUND = _issue(Reason.NOT_FOUND, Severity.ABSENT, _NO_CGROUP, "Mount /sys/fs/cgroup, or give --limit.")
_REFUSED = _issue(Reason.REFUSED, Severity.FAILING, _UNREADABLE, f"{RIGHTS_ADVICE} Or give the limit with --limit.")
_SHARED = _issue(Reason.SHARED, Severity.NOTE, _NOT_ALONE, CGROUP_ADVICE)

_Size = Callable[[], int]  # Gives bytes, and is called only if they are needed.


class CgroupReading(NamedTuple):
    """What a cgroup says about a job."""

    usage: CgroupUsage | None = None  # Given only if the cgroup holds just the job.
    capacity: Capacity | None = None
    oom_kills: int | None = None
    issue: SourceIssue | None = None
    cgroup: Cgroup | None = None

    @property
    def is_refused(self) -> bool:
        return self.issue is not None and self.issue.reason is Reason.REFUSED


class CgroupMonitor:
    """Follows the cgroup of some processes, which may move or become unreadable."""

    def __init__(self, procfs: Procfs, *, exclusive: bool = False) -> None:
        """With `exclusive`, the cgroup is known to hold nothing else."""
        self._procfs, self._exclusive = procfs, exclusive
        self._cgroup_path: CgroupPath | None = None
        self._cgroup: Cgroup | None = None
        self._issue = _NOT_FOUND
        self._harmless: list[int] | None = None  # The cgroup's other members. None if any of them could matter.
        self._locate_at = self._list_members_at = 0.0

    def read(self, processes: Processes, own_pids: Set[int], max_held: _Size, now: float) -> CgroupReading:
        """Read the cgroup. `max_held` gives an upper bound of what the processes hold together."""
        cgroup_path = _common_cgroup_path(processes)
        if cgroup_path != self._cgroup_path or (self._cgroup is None and now >= self._locate_at):
            self._locate(cgroup_path, processes, now)
        # A path through /proc/PID/root goes with that process, so a failure gets a second try.
        for _ in range(2):
            if self._cgroup is None:
                break
            try:
                return self._read(self._cgroup, processes, own_pids, max_held, now)._replace(cgroup=self._cgroup)
            except (OSError, ValueError):
                self._locate(cgroup_path, processes, now)
        return CgroupReading(issue=_REFUSED if self._cgroup else self._issue)

    def _locate(self, cgroup_path: CgroupPath | None, processes: Processes, now: float) -> None:
        self._cgroup_path, self._cgroup, self._issue = cgroup_path, None, _NOT_FOUND
        self._locate_at, self._list_members_at = now + _RECHECK_SECONDS, now
        if cgroup_path is None:
            return
        try:
            self._cgroup = find_cgroup(self._procfs, cgroup_path, find_readable(processes).pid)
        except PermissionError:
            self._issue = _REFUSED
        except OSError:
            self._locate_at = now

    def _read(self, cgroup: Cgroup, processes: Processes, own: Set[int], max_held: _Size, now: float) -> CgroupReading:
        whole, capacity = cgroup.read()
        if self._exclusive:
            return CgroupReading(whole, capacity, cgroup.oom_kills())
        # Losing the cgroup must be seen at once, or a newcomer's growth would be the job's.
        if self._harmless is not None or now >= self._list_members_at:
            self._list_members_at = now + _RECHECK_SECONDS
            self._harmless = self._find_harmless_members(cgroup, processes, own)
        usage = self._job_usage(cgroup, whole, processes, max_held) if self._harmless is not None else None
        if usage is None:
            return CgroupReading(capacity=capacity, issue=_SHARED)
        return CgroupReading(usage, capacity, cgroup.oom_kills())

    def _find_harmless_members(self, cgroup: Cgroup, processes: Processes, own_pids: Set[int]) -> list[int] | None:
        watched = {process.pid for process in processes}
        known = own_pids | set(self._harmless or ())
        harmless = []
        for pid in cgroup.pids():
            if pid in watched:
                continue
            if pid in known or self._is_our_shell(pid):
                harmless.append(pid)
            elif not self._is_new_or_gone(pid, watched | own_pids, cgroup):
                return None
        return harmless

    def _is_our_shell(self, pid: int) -> bool:
        """Whether a process is the small shell or init that started memslope, and only waits for it."""
        with suppress(OSError):
            return pid in self._procfs.ancestors(self._procfs.own_pid()) and self._procfs.held(pid) <= _SHELL_BYTES
        return False

    def _is_new_or_gone(self, pid: int, watched: Set[int], cgroup: Cgroup) -> bool:
        """Whether a member started or ended after the processes were listed. PID 0 is one that cannot be seen."""
        ancestor = pid
        try:
            while ancestor and ancestor not in watched:
                ancestor = self._procfs.stat(ancestor).parent
        except (FileNotFoundError, ProcessLookupError):
            # With hidepid, another user's process seems to have ended too.
            return pid not in cgroup.pids()
        except OSError:
            return False
        return bool(ancestor)

    def _job_usage(self, cgroup: Cgroup, usage: CgroupUsage, job: Processes, max_held: _Size) -> CgroupUsage | None:
        """The usage without that of the harmless members. None if the cgroup seems to have hidden members."""
        anonymous = usage.memory.anonymous
        for pid in self._harmless or ():
            with suppress(OSError):
                anonymous -= self._procfs.held(pid)
        # v1 does not list members in other PID namespaces. Their memory gives them away.
        may_hide = cgroup.version == 1 and not self._procfs.in_host_pid_namespace()
        if may_hide and anonymous > 1.1 * max_held() + _UNSEEN_BYTES:
            return None
        # Pages that were charged before their process moved here are missing, and too much may have been taken off.
        largest = max(process.memory.anonymous for process in job)
        return usage._replace(memory=usage.memory._replace(anonymous=max(largest, anonymous)))


def _common_cgroup_path(processes: Processes) -> CgroupPath | None:
    found = list({process.cgroup_path for process in processes if process.cgroup_path})
    if len(found) < 2:
        return found[0] if found else None
    return CgroupPath(found[0].version, os.path.commonpath([cgroup.path for cgroup in found]))
