"""The collector of GPU memory, by process, container and device. Only what is certain is attributed to a process."""

from collections.abc import Collection, Mapping, Set

from memslope.collectors.base import Collector, SampleBuilder
from memslope.collectors.gpu.backend import Device, GpuReader, GpuState, finds_no_gpu, unsupported_issue
from memslope.collectors.gpu.limits import LimitCache
from memslope.collectors.gpu.ownership import DeviceUsage, Ownership, granted_uuids, is_idle
from memslope.collectors.gpu.unsupported import find_device
from memslope.collectors.kernel.capacity import Capacity
from memslope.collectors.platform import Platform
from memslope.collectors.process.process import Process, Processes
from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.model.samples import Attribution, Details, Reading, Resource, Role, Scope, Subject

_MAX_WAIT_SECONDS = 0.5
_MAX_CONTAINERS_SEARCHED = 8
_SEARCH_AGAIN_SECONDS = 60.0


def read_timeout(interval: float) -> float:
    """How long a sample waits for the driver before it goes on with the last answer."""
    return min(interval / 2, _MAX_WAIT_SECONDS)


class GpuCollector(Collector):
    """Matches the driver's process lists with the watched processes, for any vendor."""

    name = "gpu"

    def __init__(self, platform: Platform, reader: GpuReader, interval: float, own_gpus: Collection[str]) -> None:
        self.source = platform.gpu_backend.source
        self._platform, self._backend, self._reader, self._interval = platform, platform.gpu_backend, reader, interval
        self._ownership, self._limits = Ownership(platform, own_gpus), LimitCache(platform)
        self._attribution: Attribution | None = None
        self._state = self._last_collected = GpuState()
        self._other_device: str | None = None
        self._searched: set[str | None] | None = None  # The containers in which that was last looked for.
        self._search_at = 0.0

    def prepare(self, timeout: float | None = None) -> None:
        # The driver is asked first, so that every process that it lists is known by the time the two are matched.
        self._state = GpuState()  # If the read raises, there are no figures rather than old ones.
        self._state = self._reader.read(timeout or read_timeout(self._interval))

    def collect(self, sample: SampleBuilder) -> None:
        state, processes, platform = self._state, sample.processes.values(), self._platform
        sample.issues += [self._explain(i, processes, sample.time) if finds_no_gpu(i) else i for i in state.issues]
        if not state.devices:
            self._attribution = None  # The next driver may be another version.
            return
        self._attribution = self._attribution or self._backend.attribution(platform.procfs, platform.host_pids)
        usages = [self._usage(device, self._attribution, sample.processes) for device in state.devices]
        granted = {d.uuid for d in state.devices} if state.granted else granted_uuids(self._backend, processes)
        own = self._ownership.own_devices(usages, processes, granted, sample.time)
        if platform.is_pod:
            usages = [usage for usage in usages if _may_belong_to_pod(usage, granted)]
        users = [process for usage in usages for process in _users(usage, processes, own=usage.device.label in own)]
        self._limits.update(users, state.devices, sample.time)
        readings = [r for u in usages for r in _read_device(u, processes, self._limits, own=u.device.label in own)]
        is_stale, self._last_collected = state is self._last_collected, state
        sample.readings += [reading._replace(stale=True) for reading in readings] if is_stale else readings

        if any(usage.attribution is not Attribution.EXACT for usage in usages):
            message = "The driver does not tell which process holds GPU memory, so only whole GPUs are analyzed."
            fix = f"{self._backend.attribution_fix} Name the job's GPUs with --own-gpus."
            sample.issues.append(SourceIssue(self.source, Reason.ATTRIBUTION, Severity.LIMITED, message, fix))
        if any(self._is_uncovered(usage, own) for usage in usages if usage.device.label not in own):
            message = "A GPU that the job may be using is not provably its own, so its growth does not set the verdict."
            fix = "If the job has it to itself, name it with --own-gpus."
            sample.issues.append(SourceIssue(self.source, Reason.GPU_UNJUDGED, Severity.LIMITED, message, fix))
        if self._limits.any_unknown:
            message = "The job may use only a share of its GPU, of unknown size, so its forecast is too late."
            fix = self._backend.limit_fix
            sample.issues.append(SourceIssue(self.source, Reason.LIMIT_UNKNOWN, Severity.LIMITED, message, fix))

    def _explain(self, no_gpu: SourceIssue, processes: Processes, now: float) -> SourceIssue:
        """Where the driver finds no GPU, say so if the job has another vendor's."""
        pids = {process.container_id: process.pid for process in processes}
        if pids.keys() != self._searched or now >= self._search_at:
            self._searched, self._search_at = set(pids), now + _SEARCH_AGAIN_SECONDS
            roots = [self._platform.procfs.path(pid, "root") for pid in pids.values()][:_MAX_CONTAINERS_SEARCHED]
            # A sidecar has the devices of the claims that it shares. A node agent may have other pods'.
            roots += [] if self._platform.host_pids else [self._platform.procfs.path("self", "root")]
            self._other_device = find_device(self._backend, roots)
        return unsupported_issue(self._backend, self._other_device) if self._other_device else no_gpu

    def _is_uncovered(self, usage: DeviceUsage, own: set[str]) -> bool:
        """Whether the job is or may be on this device, although none of the job's series measures it."""
        if usage.attribution is Attribution.NONE:
            return not own and self._ownership.may_use_gpus and not is_idle(usage.device)
        return usage.attribution is Attribution.PRESENCE and bool(usage.sizes)

    def _usage(self, device: Device, attribution: Attribution, processes: Mapping[int, Process]) -> DeviceUsage:
        if device.processes is None or attribution is Attribution.NONE:
            return DeviceUsage(device, Attribution.NONE, {}, {pid for pid, _ in device.processes or ()})
        sizes: dict[Process, int] = {}
        other_pids = set()
        for pid, size in device.processes:
            try:
                # Some drivers list a thread in place of its process.
                process = processes.get(pid) or processes.get(self._platform.procfs.thread_group(pid))
            except OSError:
                process = None
            if process:
                # A process can be in several lists, and twice in one.
                sizes[process] = max(sizes.get(process, 0), size if attribution is Attribution.EXACT else 0)
            else:
                other_pids.add(pid)
        return DeviceUsage(device, attribution if all(sizes.values()) else Attribution.PRESENCE, sizes, other_pids)


