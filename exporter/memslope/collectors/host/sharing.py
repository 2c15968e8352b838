"""Estimates how much memory processes hold when they share pages, from as few PSS reads as possible.

A forked worker's RSS counts its parent's pages, and stays flat while it copies them. So a fork counts here with its
private pages only, and every other process with its RSS. What that sum misses or counts twice is measured by a sweep
of PSS reads. Between reads, a process's figures follow the change in its RSS.
"""

from collections import deque
from collections.abc import Collection, Iterable
from enum import Enum
from typing import NamedTuple

from memslope.collectors.kernel.procfs import Procfs, Rollup
from memslope.collectors.process.process import Process
from memslope.units import GIB, MIB

_MAX_STALL_SECONDS = 0.05
_STALL_MARGIN = 0.9
_USUAL_SECONDS_PER_BYTE = 0.015 / GIB
_LEARN_FROM_BYTES = 64 * MIB
_BUDGET_SHARE = 0.004
_MIN_BUDGET_SECONDS = 0.004  # Per sample, so that a short interval gets fresh figures too.
_CALL_SECONDS = 0.0001
_MIN_READ_BYTES = 4 * MIB


class Obstacle(Enum):
    """Why a process's PSS cannot be read. The value ends the message that tells the user."""

    TOO_LARGE = "some are too large to measure without stalling them"
    REFUSED = "their page maps cannot be read"
    UNSUPPORTED = "this kernel does not tell which"


class SizeEstimate(NamedTuple):
    """The memory of several processes. `bytes` is exact, or with an obstacle an upper bound."""

    bytes: int
    lower_bound: int
    obstacle: Obstacle | None


class _PssReading(NamedTuple):
    proportional: int
    private: int
    held: int  # The RSS figure at the time.
    shared_elsewhere: int = 0  # The part of its shared memory that is other processes' share.
    obstacle: Obstacle | None = None


_NOT_READ = _PssReading(0, 0, 0)


class PssBudget:
    """The time that may go into PSS reads, and the size of process that one read may stall."""

    def __init__(self, interval: float) -> None:
        self.set_interval(interval)
        self._seconds_per_byte = _USUAL_SECONDS_PER_BYTE
        self.seconds = _MAX_STALL_SECONDS

    def set_interval(self, interval: float) -> None:
        self._interval = interval
        self._per_sample = max(_MIN_BUDGET_SECONDS, _BUDGET_SHARE * interval)

    def next_sample(self) -> None:
        self.seconds = min(self.seconds + self._per_sample, max(self._per_sample, _MAX_STALL_SECONDS))
        # One slow read must not rule out the large processes for ever.
        self._seconds_per_byte = max(_USUAL_SECONDS_PER_BYTE, 0.999 * self._seconds_per_byte)

    def allows(self, size: int) -> bool:
        return size * self._seconds_per_byte <= _STALL_MARGIN * _MAX_STALL_SECONDS

    def time_to_read(self, size: int) -> float:
        return size * self._seconds_per_byte / self._per_sample * self._interval

    def spend(self, rollup: Rollup, size: int) -> None:
        self.seconds -= rollup.seconds + _CALL_SECONDS
        if size >= _LEARN_FROM_BYTES:
            self._seconds_per_byte = max(_USUAL_SECONDS_PER_BYTE, (self._seconds_per_byte + rollup.seconds / size) / 2)


