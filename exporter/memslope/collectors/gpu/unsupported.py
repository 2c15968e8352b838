"""Recognizes the accelerators that no backend reads, so that a job with one is not told that it has no GPU."""

import os
import re
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path

from memslope.collectors.gpu.backend import GpuBackend

# These vendors' network cards and FPGAs have other names. The last pattern is for the vendors that are not listed.
RESOURCE_PATTERN = re.compile(
    r"""amd\.com/[sdtqc]px_nps\d+ | (gpu|npu)\.intel\.com/.+ | cloud-tpus\.google\.com/.+ | aws\.amazon\.com/neuron.*
    | huawei\.com/ascend.* | qualcomm\.com/qaic.* | ibm\.com/(spyre|aiu).*
    | (habana\.ai | furiosa\.ai | rebellions\.ai | tenstorrent\.com)/.+
    | (?!rdma/|networking\.)[^/]+/[qsv]?(gpu|tpu|npu|xpu|ipu|dcu|gcu|mlu|cuda)(?!direct).*""",
    re.VERBOSE | re.IGNORECASE,
)

_DEVICES = {  # By their names in /dev.
    r"kfd": "an AMD GPU",
    r"hl\d+": "an Intel Gaudi",
    r"accel\d+": "a TPU",
    r"neuron\d+": "an AWS Neuron device",
    r"davinci\d+": "a Huawei Ascend",
    r"cambricon_dev\d+": "a Cambricon MLU",
    r"accel": "an accelerator in /dev/accel",
}
_INTEL, _INTEGRATED_SLOT = "0x8086", "0000:00:02.0"
_MAX_ENTRIES = 2048  # Of one directory. A privileged container has the several hundred of its node.


def find_device(backend: GpuBackend, roots: Iterable[str], sysfs: str = "/sys") -> str | None:
    """The kind of accelerator in the /dev of these root directories. None if one has a GPU of the backend's."""
    names = {name for root in roots for name in _list(root, "dev") + _list(root, "dev", "dri")}
    if any(map(backend.device_node.fullmatch, names)):
        return None
    for pattern, kind in _DEVICES.items():
        if any(re.fullmatch(pattern, name) for name in names):
            return kind
    render_nodes = (Path(sysfs, "class/drm", name, "device") for name in names if name.startswith("renderD"))
    return "an Intel GPU" if any(map(_is_intel_card, render_nodes)) else None


def _is_intel_card(device: Path) -> bool:
    """An integrated GPU does not count: most desktops have one, and its memory is the host's."""
    with suppress(OSError):
        return (device / "vendor").read_text().strip() == _INTEL and device.resolve().name != _INTEGRATED_SLOT
    return False


def _list(root: str, *components: str) -> list[str]:
    """The first names in a directory below `root`. The job controls what is there, so no link is followed."""
    with suppress(OSError), ExitStack() as opened:
        directory = os.open(root, os.O_PATH | os.O_DIRECTORY)  # /proc/PID/root is the kernel's own link.
        opened.callback(os.close, directory)
        for name in components:
            directory = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=directory)
            opened.callback(os.close, directory)
        return [entry.name for entry in islice(opened.enter_context(os.scandir(directory)), _MAX_ENTRIES)]
    return []
