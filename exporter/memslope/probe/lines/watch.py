"""The line watch: reads a gauge before each line of the job's own code, and notes which lines changed it.

It is on only in bursts, and each is paid for by a rest. So it takes a bounded share of the job's time.
"""

from __future__ import annotations

from _thread import get_ident
from collections import Counter
from itertools import combinations
from time import clock_gettime_ns, monotonic, perf_counter, sleep, thread_time

from ..classes import loaded
from ..frames import job_threads
from ..job_code import PROBE_FILE, JobCode, defined_code, location, probe_namespaces, with_nested
from .bytecode import names_on
from .gauges import Gauge
from .tracers import make_tracer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

    from ..job_code import Location
    from .bytecode import Line

_COST_SHARE = 0.03  # Of the time for which it watches.
_MIN_BURST, _MAX_BURST = 0.006, 0.015  # Seconds of cost.
_EVENT_SECONDS, _CALL_SECONDS = 2e-6, 2e-6  # What the interpreter spends on a line's event, and on a library's call.
_TICK_SECONDS = 0.1
_ENOUGH_CHANGES = 4
_MAX_CHANGES, _RECENT_RISES = 1500, 6
_MAX_CLOCKS = 16
_MAJORITY = 0.6


class Change:
    __slots__ = ("amount", "is_doubtful", "level", "line")

    def __init__(self, line: Line | None, level: int, amount: int, *, is_doubtful: bool) -> None:
        self.line, self.amount = line, amount
        self.level = level  # Which of the gauge's numbers it was.
        self.is_doubtful = is_doubtful  # Another thread ran meanwhile, and may have made it.


