"""Host memory of one container, or of the watched processes outside any: processes, groups and total."""

from collections.abc import Set

from memslope.collectors.host.accounting import REFUSED, SCOPE_ADVICE, Account, Accountant
from memslope.collectors.host.groups import Group, Groups
from memslope.collectors.host.sharing import Budget, Sharing, Sum
from memslope.collectors.kernel.capacity import Capacity, Machine
from memslope.collectors.kernel.procfs import Memory
from memslope.collectors.platform import RIGHTS_ADVICE, Platform
from memslope.collectors.process.process import Process
from memslope.collectors.process.remapping import Remapping
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import Basis, Details, Reading, Resource, Scope, Subject

TOTAL_NAME = "total"
_TOLERABLE_LAG_SECONDS = 30.0
_LAGGING = SourceIssue(
    Source.PROCFS,
    Reason.LAGGING,
    Severity.LIMITED,
    "The workers are too many to measure often without stalling them, so copy-on-write growth shows late and low.",
    SCOPE_ADVICE,
)
_LIMIT_STATED = SourceIssue(
    Source.CGROUP,
    Reason.REFUSED,
    Severity.LIMITED,
    "The cgroup of container {} cannot be read, so its total comes from its processes and its limit from the pod.",
    RIGHTS_ADVICE,
)
_OBSTACLES = {
    "too-large": "some are too large to measure without stalling them",
    "refused": "their page maps cannot be read",
    "unsupported": "this kernel does not tell which",
}


class HostMeter:
    def __init__(
        self, platform: Platform, budget: Budget, container_id: str | None, name: str | None, limit: int | None
    ) -> None:
        self._platform, self._limit, procfs = platform, limit, platform.procfs
        self._key = f"host/{container_id or ''}"
        self._subject = Subject(Scope.CONTAINER, Resource.HOST, name or TOTAL_NAME, container=name)
        self._accountant = Accountant(procfs, exclusive=platform.is_pod and container_id is not None)
        self._sharing = Sharing(procfs, budget)
        self._groups = Groups()
        self._start: int | None = None
        self._remappings: dict[Group | None, Remapping] = {}
        self.charged_shared: int | None = None
        """The tmpfs and shared memory of the job's own cgroup, if it has one."""

    def read(
        self, processes: list[Process], ours: Set[int], machine: Machine, now: float
    ) -> tuple[list[Reading], list[SourceIssue]]:
        lag = self._sharing.lag()
        # A container's cgroup is its own, and old PSS figures would only make it look shared.
        rough = self._subject.container or lag > _TOLERABLE_LAG_SECONDS / 10

        def most() -> int:
            return sum(process.memory.held for process in processes) if rough else self._sharing.total(processes).bytes

        account = self._accountant.read(processes, ours, most, now)
        self.charged_shared = account.usage.memory.shared + account.usage.memory.swap if account.usage else None
        self._sharing.update(processes, for_total=account.usage is None)
        groups = self._groups.gather(processes)
        self._remappings = {key: self._remappings.get(key) or Remapping() for key in (None, *groups)}

        total, obstacle = self._read_total(processes, account, machine)
        readings, group_keys = [total], {}
        for group, members in groups.items():
            readings.append(self._read_group(group, members, machine))
            group_keys.update(dict.fromkeys(members, group.key))
        readings.extend(self._read_process(process, group_keys.get(process), machine) for process in processes)
        issues = [account.issue] if account.issue else []
        if account.issue is REFUSED and self._platform.is_pod and total.limit:
            issues = [_LIMIT_STATED._replace(message=_LIMIT_STATED.message.format(self._subject.name))]
        return readings, issues if account.usage else issues + _inexact(obstacle, lag)

    def _read_process(self, process: Process, group: str | None, machine: Machine) -> Reading:
        memory = process.memory
        details = (_kinds(memory) if memory.split else Details())._replace(descriptors=process.descriptors)
        remapped = process.remapping.update(memory.shared, machine.shared)
        return Reading(process.key, process.host_subject(), memory.held, details, self._key, group, doubtful=remapped)

    def _read_group(self, group: Group, members: list[Process], machine: Machine) -> Reading:
        subject = group.owner.host_subject()._replace(scope=Scope.GROUP, role=None, group=group.kind)
        reading = self._read_sum(group, self._sharing.added_by(members), members, machine)
        # With what the members map, a copy can be told from new memory.
        details = reading.details._replace(
            resident=sum(member.memory.held for member in members),
            faults=sum(member.faults for member in members),
            resident_shared=self._sharing.shared_by(members),
        )
        return reading._replace(key=group.key, subject=subject, part_of=self._key, details=details)

    def _read_total(self, processes: list[Process], account: Account, machine: Machine) -> tuple[Reading, str | None]:
        """With what keeps it from being exact."""
        obstacle = None
        if usage := account.usage:
            details = _kinds(usage.memory)._replace(
                processes=len(processes), kernel=usage.kernel or None, oom_kills=account.oom_kills
            )
            reading, least = Reading(self._key, self._subject, usage.held, details, basis=Basis.CGROUP), usage.held
        else:
            size = self._sharing.total(processes)
            reading, least, obstacle = self._read_sum(None, size, processes, machine), size.least, size.obstacle
        name = self._subject.container
        if name and account.capacity is None and (stated := self._platform.stated_limit(name)):
            account = Account(capacity=Capacity(stated, least))
        limit, occupied = Capacity(self._limit, least) if self._limit else _tightest(account, machine)
        if self._start is None:
            started = name and self._platform.procfs.unix_time(min(process.started for process in processes))
            self._start = started or 0
        return reading._replace(
            limit=limit, occupied=occupied, details=reading.details._replace(started=self._start or None)
        ), obstacle

    def _read_sum(self, group: Group | None, size: Sum, members: list[Process], machine: Machine) -> Reading:
        remapped = self._remappings[group].update(self._sharing.shared_by(members), machine.shared)
        basis = Basis.UPPER_BOUND if size.obstacle else Basis.PROCESSES
        doubtful = min(size.bytes, size.bytes - size.least + remapped)
        return Reading(
            self._key, self._subject, size.bytes, Details(processes=len(members)), basis=basis, doubtful=doubtful
        )


def _tightest(account: Account, machine: Machine) -> Capacity:
    # A cgroup that cannot be read probably has a limit, so the machine's would promise too much.
    unreadable = account.issue and account.issue.severity is Severity.FAILING
    known = [capacity for capacity in (account.capacity, None if unreadable else machine.capacity) if capacity]
    if not known:
        return Capacity(None, 0)
    # A container without a limit is given nearly the machine's, and must still share that with its neighbours.
    limit = min(capacity.limit or 0 for capacity in known)
    return Capacity(limit, limit - min((capacity.limit or 0) - capacity.occupied for capacity in known))


def _inexact(obstacle: str | None, lag: float) -> list[SourceIssue]:
    if obstacle:
        message = (
            f"The total is an upper bound, and copy-on-write growth cannot be seen: the processes share pages, "
            f"and {_OBSTACLES[obstacle]}."
        )
        return [SourceIssue(Source.PROCFS, Reason.UPPER_BOUND, Severity.LIMITED, message, SCOPE_ADVICE)]
    return [_LAGGING] if lag > _TOLERABLE_LAG_SECONDS else []


def _kinds(memory: Memory) -> Details:
    return Details(anonymous=memory.anonymous, shared=memory.shared, file=memory.file, swap=memory.swap)
