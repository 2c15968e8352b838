"""Remembers each process's own limits on GPU memory, such as an MPS client's share of a GPU."""

from collections.abc import Sequence

from memslope.collectors.gpu.backend import Device, ProcessLimits
from memslope.collectors.platform import Platform
from memslope.collectors.process.process import Process

_RETRY_SECONDS = 300.0
_MAX_EXCESS = 1.25  # The driver's figure includes a context, which the limit may not.


class LimitCache:
    """Reads a process's limits when it is first seen on a GPU. They are fixed once it has started CUDA."""

    def __init__(self, platform: Platform) -> None:
        self._platform = platform
        self._known: dict[Process, tuple[ProcessLimits, float]] = {}  # With when they were read.

    @property
    def any_unknown(self) -> bool:
        return any(limits.is_unknown for limits, _ in self._known.values())

    def update(self, processes: Sequence[Process], devices: Sequence[Device], now: float) -> None:
        known, self._known, platform = self._known, {}, self._platform
        for process in dict.fromkeys(processes):
            limits, read_at = known.get(process, (None, now))
            if limits is None or (limits.is_unknown and now >= read_at + _RETRY_SECONDS):
                try:
                    limits = platform.gpu_backend.read_limits(platform.procfs, process.pid, devices, platform.host_pids)
                except TimeoutError:
                    continue
                except OSError:
                    limits = ProcessLimits()
                read_at = now
            self._known[process] = limits, read_at

    def limit(self, process: Process, device: Device, size: int) -> int | None:
        """The limit of a process that holds `size` on a device. One that it is far above is not in force."""
        limit = self._known[process][0].by_device.get(device.label) if process in self._known else None
        return limit if limit and size <= _MAX_EXCESS * limit else None
