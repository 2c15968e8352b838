"""Enters a CPython by ptrace: its main thread queues a pending call, which then starts a thread for our source."""

import errno
import mmap
import os
import re
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from memslope.attach.entry import rights, x86_64
from memslope.attach.entry.interpreter import Interpreter
from memslope.attach.entry.memory import Mapping, ProcessMemory
from memslope.attach.entry.ptrace import Stop, Tracee
from memslope.attach.entry.x86_64 import Registers
from memslope.attach.refusal import unsupported
from memslope.collectors.kernel.procfs import read_status
from memslope.units import KIB, MIB

_C_LIBRARY = re.compile(r"(libc|libpthread|ld)[-.]")
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGSYS}
# The C library's own signals are not among the valid ones. A fault that is blocked would lose its handler.
_BLOCKED_SIGNALS = sum(1 << number - 1 for number in signal.valid_signals() - _FAULTS)
_STACK_NEEDED, _STACK_GROWTH = 64 * KIB, 8 * MIB
_STOP_SECONDS, _CALL_SECONDS = 10.0, 2.0
_FIRST_RETRY_SECONDS, _RETRY_GROWTH, _MAX_RETRY_SECONDS = 0.001, 1.02, 0.1
_ASLEEP_SECONDS = 1.0


class _Blocked(NamedTuple):
    """Where a thread is blocked."""

    system_call: int  # NO_SYSCALL in a page fault.
    stack_pointer: int
    instruction_pointer: int
    only_waits: bool


def why_impossible(pid: int, interpreter: Interpreter) -> str | None:
    """Why this way in does not work for a process, if so."""
    if interpreter.machine != x86_64.MACHINE or os.uname().machine != "x86_64":
        return "attaching to a Python before 3.14 works only on x86-64"
    if "shstk" in read_status(pid).get("x86_Thread_features", ""):
        return "it runs with a shadow stack"
    return None


class PendingCall:
    """The two ways to have a process run `source` in a new thread. Both raise AttachRefusedError and OSError."""

    def __init__(
        self, pid: int, memory: ProcessMemory, mappings: Sequence[Mapping], interpreter: Interpreter, source: str
    ) -> None:
        """It only reads."""
        self._pid, self._memory, self._interpreter = pid, memory, interpreter
        self._stub = x86_64.build_stub(interpreter.address, source)
        code = [mapping for mapping in mappings if mapping.is_code]
        c_library = [mapping for mapping in code if _C_LIBRARY.match(mapping.name)]
        own = [mapping for mapping in code if mapping.path == interpreter.path]
        texts = [(m.start, memory.read(m.start, m.end - m.start)) for m in c_library or own]
        self._syscall = _find_code(texts, x86_64.SYSCALL_THEN_RETURN)
        self._return_from_signal = _find_code(texts, x86_64.RETURN_FROM_SIGNAL)
        # tcmalloc has restartable sequences, which the kernel must see to their end.
        others = (m for m in code if m.path and m not in c_library and m not in own and "tcmalloc" not in m.name)
        self._safe_code = [range(mapping.start, mapping.end) for mapping in others]
        self._stacks, self._stubs = _real_stacks(mappings), list[int]()
        self._safe_code.append(interpreter.symbols.get("_PyEval_EvalFrameDefault", range(0)))

    def queue(self, cancelled: threading.Event) -> None:
        """Queue the pending call, which runs when the main thread next runs bytecode."""
        pause = _FIRST_RETRY_SECONDS
        while not self._call_if(self._cannot_hold_queue_lock, self._interpreter.address("Py_AddPendingCall")):
            pause = min(pause * _RETRY_GROWTH, _MAX_RETRY_SECONDS)
            if cancelled.wait(pause):
                return

    def start_if_asleep(self, has_answered: Callable[[float], bool]) -> bool:
        """Start the thread at once if the main thread sleeps in one system call, as in a `join`, for a second.

        A thread that only waits holds none of the locks that a new one needs. `has_answered` does the waiting.
        """
        before = _read_blocked(self._pid), _count_sleeps(self._pid)
        if not before[0] or has_answered(_ASLEEP_SECONDS):
            return False
        if (_read_blocked(self._pid), _count_sleeps(self._pid)) != before:
            return False
        return self._call_if(lambda at: _Blocked(at.orig_rax, at.rsp, at.rip, True) == before[0], function=None)

    def disarm(self) -> None:
        """Make a call that is still queued do nothing. Else it would run when the job wakes, perhaps to exit."""
        harmless = self._interpreter.address("Py_IsInitialized").to_bytes(8, "little")
        for stub in self._stubs:
            self._memory.write(stub + x86_64.THREAD_STARTER_AT, harmless)

    def _cannot_hold_queue_lock(self, at: Registers) -> bool:
        """Whether the thread is surely outside the few instructions that hold the lock of the pending calls.

        Those are in the interpreter, outside its main loop, and in the C library. They make no system call, but
        Python's signal handler could come between them, and that writes to a descriptor.
        """
        if at.orig_rax != x86_64.NO_SYSCALL:
            return bool(at.orig_rax != x86_64.WRITE)
        return any(at.rip in addresses for addresses in self._safe_code)

    def _call_if(self, is_safe: Callable[[Registers], bool], function: int | None) -> bool:
        """Stop the main thread and, if it stands in a safe place, have it run the stub with this function.

        Without one, the stub starts the thread itself. Returns whether the place was safe.
        """
        # A stop would cut short a write that has to wait, and unbuffered output does not write the rest.
        if (blocked := _read_blocked(self._pid)) and not blocked.only_waits:
            return False
        with rights.explaining_denial(self._pid):
            tracee = Tracee(self._pid)
        try:
            if tracee.interrupt(_STOP_SECONDS) is Stop.JOB_CONTROL:
                raise rights.stopped(self._pid)
            registers = tracee.read_registers()
            if not is_safe(registers) or not any(registers.rsp in stack for stack in self._stacks):
                return False
            with closing(_BorrowedThread(tracee, registers, self._memory, self._return_from_signal)) as thread:
                stub = self._map_stub(thread)
                function = function or stub + x86_64.START_THREAD_AT
                thread.run(stub + x86_64.ENTRY_AT, last_syscall=stub + x86_64.LAST_SYSCALL_AT, rbx=function)
            return True
        finally:
            tracee.detach()

    def _map_stub(self, thread: "_BorrowedThread") -> int:
        """The page stays, as the call may run at any later time."""
        protection, flags = mmap.PROT_READ | mmap.PROT_EXEC, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        arguments = {"rdi": 0, "rsi": len(self._stub), "rdx": protection, "r10": flags, "r8": -1, "r9": 0}
        address = thread.run(self._syscall, last_syscall=self._syscall, rax=x86_64.MMAP, **arguments)
        if address < 0:
            raise unsupported(f"it may not map a page of code ({os.strerror(-address)})")
        self._memory.write(address, self._stub)
        self._stubs.append(address)
        return address


