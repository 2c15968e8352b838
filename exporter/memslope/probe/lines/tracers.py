"""Has a function called before each line of the job's own code, on all threads, for a moment at a time.

Nothing here catches an exception on the job's threads. It may come from one of the job's signal handlers.
"""

from __future__ import annotations

import sys
from itertools import accumulate, chain, repeat, takewhile

from ..classes import loaded
from ..frames import job_frames
from ..job_code import JobCode
from ..native import WORD, ctypes, read_words, symbol
from ..threads import own_thread_state
from .bytecode import calls_for_effect

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import CodeType, FrameType
    from typing import Any

    OnLine = Callable[["FrameType | None"], bool]
    """It is given the frame whose line comes next, and returns whether to go on."""

_MAX_THREADS = 64
_THREAD_STATE_WORDS = 16  # The tracer is among the first of them.
_TOOL_NUMBERS, _RESERVED_TOOLS = (4, 3), (0, 1)  # The second are those of debuggers and of coverage.


def make_tracer(job: JobCode, on_line: OnLine) -> Tracer | None:
    """None before Python 3.11, where tracing writes copies of a function's variables back into it."""
    if sys.version_info >= (3, 12):
        return _Monitor(job, on_line)
    # An audit hook would run while the threads' states are iterated over, and a thread could end meanwhile.
    if sys.version_info < (3, 11) or _has_audit_hook():
        return None
    # Under a tracer each call has one more reference to its object, and ndarray.resize then refuses to work.
    return None if calls_for_effect("resize", job.code()) else _ThreadTracer(job, on_line)


def _has_audit_hook() -> bool:
    """The interpreter builds an event's arguments only if there is one."""
    audit = symbol("PySys_Audit", "c_int", "c_char_p", "c_char_p", "c_void_p", "py_object")
    arguments = iter([None])
    audit(b"memslope.probe.trace", b"O&", ctypes.cast(symbol("PyIter_Next"), ctypes.c_void_p), arguments)
    return not list(arguments)


class Tracer:
    def __init__(self, job: JobCode, on_line: OnLine) -> None:
        self._job, self._on_line = job, on_line
        self.is_on = False
        self.calls_left = 0  # Of the libraries' functions. At none, it turns itself off.

    def start(self) -> bool:
        """Turn it on, or extend it to new threads. False if a debugger or a coverage tool is at work."""
        raise NotImplementedError

    def stop(self) -> None:
        raise NotImplementedError


class _Monitor(Tracer):
    """Uses sys.monitoring, which costs nothing outside the chosen code."""

    def __init__(self, job: JobCode, on_line: OnLine) -> None:
        super().__init__(job, on_line)
        self._monitoring: Any = vars(sys)["monitoring"]
        self._codes = job.code()
        self._tool: int | None = None

    def start(self) -> bool:
        monitoring = self._monitoring
        if any(map(monitoring.get_tool, _RESERVED_TOOLS)) or _any_frame_is_traced():
            return False
        if self._tool is None:
            self._tool = next((number for number in _TOOL_NUMBERS if not monitoring.get_tool(number)), None)
            if self._tool is None:
                return False
            monitoring.use_tool_id(self._tool, "memslope")
            events = monitoring.events
            callbacks = {events.LINE: self._line, events.PY_RETURN: self._leave, events.PY_YIELD: self._leave}
            callbacks[events.PY_RESUME] = self._line
            for event, callback in callbacks.items():
                monitoring.register_callback(self._tool, event, callback)
            self._events = list(callbacks)
            for code in self._codes:
                monitoring.set_local_events(self._tool, code, sum(callbacks))
        self.is_on = True
        return True

    def stop(self) -> None:
        self.is_on, tool, self._tool = False, self._tool, None
        if tool is not None:
            for code in self._codes:
                self._monitoring.set_local_events(tool, code, 0)
            for event in self._events:
                self._monitoring.register_callback(tool, event, None)
            self._monitoring.free_tool_id(tool)

    def _line(self, code: CodeType, offset: int) -> object:
        return self._event(sys._getframe(1))

    def _leave(self, code: CodeType, offset: int, value: object) -> object:
        return self._event(sys._getframe(1).f_back)

    def _event(self, frame: FrameType | None) -> object:
        if self.is_on and self._on_line(frame):
            return None
        # The probe's thread may be long in coming to stop it.
        self.is_on = False
        return self._monitoring.DISABLE


