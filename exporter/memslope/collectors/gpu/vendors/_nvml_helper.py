"""The process that loads NVML. No NVML call has a timeout, so only a process of its own can be stopped in one.

For each line on standard input it answers with one line of JSON. An empty line before that means "still working".
Its arguments, if any, are the indexes of the only GPUs that it may attach to.
"""

import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import pynvml

_WATCHDOG_SECONDS = 20  # Ends a hung helper whose agent is no longer there to do it.
_HEARTBEAT_SECONDS = 0.5
_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
_UNSUPPORTED = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
_PROCESS_LISTS = ("Compute", "Graphics", "MPSCompute")
_NO_ATTACH = 2

Json = dict[str, Any]


class _Device(NamedTuple):
    label: str
    handle: Any
    uuid: str
    model: str
    minor: int | None

    @classmethod
    def at(cls, label: str, handle: Any, parent: Any) -> "_Device":
        uuid, model = _text(pynvml.nvmlDeviceGetUUID, handle), _text(pynvml.nvmlDeviceGetName, handle)
        return cls(label, handle, uuid, model, _optional(pynvml.nvmlDeviceGetMinorNumber, parent))


def main() -> None:
    # The driver's library may print, and must not do it into the answers.
    answers = os.dup(1)
    os.dup2(2, 1)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())

    last_heartbeat = 0.0

    def heartbeat() -> None:
        nonlocal last_heartbeat
        signal.alarm(_WATCHDOG_SECONDS)
        if time.monotonic() - last_heartbeat > _HEARTBEAT_SECONDS:
            last_heartbeat = time.monotonic()
            os.write(answers, b"\n")

    driver, indexes = None, [int(index) for index in sys.argv[1:]]
    known: dict[int, list[_Device]] = {}
    with open(answers, "w", buffering=1, closefd=False) as out:
        for _ in sys.stdin.buffer:
            last_heartbeat = time.monotonic()
            heartbeat()
            answer: Json
            try:
                if driver is None:
                    _initialise(indexes, heartbeat)
                    driver = _text(pynvml.nvmlSystemGetDriverVersion)
                answer = {"driver": driver, "devices": list(_read_devices(indexes, known, heartbeat))}
            except pynvml.NVMLError as error:
                answer = {"error": str(error), "no_driver": error.value in _NO_DRIVER}
            out.write(json.dumps(answer) + "\n")
            signal.alarm(0)
    # nvmlShutdown and the library's exit handlers can hang too.
    os._exit(0)


def _initialise(indexes: list[int], heartbeat: Callable[[], None]) -> None:
    """Initialise NVML. An attached client blocks a GPU's reset, so attach only to `indexes` if the driver can."""
    if indexes:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInitWithFlags(_NO_ATTACH)
            answers = list(_read_devices(indexes, {}, heartbeat))
            if answers and not any("error" in answer for answer in answers):
                return
            pynvml.nvmlShutdown()
    pynvml.nvmlInit()


def _read_devices(indexes: list[int], known: dict[int, list[_Device]], heartbeat: Callable[[], None]) -> Iterator[Json]:
    """Read each device. `known` caches the GPUs without MIG; MIG devices come and go, and are looked up each time."""
    for index in indexes or range(pynvml.nvmlDeviceGetCount()):
        heartbeat()
        try:
            if index not in known:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
                if not _mig_enabled(handle):
                    known[index] = [_Device.at(str(index), handle, handle)]
            devices = known.get(index) or _mig_devices(handle, index)
        except pynvml.NVMLError as error:
            yield _failure(str(index), error)
            continue
        for device in devices:
            try:
                yield _read_device(device)
            except pynvml.NVMLError as error:
                known.pop(index, None)
                yield _failure(device.label, error)


def _failure(label: str, error: Any) -> Json:
    # Without permission, the device belongs to another container.
    return {"label": label, "error": str(error), "refused": error.value == pynvml.NVML_ERROR_NO_PERMISSION}


def _mig_enabled(handle: Any) -> bool:
    mode = _optional(pynvml.nvmlDeviceGetMigMode, handle)
    return bool(mode and mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE)


def _mig_devices(parent: Any, index: int) -> list[_Device]:
    devices = []
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(parent)):
        try:
            handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(parent, slot)
            devices.append(_Device.at(f"{index}/{slot}", handle, parent))
        except pynvml.NVMLError as error:
            if error.value not in (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_ERROR_NO_PERMISSION):
                raise
    return devices


def _read_device(device: _Device) -> Json:
    # Memory comes first, so that whoever holds it is already in the list of processes.
    memory = _memory(device.handle)
    sizes = memory and [memory.total, memory.used, memory.free]
    identity = {"label": device.label, "uuid": device.uuid, "model": device.model, "minor": device.minor}
    return identity | {"memory": sizes, "processes": _processes(device.handle)}


def _memory(handle: Any) -> Any:
    """A device's memory. Version 1 of the call counts the driver's reserve as used, so it is only the fallback."""
    try:
        return pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)
    except pynvml.NVMLError as error:
        if error.value not in (*_UNSUPPORTED, pynvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH):
            raise
    return _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)


def _processes(handle: Any) -> list[tuple[int, int]] | None:
    """Pairs of PID and bytes, with 0 for "not told". None if the driver gives no list."""
    lists = [_process_list(kind, handle) for kind in _PROCESS_LISTS]
    if lists[0] is None and not any(lists):
        return None
    return [(process.pid, process.usedGpuMemory or 0) for listed in lists for process in listed or ()]


def _process_list(kind: str, handle: Any) -> Any:
    for version in "v3", "v2":
        query = getattr(pynvml, f"nvmlDeviceGet{kind}RunningProcesses_{version}", None)
        try:
            return query(handle) if query else None
        except pynvml.NVMLError as error:
            if error.value in (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION):
                return None
            if error.value != pynvml.NVML_ERROR_FUNCTION_NOT_FOUND:
                raise
    return None


def _optional(query: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value not in (*_UNSUPPORTED, pynvml.NVML_ERROR_NO_PERMISSION):
            raise
    return None


def _text(query: Callable[..., Any], *arguments: Any) -> str:
    try:
        return str(_optional(query, *arguments) or "")
    except UnicodeDecodeError:
        # Under WSL2, driver 555 gives such names.
        return ""


if __name__ == "__main__":
    main()
