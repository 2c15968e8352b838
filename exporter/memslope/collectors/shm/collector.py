"""The collector of /dev/shm: a series of each container's own use, and one of the use that may be another program's."""

from memslope.collectors.base import Collector, Container, SampleBuilder
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import CGROUP_ADVICE, RIGHTS_ADVICE
from memslope.collectors.process.process import Process, find_readable
from memslope.collectors.shm.held_files import HeldBytes
from memslope.collectors.shm.mount import SHM, NeighbourFinder, ShmMount, find_shm_mount
from memslope.collectors.shm.scanner import ShmScanner
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import Basis, Reading, Resource, Scope, Subject
from memslope.units import MIB

_RECHECK_SECONDS = 30.0
_NEIGHBOUR_SECONDS = 300.0  # A mount counts as shared for this long after a neighbour was seen: it may come and go.
_MIN_OTHERS_BYTES = 4 * MIB  # Less may only be the lag of a cgroup's counters, or a batch on its way.
_SHARED = "Other programs can use this /dev/shm, so files that the job has closed may not be counted as its own."
_SHARED_MOUNT = SourceIssue(Source.PROCFS, Reason.SHM_MACHINE_WIDE, Severity.NOTE, _SHARED, CGROUP_ADVICE)


def _unreadable(message: str) -> SourceIssue:
    return SourceIssue(Source.PROCFS, Reason.SHM_UNREADABLE, Severity.LIMITED, message, RIGHTS_ADVICE)


class ShmCollector(Collector):
    """Adds readings for each container whose /dev/shm is a tmpfs."""

    name, source = "shm", Source.PROCFS

    def __init__(self, procfs: Procfs) -> None:
        self._procfs = procfs
        self._mounts: dict[Process, tuple[ShmMount | None, float]] = {}  # With when to look for each again.
        self._meters: dict[str | None, _ShmMeter] = {}

    def collect(self, sample: SampleBuilder) -> None:
        known, self._mounts = self._mounts, {}
        self._meters = {c.id: self._meters[c.id] for c in sample.containers if c.id in self._meters}
        for container in sample.containers:
            process = find_readable(container.processes)
            mount, recheck_at = known.get(process, (None, 0.0))
            try:
                if sample.time >= recheck_at:
                    mount, recheck_at = find_shm_mount(self._procfs, process.pid), sample.time + _RECHECK_SECONDS
                if mount:
                    meter = self._meters.get(container.id)
                    if meter is None or meter.device != mount.device:
                        meter = self._meters[container.id] = _ShmMeter(self._procfs, mount.device)
                    meter.collect(sample, container, mount)
                self._mounts[process] = mount, recheck_at
            except (PermissionError, TimeoutError) as error:
                sample.issues.append(_unreadable(f"The job's /dev/shm cannot be read: {error.strerror}."))
            except OSError:
                continue  # The process has ended. The next sample looks through another.


class _ShmMeter:
    """Finds one container's part of a mount: from its own cgroup, else all of a private mount, else by a scan."""

    def __init__(self, procfs: Procfs, device: str) -> None:
        self._procfs, self.device = procfs, device
        self._neighbours, self._shared_until = NeighbourFinder(procfs, device), 0.0
        self._scanner: ShmScanner | None = None
        self._basis: Basis | None = None
        self._used: int | None = None
        self._size = 0
        self._lowest: int | None = None  # The least that the container has had of files that are not old.
        self._carried = 0  # What an earlier basis counted and this one does not, so that a change makes no step.
        self._shows_others = False

    def collect(self, sample: SampleBuilder, container: Container, mount: ShmMount) -> None:
        limit, used = mount.capacity(self._procfs)
        basis, (size, old), is_fresh = self._measure(sample, container, mount, used)
        if self._used is None:
            # What an init container or an earlier run left in the job's own mount is charged to another cgroup.
            self._carried = max(0, used - size) if basis is Basis.CGROUP and mount.may_be_private else 0
        elif basis is not self._basis:
            self._carried = self._size - size
        self._carried = max(-size, min(self._carried, used))
        size = self._size = min(used, size + self._carried)
        self._basis, self._used = basis, used

        key = f"shm/{container.id or ''}"
        subject = Subject(Scope.CONTAINER, Resource.SHM, SHM, container=container.name)
        own = Reading(key, subject, size, limit=limit, occupied=used, doubtful=min(old, size), stale=not is_fresh)
        sample.readings.append(own)
        self._lowest = min(size - own.doubtful, size if self._lowest is None else self._lowest)
        if basis is not Basis.CGROUP:
            _add_to_host_total(sample, container, size - own.doubtful - self._lowest)
        # In a pod's own mount, the rest is another container's, which has a series for it.
        is_shared = basis is Basis.PROCESSES or not mount.may_be_private
        self._shows_others |= is_shared and is_fresh and used - size >= _MIN_OTHERS_BYTES
        if self._shows_others:
            others = own._replace(key=f"{key}/others", bytes=used - size, basis=Basis.MACHINE, own=False, doubtful=0)
            sample.readings.append(others)

    def _measure(
        self, sample: SampleBuilder, container: Container, mount: ShmMount, used: int
    ) -> tuple[Basis | None, HeldBytes, bool]:
        """The way of measuring (None for the whole mount), the container's part, and whether that is up to date."""
        totals = (r for r in sample.readings if r.basis == Basis.CGROUP and r.subject.container == container.name)
        if total := next(totals, None):
            # The job can hold no more than is charged to its cgroup.
            self._scanner = None
            return Basis.CGROUP, HeldBytes((total.details.shared or 0) + (total.details.swap or 0)), True
        if self._is_private(sample, mount, used):
            self._scanner = None
            return None, HeldBytes(used), True
        scanner = self._scanner = self._scanner or ShmScanner(self._procfs, mount, sample.time)
        is_fresh = scanner.update(container.processes, mount, used, sample.time)
        sample.issues.append(_SHARED_MOUNT)
        if scanner.refused:
            sample.issues.append(_unreadable("The files that some processes hold in /dev/shm cannot be listed."))
        return Basis.PROCESSES, scanner.size, is_fresh

    def _is_private(self, sample: SampleBuilder, mount: ShmMount, used: int) -> bool:
        if not mount.may_be_private or sample.time < self._shared_until:
            return False
        if used == self._used:
            return self._basis is not Basis.PROCESSES
        if self._neighbours.finds_one(sample.processes.keys(), sample.own_pids):
            self._shared_until = sample.time + _NEIGHBOUR_SECONDS
            return False
        return True


def _add_to_host_total(sample: SampleBuilder, container: Container, gained: int) -> None:
    """Add what a container has gained in /dev/shm to the sum of its processes, as far as their RSS lacks it."""
    unmapped = gained and gained - sum(process.memory.shared for process in container.processes)
    for position, total in enumerate(sample.readings) if unmapped > 0 else ():
        if total.subject.matches(Scope.CONTAINER, Resource.HOST) and total.subject.container == container.name:
            size = total.bytes + unmapped
            occupied = max(total.occupied or 0, size - total.doubtful)
            sample.readings[position] = total._replace(bytes=size, occupied=occupied)