class _BorrowedThread:
    """A stopped thread that runs code of ours. At every moment, it would find its way back if the tracer died."""

    def __init__(self, tracee: Tracee, registers: Registers, memory: ProcessMemory, return_from_signal: int) -> None:
        self._tracee, self._registers = tracee, registers
        self._vector_state, self._signal_mask = tracee.read_vector_state(), tracee.read_signal_mask()
        self._stack, frame = x86_64.signal_frame(registers, self._vector_state, self._signal_mask, return_from_signal)
        memory.write(self._stack, frame)
        self._is_in_call = False

    def run(self, code: int, *, last_syscall: int, **registers: int) -> int:
        """Run code up to the end of its last system call, and return that call's result."""
        tracee = self._tracee
        tracee.write_registers(self._registers.for_call(code, self._stack, **registers))
        self._is_in_call = True
        # Only now, as it is the frame that would unblock them. They wait, and then interrupt what they would have.
        tracee.write_signal_mask(self._signal_mask | _BLOCKED_SIGNALS)
        while (stop := tracee.run_to_next_stop(_CALL_SECONDS)) is not Stop.JOB_CONTROL:
            if tracee.signal in _FAULTS and not tracee.signal_was_sent():
                name, tracee.signal, self._is_in_call = signal.Signals(tracee.signal).name, 0, False
                raise unsupported(f"the call into it raised {name}, which was kept from it")
            now = tracee.read_registers()
            # On entry to a system call, rax has this error.
            if stop is Stop.SYSCALL and now.rip == last_syscall + x86_64.SYSCALL_LENGTH and now.rax != -errno.ENOSYS:
                self._is_in_call = False
                return int(now.rax)
        raise InterruptedError(errno.EINTR, "it was stopped meanwhile")

    def close(self) -> None:
        """Put the thread back, so that the kernel resumes any system call. One in mid-call returns by its frame."""
        if not self._is_in_call:
            self._tracee.write_vector_state(self._vector_state)
            self._tracee.write_signal_mask(self._signal_mask)
            self._tracee.write_registers(self._registers)


def _find_code(texts: list[tuple[int, bytes]], forms: Sequence[bytes]) -> int:
    """The address of some instructions, in any of their forms."""
    for start, text in texts:
        for form in forms:
            if (position := text.find(form)) >= 0:
                return start + position
    raise unsupported("its C library is an unknown build")


def _real_stacks(mappings: Sequence[Mapping]) -> list[range]:
    """The stack pointers below which there is room for a call. A coroutine's stack may be a small block of the heap."""
    main = [range(m.start - _STACK_GROWTH, m.end) for m in mappings if m.path == "[stack]"]
    # A process that was forked from another thread runs on that one's stack, which has a guard page below it.
    guarded = (m for guard, m in pairwise(mappings) if guard.permissions == "---p" and guard.end == m.start)
    return main + [range(m.start + _STACK_NEEDED, m.end) for m in guarded]


def _read_blocked(pid: int) -> _Blocked | None:
    """Where the main thread is blocked. None while it runs."""
    number, *words = Path(f"/proc/{pid}/syscall").read_text().split()
    if number == "running":
        return None
    *arguments, stack_pointer, instruction_pointer = (int(word, 16) for word in words)
    wants_all = int(number) == x86_64.RECVFROM and arguments[3] & socket.MSG_WAITALL
    return _Blocked(
        int(number), stack_pointer, instruction_pointer, int(number) in x86_64.WAITS.values() and not wants_all
    )


def _count_sleeps(pid: int) -> int:
    return int(read_status(pid)["voluntary_ctxt_switches"])