class PssEstimator:
    """Keeps the PSS figures of one container's processes, and refreshes them in sweeps."""

    def __init__(self, procfs: Procfs, budget: PssBudget) -> None:
        self._procfs, self._budget = procfs, budget
        self._readings: dict[Process, _PssReading] = {}
        self._queue: deque[Process] = deque()
        self._swept: frozenset[Process] = frozenset()
        self._faults: int | None = None
        self._correction = 0

    def update(self, processes: Collection[Process], *, for_total: bool, may_read: bool = True) -> None:
        """Go on with the sweep as far as the budget allows. Without `for_total`, only forks are read."""
        forks = {p for p in processes if _is_fork(p)}
        sharers = set(forks)
        if for_total:
            sharers.update(fork.parent for fork in forks if fork.parent and fork.parent.alive)
            mappers = [p for p in processes if p.memory.shared >= _MIN_READ_BYTES]
            sharers.update(mappers if len(mappers) > 1 else ())
        self._readings = {p: self._readings.get(p) or _first_guess(p) for p in sharers}
        if not sharers:
            self._correction = 0
        if not may_read:
            return
        if not self._queue and self._budget.seconds > 0:
            self._begin_sweep(frozenset(sharers))
        while self._queue and self._budget.seconds > 0:
            process = self._queue.popleft()
            if process in sharers:
                self._readings[process] = self._read_pss(process)
            if not self._queue and for_total:
                self._end_sweep(sharers)

    def added_by(self, processes: Iterable[Process]) -> SizeEstimate:
        """The memory that these processes hold beyond what they inherited."""
        upper_bound = lower_bound = 0
        obstacle = None
        for process in processes:
            held, reading = process.memory.held, self._readings.get(process)
            own = held
            if reading and _is_fork(process):
                own = min(held, max(0, reading.private + held - reading.held))
            lower_bound += own
            upper_bound += held if reading and reading.obstacle else own
            obstacle = obstacle or (reading.obstacle if reading else None)
        return SizeEstimate(upper_bound, lower_bound, obstacle)

    def shared_by(self, processes: Iterable[Process]) -> int:
        """The shared memory that these map, as it counts in their sum."""
        return sum(max(0, p.memory.shared - self._readings.get(p, _NOT_READ).shared_elsewhere) for p in processes)

    def lag(self) -> float:
        """Seconds that a sweep takes, and so how old a figure can be."""
        sizes = [p.memory.mapped for p, reading in self._readings.items() if not reading.obstacle]
        return self._budget.time_to_read(sum(sizes)) if self._queue else 0.0

    def total(self, processes: Collection[Process]) -> SizeEstimate:
        """The memory that these processes hold together, with each page counted once."""
        added = self.added_by(processes)
        sizes = [process.memory.held for process in processes]
        if added.obstacle:
            shared = [process.memory.shared for process in processes if not _is_fork(process)]
            return SizeEstimate(sum(sizes), added.lower_bound - sum(shared) + max(shared, default=0), added.obstacle)
        size = min(sum(sizes), max(added.bytes + self._correction, *sizes, 0))
        return SizeEstimate(size, size, None)

    def _begin_sweep(self, sharers: frozenset[Process]) -> None:
        # Pages change hands only through a fault, a fork or an exit.
        faults = 0
        for process in sharers:
            try:
                process.faults = self._procfs.stat(process.pid).faults
                faults += process.faults
            except OSError:
                continue
        self._budget.seconds -= len(sharers) * _CALL_SECONDS / 4
        if sharers != self._swept or faults != self._faults or not faults:
            self._swept, self._faults = sharers, faults
            self._queue.extend(sorted(sharers, key=lambda process: process.memory.mapped))

    def _end_sweep(self, sharers: set[Process]) -> None:
        # A fork or an exit in mid-sweep shifts the shares of those already read.
        if sharers == self._swept and not any(reading.obstacle for reading in self._readings.values()):
            self._correction = sum(
                reading.proportional - (reading.private if _is_fork(process) else reading.held)
                for process, reading in self._readings.items()
            )

    def _read_pss(self, process: Process) -> _PssReading:
        known = self._readings[process]
        if not self._budget.allows(process.memory.mapped):
            return known._replace(obstacle=Obstacle.TOO_LARGE)
        try:
            rollup = self._procfs.rollup(process.pid)
        except OSError as error:
            if isinstance(error, TimeoutError) or not self._still_runs(process):
                self._swept = frozenset()
                return known
            refused = isinstance(error, PermissionError)
            return known._replace(obstacle=Obstacle.REFUSED if refused else Obstacle.UNSUPPORTED)
        self._budget.spend(rollup, process.memory.mapped)
        memory = process.memory
        return _PssReading(rollup.proportional, rollup.private, memory.held, memory.shared - rollup.shared)

    def _still_runs(self, process: Process) -> bool:
        """Whether a process is as it was. One that is exiting, or has just called exec, fails reads in several ways."""
        try:
            forked = self._procfs.stat(process.pid).forked
            return forked == process.identity.traits.forked and self._procfs.held(process.pid) > 0
        except OSError:
            return False


def _is_fork(process: Process) -> bool:
    return process.identity.traits.forked and process.parent is not None and process.memory.held >= _MIN_READ_BYTES


def _first_guess(process: Process) -> _PssReading:
    """An estimate for a process that has not been read yet. A fork is taken to share all that its parent holds."""
    held = process.memory.held
    inherited = process.parent.memory.held if process.parent and _is_fork(process) else 0
    return _PssReading(held, max(0, held - inherited), held)
