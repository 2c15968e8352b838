"""The collector that decides which processes are watched, and in which containers. The others measure those."""

from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.base import Collector, Container, SampleBuilder
from memslope.collectors.kernel.procfs import Stat
from memslope.collectors.launchers.known import Launcher
from memslope.collectors.platform import RIGHTS_ADVICE, Platform
from memslope.collectors.process.process import Process
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import Role

_SHORT_ID_LENGTH = 12
SNAPSHOT_PROCESS = b"memslope-probe"  # The name of the copy of a process in which its probe takes a heap snapshot.
_MAX_SNAPSHOT_SECONDS = 120.0  # One that is older has ended, and has not been reaped.


class Target(NamedTuple):
    """What to watch: every visible process, or those that descend from `pid`."""

    pid: int | None = None
    with_root: bool = True  # Whether `pid` itself is watched.
    launcher: Launcher | None = None  # The one that the job's command or its script names.


class ProcessCollector(Collector):
    """Keeps the table of watched processes. One stays watched when its parent dies; others are looked at only once."""

    name, source = "process", Source.PROCFS

    def __init__(self, platform: Platform, target: Target, own_pids: Callable[[], Set[int]]) -> None:
        """`own_pids` gives memslope's own processes, which come and go too."""
        self.processes: dict[int, Process] = {}  # Parents before their children.
        self._platform, self._procfs, self._target, self._own_pids = platform, platform.procfs, target, own_pids
        self._root_started = None if target.pid is None else self._procfs.stat(target.pid).started
        self._unwatched: dict[int, int] = {}  # Each PID with the inode of its directory.
        self._snapshots: dict[
            int, tuple[int, float]
        ] = {}  # Each such copy with its parent, and when it was first seen.
        self._container_names: dict[str | None, str | None] = {}
        self._read_error = ""

    def collect(self, sample: SampleBuilder) -> None:
        sample.processes = self.processes
        # In this order, so that a helper that has just been started is never taken for the job's.
        listed, sample.own_pids = self._platform.pids(), self._own_pids()
        self._refresh(listed, sample.own_pids, sample.time)
        # Other jobs on the machine have probes too.
        sample.copied_pids = {
            pid
            for pid, since in self._snapshots.values()
            if pid in self.processes and sample.time < since + _MAX_SNAPSHOT_SECONDS
        }
        sample.containers = self._containers()
        sample.issues += self._issues()

    def close(self) -> None:
        while self.processes:
            self.processes.popitem()[1].close()

    def _refresh(self, listed: dict[int, int], own_pids: Set[int], now: float) -> None:
        for pid in own_pids & self.processes.keys():
            self.processes.pop(pid).close()
        self._read_error = ""
        for pid, process in list(self.processes.items()):
            try:
                process.refresh(now)
            except OSError as error:
                self._note_error(error)
                self.processes.pop(pid).close()
        self._unwatched = {pid: inode for pid, inode in self._unwatched.items() if listed.get(pid) == inode}
        self._snapshots = {pid: seen for pid, seen in self._snapshots.items() if pid in self._unwatched}
        for pid, stat in self._oldest_first(listed.keys() - self._unwatched.keys() - self.processes.keys()):
            if stat.forked and stat.comm == SNAPSHOT_PROCESS:
                self._snapshots[pid] = stat.parent, now
            watched = pid not in own_pids and pid not in self._snapshots and self._is_watched(pid, stat)
            if watched:
                try:
                    self.processes[pid] = Process(self._platform, pid, stat, self.processes.get(stat.parent), now)
                except OSError as error:
                    self._note_error(error)
            elif watched is not None:
                self._unwatched[pid] = listed[pid]

    def _oldest_first(self, pids: Set[int]) -> list[tuple[int, Stat]]:
        stats = {}
        for pid in pids:
            try:
                stats[pid] = self._procfs.stat(pid)
            except OSError as error:
                if self._target.pid in (None, pid):
                    self._note_error(error)
        return [(pid, stats[pid]) for pid in sorted(stats, key=lambda pid: (stats[pid].started, pid))]

    def _is_watched(self, pid: int, stat: Stat) -> bool | None:
        """Whether a new process belongs to the target. None if that is not yet known, as its parent has just died."""
        root = self._target.pid
        if root is None:
            return not stat.kernel_thread and not (stat.comm == b"pause" and pid == 1)
        if pid == root and stat.started == self._root_started:
            return self._target.with_root
        if stat.parent in self.processes or (stat.parent == root and not self._target.with_root):
            return True
        if stat.parent and stat.parent not in self._unwatched:
            return None
        # An orphan whose parent lived only between two samples is still in the job's process group.
        with suppress(OSError):
            return stat.group in self.processes and self._procfs.stat(stat.parent).session != stat.session
        return False

    def _note_error(self, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError | ProcessLookupError):
            self._read_error = error.strerror or str(error)

    def _containers(self) -> list[Container]:
        members: dict[str | None, list[Process]] = {}
        for process in self.processes.values():
            members.setdefault(process.container_id, []).append(process)
        names = self._container_names = {key: name for key, name in self._container_names.items() if key in members}
        for container_id, processes in members.items():
            if container_id not in names:
                names[container_id] = container_id and self._name_container(container_id, processes[0])
            for process in processes:
                process.container = names[container_id]
        return [Container(container_id, names[container_id], found) for container_id, found in members.items()]

    def _name_container(self, container_id: str, process: Process) -> str:
        name, short_id = self._platform.container_name(container_id, process.pid), container_id[:_SHORT_ID_LENGTH]
        # On a whole node, several pods can have a container of the same name.
        return f"{name}-{short_id}" if name and name in self._container_names.values() else name or short_id

    def _issues(self) -> Iterator[SourceIssue]:
        def issue(reason: Reason, message: str, fix: str, severity: Severity = Severity.LIMITED) -> SourceIssue:
            return SourceIssue(self.source, reason, severity, message, fix)

        processes = self.processes.values()
        if self._read_error:
            message = f"Some processes cannot be read: {self._read_error}."
            severity = Severity.LIMITED if processes else Severity.FAILING
            yield issue(Reason.UNREADABLE, message, "Run memslope as the job's user.", severity)
        # On a node, the other blocked reads are other pods'.
        if stuck := [str(target) for target in self._procfs.deadline.stuck() if target in self.processes]:
            message = f"Reads of /proc are blocked for {', '.join(stuck)}, so some details are missing."
            yield issue(Reason.BLOCKED, message, "Look for a process in state D.")
        if any(p.identity.traits.variables is None and p.identity.role is not Role.LAUNCHER for p in processes):
            message = "The environment of some processes cannot be read, so their ranks are unknown."
            yield issue(Reason.ENVIRONMENT_REFUSED, message, RIGHTS_ADVICE)
        if not all(process.memory.split for process in processes):
            message = "This kernel does not split resident memory by kind, so mapped files count as held memory."
            yield issue(Reason.KINDS_UNKNOWN, message, "Run the job on Linux 4.5 or later, outside gVisor.")
        if not processes:
            fix = "In a pod, set shareProcessNamespace. In a container, join the job's PID namespace."
            yield issue(Reason.NO_PROCESSES, "There is no process to watch.", fix)
