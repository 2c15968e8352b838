"""Finds the most GPU memory that a client of NVIDIA's Multi-Process Service (MPS) may take. NVML does not tell it.

The client's variable can set a limit, and so can the control daemon, as under the Kubernetes device plugin. The
daemon's is read from its log where that can be seen, and else asked for with a command that changes nothing.
"""

import os
import re
import shutil
import stat
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress

from memslope.collectors.gpu.backend import Device, ProcessLimits
from memslope.collectors.kernel.procfs import Procfs
from memslope.units import GIB, MIB

_LIMIT, _PIPES, _LOGS = b"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT", b"CUDA_MPS_PIPE_DIRECTORY", b"CUDA_MPS_LOG_DIRECTORY"
_GRANTED, _VISIBLE = b"NVIDIA_VISIBLE_DEVICES", b"CUDA_VISIBLE_DEVICES"
_CONTROL = "nvidia-cuda-mps-control"
_DEFAULT_PIPES, _DEFAULT_LOGS = "/tmp/nvidia-mps", "/var/log/nvidia-mps"
_PLUGIN_PIPES = re.compile(r"/mps/([\w-][\w.-]*/[\w-][\w.-]*)/pipe")  # The group is the resource's name.
_PLUGIN_ROOT_ON_NODE = "/run/nvidia/mps"
_SIZE = re.compile(r"(\d{1,9}) ?([MG])B?", re.IGNORECASE | re.ASCII)
_LOGGED_LIMIT = re.compile(r"\] Cmd:set_default_device_pinned_mem_limit (\S+) (\S+)")
_LOGGED_START = "Starting control daemon"
_MAX_LOG_BYTES = MIB
_ASK_SECONDS = 1.0


def read_limits(procfs: Procfs, pid: int, devices: Sequence[Device], host_pids: bool) -> ProcessLimits:
    """The limits of one process. `host_pids` says that the visible PIDs are the node's."""
    found = procfs.variables(pid, {_LIMIT, _PIPES, _LOGS, _GRANTED, _VISIBLE})
    variables = {name: os.fsdecode(value) for name, value in found.items()}
    entries = (entry.partition("=") for entry in variables.get(_LIMIT, "").split(","))
    ordered = _in_client_order(devices, variables.get(_GRANTED, ""), variables.get(_VISIBLE))
    limits = _by_label([(name, size) for name, _, size in entries], ordered)

    pipes, root = variables.get(_PIPES, _DEFAULT_PIPES), procfs.path(pid, "root")
    plugin = _PLUGIN_PIPES.fullmatch(pipes)
    if not plugin and not os.path.exists(f"{root}{pipes}/control"):
        return ProcessLimits(limits)
    defaults = {}
    # The node agent may be root, and must not connect to a socket that a pod has named.
    if not host_pids and procfs.owner(pid).uid == os.geteuid():
        defaults = dict(_ask_daemon(root + pipes, ordered, equal_shares=bool(plugin)))
    if not defaults and plugin and host_pids:
        defaults = _read_log(procfs.path(1, f"root{_PLUGIN_ROOT_ON_NODE}/{plugin[1]}/log"), devices)
    elif not defaults and not host_pids:
        defaults = _read_log(root + variables.get(_LOGS, _DEFAULT_LOGS), devices)
    for label, size in defaults.items():
        limits[label] = min(size, limits.get(label, size))  # A client can only lower its limit.
    return ProcessLimits(limits, is_unknown=bool(plugin) and not limits)


def _in_client_order(devices: Sequence[Device], granted: str, visible: str | None) -> dict[str, Device]:
    """The devices by the numbers that CUDA gives them in a process. GPUs of one model are in the driver's order."""
    uuids = granted.split(",")
    in_container = [device for device in devices if device.uuid in uuids]
    numbered = {str(n): d for n, d in enumerate(in_container)} or {device.label: device for device in devices}
    if visible is None:
        return numbered
    chosen = (_find(name, numbered) for name in visible.split(","))
    return {str(number): device for number, device in enumerate(chosen) if device}


def _find(name: str, numbered: dict[str, Device]) -> Device | None:
    """The device with this number, or whose UUID begins so."""
    name = name.strip(" '\"")
    by_uuid = (device for device in numbered.values() if name.startswith("GPU-") and device.uuid.startswith(name))
    return numbered.get(name) or next(by_uuid, None)


def _by_label(entries: list[tuple[str, str]], numbered: dict[str, Device]) -> dict[str, int]:
    pairs = ((_find(name, numbered), _parse_size(size)) for name, size in entries)
    return {device.label: size for device, size in pairs if device and size}


def _parse_size(text: str) -> int | None:
    match = _SIZE.fullmatch(text.strip(" '\"\n"))
    return int(match[1]) * (GIB if match[2].upper() == "G" else MIB) if match else None


def _ask_daemon(pipes: str, numbered: dict[str, Device], *, equal_shares: bool) -> Iterator[tuple[str, int]]:
    program = shutil.which(_CONTROL)
    if program is None:
        return
    environment = os.environ | {_PIPES.decode(): pipes}
    with suppress(OSError, subprocess.TimeoutExpired):
        for number, device in numbered.items():
            question = f"get_default_device_pinned_mem_limit {number if equal_shares else device.label}\n".encode()
            reply = subprocess.run(
                [program], input=question, env=environment, capture_output=True, timeout=_ASK_SECONDS, check=False
            )
            if size := _parse_size(reply.stdout.decode(errors="replace")):
                yield device.label, _exact_share(size, device) if equal_shares else size


def _exact_share(reported: int, device: Device) -> int:
    """Undo the daemon's rounding down to whole GiB, given that the device plugin divides a GPU into equal shares."""
    if reported % GIB or not device.memory or device.memory.total < reported:
        return reported
    share = device.memory.total // (device.memory.total // reported) // MIB * MIB
    return share if share < reported + GIB else reported


def _read_log(directory: str, devices: Sequence[Device]) -> dict[str, int]:
    """The limits that the running daemon has logged. They are set as it starts."""
    path = f"{directory}/control.log"
    with suppress(OSError):
        if stat.S_ISREG((status := os.stat(path)).st_mode):
            with open(path, "rb") as file:
                text = file.read(_MAX_LOG_BYTES).decode(errors="replace")
            # The plugin begins a new log for each daemon. Any other long log may have a later start further on.
            if status.st_size <= _MAX_LOG_BYTES or _PLUGIN_ROOT_ON_NODE in directory:
                entries = _LOGGED_LIMIT.findall(text.rpartition(_LOGGED_START)[2])
                return _by_label(entries, {device.label: device for device in devices})
    return {}
