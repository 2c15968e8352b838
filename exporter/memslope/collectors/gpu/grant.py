"""Which of the node's GPUs a pod was given. Its sidecar may see them all, and must hold and report only these."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.gpu.state import Device, GpuState
from memslope.collectors.kernel.procfs import Procfs
from memslope.model.issues import Reason, Severity, SourceIssue

_DEVICE_NODE = re.compile(r"nvidia(\d+)", re.ASCII)
_HIDDEN = SourceIssue(
    "nvml",
    Reason.NO_ACCESS,
    Severity.FAILING,
    "NVML does not show all the GPUs that the pod was given.",
    "Leave GPUs to the node agent, which needs no GPU access in the pod.",
)


class Grant(NamedTuple):
    """Empty where it cannot be told."""

    uuids: frozenset[str] = frozenset()
    minors: frozenset[int] = frozenset()
    """The N of each /dev/nvidiaN that the pod has. A privileged container has them all, so UUIDs count first."""
    all_in_sight: bool = False
    """The sidecar sees only the pod's, as it does through a shared claim."""

    @property
    def names_gpus(self) -> bool:
        return bool(self.uuids or self.minors)

    def narrow(self, state: GpuState) -> GpuState:
        """Without the neighbours' devices and, once all the pod's are found, without their failures."""
        devices = tuple(device for device in state.devices if self._has(device))
        found = {device.uuid if self.uuids else device.minor for device in devices}
        issues = () if len(found) == len(self.uuids or self.minors) else state.issues or (_HIDDEN,)
        # A MIG slice shares its device node with other pods' slices.
        fewer = len(devices) < len(state.devices) and not any("/" in device.label for device in devices)
        return GpuState(devices, issues, state.driver, given=bool(self.uuids) or fewer)

    def _has(self, device: Device) -> bool:
        return device.uuid in self.uuids if self.uuids else device.minor in self.minors


def named_devices(values: Iterable[bytes]) -> frozenset[str]:
    """The Kubernetes device plugin hands a container its GPUs by UUID, in NVIDIA_VISIBLE_DEVICES."""
    names = (name for value in values for name in value.decode(errors="replace").split(","))
    return frozenset(name for name in names if name.startswith(("GPU-", "MIG-")))


def device_nodes(procfs: Procfs, pid: int) -> frozenset[int]:
    """With CDI or volume mounts, only a container's /dev tells which GPUs it has."""
    with suppress(OSError):
        matches = map(_DEVICE_NODE.fullmatch, os.listdir(procfs.path(pid, "root/dev")))
        return frozenset(int(match[1]) for match in matches if match)
    return frozenset()