class _ThreadTracer(Tracer):
    """Does what sys.settrace does, to other threads. When its time is up, a thread takes it off at its next event."""

    _set_trace = symbol("_PyEval_SetTrace", "c_int", "c_size_t", "c_size_t", "py_object")
    _clear_trace = symbol("_PyEval_SetTrace", "c_int", "c_size_t", "c_size_t", "c_size_t")
    _interpreter = symbol("PyInterpreterState_Get", "c_size_t")
    _first_state = symbol("PyInterpreterState_ThreadHead", "c_size_t", "c_size_t")
    _next_state = symbol("PyThreadState_Next", "c_size_t", "c_size_t")

    def __init__(self, job: JobCode, on_line: OnLine) -> None:
        super().__init__(job, on_line)
        self._is_own, self._callback = job.is_own, self._call
        # The C function behind sys.settrace has no name that can be looked up, but it is stored beside its argument.
        sys.settrace(self._callback)
        words = read_words(own_thread_state(), _THREAD_STATE_WORDS)
        sys.settrace(None)
        self._tracer_position = words.index(id(self._callback))
        self._trampoline = words[self._tracer_position - 2]

    def _states(self) -> Iterator[int]:
        """The threads' states. No bytecode may run while they are iterated over, as a thread could end."""
        first = map(self._first_state, [self._interpreter()])
        return takewhile(bool, accumulate(chain(first, repeat(0)), self._next_state))

    def _has_other_tracer(self) -> bool:
        copies = list(map(bytes, map((ctypes.c_char * (WORD * _THREAD_STATE_WORDS)).from_address, self._states())))
        states = [memoryview(copy).cast("Q") for copy in copies]
        position = self._tracer_position
        in_use = any(state[position - 2] and state[position] != id(self._callback) for state in states)
        return in_use or bool(loaded("threading").get("_trace_hook"))

    def start(self) -> bool:
        if self._has_other_tracer():
            return False
        self.is_on = True
        list(map(self._set_trace, self._states(), repeat(self._trampoline), repeat(self._callback)))
        for frame in job_frames(_MAX_THREADS):
            if self._job.owns(frame.f_code.co_filename):
                frame.f_trace = self._trace_line
        return True

    def stop(self) -> None:
        self.is_on = False
        sys.settrace(None)
        for frame in job_frames(_MAX_THREADS):
            if frame.f_trace == self._trace_line:
                frame.f_trace = None
        # A thread that makes no call would never take the tracer off, and would stay slow.
        if not self._has_other_tracer():
            list(map(self._clear_trace, self._states(), repeat(0), repeat(0)))

    def _call(self, frame: FrameType, event: str, _: object) -> Any:
        self.calls_left -= 1
        is_own = self._is_own.get(frame.f_code.co_filename)
        if is_own is False and self.calls_left > 0 and self.is_on:
            return None
        if self.calls_left <= 0 or not self.is_on:
            return self._take_off(frame)
        return self._trace_line(frame, event, None) if self._job.owns(frame.f_code.co_filename) else None

    def _trace_line(self, frame: FrameType, event: str, _: object) -> Any:
        if self.is_on and self._on_line(frame.f_back if event == "return" else frame):
            return self._trace_line
        return self._take_off(frame)

    def _take_off(self, frame: FrameType) -> None:
        self.is_on, frame.f_trace = False, None
        if sys.gettrace() is self._callback:
            sys.settrace(None)


def _any_frame_is_traced() -> bool:
    return any(frame.f_trace is not None for frame in job_frames(_MAX_THREADS))
