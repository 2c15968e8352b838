"""Makes events of the errors that probes tell of. Their process has often ended by then, and its readings with it."""

from collections.abc import Mapping, Sequence
from typing import Any

from memslope.collectors.probe.errors import ErrorReport
from memslope.collectors.probe.pools import gpu_label
from memslope.collectors.probe.protocol import Pool
from memslope.collectors.process.process import Process
from memslope.model.events import AllocationError, DeathKind
from memslope.model.samples import Reading

_MAX_REMEMBERED = 128


class ErrorEvents:
    """Names each error's process and GPU as the last sample did, and passes on one fatal error for a process."""

    def __init__(self) -> None:
        self._readings: Sequence[Reading] = ()
        self._pools: Mapping[Process, Sequence[Pool]] = {}
        self._ended: dict[int, Process] = {}
        self._failed: dict[str, None] = {}  # The keys of the processes that have had their fatal error.

    def note_sample(self, readings: Sequence[Reading], pools: Mapping[Process, Sequence[Pool]]) -> None:
        self._readings, self._pools = readings, pools

    def note_ended(self, process: Process) -> None:
        _remember(self._ended, process.pid, process)

    def convert(self, reports: list[tuple[Process, ErrorReport]], watched: list[Process]) -> list[AllocationError]:
        """`reports` come with the process that sent each."""
        events, by_pid = [], self._ended | {process.pid: process for process in watched}
        # A child's own word knows more than its parent's.
        for sender, report in sorted(reports, key=lambda pair: pair[1].pid is not None):
            process = by_pid.get(report.pid or 0, sender)
            if report.error is None or process.key in self._failed:
                continue
            if report.error.fatal:
                _remember(self._failed, process.key, None)
            event = report.error._replace(process=process.key)
            events.append(self._with_gpu(event, process, report) if event.kind is DeathKind.GPU_OOM else event)
        return events

    def _with_gpu(self, event: AllocationError, process: Process, report: ErrorReport) -> AllocationError:
        on_gpus = [pool for pool in self._pools.get(process, ()) if pool.gpu is not None]
        known = [pool for pool in on_gpus if pool.framework == report.framework and report.gpu in (None, pool.gpu)]
        # A device has no pool if the very first allocation on it failed.
        pool = known[0] if len(known) == 1 else Pool(report.framework or "", report.gpu, 0, uuid=report.uuid)
        pools = {**self._pools, process: [*on_gpus, pool]}
        label = gpu_label(process, pool, pools, self._readings)
        return event._replace(gpu=label, capacity=event.capacity or pool.limit or pool.total)


def _remember(entries: dict[Any, Any], key: object, value: object) -> None:
    entries[key] = value
    if len(entries) > _MAX_REMEMBERED:
        del entries[next(iter(entries))]
