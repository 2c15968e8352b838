"""The limit of Ray's memory monitor, which kills workers before the kernel would. It is part of the raylet."""

import base64
import json
from contextlib import suppress
from typing import NamedTuple

from memslope.collectors.kernel.capacity import Capacity
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.process.process import Process, Processes

_RAYLET, _HEAD = "raylet", "gcs_server"
_TEARDOWN_SECONDS = 30.0  # The raylet ends before its job does, and the report must still have its limit.
_CONFIG_OPTION = b"--config_list="


class RaySettings(NamedTuple):
    """Ray's settings, by its names and with its defaults. Each is also a variable that begins with `RAY_`."""

    memory_usage_threshold: float = 0.95
    memory_monitor_refresh_ms: float = 250  # 0 turns the monitor off.
    min_memory_free_bytes: float = -1  # If set, a worker is killed only once less than this is free too.

    def lower(self, capacity: Capacity) -> Capacity:
        """The capacity up to the use at which Ray kills a worker."""
        if not capacity.limit or self.memory_monitor_refresh_ms <= 0 or not 0 < self.memory_usage_threshold <= 1:
            return capacity
        limit = capacity.limit * self.memory_usage_threshold
        if self.min_memory_free_bytes >= 0:
            limit = max(limit, capacity.limit - self.min_memory_free_bytes)
        return capacity._replace(limit=max(1, int(limit)))


class RayletFinder:
    """Finds the raylet among a container's processes, and reads its settings once."""

    def __init__(self, procfs: Procfs) -> None:
        self._procfs = procfs
        self._raylet: Process | None = None
        self._settings, self._keep_until = RaySettings(), 0.0

    def settings(self, processes: Processes, now: float) -> RaySettings | None:
        """None if no raylet runs. A setting that cannot be read is taken to have its default."""
        if self._raylet is None or not self._raylet.alive:
            self._raylet = _find(processes, _RAYLET)
            if self._raylet is None:
                return self._settings if now < self._keep_until else None
            self._settings = RaySettings()
            for name, value in (self._read_variables(self._raylet) | self._read_system_config(processes)).items():
                if name in RaySettings._fields and isinstance(value, bytes | int | float):
                    with suppress(ValueError, OverflowError):
                        self._settings = self._settings._replace(**{name: float(value)})
        self._keep_until = now + _TEARDOWN_SECONDS
        return self._settings

    def _read_variables(self, raylet: Process) -> dict[str, object]:
        names = {f"RAY_{name}".encode(): name for name in RaySettings._fields}
        with suppress(OSError):
            return {names[name]: value for name, value in self._procfs.variables(raylet.pid, set(names)).items()}
        return {}

    def _read_system_config(self, processes: Processes) -> dict[str, object]:
        """The `_system_config` of `ray.init` or `ray start`, which overrides variables. Only the head node shows it."""
        head = _find(processes, _HEAD)
        with suppress(OSError, ValueError, RecursionError):
            for argument in self._procfs.arguments(head.pid) if head else ():
                if argument.startswith(_CONFIG_OPTION):
                    config = json.loads(base64.b64decode(argument.removeprefix(_CONFIG_OPTION)))
                    return config if isinstance(config, dict) else {}
        return {}


def _find(processes: Processes, program: str) -> Process | None:
    for process in processes:
        if process.identity.traits.program == program:
            return process
    return None
