"""One sample from all the sources, each of which may fail alone."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple

from memslope.collectors.clock import Clock
from memslope.collectors.gpu.collector import GpuMeter
from memslope.collectors.gpu.ownership import AUTO
from memslope.collectors.gpu.vendors.nvidia.reader import GpuSource
from memslope.collectors.host.collector import HostMeter
from memslope.collectors.host.sharing import Budget
from memslope.collectors.kernel.capacity import read_machine
from memslope.collectors.kernel.procfs import Procfs
from memslope.collectors.platform import Platform
from memslope.collectors.probe.collector import Prober
from memslope.collectors.probe.pools import with_pools
from memslope.collectors.process.process import Process, find_viewer
from memslope.collectors.process.table import ProcessTable, Target
from memslope.collectors.shm import ShmMeter
from memslope.model.findings import Findings
from memslope.model.issues import Reason, Severity, Source, SourceIssue
from memslope.model.samples import Reading, Sample
from memslope.text import printable

LONGEST_NVML_WAIT = 0.5
_SHORT_ID = 12
_NOTHING_TO_WATCH = SourceIssue(
    Source.PROCFS,
    Reason.NO_PROCESSES,
    Severity.LIMITED,
    "There is no process to watch.",
    "In a pod, set shareProcessNamespace. In a container, join the job's PID namespace.",
)


class _Container(NamedTuple):
    name: str | None
    host: HostMeter
    shm: ShmMeter

    def read_shm(self, viewer: Process, now: float) -> tuple[list[Reading], list[SourceIssue]]:
        return self.shm.read(viewer, now, charged=self.host.charged_shared)


class Sampler:
    def __init__(
        self,
        procfs: Procfs,
        nvml: GpuSource,
        target: Target,
        *,
        interval: float,
        limit: int | None = None,
        own_gpus: Collection[str] = (AUTO,),
        platform: Platform | None = None,
        clock: Clock | None = None,
    ) -> None:
        self._platform = platform = platform or Platform(procfs)
        self._clock = clock or Clock()
        self._procfs, self._nvml, self._limit = procfs, nvml, limit
        self._nvml_wait = min(interval / 2, LONGEST_NVML_WAIT)
        self._table = ProcessTable(procfs, target, platform.pids)
        self._budget = Budget(interval)
        self._gpus = GpuMeter(platform, own_gpus)
        self._prober = Prober(procfs, platform.probe_advice)
        self._containers: dict[str | None, _Container] = {}
        self._own_pid = procfs.own_pid()
        self._helpers: Callable[[], set[int]] = set

    @property
    def processes(self) -> Mapping[int, Process]:
        return self._table.processes

    def ignore(self, helpers: Callable[[], set[int]]) -> None:
        """Further processes of memslope's own."""
        self._helpers = helpers

    def note_gpus_in_use(self, patience: float) -> None:
        """Call before the job starts. What is on a GPU then is a neighbour's."""
        self._gpus.read(self._nvml.read(patience), {}, 0.0)

    def take(self) -> Sample:
        # NVML goes first, so that every process it lists is in the table by the time the two are matched.
        gpu_state = self._nvml.read(self._nvml_wait)
        now = self._clock.read()
        readings: list[Reading] = []
        issues: list[SourceIssue] = []

        def gather(source: str, read: Callable[[], tuple[list[Reading], list[SourceIssue]]]) -> None:
            try:
                found, missed = read()
            except Exception as error:
                message = printable(f"Reading {source} failed: {error!r}.")
                found, missed = [], [SourceIssue(source, Reason.ERROR, Severity.FAILING, message)]
            readings.extend(found)
            issues.extend(missed)

        gather("procfs", partial(self._refresh, now))
        self._budget.next_sample()
        machine = read_machine(self._procfs)
        containers = self._by_container()
        for container, processes in containers if self._platform.measures_host else ():
            gather("procfs", partial(container.host.read, processes, self._ours(), machine, now))
            gather("procfs", partial(container.read_shm, find_viewer(processes), now))
        gather("nvml", partial(self._gpus.read, gpu_state, self._table.processes, now))
        gather(Source.PROBE, partial(self._add_pools, readings, now))
        distinct = tuple({(issue.source, issue.reason): issue for issue in issues}.values())
        return Sample(now, readings, distinct, self._prober.probes(), self._prober.in_use)

    def follow(self, findings: Findings, sustain: float) -> None:
        self._prober.follow(findings, sustain)

    def interrupt(self) -> None:
        self._nvml.close()

    def close(self) -> None:
        self._prober.close()
        self._table.close()
        self._procfs.deadline.close()

    def _ours(self) -> set[int]:
        return {self._own_pid, *self._helpers(), *self._nvml.pids()}

    def _refresh(self, now: float) -> tuple[list[Reading], list[SourceIssue]]:
        self._table.refresh(now, self._ours)
        return [], self._table.issues() + ([] if self._table.processes else [_NOTHING_TO_WATCH])

    def _add_pools(self, readings: list[Reading], now: float) -> tuple[list[Reading], list[SourceIssue]]:
        pools, issues = self._prober.read(self._table.processes, now)
        if pools:
            readings[:] = with_pools(readings, pools)
        return [], issues

    def _by_container(self) -> list[tuple[_Container, list[Process]]]:
        members: dict[str | None, list[Process]] = {}
        for process in self._table.processes.values():
            members.setdefault(process.container_id, []).append(process)
        self._containers = {
            identifier: self._containers[identifier] for identifier in members.keys() & self._containers
        }
        for identifier, processes in members.items():
            if identifier not in self._containers:
                name = identifier and self._name(identifier, processes[0])
                host = HostMeter(self._platform, self._budget, identifier, name, self._limit)
                self._containers[identifier] = _Container(name, host, ShmMeter(self._procfs, identifier, name))
            for process in processes:
                process.container = self._containers[identifier].name
        return [(self._containers[identifier], processes) for identifier, processes in members.items()]

    def _name(self, identifier: str, process: Process) -> str:
        name = self._platform.container_name(identifier, process.pid)
        # On a whole node, several pods can have a container of the same name.
        if name and any(container.name == name for container in self._containers.values()):
            return f"{name}-{identifier[:_SHORT_ID]}"
        return name or identifier[:_SHORT_ID]
