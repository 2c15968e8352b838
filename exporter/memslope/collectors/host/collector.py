"""The collector of host memory: a reading for each process, each group of workers, and each container's total."""

import sys
from collections.abc import Collection
from typing import NamedTuple

from memslope.collectors.base import Collector, Container, JobCgroup, SampleBuilder, host_key
from memslope.collectors.host.cgroup_usage import CgroupMonitor, CgroupReading
from memslope.collectors.host.limits import SidecarUsage, tightest
from memslope.collectors.host.peaks import TotalPeak
from memslope.collectors.host.ray import RayletFinder
from memslope.collectors.host.sharing import PssBudget, PssEstimator, SizeEstimate
from memslope.collectors.host.snapshot_filter import SnapshotFilter
from memslope.collectors.kernel.capacity import Capacity, MachineMemory, read_machine
from memslope.collectors.kernel.procfs import MemoryUsage
from memslope.collectors.platform import CGROUP_ADVICE, RIGHTS_ADVICE, Platform
from memslope.collectors.process.process import Process, RemappedMemory
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import CHILDREN, WORKERS, Basis, Details, Reading, Resource, Role, Scope, Subject

_MAX_LAG_SECONDS = 30.0
_LAGGING = "There are too many workers to measure often without stalling them, so copy-on-write growth shows late."
_UPPER_BOUND = "The total is an upper bound, and copy-on-write growth cannot be seen: the processes share pages, and"


class Group(NamedTuple):
    """The processes that work for `owner`. `kind` is WORKERS or CHILDREN."""

    owner: Process
    kind: str

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.owner.key}"


class GroupTracker:
    def __init__(self) -> None:
        self._known: set[Group] = set()

    def update(self, processes: Collection[Process]) -> dict[Group, list[Process]]:
        """Each group's members, from a list with parents first. A group stays, even empty, while its owner lives."""
        members: dict[Group, list[Process]] = {group: [] for group in self._known if group.owner.alive}
        group_of: dict[Process, Group] = {}
        for process in processes:
            if group := _group_for(process, group_of):
                group_of[process] = group
                members.setdefault(group, []).append(process)
        # A single child is not a group. Two at once may be the start of a pile-up.
        self._known = {g for g, found in members.items() if g in self._known or g.kind == WORKERS or len(found) > 1}
        return {group: found for group, found in members.items() if group in self._known}


def _group_for(process: Process, group_of: dict[Process, Group]) -> Group | None:
    parent, role = process.parent, process.identity.role
    if parent is None or role not in (Role.WORKER, Role.OTHER) or parent.container_id != process.container_id:
        return None
    if parent in group_of:
        return group_of[parent]
    if parent.identity.role is Role.LAUNCHER:
        return None
    return Group(parent, WORKERS if role is Role.WORKER else CHILDREN)


class HostCollector(Collector):
    """Adds the host memory of each container. One that fails does not take the others' readings with it."""

    name, source = "host", Source.PROCFS

    def __init__(self, platform: Platform, interval: float, limit: int | None) -> None:
        self._platform, self._limit, self.budget = platform, limit, PssBudget(interval)
        self._meters: dict[str | None, _ContainerMeter] = {}
        self._sidecar = SidecarUsage(platform)

    def collect(self, sample: SampleBuilder) -> None:
        self.budget.next_sample()
        machine = read_machine(self._platform.procfs)
        # With no container at all, the listing may only have failed.
        known, self._meters = self._meters, {} if sample.containers else self._meters
        for container in sample.containers:
            meter = known.get(container.id) or _ContainerMeter(self._platform, self.budget, container, self._limit)
            self._meters[container.id] = meter
            try:
                meter.collect(sample, container.processes, machine)
            except Exception as error:
                sample.add_error(self, error)
        if sample.containers and not self._limit and (shared_limit := self._platform.shared_limit()):
            self._apply_shared_limit(sample, shared_limit)

    def _apply_shared_limit(self, sample: SampleBuilder, limit: int) -> None:
        """Give the pod's limit, with what all its containers use, to each container that would meet it first."""
        used = sum(meter.charged for meter in self._meters.values())
        pod = Capacity(limit, used + self._sidecar.read(sample.processes.values(), sample.own_pids))
        for position, reading in enumerate(sample.readings):
            is_total = reading.subject.matches(Scope.CONTAINER, Resource.HOST)
            if is_total and (not reading.limit or pod.room < reading.limit - (reading.occupied or 0)):
                sample.readings[position] = reading._replace(limit=pod.limit, occupied=pod.occupied)


