"""The line watch: reads a gauge before each line of the job's own code, and notes which lines changed it.

It is on only in bursts, and each is paid for by a rest. So it takes a bounded share of the job's time.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
from _thread import get_ident
from collections import deque
from time import clock_gettime_ns, monotonic, perf_counter, thread_time

from ..classes import loaded
from ..frames import job_threads
from ..job_code import PROBE_FILE, JobCode, defined_code, probe_namespaces, with_nested
from ..threads import sleep
from .gauges import Gauge
from .tracers import Tracer, make_tracer
from .votes import Votes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType

    from .bytecode import Line

_COST_SHARE = 0.03  # Of the time for which it watches.
_MIN_BURST, _MAX_BURST = 0.006, 0.015  # Seconds of cost.
_EVENT_SECONDS, _CALL_SECONDS = 2e-6, 2e-6  # What the interpreter spends on a line's event, and on a library's call.
_TICK_SECONDS = 0.1
_MAX_THREADS = 16
_TIMER_SIGNALS = _signal.SIGALRM, _signal.SIGVTALRM, _signal.SIGPROF
_OWN_ERRORS = (RuntimeError, TypeError, ValueError, AttributeError, LookupError, OSError)


class LineWatch:
    def __init__(self, job: JobCode, gauge: Gauge) -> None:
        self._job, self._gauge = job, gauge
        self.votes = Votes(gauge.names)
        self.seconds_on = 0.0
        self._changes: deque[tuple[Line, int, int, bool]] = deque()  # On their way to the probe's thread.
        self._reading: list[int] = []
        self._lines: dict[int, tuple[Line | None, tuple[int, int]]] = {}  # Each thread's, with the CPU times before it.
        self._clocks: dict[int, int] = {}
        self._budget = _MIN_BURST

    def run(self, seconds: float, must_end: Callable[[], bool], *, until_enough: bool = True) -> None:
        """Watch for at most this long. It ends at once beside a debugger or a coverage tool."""
        tracer = make_tracer(self._job, self._before_line)
        if tracer is None:
            return
        _hide_from_compiler()
        end = monotonic() + seconds
        try:
            while monotonic() < end and not must_end() and not (until_enough and self.votes.is_enough()):
                if not self._tick(tracer):
                    return
        finally:
            tracer.stop()
            self._gauge.release()

    def _tick(self, tracer: Tracer) -> bool:
        """Watch or rest for a moment. Returns False if it must give way."""
        # A timer's handler may raise at any moment. Inside the watch, that could skip the end of a `with` block.
        if any(callable(_signal.getsignal(number)) for number in _TIMER_SIGNALS):
            return False
        began, cpu_time = monotonic(), thread_time()
        goes_on = tracer.is_on and self._budget > 0
        if not goes_on:
            tracer.stop()
            self._gauge.release()
        if goes_on or self._budget >= _MIN_BURST:
            self._prepare(goes_on=goes_on)
            tracer.calls_left = int(self._budget / _CALL_SECONDS)
            if not tracer.start():
                return False
        calls = tracer.calls_left
        sleep(_TICK_SECONDS)
        while self._changes:
            self.votes.add(*self._changes.popleft())
        spent = thread_time() - cpu_time + (calls - tracer.calls_left) * _CALL_SECONDS
        self._budget = min(_MAX_BURST, self._budget - spent + _COST_SHARE * (monotonic() - began))
        self.seconds_on += monotonic() - began if tracer.is_on else 0
        return True

    def _prepare(self, *, goes_on: bool) -> None:
        """Note where each thread is. A line that runs for long may have changed the gauge since the last tick."""
        lines = {thread: line for thread, top in job_threads(_MAX_THREADS).items() if (line := self._own_line(top))}
        unmoved = [thread for thread, line in lines.items() if goes_on and self._lines.get(thread, [None])[0] == line]
        if len(unmoved) == len(lines) == 1:
            self._note_change(unmoved[0])
        threads = list(loaded("threading").get("_active", {}).items())[:_MAX_THREADS]
        threads = threads if len(threads) > 1 else []
        self._clocks = {ident: _cpu_clock(native) for ident, thread in threads if (native := thread._native_id)}
        self._gauge.find_roots()
        self._reading = self._gauge.read()
        self._lines = {thread: (line, self._cpu_times(thread)) for thread, line in lines.items()}

    def _before_line(self, frame: FrameType | None) -> bool:
        """This runs on the job's threads. Returns whether to go on."""
        started, thread = perf_counter(), get_ident()
        try:
            times = self._note_change(thread)
            self._lines[thread] = self._own_line(frame), times
        except _OWN_ERRORS as error:
            if _is_from_signal_handler(error):
                raise
            return False
        self._budget -= perf_counter() - started + _EVENT_SECONDS
        return self._budget > 0

    def _note_change(self, thread: int) -> tuple[int, int]:
        """Put a change of the gauge down to the line that this thread was in. Returns the CPU times."""
        line, (own_before, others_before) = self._lines.get(thread, (None, (0, 0)))
        own, others = times = self._cpu_times(thread)
        # A thread that was in none of the job's lines leaves the change to the one that made it.
        if line and (now := self._gauge.read()) != self._reading:
            before, self._reading = self._reading, now
            changed = [position for position, number in enumerate(now) if number != before[position]]
            position = changed[-1] if changed[0] else 0
            # Without names to go by, a line is doubted only if it mostly waited while another thread worked.
            is_doubtful = others - others_before > (0 if self._gauge.names else own - own_before)
            self._changes.append((line, position, now[position] - before[position], is_doubtful))
        return times

    def _cpu_times(self, thread: int) -> tuple[int, int]:
        """Those of this thread and of all others, in nanoseconds."""
        own = others = 0
        for each, clock in self._clocks.items():
            try:
                time = clock_gettime_ns(clock)
            except OSError as error:  # The thread has ended.
                if _is_from_signal_handler(error):
                    raise
                continue
            own, others = (time, others) if each == thread else (own, others + time)
        return own, others

    def _own_line(self, frame: FrameType | None) -> Line | None:
        while frame is not None and not self._job.owns(frame.f_code.co_filename):
            frame = frame.f_back
        return (frame.f_code, frame.f_lineno) if frame is not None and frame.f_lineno else None


def _is_from_signal_handler(error: BaseException) -> bool:
    """One of the job's may run inside the watch, and what it raises is the job's to catch."""
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_code.co_filename == PROBE_FILE:
        entry = entry.tb_next
    return entry is not None


def _cpu_clock(native_thread: int) -> int:
    """Linux's number for a thread's CPU clock. The C library's function for it may crash if the thread has ended."""
    return ~native_thread << 3 | 6


def _hide_from_compiler() -> None:
    """torch.compile would otherwise take on the probe's functions when they are called inside a compiled one."""
    if skip := loaded("torch._dynamo.eval_frame").get("skip_code"):
        for code in with_nested(code for namespace in probe_namespaces() for code in defined_code(namespace)):
            if code.co_filename == PROBE_FILE:
                skip(code)