class LineWatch:
    def __init__(self, job: JobCode, gauge: Gauge) -> None:
        self._job, self._gauge = job, gauge
        self.changes: list[Change] = []
        self._reading: list[int] = []
        self._lines: dict[int, tuple[Line | None, int]] = {}  # Each thread's line, and the others' CPU time before it.
        self._clocks: dict[int, int] = {}
        self._budget, self._seconds_on = _MIN_BURST, 0.0

    def run(self, seconds: float, must_end: Callable[[], bool], *, until_enough: bool = True) -> None:
        """Watch for at most this long. It ends at once beside a debugger or a coverage tool."""
        tracer = make_tracer(self._job, self._before_line)
        if tracer is None:
            return
        _hide_from_compiler()
        now = monotonic()
        end, calls = now + seconds, 0
        try:
            while now < end and not must_end() and len(self.changes) < _MAX_CHANGES:
                if (
                    until_enough
                    and sum(change.level > 0 or change.amount > 0 for change in self.changes) >= _ENOUGH_CHANGES
                ):
                    return
                started = thread_time()
                self._budget -= (calls - tracer.calls_left) * _CALL_SECONDS
                if self._budget >= (0 if tracer.is_on else _MIN_BURST):
                    if not tracer.is_on:
                        tracer.stop()
                    self._prepare(goes_on=tracer.is_on)
                    tracer.calls_left = int(self._budget / _CALL_SECONDS)
                    if not tracer.start():
                        return
                else:
                    tracer.stop()
                    self._gauge.release()
                calls = tracer.calls_left
                self._budget -= thread_time() - started
                sleep(_TICK_SECONDS)
                self._budget = min(_MAX_BURST, self._budget + _COST_SHARE * (monotonic() - now))
                self._seconds_on += (monotonic() - now) * tracer.is_on
                now = monotonic()
        finally:
            tracer.stop()
            self._gauge.release()

    def _prepare(self, *, goes_on: bool) -> None:
        """Note where each thread is. A line that runs for long may have changed the gauge since the last tick."""
        lines = {thread: self._own_line(top) for thread, top in job_threads(_MAX_CLOCKS).items()}
        running = [(thread, line) for thread, line in lines.items() if line]
        if goes_on and len(running) == 1 and running[0][0] in self._lines:
            self._note_change(running[0][0])
        threads = list(loaded("threading").get("_active", {}).items())[:_MAX_CLOCKS] if self._gauge.names else []
        self._clocks = {ident: _cpu_clock(native) for ident, thread in threads if (native := thread._native_id)}
        if self._gauge.refresh() or not goes_on:
            self._reading = self._gauge.read()
        if not goes_on:
            self._lines = {}
        for thread, line in running:
            self._lines.setdefault(thread, (line, self._time_of_others(thread)))

    def _before_line(self, frame: FrameType | None) -> bool:
        started, thread = perf_counter(), get_ident()
        others = self._note_change(thread)
        self._lines[thread] = self._own_line(frame), others
        self._budget -= perf_counter() - started + _EVENT_SECONDS
        return self._budget > 0

    def _note_change(self, thread: int) -> int:
        """Put a change of the gauge down to the line that this thread was in. Returns the other threads' CPU time."""
        before, now, others = self._reading, self._gauge.read(), self._time_of_others(thread)
        if now != before:
            self._reading = now
            line, others_before = self._lines.get(thread, (None, 0))
            for level, (old, new) in enumerate(zip(before, now) if line and len(before) == len(now) else ()):
                if old != new:
                    self.changes.append(Change(line, level, new - old, is_doubtful=others != others_before))
                    break
        return others

    def _time_of_others(self, thread: int) -> int:
        total = 0
        for other, clock in self._clocks.items():
            if other != thread:
                try:
                    total += clock_gettime_ns(clock)
                except OSError as error:
                    if error.errno is None:  # It is from a signal handler, and not for a thread that has ended.
                        raise
        return total

    def _own_line(self, frame: FrameType | None) -> Line | None:
        while frame is not None and not self._job.owns(frame.f_code.co_filename):
            frame = frame.f_back
        return (frame.f_code, frame.f_lineno) if frame is not None and frame.f_lineno else None

    def changing_line(self) -> Location | None:
        """The line that made most of the rises of the most telling number."""
        changes = [
            change for change in self.changes if (change.level or change.amount > 0) and self._is_believed(change)
        ]
        level = min((change.level for change in changes), default=0)
        votes: Counter[Line | None] = Counter()
        for change in changes:
            votes[change.line] += 0 if change.level != level else 1 if level else change.amount
        best = votes.most_common()[0][0] if votes else None
        return location(*best) if best else None

    def _is_believed(self, change: Change) -> bool:
        return not (change.is_doubtful and change.line and self._gauge.names.isdisjoint(names_on(*change.line)))

    def making_line(self, min_rate: float) -> Location | None:
        """The line that made most of the rises that no later fall took back, if they come to this much a second."""
        rises: list[Change] = []
        for change in self.changes[:_MAX_CHANGES]:
            if change.amount > 0:
                rises.append(Change(change.line, 0, change.amount, is_doubtful=False))
            else:
                _take_back(rises, -change.amount)
        left: Counter[Line | None] = Counter()
        for rise in rises:
            left[rise.line] += rise.amount
        best, amount = left.most_common()[0] if left else (None, 0)
        return (
            location(*best)
            if best and amount >= max(min_rate * self._seconds_on, _MAJORITY * sum(left.values()))
            else None
        )


def _take_back(rises: list[Change], amount: int) -> None:
    """A fall undoes the few recent rises that add up to it most nearly. Failing that, it undoes the latest ones.

    Buffers of one length differ by their headers, which tells a leaked copy from the string that it was made of.
    """
    recent = [rise for rise in rises[: -_RECENT_RISES - 1 : -1] if amount / 20 < rise.amount < 1.1 * amount]
    groups = (group for size in (1, 2, 3) for group in combinations(recent, size))
    nearest = min(groups, key=lambda group: abs(sum([rise.amount for rise in group]) - amount), default=())
    if abs(sum(rise.amount for rise in nearest) - amount) <= amount / 10:
        rises[-_RECENT_RISES:] = [rise for rise in rises[-_RECENT_RISES:] if rise not in nearest]
        return
    while amount > 0 and rises:
        part = min(amount, rises[-1].amount)
        amount, rises[-1].amount = amount - part, rises[-1].amount - part
        if not rises[-1].amount:
            rises.pop()


def _cpu_clock(native_thread: int) -> int:
    """Linux's number for a thread's CPU clock. The C library's function for it may crash if the thread has ended."""
    return ~native_thread << 3 | 6


def _hide_from_compiler() -> None:
    """torch.compile would otherwise take on the probe's functions when they are called inside a compiled one."""
    if skip := loaded("torch._dynamo.eval_frame").get("skip_code"):
        for code in with_nested(code for namespace in probe_namespaces() for code in defined_code(namespace)):
            if code.co_filename == PROBE_FILE:
                skip(code)
