"""What the PIDs and bytes in NVML's process lists mean, which depends on the kernel module and on who asks."""

import re

from memslope.collectors.kernel.files import read_bytes
from memslope.collectors.kernel.procfs import Procfs
from memslope.model.samples import Attribution

_OPEN_MODULE = re.compile(rb"NVRM version: NVIDIA UNIX Open Kernel Module(?: for \S+)?\s+(\d+)\.(\d+)")
_FIRST_WITH_LOCAL_PIDS = (535, 113)
_FIRST_WITH_LOCAL_BYTES = (565, 0)


def find_attribution(procfs: Procfs, *, host_pids: bool = False) -> Attribution:
    """`host_pids` says that these are the node's PIDs. The node may itself be a container, as under kind."""
    if procfs.in_host_pid_namespace():
        return Attribution.EXACT
    try:
        module = _OPEN_MODULE.search(read_bytes(f"{procfs.root}/driver/nvidia/version"))
    except OSError:
        return Attribution.EXACT if host_pids else Attribution.NONE
    version = (int(module[1]), int(module[2])) if module else (0, 0)
    if version >= _FIRST_WITH_LOCAL_BYTES:
        return Attribution.EXACT
    return Attribution.PRESENCE if version >= _FIRST_WITH_LOCAL_PIDS else Attribution.NONE
