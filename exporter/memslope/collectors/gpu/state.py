"""What one pass over NVML found."""

import re
from typing import Any, NamedTuple

from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.text import printable

_GARBLES_LISTS = re.compile(r"535\.[4-8]\d\b")
"""From 535.43 to 535.86, a list's entries are wider than their version says, so all but the first are misread."""
_DRIVER_FIX = "Check that `nvidia-smi` works here, and the kernel log for Xid errors."
_NO_DRIVER_FIX = (
    "If the job uses a GPU, make libnvidia-ml.so.1 visible here. In a container, that takes GPU access "
    "with the `utility` driver capability."
)


class DeviceMemory(NamedTuple):
    total: int
    used: int
    free: int


class Device(NamedTuple):
    label: str
    """Its index, or `index/slot` for a MIG device."""
    uuid: str
    model: str
    memory: DeviceMemory | None
    """None on an integrated GPU, whose memory is the host's."""
    processes: list[tuple[int, int]] | None
    """PID and bytes as the driver gives them: a PID may repeat, and 0 bytes means unknown."""
    minor: int | None = None
    """The N of its /dev/nvidiaN."""


class GpuState(NamedTuple):
    devices: tuple[Device, ...] = ()
    issues: tuple[SourceIssue, ...] = ()
    driver: str = ""
    given: bool = False
    """These are known to be the devices that the job was given."""


def failed(reason: Reason, message: str, fix: str = _DRIVER_FIX) -> GpuState:
    return GpuState(issues=(SourceIssue("nvml", reason, Severity.FAILING, message, fix),))


def as_unreachable(issue: SourceIssue, who: str, fix: str) -> SourceIssue:
    """For a pod that is known to have GPUs, where a missing driver is not normal."""
    if issue.reason not in (Reason.NO_DRIVER, Reason.NO_DEVICES):
        return issue
    message = f"The pod has GPUs, but {who} cannot reach them, so GPU memory is not watched."
    return SourceIssue("nvml", Reason.NO_ACCESS, Severity.FAILING, message, fix)


def parse_answer(answer: dict[str, Any]) -> GpuState:
    if answer.get("no_driver"):
        message = "No NVIDIA driver, so only host memory is watched."
        return GpuState(issues=(SourceIssue("nvml", Reason.NO_DRIVER, Severity.ABSENT, message, _NO_DRIVER_FIX),))
    if "error" in answer:
        return failed(Reason.ERROR, f"NVML failed: {printable(answer['error'])}.")
    devices = tuple(_parse_device(entry) for entry in answer["devices"] if "error" not in entry)
    if _GARBLES_LISTS.match(answer["driver"]):
        devices = tuple(d._replace(processes=None) if len(d.processes or ()) > 1 else d for d in devices)
    broken = [entry for entry in answer["devices"] if "error" in entry and not (devices and entry["refused"])]
    issues: tuple[SourceIssue, ...] = ()
    if broken:
        details = "; ".join(f"GPU {entry['label']}: {printable(entry['error'])}" for entry in broken)
        issues = failed(Reason.DEVICE_ERROR, f"NVML cannot read {details}.").issues
    elif not devices:
        issues = (
            SourceIssue("nvml", Reason.NO_DEVICES, Severity.ABSENT, "The NVIDIA driver shows no GPU.", _NO_DRIVER_FIX),
        )
    return GpuState(devices, issues, printable(answer["driver"]))


def _parse_device(entry: dict[str, Any]) -> Device:
    memory, processes = entry["memory"], entry["processes"]
    return Device(
        label=entry["label"],
        uuid=printable(entry["uuid"]),
        model=printable(entry["model"]),
        memory=DeviceMemory(*memory) if memory and memory[0] else None,
        processes=None if processes is None else [(pid, size) for pid, size in processes],
        minor=entry["minor"],
    )
