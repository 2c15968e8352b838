"""/dev/shm against its own size. Files left there show in no process."""

from memslope.collectors.host.accounting import SCOPE_ADVICE
from memslope.collectors.kernel.capacity import SharedMemory, find_shared_memory
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import RIGHTS_ADVICE
from memslope.collectors.process.process import Process
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import Basis, Reading, Resource, Scope, Subject

_RECHECK_SECONDS = 30.0
_MACHINE_WIDE = SourceIssue(
    Source.PROCFS,
    Reason.SHM_MACHINE_WIDE,
    Severity.NOTE,
    "/dev/shm is the machine's, so other programs' files count in its series.",
    SCOPE_ADVICE,
)


class ShmMeter:
    def __init__(self, procfs: Procfs, container_id: str | None, name: str | None) -> None:
        self._procfs = procfs
        self._key = f"shm/{container_id or ''}"
        self._subject = Subject(Scope.CONTAINER, Resource.SHM, "/dev/shm", container=name)
        self._machine_wide = container_id is None and procfs.in_host_pid_namespace()
        self._mount: SharedMemory | None = None
        self._viewer: Process | None = None
        self._find_at = 0.0

    def read(self, viewer: Process, now: float, charged: int | None) -> tuple[list[Reading], list[SourceIssue]]:
        """`viewer` is any process of the container. `charged` is the most that can be the job's, where known."""
        try:
            if viewer is not self._viewer or now >= self._find_at:
                self._mount = find_shared_memory(self._procfs, viewer.pid)
                self._viewer, self._find_at = viewer, now + _RECHECK_SECONDS
            if self._mount is None:
                return [], []
            limit, used = self._mount.capacity(self._procfs)
        except (PermissionError, TimeoutError) as error:
            message = f"The job's /dev/shm cannot be read: {error.strerror}."
            return [], [SourceIssue(Source.PROCFS, Reason.SHM_UNREADABLE, Severity.LIMITED, message, RIGHTS_ADVICE)]
        except OSError:
            self._viewer = None
            return [], []
        size = min(used, charged) if self._machine_wide and charged is not None else used
        reading = Reading(self._key, self._subject, size, limit=limit, occupied=used)
        if self._machine_wide and charged is None:
            return [reading._replace(basis=Basis.MACHINE)], [_MACHINE_WIDE]
        return [reading], []
