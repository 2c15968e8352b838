"""GPU memory by process, container and device. Only what is certain is put down to a process."""

from collections.abc import Collection, Mapping, Set

from memslope.collectors.gpu.ownership import DeviceUsage, Ownership, given_devices, is_idle
from memslope.collectors.gpu.state import Device, GpuState
from memslope.collectors.gpu.vendors.nvidia.backend import find_attribution
from memslope.collectors.host.collector import TOTAL_NAME
from memslope.collectors.platform import Platform
from memslope.collectors.process.process import Process
from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.model.samples import Attribution, Details, Reading, Resource, Role, Scope, Subject

_INEXACT = SourceIssue(
    "nvml",
    Reason.ATTRIBUTION,
    Severity.LIMITED,
    "The driver does not tell which process holds GPU memory. A GPU is judged whole, where it is the job's own.",
    "Run in the host's PID namespace, or use the open kernel module 565 or later. Name the job's GPUs with --own-gpus.",
)
_UNJUDGED = SourceIssue(
    "nvml",
    Reason.GPU_UNJUDGED,
    Severity.LIMITED,
    "A GPU that the job may be using is not provably its own, so its growth does not set the verdict.",
    "If the job has it to itself, name it with --own-gpus.",
)


class GpuMeter:
    def __init__(self, platform: Platform, own_gpus: Collection[str]) -> None:
        self._platform, self._procfs = platform, platform.procfs
        self._ownership = Ownership(self._procfs, own_gpus)
        self._attribution: Attribution | None = None
        self._state: GpuState | None = None

    def read(
        self, state: GpuState, processes: Mapping[int, Process], now: float
    ) -> tuple[list[Reading], list[SourceIssue]]:
        if not state.devices:
            # The next driver may be another one.
            self._attribution = None
            return [], list(state.issues)
        self._attribution = self._attribution or find_attribution(self._procfs, host_pids=self._platform.host_pids)
        tenancies = [self._tenancy(device, self._attribution, processes) for device in state.devices]
        named = {device.uuid for device in state.devices} if state.given else given_devices(processes.values())
        own = self._ownership.own_devices(tenancies, processes.values(), named, now)
        if self._platform.is_pod:
            tenancies = [tenancy for tenancy in tenancies if _may_be_the_pods(tenancy, named)]
        readings = []
        for tenancy in tenancies:
            readings += _read_device(tenancy, processes.values(), own=tenancy.device.label in own)
        if state is self._state:
            readings = [reading._replace(stale=True) for reading in readings]
        self._state = state
        inexact = any(tenancy.attribution is not Attribution.EXACT for tenancy in tenancies)
        unjudged = any(self._is_unjudged(t, own) for t in tenancies if t.device.label not in own)
        return readings, [*state.issues, *[_INEXACT] * inexact, *[_UNJUDGED] * unjudged]

    def _is_unjudged(self, tenancy: DeviceUsage, own: set[str]) -> bool:
        """The job is, or may be, on it, and yet no series of the job's covers it."""
        if tenancy.attribution is Attribution.NONE:
            return not own and self._ownership.may_use_gpus and not is_idle(tenancy.device)
        return tenancy.attribution is Attribution.PRESENCE and bool(tenancy.sizes)

    def _tenancy(self, device: Device, attribution: Attribution, processes: Mapping[int, Process]) -> DeviceUsage:
        if device.processes is None or attribution is Attribution.NONE:
            return DeviceUsage(device, Attribution.NONE, {}, {pid for pid, _ in device.processes or ()})
        sizes: dict[Process, int] = {}
        strangers = set()
        for pid, size in device.processes:
            try:
                process = processes.get(pid) or processes.get(self._procfs.thread_group(pid))
            except OSError:
                process = None
            if process:
                # A process can be in several lists, and twice in one.
                sizes[process] = max(sizes.get(process, 0), size if attribution is Attribution.EXACT else 0)
            else:
                strangers.add(pid)
        return DeviceUsage(device, attribution if all(sizes.values()) else Attribution.PRESENCE, sizes, strangers)


def _may_be_the_pods(tenancy: DeviceUsage, named: Set[str]) -> bool:
    unknowable = tenancy.attribution is Attribution.NONE and not named
    return bool(tenancy.sizes) or tenancy.device.uuid in named or unknowable


def _read_device(tenancy: DeviceUsage, processes: Collection[Process], *, own: bool) -> list[Reading]:
    device, memory = tenancy.device, tenancy.device.memory
    limit, occupied = (memory.total, memory.total - memory.free) if memory else (None, None)
    device_key = f"device/{device.uuid or device.label}"
    readings = []
    totals: dict[str | None, int] = {}
    for process, size in tenancy.sizes.items():
        if size:
            totals[process.container] = totals.get(process.container, 0) + size
            subject = process.subject(Resource.GPU, device.label)
            readings.append(Reading(f"{device_key}/{process.key}", subject, size, part_of=device_key))
    # A sum with a part missing would be too low.
    if tenancy.attribution is Attribution.EXACT:
        for container, size in totals.items():
            name = container or TOTAL_NAME
            subject = Subject(Scope.CONTAINER, Resource.GPU, name, container=container, gpu=device.label)
            readings.append(Reading(f"{device_key}/in/{container or ''}", subject, size, part_of=device_key))
    if memory:
        container = _container_on(tenancy, processes) if own else None
        name = device.model or "GPU"
        subject = Subject(Scope.DEVICE, Resource.GPU, name, container=container, gpu=device.label, uuid=device.uuid)
        details = Details(unexplained=max(0, memory.used - sum(totals.values())))
        readings.append(
            Reading(
                device_key,
                subject,
                memory.used,
                details,
                limit=limit,
                occupied=occupied,
                basis=tenancy.attribution,
                own=own,
            )
        )
    return readings


def _container_on(tenancy: DeviceUsage, processes: Collection[Process]) -> str | None:
    users = tenancy.sizes or [process for process in processes if process.identity.role in (Role.MAIN, Role.RANK)]
    containers = {process.container for process in users}
    return containers.pop() if len(containers) == 1 else None
