"""What the cgroup says about one container's processes, and whether its usage is theirs alone."""

import os
from collections.abc import Callable, Collection, Set
from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.kernel.capacity import Capacity
from memslope.collectors.kernel.cgroup import Cgroup, Placement, Usage, find_cgroup
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.process.process import Process, find_viewer
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.units import MIB

SCOPE_ADVICE = "Give the job a cgroup of its own: systemd-run --user --scope memslope run -- COMMAND."
_RECHECK_SECONDS = 10.0
_SHELL_BYTES = 16 * MIB
_UNSEEN_BYTES = 32 * MIB

_NOT_FOUND = SourceIssue(
    Source.CGROUP,
    Reason.NOT_FOUND,
    Severity.ABSENT,
    "No memory cgroup can be seen, so the total comes from the processes and the limit is the machine's.",
    "Mount /sys/fs/cgroup, or give the limit with --limit.",
)
REFUSED = SourceIssue(
    Source.CGROUP,
    Reason.REFUSED,
    Severity.FAILING,
    "The job's cgroup cannot be read, so the total comes from the processes and its limit is unknown.",
    "Run memslope with the job's user, group and capabilities, or give the limit with --limit.",
)
_SHARED = SourceIssue(
    Source.CGROUP,
    Reason.SHARED,
    Severity.NOTE,
    "The job's cgroup holds other processes too, so the total comes from the job's processes.",
    SCOPE_ADVICE,
)


class Account(NamedTuple):
    usage: Usage | None = None
    """Only where the cgroup holds just the job."""
    capacity: Capacity | None = None
    oom_kills: int | None = None
    issue: SourceIssue | None = None


class Accountant:
    def __init__(self, procfs: Procfs, *, exclusive: bool = False) -> None:
        """With `exclusive`, the cgroup is known to hold nothing else."""
        self._procfs, self._exclusive = procfs, exclusive
        self._placement: Placement | None = None
        self._cgroup: Cgroup | None = None
        self._issue = _NOT_FOUND
        self._bystanders: list[int] | None = None
        """Who else is in the cgroup, if all of them are harmless. None if it is shared."""
        self._locate_at = self._census_at = 0.0

    def read(self, processes: Collection[Process], ours: Set[int], most: Callable[[], int], now: float) -> Account:
        """`ours` are memslope's own processes, and `most` gives the most that the job's can hold between them."""
        placement = _common_placement(processes)
        if placement != self._placement or (self._cgroup is None and now >= self._locate_at):
            self._locate(placement, processes, now)
        # A path through /proc/PID/root goes with that process, so a failure gets a second try.
        for _ in range(2):
            if self._cgroup is None:
                break
            try:
                return self._read(self._cgroup, processes, ours, most, now)
            except (OSError, ValueError):
                self._locate(placement, processes, now)
        return Account(issue=REFUSED if self._cgroup else self._issue)

    def _locate(self, placement: Placement | None, processes: Collection[Process], now: float) -> None:
        self._placement, self._cgroup, self._issue = placement, None, _NOT_FOUND
        self._locate_at, self._census_at = now + _RECHECK_SECONDS, now
        if placement is None:
            return
        try:
            self._cgroup = find_cgroup(self._procfs, placement, find_viewer(processes).pid)
        except PermissionError:
            self._issue = REFUSED
        except OSError:
            self._locate_at = now

    def _read(
        self, cgroup: Cgroup, processes: Collection[Process], ours: Set[int], most: Callable[[], int], now: float
    ) -> Account:
        whole, capacity = cgroup.read()
        if self._exclusive:
            return Account(whole, capacity, cgroup.oom_kills())
        # Losing the cgroup must be seen at once, or a newcomer's growth would be the job's.
        if self._bystanders is not None or now >= self._census_at:
            self._census_at = now + _RECHECK_SECONDS
            self._bystanders = self._take_census(cgroup, processes, ours)
        usage = self._own_usage(cgroup, whole, processes, most) if self._bystanders is not None else None
        return Account(usage, capacity, cgroup.oom_kills()) if usage else Account(None, capacity, issue=_SHARED)

    def _take_census(self, cgroup: Cgroup, processes: Collection[Process], ours: Set[int]) -> list[int] | None:
        watched = {process.pid for process in processes}
        known = ours | set(self._bystanders or ())
        bystanders = []
        for pid in cgroup.pids():
            if pid in watched:
                continue
            if pid in known or self._is_our_shell(pid):
                bystanders.append(pid)
            elif not self._is_newborn(pid, watched | ours, cgroup):
                return None
        return bystanders

    def _is_our_shell(self, pid: int) -> bool:
        """The shell or init that started memslope only waits for it."""
        with suppress(OSError):
            ancestor = self._procfs.own_pid()
            while ancestor := self._procfs.stat(ancestor).parent:
                if ancestor == pid:
                    return self._procfs.held(pid) <= _SHELL_BYTES
        return False

    def _is_newborn(self, pid: int, watched: Set[int], cgroup: Cgroup) -> bool:
        """Whether it began, or ended, after the processes were listed. 0 stands for one that cannot be seen."""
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

    def _own_usage(
        self, cgroup: Cgroup, usage: Usage, processes: Collection[Process], most: Callable[[], int]
    ) -> Usage | None:
        anonymous = usage.memory.anonymous
        for pid in self._bystanders or ():
            with suppress(OSError):
                anonymous -= self._procfs.held(pid)
        # v1 does not list members in other PID namespaces. Their memory gives them away.
        may_hide = cgroup.version == 1 and not self._procfs.in_host_pid_namespace()
        if may_hide and anonymous > 1.1 * most() + _UNSEEN_BYTES:
            return None
        # Pages that were charged before their process moved here are missing, and too much may have been taken off.
        largest = max(process.memory.anonymous for process in processes)
        return usage._replace(memory=usage.memory._replace(anonymous=max(largest, anonymous)))


def _common_placement(processes: Collection[Process]) -> Placement | None:
    placements = {process.placement for process in processes if process.placement}
    if len(placements) < 2:
        return next(iter(placements), None)
    return Placement(next(iter(placements)).version, os.path.commonpath([placement.path for placement in placements]))
