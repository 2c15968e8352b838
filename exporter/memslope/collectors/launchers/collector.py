"""The collector that reports when all that is watched only waits for a launcher's tasks."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from memslope.collectors.base import Collector, SampleBuilder
from memslope.collectors.kernel.procfs import Procfs, age_of
from memslope.collectors.launchers import known
from memslope.collectors.launchers.known import Launcher
from memslope.collectors.process.identity import Traits, is_helper
from memslope.collectors.process.process import Process
from memslope.units import MIB

# A launcher that is done sooner has run an errand, such as `ssh HOST mkdir`.
_MIN_SECONDS, _MIN_SCHEDULER_SECONDS = 2.5, 1.0
_BUSY_SHARE = 0.1  # Of one core. A program that uses less is waiting.
_MAX_PROGRAMS = 8  # More than these are a job in their own right, and it would be costly to ask each.
# A program has done real work once it holds this much, or has been busy for its life and used this much CPU time.
_MIN_WORK_BYTES, _MIN_WORK_CPU_SECONDS = 24 * MIB, 0.5
_START_SECONDS = 5.0  # How long a local job may take to show such work.
_START_SAMPLES = 6  # While a launcher runs, the wait is no longer than that for a first verdict.
# Commands that a script runs around its real work.
_CHORES = frozenset(
    "cat chmod cp date hostname ls mkdir rm touch sacct scontrol sinfo squeue qstat bjobs".split()  # noqa: SIM905
)


@dataclass
class _Wait:
    """A time in which the job seems to wait for a launcher."""

    launcher: Launcher
    since: float
    cpu_seconds: float = 0.0  # What local programs have used meanwhile.
    cpu_counters: dict[str, float] = field(default_factory=dict)  # Each one's total at the last sample.


class LauncherCollector(Collector):
    """A launcher counts if nothing local has ever worked, or if it lasts and no local program works meanwhile.

    So a trainer keeps its verdict when it calls ssh or has a container beside it, and a script that submits has none.
    """

    name = source = known.SOURCE

    def __init__(self, procfs: Procfs, named: Launcher | None) -> None:
        """`named` is the launcher that the job's command or its script names."""
        self._procfs, self._used = procfs, named
        self._examined: dict[str, tuple[Traits, Launcher | None]] = {}
        self._wait: _Wait | None = None
        self._has_worked, self._samples = False, 0
        self._watched_seconds = self._launcher_seconds = 0.0  # The second is the time for which any launcher has run.
        self._last_time: float | None = None

    @property
    def sole_launcher(self) -> Launcher | None:
        """The launcher of a job in which nothing local has done real work so far."""
        return None if self._has_worked else self._used

    def collect(self, sample: SampleBuilder) -> None:
        launchers, programs = self._sort_processes(list(sample.processes.values()))
        elapsed = 0.0 if self._last_time is None else max(0.0, sample.time - self._last_time)
        self._last_time = sample.time
        self._watched_seconds += elapsed
        self._samples += 1
        self._has_worked = self._has_worked or len(programs) > _MAX_PROGRAMS or any(map(self._works, programs))
        if launchers:
            self._launcher_seconds += elapsed
            self._used = max(filter(None, (*launchers.values(), self._used)), key=lambda one: one.is_scheduler)
        launcher = self._awaited_launcher(sample, launchers, programs)
        has_started = self._watched_seconds >= _START_SECONDS or (launchers and self._samples >= _START_SAMPLES)
        if not launcher and sample.processes and has_started:
            launcher = self.sole_launcher
        if launcher:
            sample.issues.append(launcher.issue)

    def _sort_processes(self, processes: list[Process]) -> tuple[dict[Process, Launcher], list[Process]]:
        """The launchers whose tasks are not in sight, and the programs that could be the job's real work."""
        self._examined = {process.key: self._examine(process) for process in processes}
        launchers = {process: launcher for process in processes if (launcher := self._examined[process.key][1])}
        if not launchers and not self._wait and self._has_worked:
            return {}, []  # Nothing is left to find out, as in most samples of a local job.
        programs, with_local_task = [], set()
        for process in filter(_is_program, processes):
            above = launchers.keys() & _lineage(process)
            # A launcher's child is its helper, unless it works. That of ssh is a proxy, however large.
            if not above or (all(launchers[each].name != "ssh" for each in above) and self._works(process)):
                programs.append(process)
                with_local_task |= above
        return {p: launcher for p, launcher in launchers.items() if p not in with_local_task}, programs

    def _works(self, program: Process) -> bool:
        if program.memory.held >= _MIN_WORK_BYTES:
            return True
        with suppress(OSError):
            least = max(_MIN_WORK_CPU_SECONDS, _BUSY_SHARE * age_of(program.started))
            return self._procfs.cpu_seconds(program.pid) >= least
        return False

    def _awaited_launcher(
        self, sample: SampleBuilder, launchers: dict[Process, Launcher], programs: list[Process]
    ) -> Launcher | None:
        awaited = [p for p, launcher in launchers.items() if self._may_be_awaited(p, launcher, programs)]
        if awaited:
            first = min(awaited, key=lambda process: (not launchers[process].is_scheduler, process.started))
            # Whether programs are busy shows only from now on.
            self._wait = self._wait or _Wait(launchers[first], sample.time - (0 if programs else age_of(first.started)))
            self._wait.launcher = launchers[first]
        elif programs or not sample.processes:
            # With only shells left the wait goes on, as a script may poll for what it has submitted.
            self._wait = None
        if not (wait := self._wait):
            return None
        self._count_cpu_time(wait, programs)
        lasted = sample.time - wait.since
        is_due = lasted >= (_MIN_SCHEDULER_SECONDS if wait.launcher.is_scheduler else _MIN_SECONDS)
        return wait.launcher if is_due and wait.cpu_seconds <= _BUSY_SHARE * lasted else None

    def _may_be_awaited(self, process: Process, launcher: Launcher, programs: list[Process]) -> bool:
        """Beside ssh or docker, a program counts as the job unless it has spent most of its life on such calls."""
        if len(programs) > _MAX_PROGRAMS:
            return False
        callers, in_calls = set(_lineage(process)), max(age_of(process.started), self._launcher_seconds)
        return launcher.is_scheduler or all(p in callers and age_of(p.started) < 2 * in_calls for p in programs)

    def _examine(self, process: Process) -> tuple[Traits, Launcher | None]:
        """Its command line is read again only when its traits change, as after an exec."""
        traits = process.identity.traits
        if (examined := self._examined.get(process.key)) and examined[0] is traits:
            return examined
        with suppress(OSError):
            if traits.program in known.SHELLS or any(map(known.is_launcher_program, (traits.name, traits.program))):
                return traits, known.find_launcher(list(map(os.fsdecode, self._procfs.arguments(process.pid))))
        return traits, None

    def _count_cpu_time(self, wait: _Wait, programs: list[Process]) -> None:
        before, wait.cpu_counters = wait.cpu_counters, {}
        for program in programs:
            with suppress(OSError):
                wait.cpu_counters[program.key] = used = self._procfs.cpu_seconds(program.pid)
                wait.cpu_seconds += used - before.get(program.key, used)


def _is_program(process: Process) -> bool:
    """Whether it could be the job's real work, unlike a shell, `tee` or `squeue`."""
    traits = process.identity.traits
    return not (is_helper(traits) or traits.name in _CHORES or known.is_launcher_program(traits.name))


def _lineage(process: Process | None) -> Iterator[Process]:
    while process:
        yield process
        process = process.parent
