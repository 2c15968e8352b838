"""One sample from all the sources, each of which may fail alone."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple

from memslope.sources.capacity import read_machine
from memslope.sources.gap import PROBE, Gap, Severity
from memslope.sources.nvml.client import GpuSource
from memslope.sources.procfs import Procfs
from memslope.text import printable
from memslope.watch.findings import Findings
from memslope.watch.gpu import GpuMeter
from memslope.watch.host import HostMeter
from memslope.watch.loop import Clock
from memslope.watch.ownership import AUTO
from memslope.watch.probing.pools import with_pools
from memslope.watch.probing.prober import Prober
from memslope.watch.process import Process, find_viewer
from memslope.watch.sample import Reading, Sample
from memslope.watch.sharing import Budget
from memslope.watch.shm import ShmMeter
from memslope.watch.surroundings import Surroundings
from memslope.watch.table import ProcessTable, Target

LONGEST_NVML_WAIT = 0.5
_SHORT_ID = 12
_NOTHING_TO_WATCH = Gap(
    "procfs",
    "no-processes",
    Severity.LIMITED,
    "There is no process to watch.",
    "In a pod, set shareProcessNamespace. In a container, join the job's PID namespace.",
)


class _Container(NamedTuple):
    name: str | None
    host: HostMeter
    shm: ShmMeter

    def read_shm(self, viewer: Process, now: float) -> tuple[list[Reading], list[Gap]]:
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
        surroundings: Surroundings | None = None,
        clock: Clock | None = None,
    ) -> None:
        self._surroundings = surroundings = surroundings or Surroundings(procfs)
        self._clock = clock or Clock()
        self._procfs, self._nvml, self._limit = procfs, nvml, limit
        self._nvml_wait = min(interval / 2, LONGEST_NVML_WAIT)
        self._table = ProcessTable(procfs, target, surroundings.pids)
        self._budget = Budget(interval)
        self._gpus = GpuMeter(surroundings, own_gpus)
        self._prober = Prober(procfs, surroundings.probe_advice)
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
        gaps: list[Gap] = []

        def gather(source: str, read: Callable[[], tuple[list[Reading], list[Gap]]]) -> None:
            try:
                found, missed = read()
            except Exception as error:
                message = printable(f"Reading {source} failed: {error!r}.")
                found, missed = [], [Gap(source, "error", Severity.FAILING, message)]
            readings.extend(found)
            gaps.extend(missed)

        gather("procfs", partial(self._refresh, now))
        self._budget.next_sample()
        machine = read_machine(self._procfs)
        containers = self._by_container()
        for container, processes in containers if self._surroundings.measures_host else ():
            gather("procfs", partial(container.host.read, processes, self._ours(), machine, now))
            gather("procfs", partial(container.read_shm, find_viewer(processes), now))
        gather("nvml", partial(self._gpus.read, gpu_state, self._table.processes, now))
        gather(PROBE, partial(self._add_pools, readings, now))
        distinct = tuple({(gap.source, gap.reason): gap for gap in gaps}.values())
        return Sample(now, readings, distinct, self._prober.clues(), self._prober.in_use)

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

    def _refresh(self, now: float) -> tuple[list[Reading], list[Gap]]:
        self._table.refresh(now, self._ours)
        return [], self._table.gaps() + ([] if self._table.processes else [_NOTHING_TO_WATCH])

    def _add_pools(self, readings: list[Reading], now: float) -> tuple[list[Reading], list[Gap]]:
        pools, gaps = self._prober.read(self._table.processes, now)
        if pools:
            readings[:] = with_pools(readings, pools)
        return [], gaps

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
                host = HostMeter(self._surroundings, self._budget, identifier, name, self._limit)
                self._containers[identifier] = _Container(name, host, ShmMeter(self._procfs, identifier, name))
            for process in processes:
                process.container = self._containers[identifier].name
        return [(self._containers[identifier], processes) for identifier, processes in members.items()]

    def _name(self, identifier: str, process: Process) -> str:
        name = self._surroundings.container_name(identifier, process.pid)
        # On a whole node, several pods can have a container of the same name.
        if name and any(container.name == name for container in self._containers.values()):
            return f"{name}-{identifier[:_SHORT_ID]}"
        return name or identifier[:_SHORT_ID]
