"""The collector of /dev/shm, which has a size of its own. Files that are left there show in no process."""

from memslope.collectors.base import Collector, Container, SampleBuilder
from memslope.collectors.kernel.capacity import ShmMount, find_shm_mount
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import CGROUP_ADVICE, RIGHTS_ADVICE
from memslope.collectors.process.process import Process, find_readable
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import Basis, Reading, Resource, Scope, Subject

_RECHECK_SECONDS = 30.0
_SHARED_WITH_MACHINE = "/dev/shm is the machine's, so other programs' files count in its series."
_MACHINE_WIDE = SourceIssue(Source.PROCFS, Reason.SHM_MACHINE_WIDE, Severity.NOTE, _SHARED_WITH_MACHINE, CGROUP_ADVICE)


class ShmCollector(Collector):
    """Adds one reading for each container whose /dev/shm is a tmpfs."""

    name, source = "shm", Source.PROCFS

    def __init__(self, procfs: Procfs) -> None:
        self._procfs, self._on_host = procfs, procfs.in_host_pid_namespace()
        self._mounts: dict[Process, tuple[ShmMount | None, float]] = {}  # With when to look for each again.

    def collect(self, sample: SampleBuilder) -> None:
        known, self._mounts = self._mounts, {}
        for container in sample.containers:
            process = find_readable(container.processes)
            mount, recheck_at = known.get(process, (None, 0.0))
            try:
                if sample.time >= recheck_at:
                    mount, recheck_at = find_shm_mount(self._procfs, process.pid), sample.time + _RECHECK_SECONDS
                if mount:
                    self._add_reading(sample, container, mount)
                self._mounts[process] = mount, recheck_at
            except (PermissionError, TimeoutError) as error:
                message = f"The job's /dev/shm cannot be read: {error.strerror}."
                issue = SourceIssue(self.source, Reason.SHM_UNREADABLE, Severity.LIMITED, message, RIGHTS_ADVICE)
                sample.issues.append(issue)
            except OSError:
                continue  # The process has ended. The next sample looks through another.

    def _add_reading(self, sample: SampleBuilder, container: Container, mount: ShmMount) -> None:
        limit, used = mount.capacity(self._procfs)
        size, basis = used, None
        if container.id is None and self._on_host:
            # Of the machine's /dev/shm, the job can hold no more than is charged to its own cgroup.
            totals = (r for r in sample.readings if r.basis == Basis.CGROUP and r.subject.container is None)
            if total := next(totals, None):
                size = min(used, (total.details.shared or 0) + (total.details.swap or 0))
            else:
                basis = Basis.MACHINE
                sample.issues.append(_MACHINE_WIDE)
        key = f"shm/{container.id or ''}"
        subject = Subject(Scope.CONTAINER, Resource.SHM, "/dev/shm", container=container.name)
        sample.readings.append(Reading(key, subject, size, limit=limit, occupied=used, basis=basis))
