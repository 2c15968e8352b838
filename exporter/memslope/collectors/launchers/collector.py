"""The collector that reports when all that is watched only waits for a launcher's tasks."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from memslope.collectors.base import Collector, SampleBuilder
from memslope.collectors.kernel.procfs import Procfs, age_of
from memslope.collectors.launchers import known
from memslope.collectors.launchers.command import CHORES
from memslope.collectors.launchers.known import Launcher
from memslope.collectors.process.identity import Traits, is_helper
from memslope.collectors.process.process import Process

# A launcher that is done sooner has run an errand, such as `ssh HOST mkdir`.
_MIN_SECONDS, _MIN_SCHEDULER_SECONDS = 2.5, 1.0
_BUSY_SHARE = 0.1  # Of one core. A program that uses less is waiting.
_MAX_PROGRAMS = 8  # More than these are a job in their own right, and it would be costly to ask each.


@dataclass
class _Wait:
    """A time in which the job seems to wait for a launcher."""

    launcher: Launcher
    since: float
    cpu_seconds: float = 0.0  # What local programs have used meanwhile.
    cpu_counters: dict[str, float] = field(default_factory=dict)  # Each one's total at the last sample.


class LauncherCollector(Collector):
    """A launcher counts if it lasts, and no local program works meanwhile.

    So a trainer keeps its verdict when it calls ssh or has a container beside it, and a script that submits has none.
    """

    name = source = known.SOURCE

    def __init__(self, procfs: Procfs, command: Launcher | None) -> None:
        """`command` is the launcher that the job's command is known to be."""
        self._procfs, self._command = procfs, command
        self._examined: dict[str, tuple[Traits, Launcher | None]] = {}
        self._wait: _Wait | None = None

    def collect(self, sample: SampleBuilder) -> None:
        if launcher := self._command or self._awaited_launcher(sample):
            sample.issues.append(launcher.issue)

    def _awaited_launcher(self, sample: SampleBuilder) -> Launcher | None:
        processes = list(sample.processes.values())
        self._examined = {process.key: self._examine(process) for process in processes}
        launchers = {process: launcher for process in processes if (launcher := self._examined[process.key][1])}
        if not launchers and not self._wait:
            return None
        programs = [p for p in processes if _is_program(p) and launchers.keys().isdisjoint(_lineage(p))]
        awaited = [process for process, launcher in launchers.items() if _may_be_awaited(process, launcher, programs)]
        if awaited:
            first = min(awaited, key=lambda process: (not launchers[process].is_scheduler, process.started))
            # Whether programs are busy shows only from now on.
            self._wait = self._wait or _Wait(launchers[first], sample.time - (0 if programs else age_of(first.started)))
            self._wait.launcher = launchers[first]
        elif programs or not processes:
            # With only shells left the wait goes on, as a script may poll for what it has submitted.
            self._wait = None
        if not (wait := self._wait):
            return None
        self._count_cpu_time(wait, programs)
        lasted = sample.time - wait.since
        is_due = lasted >= (_MIN_SCHEDULER_SECONDS if wait.launcher.is_scheduler else _MIN_SECONDS)
        return wait.launcher if is_due and wait.cpu_seconds <= _BUSY_SHARE * lasted else None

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
    return not (is_helper(traits) or traits.name in CHORES or known.is_launcher_program(traits.name))


def _may_be_awaited(process: Process, launcher: Launcher, programs: list[Process]) -> bool:
    """Beside ssh or docker, a program counts as the job unless it has spent most of its life on that call."""
    if len(programs) > _MAX_PROGRAMS:
        return False
    callers, age = set(_lineage(process)), age_of(process.started)
    return launcher.is_scheduler or all(p in callers and age_of(p.started) < 2 * age for p in programs)


def _lineage(process: Process | None) -> Iterator[Process]:
    while process:
        yield process
        process = process.parent
