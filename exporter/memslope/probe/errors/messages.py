"""Recognizes an allocation error by its class and its message, and takes the numbers out of that.

The patterns follow the libraries' own wording, mostly from its start, so an error that only mentions memory is none.
They are compiled at their first use, to keep each Python's start short.
"""

from __future__ import annotations

import os
import re
from math import prod

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection
    from typing import Any

_GPU_OOM, _SHM_FULL, _TOO_MANY_FILES = "gpu-oom", "shm-full", "too-many-files"
_SHM = "/dev/shm"
_MAX_FREE_SHARE = 0.01  # Of a /dev/shm that counts as full.

_TORCH_OOM = {"torch.OutOfMemoryError", "torch.cuda.OutOfMemoryError"}
_CUPY = {"cupy.cuda.memory.OutOfMemoryError", "cupy_backends.cuda.api.runtime.CUDARuntimeError"}
_TENSORFLOW = "tensorflow.python.framework.errors_impl.ResourceExhaustedError"
# A quoted traceback does not tell a class's bases.
_RUNTIME_ERRORS = ("RuntimeError", "torch.AcceleratorError", "torch.distributed.DistBackendError")

_CUDA_ERROR = (
    r"(?:CUDA|HIP) out of memory\. Tried to allocate|(?:CUDA|HIP)(?: driver)? error: out of memory"
    r"|(?:CUDA|cuDNN) error: CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED|Triton Error \[CUDA\]: out of memory"
)
# On the CPU, XLA says "Out of memory allocating".
_XLA_ERROR = r"Out of memory while trying to allocate|Failed to allocate request for|CUDA_ERROR_OUT_OF_MEMORY"
_TENSORFLOW_ERROR = r"by allocator (?:GPU_\d+_bfc|gpu_async)|device:GPU:\d+\}\} failed to allocate memory"
_SHM_ERROR = (
    r"DataLoader worker \(pid \d+\) is killed by signal: Bus error"
    r"|unable to (?:write to|allocate shared memory\(shm\) for) file </torch_"
    r"|(?s:NCCL error.*while creating shared memory segment /dev/shm/nccl-)"
)
_FILES_ERROR = r"Too many open files\. Communication|received 0 items of ancdata|unable to .*Too many open files \(24\)"

_SIZE = r"(\d[\d,]*(?:\.\d+)?) ?(bytes|B|[KMGT]iB)\b"
_UNITS = {"bytes": 1, "B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
_FIGURES = {
    "requested": ("to allocate #", "Requested +: #", r"request for \S+ \(#", "memory allocating #"),
    "allocated": ("# is allocated by PyTorch", "# already allocated", "Currently allocated +: #"),
    "reserved": ("# reserved in total", "allocated so far: #"),
    "unallocated": ("# is reserved by PyTorch but unallocated",),
    "free": ("# is free", "# free;", r"Free \(according to CUDA\): #"),
    "capacity": ("# allowed;", "total capaci?ty of #", "# total capacity", "Device limit +: #", "limit set to: #"),
}
"""The wordings of each, the best first, with # for the size. PyTorch's changed in 2.1, which wrote "capacty"."""
_DEVICE = r"(?:\bGPU[ :_]|on device (?:ordinal )?)(\d{1,3})(?!\d)"
_TENSOR = r"tensor with shape ?\[([\d,]{1,200})\] and type (\w+)"
_ITEM_BYTES = {"bool": 1, "int8": 1, "uint8": 1, "half": 2, "bfloat16": 2, "float": 4, "int32": 4}
_ITEM_BYTES |= {"double": 8, "int64": 8}
_MAX_BYTES = 2**53


def recognize(classes: Collection[str], message: str) -> dict[str, Any] | None:
    """The error's `kind`, and for a GPU the figures that it gives. None if it is no allocation error.

    `classes` are the names of its class and of that one's bases, as a traceback prints them.
    """
    is_runtime_error = any(name.endswith(_RUNTIME_ERRORS) for name in classes)
    if framework := _framework_out_of_memory(classes, message, is_runtime_error=is_runtime_error):
        return {"kind": _GPU_OOM, "framework": framework, **_figures(message)}
    if is_runtime_error and re.match(_SHM_ERROR, message):
        return {"kind": _SHM_FULL}
    if "OSError" in classes and message.startswith("[Errno 28]") and _is_about_shm(message):
        return {"kind": _SHM_FULL}
    if (
        (is_runtime_error and re.match(_FILES_ERROR, message))
        or ("OSError" in classes and message.startswith("[Errno 24]"))
        or (("ImportError" in classes or _TENSORFLOW in classes) and re.search("[:;] Too many open files", message))
    ):
        return {"kind": _TOO_MANY_FILES}
    return None


def _framework_out_of_memory(classes: Collection[str], message: str, *, is_runtime_error: bool) -> str | None:
    """The framework that has found no room on a GPU, if one has."""
    if _TORCH_OOM.intersection(classes):
        return None if "CPUAllocator" in message else "pytorch"
    if _CUPY.intersection(classes):
        return "cupy" if message.startswith(("Out of memory", "cudaErrorMemoryAllocation")) else None
    if _TENSORFLOW in classes:
        return "tensorflow" if re.search(f"{_TENSORFLOW_ERROR}|{_XLA_ERROR}", message) else None
    if (is_runtime_error or "ValueError" in classes) and message.startswith("RESOURCE_EXHAUSTED: "):
        return "jax" if re.search(_XLA_ERROR, message) else None
    return "pytorch" if is_runtime_error and re.match(_CUDA_ERROR, message) else None


def _is_about_shm(message: str) -> bool:
    """Whether the file that found no room is in /dev/shm. A failed write names none, and a copy names its own last."""
    if named := re.search(r"'([^']*)'$", message):
        return os.path.realpath(named[1]).startswith(f"{_SHM}/")
    try:
        usage = os.statvfs(_SHM)
    except OSError:
        return False
    return usage.f_bavail < _MAX_FREE_SHARE * usage.f_blocks


def _figures(message: str) -> dict[str, int]:
    figures = {}
    for name, wordings in _FIGURES.items():
        matches = (re.search(wording.replace("#", _SIZE), message) for wording in wordings)
        if size := next(filter(None, matches), None):
            figures[name] = round(min(_MAX_BYTES, float(size[1].replace(",", "")) * _UNITS[size[2]]))
    unallocated = figures.pop("unallocated", None)
    if unallocated is not None and "allocated" in figures:
        figures["reserved"] = figures["allocated"] + unallocated
    if (tensor := re.search(_TENSOR, message)) and tensor[2] in _ITEM_BYTES:
        figures["requested"] = prod(map(int, tensor[1].split(","))) * _ITEM_BYTES[tensor[2]]
    if device := re.search(_DEVICE, message):
        figures["gpu"] = int(device[1])
    return {name: value for name, value in figures.items() if value < _MAX_BYTES}
