"""One watched process: its memory as of the last sample, its identity, and its container."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from memslope.collectors.kernel.cgroup import CgroupPath, container_id, read_cgroup_path
from memslope.collectors.kernel.procfs import MemoryUsage, Stat, StatusFile
from memslope.collectors.platform import Platform
from memslope.collectors.process.descriptors import Descriptors
from memslope.collectors.process.identity import RANK_VARIABLES, Identity, Traits, identify
from memslope.model.samples import Resource, Scope, Subject
from memslope.units import MIB

_MAX_RECHECK_SECONDS = 120.0
MIN_UNSEEN_BYTES = 2 * MIB  # A smaller peak between two samples may only be the lag of the kernel's counters.


class RemappedMemory:
    """Shared pages that existed before they were mapped. They raise a process's RSS, but take no new memory."""

    __slots__ = ("_elsewhere", "bytes")

    def __init__(self) -> None:
        self.bytes = 0
        self._elsewhere: int | None = None

    def update(self, mapped: int, on_machine: int | None) -> int:
        """How much of `mapped` came to be mapped while the machine's shared memory did not grow."""
        if on_machine is None or on_machine < mapped / 2:
            self.bytes, self._elsewhere = 0, None
        else:
            elsewhere = on_machine - mapped
            newly_mapped = 0 if self._elsewhere is None else self._elsewhere - elsewhere
            self.bytes = min(mapped, max(0, self.bytes + newly_mapped))
            self._elsewhere = elsewhere
        return self.bytes


class Process:
    """A process, told from a later one with its PID by its start time. Creating one raises OSError if it is gone."""

    identity: Identity

    def __init__(self, platform: Platform, pid: int, stat: Stat, parent: "Process | None", now: float) -> None:
        self.pid, self.started = pid, stat.started
        self.key = f"{pid}.{stat.started}"
        self.parent = parent  # The process that it descends from, even after that one has ended.
        self.alive = True
        self.faults = stat.faults  # As of when its shared pages were last measured.
        self.descriptors = Descriptors(platform.procfs, pid, now)
        self.cgroup_path: CgroupPath | None = None
        self.container_id: str | None = None
        self.container: str | None = None
        self.remapped = RemappedMemory()
        self.mark = 0  # The kernel's high-water mark of its RSS.
        self.unseen_rise = 0  # How far it went above both of its last two samples, in between.
        self.unseen_peak: int | None = None  # The highest of all such peaks.
        self._procfs, self._gpu_variable = platform.procfs, platform.gpu_backend.grant_variable
        self._first_seen = self._recheck_at = now
        self._subject: Subject | None = None
        self._status = StatusFile(self._procfs, pid, stat.started)
        try:
            self.memory = self._status.read()
            self._identify(stat, now)
        except OSError:
            self._status.close()
            raise
        self._note_mark(self.memory)
        self.descriptors.recount(now)

    def refresh(self, now: float) -> None:
        """Read its memory again. Raises OSError once the process is gone."""
        before, self.memory, self.unseen_rise = self.memory, self._status.read(), 0
        if self._status.mark != self.mark:
            self._note_mark(before)
        if now >= self._recheck_at or self._status.title != self._title:
            self._identify(self._procfs.stat(self.pid), now)
        if now >= self.descriptors.recount_at:
            self.descriptors.recount(now)

    def has_ended(self) -> bool:
        """Whether it is gone by now, whatever the last sample saw."""
        with suppress(OSError):
            return not (self.alive and self._status.read())
        return True

    def subject(self, resource: Resource, gpu: str | None = None) -> Subject:
        name, role, rank = self.identity.name, self.identity.role, self.identity.rank
        return Subject(Scope.PROCESS, resource, name, self.pid, role, rank, container=self.container, gpu=gpu)

    def host_subject(self) -> Subject:
        if self._subject is None or self._subject.container != self.container:
            self._subject = self.subject(Resource.HOST)
        return self._subject

    def close(self) -> None:
        self.alive = False
        self._status.close()
        # Its children keep it, and must not keep a whole line of ancestors with it.
        self.parent = None

    def _note_mark(self, before: MemoryUsage) -> None:
        """The mark includes mapped files, which are taken to have been as large as in either sample."""
        self.mark, now = self._status.mark, self.memory
        peak, seen = self.mark - max(before.file, now.file) + now.swap, max(before.held, now.held)
        if peak >= seen + MIN_UNSEEN_BYTES:
            self.unseen_rise, self.unseen_peak = peak - seen, max(self.unseen_peak or 0, peak)

    def _identify(self, stat: Stat, now: float) -> None:
        """Find out who it is. An exec can change that, mostly early in life, so look again at doubling ages."""
        self._title = self._status.title
        self._recheck_at = now + min(now - self._first_seen, _MAX_RECHECK_SECONDS)
        try:
            arguments = self._procfs.arguments(self.pid)
        except (PermissionError, TimeoutError):
            arguments = []
        # An exiting process has no command line any more, and keeps the name it had.
        if not arguments and hasattr(self, "identity"):
            return
        variables: Mapping[bytes, bytes] | None = None
        try:
            variables = self._procfs.variables(self.pid, {*RANK_VARIABLES, self._gpu_variable}) if arguments else {}
        except TimeoutError:
            variables = self.identity.traits.variables if hasattr(self, "identity") else {}
        except OSError:
            pass
        if variables is None:
            # A process that is exiting refuses reads too. Then this one raises.
            self._status.read()
            variables = self.identity.traits.variables if hasattr(self, "identity") else None
        with suppress(OSError):
            self.cgroup_path = read_cgroup_path(self._procfs, self.pid)
            self.container_id = container_id(self.cgroup_path.path) if self.cgroup_path else None
        traits = Traits.of(arguments, stat, variables)
        parent = self.parent if self.parent and self.parent.container_id == self.container_id else None
        self.identity = identify(traits, parent.identity if parent else None)
        self._subject = None


Processes = Collection[Process]


def find_readable(processes: Processes) -> Process:
    """A process through whose /proc entry its container's files can be read. A root entry point may refuse that."""
    readable = (process for process in processes if process.identity.traits.variables is not None)
    return next(readable, None) or next(iter(processes))
