"""NVIDIA GPUs, read through NVML: the vendor's facts. `reader` runs `helper`, and `answers` parses its output."""

import os
import re

from memslope.collectors.gpu.backend import GpuBackend
from memslope.collectors.gpu.vendors.nvidia.answers import SOURCE
from memslope.collectors.gpu.vendors.nvidia.reader import NvmlReader
from memslope.collectors.kernel.files import read_bytes
from memslope.collectors.kernel.procfs import Procfs
from memslope.model.samples import Attribution

_OPEN_MODULE = re.compile(rb"NVRM version: NVIDIA UNIX Open Kernel Module(?: for \S+)?\s+(\d+)\.(\d+)")
_FIRST_WITH_LOCAL_PIDS = (535, 113)
_FIRST_WITH_LOCAL_BYTES = (565, 0)


def _find_attribution(procfs: Procfs, host_pids: bool) -> Attribution:
    """Outside the host's PID namespace, what NVML's process lists mean depends on the kernel module's version."""
    if procfs.in_host_pid_namespace():
        return Attribution.EXACT
    try:
        module = _OPEN_MODULE.search(read_bytes(f"{procfs.root}/driver/nvidia/version"))
    except OSError:
        # The node may itself be a container, as under kind.
        return Attribution.EXACT if host_pids else Attribution.NONE
    version = (int(module[1]), int(module[2])) if module else (0, 0)
    if version >= _FIRST_WITH_LOCAL_BYTES:
        return Attribution.EXACT
    return Attribution.PRESENCE if version >= _FIRST_WITH_LOCAL_PIDS else Attribution.NONE


BACKEND = GpuBackend(
    source=SOURCE,
    is_installed=lambda: os.path.exists("/proc/driver/nvidia"),
    open_reader=NvmlReader,
    attribution=_find_attribution,
    attribution_fix="Run in the host's PID namespace, or use the open kernel module 565 or later.",
    compute_nodes=("/dev/nvidia-uvm", "/dev/dxg"),
    device_node=re.compile(r"nvidia(\d+)", re.ASCII),
    grant_variable=b"NVIDIA_VISIBLE_DEVICES",
    uuid_prefixes=("GPU-", "MIG-"),
    resource_pattern=re.compile(r"nvidia\.com/(mig-.*|.*gpu.*)"),  # NVIDIA's network cards share the prefix.
    sidecar_variables={"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "utility"},
)
