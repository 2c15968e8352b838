"""Host memory of one container, or of the watched processes outside any: processes, groups and total."""

from collections.abc import Set
from contextlib import suppress

from memslope.sources.capacity import Capacity, machine_capacity
from memslope.sources.gap import Gap, Severity
from memslope.sources.procfs import Memory, Procfs
from memslope.watch.accounting import SCOPE_ADVICE, Account, Accountant
from memslope.watch.groups import Group, Groups
from memslope.watch.process import Process
from memslope.watch.sample import Basis, Reading, Resource, Scope, Subject
from memslope.watch.sharing import Budget, Sharing

TOTAL_NAME = "total"
_OBSTACLES = {
    "too-large": "some are too large to measure without stalling them",
    "refused": "their page maps cannot be read",
    "unsupported": "this kernel does not tell which",
}


class HostMeter:
    def __init__(
        self, procfs: Procfs, budget: Budget, container_id: str | None, name: str | None, limit: int | None
    ) -> None:
        self._procfs, self._limit = procfs, limit
        self._key = f"host/{container_id or ''}"
        self._subject = Subject(Scope.CONTAINER, Resource.HOST, name or TOTAL_NAME, container=name)
        self._accountant = Accountant(procfs)
        self._sharing = Sharing(procfs, budget)
        self._groups = Groups()
        self.charged_shared: int | None = None
        """The tmpfs and shared memory of the job's own cgroup, if it has one."""

    def read(self, processes: list[Process], ours: Set[int], now: float) -> tuple[list[Reading], list[Gap]]:
        account = self._accountant.read(processes, ours, now)
        self.charged_shared = account.usage.memory.shared + account.usage.memory.swap if account.usage else None
        self._sharing.update(processes, for_total=account.usage is None)
        total, gaps = self._read_total(processes, account)
        readings, group_keys = [total], {}
        for group, members in self._groups.gather(processes).items():
            readings.append(self._read_group(group, members))
            group_keys.update(dict.fromkeys(members, group.key))
        readings.extend(self._read_process(process, group_keys.get(process)) for process in processes)
        return readings, gaps

    def _read_process(self, process: Process, group: str | None) -> Reading:
        details = _kinds(process.memory) if process.memory.split else {}
        if process.descriptors is not None:
            details["descriptors"] = process.descriptors
        subject = process.subject(Resource.HOST)
        return Reading(process.key, subject, process.memory.held, details, self._key, group)

    def _read_group(self, group: Group, members: list[Process]) -> Reading:
        added = self._sharing.added_by(members)
        subject = group.owner.subject(Resource.HOST)._replace(scope=Scope.GROUP, role=None, group=group.kind)
        details = {"processes": len(members)}
        if added.obstacle:
            # Its slope counts shared pages many times over, so it gets no forecast.
            return Reading(group.key, subject, added.bytes, details, basis=Basis.UPPER_BOUND)
        return Reading(group.key, subject, added.bytes, details, self._key, basis=Basis.PROCESSES)

    def _read_total(self, processes: list[Process], account: Account) -> tuple[Reading, list[Gap]]:
        gaps = [account.gap] if account.gap else []
        details = {"processes": len(processes)}
        if usage := account.usage:
            size = least = usage.held
            basis = Basis.CGROUP
            details |= _kinds(usage.memory) | ({"kernel": usage.kernel} if usage.kernel else {})
            if account.oom_kills is not None:
                details["oom_kills"] = account.oom_kills
        else:
            size, least, obstacle = self._sharing.total(processes)
            basis = Basis.UPPER_BOUND if obstacle else Basis.PROCESSES
            if obstacle:
                message = f"The total is an upper bound: the processes share pages, and {_OBSTACLES[obstacle]}."
                gaps.append(Gap("procfs", "upper-bound", Severity.LIMITED, message, SCOPE_ADVICE))
        limit, occupied = Capacity(self._limit, least) if self._limit else self._capacity(account)
        return Reading(self._key, self._subject, size, details, limit=limit, occupied=occupied, basis=basis), gaps

    def _capacity(self, account: Account) -> Capacity:
        candidates = [account.capacity] if account.capacity else []
        # A cgroup that cannot be read probably has a limit, so the machine's would promise too much.
        if not (account.gap and account.gap.severity is Severity.FAILING):
            with suppress(OSError):
                candidates.append(machine_capacity(self._procfs))
        return min(candidates, key=lambda capacity: capacity.limit or 0, default=Capacity(None, 0))


def _kinds(memory: Memory) -> dict[str, int]:
    return {"anonymous": memory.anonymous, "shared": memory.shared, "file": memory.file, "swap": memory.swap}
