"""One watched process: a PID and a start time, with what is known about it."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from memslope.collectors.kernel.cgroup import Placement, read_placement
from memslope.collectors.kernel.container import container_id
from memslope.collectors.kernel.procfs import Procfs, Stat, Status
from memslope.collectors.process.naming import is_multiprocessing_child, process_name, program_name
from memslope.collectors.process.remapping import Remapping
from memslope.collectors.process.roles import RANK_VARIABLES, Identity, Traits, identify
from memslope.model.samples import Resource, Scope, Subject

VISIBLE_DEVICES = b"NVIDIA_VISIBLE_DEVICES"
_VARIABLES = frozenset((*RANK_VARIABLES, VISIBLE_DEVICES))
_LONGEST_RECHECK_SECONDS = 120.0
_LONGEST_RECOUNT_SECONDS = 10.0


class Process:
    identity: Identity

    def __init__(self, procfs: Procfs, pid: int, stat: Stat, parent: "Process | None", now: float) -> None:
        self.pid, self.started = pid, stat.started
        self.key = f"{pid}.{stat.started}"
        self.parent = parent
        """The process that it descends from, even after that one has ended."""
        self.alive = True
        self.faults = stat.faults
        """As of when its shared pages were last measured."""
        self.descriptors: int | None = None
        self.placement: Placement | None = None
        self.container_id: str | None = None
        self.container: str | None = None
        self.remapping = Remapping()
        self._procfs = procfs
        self._first_seen = self._recheck_at = self._recount_at = now
        self._subject: Subject | None = None
        self._status = Status(procfs, pid, stat.started)
        try:
            self.memory = self._status.read()
            self._look(stat, now)
        except OSError:
            self._status.close()
            raise
        self._count_descriptors(now)

    def refresh(self, now: float) -> None:
        """Raises OSError once the process is gone."""
        self.memory = self._status.read()
        if now >= self._recheck_at or self._status.title != self._title:
            self._look(self._procfs.stat(self.pid), now)
        if now >= self._recount_at:
            self._count_descriptors(now)

    def subject(self, resource: Resource, gpu: str | None = None) -> Subject:
        _, name, role, rank = self.identity
        return Subject(Scope.PROCESS, resource, name, self.pid, role, rank, self.container, gpu)

    def host_subject(self) -> Subject:
        if self._subject is None or self._subject.container != self.container:
            self._subject = self.subject(Resource.HOST)
        return self._subject

    def close(self) -> None:
        self.alive = False
        self._status.close()
        # Its children keep it, and must not keep a whole line of ancestors with it.
        self.parent = None

    def _look(self, stat: Stat, now: float) -> None:
        """Find out who it is. An exec can change that, mostly early in life, so look again at doubling ages."""
        self._title = self._status.title
        self._recheck_at = now + min(now - self._first_seen, _LONGEST_RECHECK_SECONDS)
        try:
            arguments = self._procfs.arguments(self.pid)
        except (PermissionError, TimeoutError):
            arguments = []
        # An exiting process has no command line any more, and keeps the name it had.
        if not arguments and hasattr(self, "identity"):
            return
        variables: Mapping[bytes, bytes] | None = None
        try:
            variables = self._procfs.variables(self.pid, _VARIABLES) if arguments else {}
        except TimeoutError:
            variables = self.identity.traits.variables if hasattr(self, "identity") else {}
        except OSError:
            pass
        if variables is None:
            # A process that is exiting refuses reads too. Then this one raises.
            self._status.read()
            variables = self.identity.traits.variables if hasattr(self, "identity") else None
        with suppress(OSError):
            self.placement = read_placement(self._procfs, self.pid)
            self.container_id = container_id(self.placement.path) if self.placement else None
        traits = Traits(
            name=process_name(arguments, stat.comm),
            program=program_name(arguments, stat.comm),
            comm=stat.comm,
            forked=stat.forked,
            multiprocessing_child=is_multiprocessing_child(arguments),
            variables=variables,
        )
        parent = self.parent if self.parent and self.parent.container_id == self.container_id else None
        self.identity = identify(traits, parent.identity if parent else None)
        self._subject = None

    def _count_descriptors(self, now: float) -> None:
        self._recount_at = now + min((now - self._first_seen) / 4, _LONGEST_RECOUNT_SECONDS)
        try:
            self.descriptors = self._procfs.descriptor_count(self.pid)
        except OSError:
            self.descriptors = None


def find_viewer(processes: Collection[Process]) -> Process:
    """One through which to read their container's files. An entry point that stays root may refuse that."""
    readable = (process for process in processes if process.identity.traits.variables is not None)
    return next(readable, None) or next(iter(processes))