class _ContainerMeter:
    """Measures one container. Its total is the cgroup's if that holds only the job, and else the processes' sum."""

    def __init__(self, platform: Platform, budget: PssBudget, container: Container, limit: int | None) -> None:
        self._platform, self._limit, procfs = platform, limit, platform.procfs
        self._id, self._key, self._peak = container.id, host_key(container.id), TotalPeak()
        self._subject = Subject.of_container(Resource.HOST, container.name)
        self._started = procfs.unix_time(min(p.started for p in container.processes)) if container.name else None
        self._cgroup = CgroupMonitor(procfs, exclusive=platform.is_pod and container.id is not None)
        self._pss, self._groups = PssEstimator(procfs, budget), GroupTracker()
        self._raylet, self._snapshot_filter = RayletFinder(procfs), SnapshotFilter()
        self.charged = 0  # Its use of a limit that it shares with other containers, as of the last sample.
        self._remapped: dict[Group | None, RemappedMemory] = {}  # None is for the total.

    def collect(self, sample: SampleBuilder, processes: list[Process], machine: MachineMemory) -> None:
        self._machine, self._time, lag = machine, sample.time, self._pss.lag()
        # A container's cgroup is its own, and old PSS figures would only make it look shared.
        use_rss = self._subject.container or lag > _MAX_LAG_SECONDS / 10

        # A heap snapshot shares the job's pages and is charged to its cgroup. Meanwhile the total follows RSS.
        is_copied = bool(sample.copied_pids) and any(process.pid in sample.copied_pids for process in processes)

        def max_held() -> int:
            if is_copied:
                return sys.maxsize
            return sum(process.memory.held for process in processes) if use_rss else self._pss.total(processes).bytes

        cgroup = self._cgroup.read(processes, sample.own_pids, max_held, sample.time)
        cgroup = self._snapshot_filter.usage(cgroup, processes, is_copied=is_copied)
        self._pss.update(processes, for_total=cgroup.usage is None, may_read=not is_copied)
        groups = self._groups.update(processes)
        self._remapped = {key: self._remapped.get(key) or RemappedMemory() for key in (None, *groups)}
        size = None if cgroup.usage else self._pss.total(processes)

        total = self._snapshot_filter.total(self._read_total(processes, cgroup, size), is_copied=is_copied)
        readings, group_keys = [self._with_peak(total, sample, processes, cgroup)], {}
        for group, members in groups.items():
            # Forks grow by copying pages, which only PSS shows. Unread, that would pass for levelling off.
            is_unread = is_copied and any(member.identity.traits.forked for member in members)
            readings.append(self._read_group(group, members)._replace(stale=is_unread))
            group_keys.update(dict.fromkeys(members, group.key))
        sample.readings += readings + [self._read_process(p, group_keys.get(p)) for p in processes]

        if cgroup.is_refused and self._platform.is_pod and total.limit:
            effect = "so its total comes from its processes and its limit from the pod"
            message = f"The cgroup of container {self._subject.name} cannot be read, {effect}."
            sample.issues.append(SourceIssue(Source.CGROUP, Reason.REFUSED, Severity.LIMITED, message, RIGHTS_ADVICE))
        elif cgroup.issue:
            sample.issues.append(cgroup.issue)
        if size and (size.obstacle or lag > _MAX_LAG_SECONDS):
            reason = Reason.UPPER_BOUND if size.obstacle else Reason.LAGGING
            message = f"{_UPPER_BOUND} {size.obstacle.value}." if size.obstacle else _LAGGING
            sample.issues.append(SourceIssue(Source.PROCFS, reason, Severity.LIMITED, message, CGROUP_ADVICE))

    def _with_peak(
        self, total: Reading, sample: SampleBuilder, processes: list[Process], reading: CgroupReading
    ) -> Reading:
        """Add the total's peak between samples and its own limit, and tell later collectors of its cgroup."""
        cgroup, name = reading.cgroup, self._subject.container
        own = cgroup if reading.usage else None
        hard_limit, size = own.hard_limit() if own else None, total.bytes - total.doubtful
        self._peak.update(size, processes, own, hard_limit, may_have_copies=sample.may_have_copies)
        if cgroup:
            sample.cgroups[self._id] = JobCgroup(cgroup, hard_limit, (self._peak.overhead or 0) if own else None)
        # Slurm sets the limit on a parent of the job's cgroup. A container without one is told the node's memory.
        has_limit = own and reading.capacity and (hard_limit or not name)
        own_limit = self._limit or (total.limit if has_limit else None)
        return total._replace(details=total.details._replace(peak=self._peak.peak, own_limit=own_limit))

    def _read_process(self, process: Process, group: str | None) -> Reading:
        memory, subject = process.memory, process.host_subject()
        details = _by_kind(memory, process.descriptors.count, process.descriptors.limit, process.unseen_peak)
        doubtful = process.remapped.update(memory.shared, self._machine.shared)
        return Reading(process.key, subject, memory.held, details, self._key, member_of=group, doubtful=doubtful)

    def _read_group(self, group: Group, members: list[Process]) -> Reading:
        subject = group.owner.host_subject()._replace(scope=Scope.GROUP, role=None, group=group.kind)
        # With these, cause rules tell pages that were copied from memory that is new.
        details = Details(
            processes=len(members),
            resident=sum(member.memory.held for member in members),
            resident_shared=self._pss.shared_by(members),
            faults=sum(member.faults for member in members),
        )
        reading = self._read_sum(group, self._pss.added_by(members), members)
        return reading._replace(key=group.key, subject=subject, part_of=self._key, details=details)

    def _read_total(self, processes: list[Process], cgroup: CgroupReading, size: SizeEstimate | None) -> Reading:
        """The container's total and its limit. `size` is the sum of the processes, if the cgroup gives no usage."""
        if usage := cgroup.usage:
            details = _by_kind(usage.memory)._replace(kernel=usage.kernel or None, oom_kills=cgroup.oom_kills)
            reading = Reading(self._key, self._subject, usage.held, details, basis=Basis.CGROUP)
        else:
            assert size
            reading = self._read_sum(None, size, processes)
        surely_held = size.lower_bound if size else reading.bytes
        self.charged = usage.charged if usage else surely_held
        if self._limit:
            limit, occupied = Capacity(self._limit, surely_held)
        else:
            limit, occupied = self._find_capacity(processes, cgroup, surely_held)
        details = reading.details._replace(processes=len(processes), started=self._started)
        return reading._replace(limit=limit, occupied=occupied, details=details)

    def _find_capacity(self, processes: list[Process], cgroup: CgroupReading, held: int) -> Capacity:
        name, own = self._subject.container, cgroup.capacity
        if own is None and name and (declared := self._platform.declared_limit(name)):
            own = Capacity(declared, held)
        # A cgroup that cannot be read probably has a limit, so the machine's would promise too much.
        machine = None if cgroup.is_refused and own is None else self._machine.capacity
        known = [capacity for capacity in (own, machine) if capacity]
        if known and (ray := self._raylet.settings(processes, self._time)):
            # Ray watches only the lower limit.
            known.append(ray.lower(min(known, key=lambda capacity: capacity.limit or 0)))
        return tightest(known)

    def _read_sum(self, group: Group | None, size: SizeEstimate, members: list[Process]) -> Reading:
        remapped = self._remapped[group].update(self._pss.shared_by(members), self._machine.shared)
        basis = Basis.UPPER_BOUND if size.obstacle else Basis.PROCESSES
        doubtful = min(size.bytes, size.bytes - size.lower_bound + remapped)
        return Reading(self._key, self._subject, size.bytes, basis=basis, doubtful=doubtful)


def _by_kind(
    memory: MemoryUsage, descriptors: int | None = None, descriptor_limit: int | None = None, peak: int | None = None
) -> Details:
    anonymous, shared, file, swap, _ = memory if memory.split else (None,) * 5
    return Details(anonymous, shared, file, swap, descriptors=descriptors, descriptor_limit=descriptor_limit, peak=peak)
