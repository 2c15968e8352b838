"""Turns the JSON answers of the NVML helper process into devices and issues."""

import re
from typing import Any

from memslope.collectors.gpu.backend import Device, DeviceMemory, GpuState
from memslope.model.issues import Reason, Severity, SourceIssue
from memslope.text import printable

SOURCE = "nvml"
_BROKEN_PROCESS_LISTS = re.compile(r"535\.[4-8]\d\b")
"""From 535.43 to 535.86, a list's entries are wider than their version says, so all but the first are misread."""
_DRIVER_FIX = "Check that `nvidia-smi` works here, and the kernel log for Xid errors."
_NO_DRIVER_FIX = (
    "If the job uses a GPU, make libnvidia-ml.so.1 visible here. In a container, that takes GPU access "
    "with the `utility` driver capability."
)


def failed(reason: Reason, message: str, fix: str = _DRIVER_FIX) -> GpuState:
    """The state of a driver that should work and does not."""
    return GpuState(issues=(SourceIssue(SOURCE, reason, Severity.FAILING, message, fix),))


def parse_answer(answer: dict[str, Any]) -> GpuState:
    if answer.get("no_driver"):
        message = "No NVIDIA driver, so only host memory is watched."
        return GpuState(issues=(SourceIssue(SOURCE, Reason.NO_DRIVER, Severity.ABSENT, message, _NO_DRIVER_FIX),))
    if "error" in answer:
        return failed(Reason.ERROR, f"NVML failed: {printable(answer['error'])}.")
    devices = tuple(_parse_device(entry) for entry in answer["devices"] if "error" not in entry)
    if _BROKEN_PROCESS_LISTS.match(answer["driver"]):
        devices = tuple(d._replace(processes=None) if len(d.processes or ()) > 1 else d for d in devices)
    broken = [entry for entry in answer["devices"] if "error" in entry and not (devices and entry["refused"])]
    issues: tuple[SourceIssue, ...] = ()
    if broken:
        details = "; ".join(f"GPU {entry['label']}: {printable(entry['error'])}" for entry in broken)
        issues = failed(Reason.DEVICE_ERROR, f"NVML cannot read {details}.").issues
    elif not devices:
        issues = (
            SourceIssue(SOURCE, Reason.NO_DEVICES, Severity.ABSENT, "The NVIDIA driver shows no GPU.", _NO_DRIVER_FIX),
        )
    return GpuState(devices, issues, printable(answer["driver"]))


def _parse_device(entry: dict[str, Any]) -> Device:
    memory, processes = DeviceMemory(*entry["memory"]) if entry["memory"] else None, entry["processes"]
    return Device(
        label=entry["label"],
        uuid=printable(entry["uuid"]),
        model=printable(entry["model"]),
        memory=memory if memory and memory.total else None,
        processes=None if processes is None else [(pid, size) for pid, size in processes],
        minor=entry["minor"],
    )