def _may_belong_to_pod(usage: DeviceUsage, granted: Set[str]) -> bool:
    unknowable = usage.attribution is Attribution.NONE and not granted
    return bool(usage.sizes) or usage.device.uuid in granted or unknowable


def _read_device(usage: DeviceUsage, processes: Processes, limits: LimitCache, *, own: bool) -> list[Reading]:
    """The readings of one device: of each process on it, of each container on it, and of the whole."""
    device, readings = usage.device, []
    key = f"device/{device.uuid or device.label}"
    free = device.memory.free if device.memory else None
    totals: dict[str | None, int] = {}
    shares: dict[str | None, list[Capacity]] = {}
    for process, size in usage.sizes.items():
        if size:
            totals[process.container] = totals.get(process.container, 0) + size
            reading = Reading(f"{key}/{process.key}", process.subject(Resource.GPU, device.label), size, part_of=key)
            if limit := limits.limit(process, device, size):
                shares.setdefault(process.container, []).append(Capacity(limit, size))
                reading = _within_shares(reading, [Capacity(limit, size)], free)
            readings.append(reading)
    # A sum with a part missing would be too low.
    if usage.attribution is Attribution.EXACT:
        for container, size in totals.items():
            subject = Subject.of_container(Resource.GPU, container, device.label)
            reading = Reading(f"{key}/in/{container or ''}", subject, size, part_of=key)
            readings.append(_within_shares(reading, shares[container], free) if container in shares else reading)
    if device.memory:
        total, used, free = device.memory
        users = _users(usage, processes, own=own)
        name, container = device.model or "GPU", _only_container(users) if own else None
        subject = Subject(Scope.DEVICE, Resource.GPU, name, container=container, gpu=device.label, uuid=device.uuid)
        details, basis = Details(unexplained=max(0, used - sum(totals.values()))), usage.attribution
        reading = Reading(key, subject, used, details, limit=total, occupied=total - free, basis=basis, own=own)
        if own and basis is not Attribution.EXACT:
            # The device stands in for its processes, so it has their limits.
            each = [limits.limit(process, device, used // len(users)) or total for process in users]
            reading = _within_shares(reading, [Capacity(sum(each) or total, used)], free)
        readings.append(reading)
    return readings


def _within_shares(reading: Reading, shares: list[Capacity], free: int | None) -> Reading:
    """Give a reading its processes' own limits, if one of those leaves less room than the device has free."""
    limit, room = sum(share.limit or 0 for share in shares), min(share.room for share in shares)
    if free is not None and free <= room:
        return reading
    return reading._replace(part_of=None, limit=limit, occupied=limit - room)


def _users(usage: DeviceUsage, processes: Processes, *, own: bool) -> list[Process]:
    """The job's processes on a device. Where the driver does not tell, those that are likely to be on its own."""
    if usage.sizes or not own:
        return list(usage.sizes)
    return [process for process in processes if process.identity.role in (Role.MAIN, Role.RANK)]


def _only_container(users: list[Process]) -> str | None:
    """The container that uses a device, unless several may."""
    containers = {process.container for process in users}
    return containers.pop() if len(containers) == 1 else None
