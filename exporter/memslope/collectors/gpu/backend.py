"""What a GPU vendor's module must provide, and the vendor-neutral records that its reader returns."""

import re
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from memslope.collectors.kernel.procfs import Procfs
from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.model.samples import Attribution
from memslope.text import printable


class DeviceMemory(NamedTuple):
    total: int
    used: int
    free: int


class Device(NamedTuple):
    """One GPU, or one partition of a GPU, as its driver reports it."""

    label: str  # Its index, or `index/slot` for a partition.
    uuid: str
    model: str
    memory: DeviceMemory | None  # None on an integrated GPU, whose memory is the host's.
    processes: list[tuple[int, int]] | None  # PID and bytes. A PID may repeat, and 0 bytes means unknown.
    minor: int | None = None  # The number in the name of its device node.


class GpuState(NamedTuple):
    """The result of one query of the driver."""

    devices: tuple[Device, ...] = ()
    issues: tuple[SourceIssue, ...] = ()
    driver: str = ""  # Its version.
    granted: bool = False  # These are known to be the devices that the job was given.


class ProcessLimits(NamedTuple):
    """The most memory that one process may take on each GPU, where that is less than the whole."""

    by_device: Mapping[str, int] = MappingProxyType({})  # By label.
    is_unknown: bool = False  # It has a limit, but its size cannot be found.


def _no_limits(*_: object) -> ProcessLimits:
    return ProcessLimits()


class Grant(NamedTuple):
    """The GPUs that a pod was given, as far as that is known. Its sidecar may see more, and must report only these."""

    uuids: frozenset[str] = frozenset()
    minors: frozenset[int] = frozenset()  # Of its device nodes. A privileged container has all, so UUIDs count first.
    all_visible: bool = False  # The sidecar sees only the pod's GPUs, as it does through a shared claim.

    def narrow(self, state: GpuState, source: str) -> GpuState:
        """Drop other pods' devices from a state and, once all the pod's own are found, the failures of those too."""
        devices = tuple(d for d in state.devices if (d.uuid in self.uuids if self.uuids else d.minor in self.minors))
        found = {device.uuid if self.uuids else device.minor for device in devices}
        issues: tuple[SourceIssue, ...] = ()
        if len(found) != len(self.uuids or self.minors):
            message = "The driver does not show all the GPUs that the pod was given."
            fix = "Leave GPUs to the node agent, which needs no GPU access in the pod."
            issues = state.issues or (SourceIssue(source, Reason.NO_ACCESS, Severity.FAILING, message, fix),)
        # A partition shares its device node with other pods' partitions.
        fewer = len(devices) < len(state.devices) and not any("/" in device.label for device in devices)
        return GpuState(devices, issues, state.driver, granted=bool(self.uuids) or fewer)


class GpuReader:
    """Queries a driver. This base class asks none, and returns the state that it is given."""

    def __init__(self, state: GpuState) -> None:
        self.state = state

    def read(self, timeout: float) -> GpuState:
        """A new state if the driver answers within `timeout` seconds, and else the same object as last time."""
        return self.state

    def pids(self) -> set[int]:
        """Its helper processes, which must not be counted as the job's."""
        return set()

    def close(self) -> None:
        """Let go of the driver. It may be called from another thread."""


class GpuBackend(NamedTuple):
    """All that memslope knows about one vendor."""

    source: str  # The `source` label of its issues, such as `nvml`.
    is_installed: Callable[[], bool]  # Whether this machine has the vendor's driver. It must not load or call it.
    open_reader: Callable[[Callable[[], None], Grant | None], GpuReader]
    """Takes a function to call when the driver starts or stops working, and the only GPUs to read, if not all."""
    attribution: Callable[[Procfs, bool], Attribution]
    """What the driver's process lists mean here. The flag says that the visible PIDs are the node's."""
    attribution_fix: str  # What a user can do to get exact process lists.
    compute_nodes: tuple[str, ...]  # A process that computes on a GPU holds one of these files open.
    device_node: re.Pattern[str]  # Matches a GPU's file under /dev. Its first group is the device's minor.
    grant_variable: bytes  # The variable in which a container runtime lists a container's GPUs, with commas.
    uuid_prefixes: tuple[str, ...]  # How a UUID in that list begins.
    resource_pattern: re.Pattern[str]  # Matches the Kubernetes resources by which a pod asks for the vendor's GPUs.
    sidecar_variables: Mapping[str, str]  # Make the container runtime show the driver to a sidecar.
    read_limits: Callable[[Procfs, int, Sequence[Device], bool], ProcessLimits] = _no_limits
    """A process's own limits, by its PID. The flag says that the visible PIDs are the node's. It may raise OSError."""
    limit_fix: str = ""  # What a user can do to make an unknown limit known.

    def no_reader(self, reason: Reason, message: str) -> GpuReader:
        """A reader that reads no GPU, and gives this normal reason why."""
        return GpuReader(GpuState(issues=(SourceIssue(self.source, reason, Severity.ABSENT, message),)))


def finds_no_gpu(issue: SourceIssue) -> bool:
    return issue.reason in (Reason.NO_DRIVER, Reason.NO_DEVICES)


def unsupported_issue(backend: GpuBackend, resource_name: str) -> SourceIssue:
    """The issue of a job whose accelerator no backend reads, named by its Kubernetes resource or in words.

    It is no blind spot, which would raise an alert that nobody can end.
    """
    message = f"The job has {printable(resource_name)}, which is not supported, so only host memory is watched."
    return SourceIssue(backend.source, Reason.UNSUPPORTED, Severity.ABSENT, message)


def as_unreachable(issue: SourceIssue, agent: str, fix: str) -> SourceIssue:
    """Turn "there is no GPU" into a failure, for a pod that is known to have GPUs. Other issues stay as they are."""
    if not finds_no_gpu(issue):
        return issue
    message = f"The pod has GPUs, but {agent} cannot reach them, so GPU memory is not watched."
    return SourceIssue(issue.source, Reason.NO_ACCESS, Severity.FAILING, message, fix)
