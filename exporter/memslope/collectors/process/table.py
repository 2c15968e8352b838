"""Which processes are watched, from one sample to the next."""

from collections.abc import Callable, Set
from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.kernel.procfs import Procfs, Stat
from memslope.collectors.platform import RIGHTS_ADVICE
from memslope.collectors.process.process import Process
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import Role

_GONE = (FileNotFoundError, ProcessLookupError)
_ENVIRONMENT_REFUSED = SourceIssue(
    Source.PROCFS,
    Reason.ENVIRONMENT_REFUSED,
    Severity.LIMITED,
    "The environment of some processes cannot be read, so their ranks are unknown.",
    RIGHTS_ADVICE,
)
_UNSPLIT = SourceIssue(
    Source.PROCFS,
    Reason.KINDS_UNKNOWN,
    Severity.LIMITED,
    "This kernel does not split resident memory by kind, so mapped files count as held memory.",
    "Run the job on Linux 4.5 or later, outside gVisor.",
)


class Target(NamedTuple):
    """Every process in sight, or those that descend from `pid`."""

    pid: int | None = None
    with_root: bool = True


class ProcessTable:
    """A process that is watched stays so when its parent dies, and one that is not is looked at only once."""

    def __init__(self, procfs: Procfs, target: Target, list_pids: Callable[[], dict[int, int]]) -> None:
        self.processes: dict[int, Process] = {}
        """Parents before their children."""
        self._procfs, self._target, self._list_pids = procfs, target, list_pids
        self._root_started = None if target.pid is None else procfs.stat(target.pid).started
        self._foreign: dict[int, int] = {}
        self._unreadable = ""

    def refresh(self, now: float, ours: Callable[[], Set[int]]) -> None:
        """`ours` gives memslope's own processes, which come and go too."""
        listed, excluded = self._list_pids(), ours()
        for pid in excluded & self.processes.keys():
            self.processes.pop(pid).close()
        self._unreadable = ""
        for pid, process in list(self.processes.items()):
            try:
                process.refresh(now)
            except OSError as error:
                self._note(error)
                self.processes.pop(pid).close()
        self._foreign = {pid: inode for pid, inode in self._foreign.items() if listed.get(pid) == inode}
        for pid, stat in self._newcomers(listed.keys() - self._foreign.keys() - self.processes.keys()):
            watched = pid not in excluded and self._is_watched(pid, stat)
            if watched:
                self._admit(pid, stat, now)
            elif watched is not None:
                self._foreign[pid] = listed[pid]

    def issues(self) -> list[SourceIssue]:
        issues = []
        if self._unreadable:
            severity = Severity.LIMITED if self.processes else Severity.FAILING
            message = f"Some processes cannot be read: {self._unreadable}."
            issues.append(
                SourceIssue(Source.PROCFS, Reason.UNREADABLE, severity, message, "Run memslope as the job's user.")
            )
        # On a node, the others are other pods'.
        if stuck := [target for target in self._procfs.deadline.stuck() if target in self.processes]:
            message = f"Reads of /proc are blocked for {', '.join(map(str, stuck))}, so some details are missing."
            issues.append(
                SourceIssue(Source.PROCFS, Reason.BLOCKED, Severity.LIMITED, message, "Look for a process in state D.")
            )
        identities = (process.identity for process in self.processes.values())
        if any(identity.traits.variables is None and identity.role is not Role.LAUNCHER for identity in identities):
            issues.append(_ENVIRONMENT_REFUSED)
        if not all(process.memory.split for process in self.processes.values()):
            issues.append(_UNSPLIT)
        return issues

    def close(self) -> None:
        while self.processes:
            self.processes.popitem()[1].close()

    def _newcomers(self, pids: Set[int]) -> list[tuple[int, Stat]]:
        found = []
        for pid in pids:
            try:
                found.append((pid, self._procfs.stat(pid)))
            except OSError as error:
                if self._target.pid in (None, pid):
                    self._note(error)
        return sorted(found, key=lambda entry: (entry[1].started, entry[0]))

    def _is_watched(self, pid: int, stat: Stat) -> bool | None:
        """None when it cannot be told yet, because the parent has just died."""
        root = self._target.pid
        if root is None:
            return not stat.kernel_thread and not (stat.comm == b"pause" and pid == 1)
        if pid == root and stat.started == self._root_started:
            return self._target.with_root
        if stat.parent in self.processes or (stat.parent == root and not self._target.with_root):
            return True
        if stat.parent and stat.parent not in self._foreign:
            return None
        # An orphan whose parent lived only between two samples is still in the job's process group.
        with suppress(OSError):
            return stat.group in self.processes and self._procfs.stat(stat.parent).session != stat.session
        return False

    def _admit(self, pid: int, stat: Stat, now: float) -> None:
        try:
            self.processes[pid] = Process(self._procfs, pid, stat, self.processes.get(stat.parent), now)
        except OSError as error:
            self._note(error)

    def _note(self, error: OSError) -> None:
        if not isinstance(error, _GONE):
            self._unreadable = error.strerror or str(error)
