"""One thread of another process under ptrace.

Nothing here leaves a state that needs the tracer: no breakpoint, no single step, and no signal that was taken away.
"""

import ctypes
import errno
import os
import signal
import time
from contextlib import suppress
from enum import Enum, auto

from memslope.attach.entry.x86_64 import Registers

PTRACE_CONT = 7
PTRACE_GETREGS = 12
PTRACE_SETREGS = 13
PTRACE_DETACH = 17
PTRACE_SYSCALL = 24
PTRACE_GETSIGINFO = 0x4202
PTRACE_GETREGSET = 0x4204
PTRACE_SETREGSET = 0x4205
PTRACE_SEIZE = 0x4206
PTRACE_INTERRUPT = 0x4207
PTRACE_GETSIGMASK = 0x420A
PTRACE_SETSIGMASK = 0x420B
PTRACE_O_TRACESYSGOOD = 1
PTRACE_EVENT_STOP = 0x80
NT_X86_XSTATE = 0x202
_SYSCALL_STOP = signal.SIGTRAP | 0x80
_MAX_STATE_BYTES = 65536
_SIGINFO_INTS, _SIGINFO_CODE = 32, 2
_ALL_THREADS = 0x40000000
# A signal stays with its stop as long as that is not waited away, and is delivered even if the tracer dies.
_PEEK_AT_STOP = os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT | _ALL_THREADS
_POLL_SECONDS, _DETACH_SECONDS = 5e-5, 1.0

_ptrace = ctypes.CDLL(None, use_errno=True).ptrace
_ptrace.restype, _ptrace.argtypes = ctypes.c_long, [ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p]


class Stop(Enum):
    """Why a traced thread stands still."""

    INTERRUPT = auto()  # The tracer asked for it.
    SYSCALL = auto()  # It is entering or leaving a system call.
    SIGNAL = auto()  # It is about to get a signal.
    JOB_CONTROL = auto()  # Its process has been stopped, as by Ctrl-Z.


class Tracee:
    """A traced thread. Only the thread that made this object may use it, and that thread's end detaches it.

    Everything here raises OSError, and a wait TimeoutError.
    """

    def __init__(self, thread: int) -> None:
        self._thread = thread
        self.signal = 0  # The one that it is about to get. It gets it when it goes on, unless this is cleared.
        self._is_stopped = False
        self._request(PTRACE_SEIZE, None, PTRACE_O_TRACESYSGOOD)

    def interrupt(self, seconds: float) -> Stop:
        """Stop the thread wherever it is. Signals that come first are passed on."""
        deadline = time.monotonic() + seconds
        while True:
            self._request(PTRACE_INTERRUPT)
            if (stop := self._wait(deadline)) is not Stop.SIGNAL:
                return stop
            self._resume(PTRACE_CONT)

    def run_to_next_stop(self, seconds: float) -> Stop:
        """Let it run until it enters or leaves a system call, or gets a signal."""
        self._resume(PTRACE_SYSCALL)
        return self._wait(time.monotonic() + seconds)

    def detach(self) -> None:
        """Let it go. It never raises."""
        with suppress(OSError):
            if not self._is_stopped:
                self._request(PTRACE_INTERRUPT)
                self._wait(time.monotonic() + _DETACH_SECONDS)
            self._resume(PTRACE_DETACH)

    def signal_was_sent(self) -> bool:
        """Whether `signal` comes from a process, and not from something that the thread did."""
        details = (ctypes.c_int * _SIGINFO_INTS)()
        self._request(PTRACE_GETSIGINFO, None, details)
        return bool(details[_SIGINFO_CODE] <= 0)

    def read_registers(self) -> Registers:
        registers = Registers()
        self._request(PTRACE_GETREGS, None, ctypes.byref(registers))
        return registers

    def write_registers(self, registers: Registers) -> None:
        self._request(PTRACE_SETREGS, None, ctypes.byref(registers))

    def read_vector_state(self) -> bytes:
        """Its floating-point and vector registers, as an XSAVE area."""
        buffer = ctypes.create_string_buffer(_MAX_STATE_BYTES)
        span = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), len(buffer))
        self._request(PTRACE_GETREGSET, NT_X86_XSTATE, span)
        return buffer.raw[: span[1]]

    def write_vector_state(self, state: bytes) -> None:
        buffer = ctypes.create_string_buffer(state)
        self._request(PTRACE_SETREGSET, NT_X86_XSTATE, (ctypes.c_size_t * 2)(ctypes.addressof(buffer), len(state)))

    def read_signal_mask(self) -> int:
        mask = ctypes.c_uint64()
        self._request(PTRACE_GETSIGMASK, ctypes.sizeof(mask), ctypes.byref(mask))
        return mask.value

    def write_signal_mask(self, blocked: int) -> None:
        mask = ctypes.c_uint64(blocked)
        self._request(PTRACE_SETSIGMASK, ctypes.sizeof(mask), ctypes.byref(mask))

    def _resume(self, request: int) -> None:
        number, self.signal, self._is_stopped = self.signal, 0, False
        self._request(request, None, number)

    def _wait(self, deadline: float) -> Stop:
        pause = _POLL_SECONDS
        while not (change := os.waitid(os.P_PID, self._thread, _PEEK_AT_STOP)):
            if time.monotonic() > deadline:
                raise TimeoutError(errno.ETIMEDOUT, "its main thread did not stop")
            time.sleep(pause)
            pause = min(1.2 * pause, 0.01)
        if change.si_code not in (os.CLD_TRAPPED, os.CLD_STOPPED):
            raise ProcessLookupError(errno.ESRCH, "the process has ended")
        event, number = divmod(change.si_status, 256)
        self._is_stopped = True
        if event == PTRACE_EVENT_STOP:
            return Stop.INTERRUPT if number == signal.SIGTRAP else Stop.JOB_CONTROL
        if number == _SYSCALL_STOP:
            return Stop.SYSCALL
        self.signal = number
        return Stop.SIGNAL

    def _request(self, request: int, address: object = None, data: object = None) -> None:
        if _ptrace(request, self._thread, address, data) == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
