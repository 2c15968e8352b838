"""All that is particular to x86-64 Linux: the registers, the signal frame, and the code that is put into a job."""

import ctypes
import errno
import struct
from collections.abc import Callable

MACHINE = "EM_X86_64"
MMAP, WRITE, RECVFROM = 9, 1, 45  # Numbers of system calls.
WAITS = {
    "read": 0,
    "poll": 7,
    "select": 23,
    "pause": 34,
    "nanosleep": 35,
    "accept": 43,
    "recvfrom": RECVFROM,
    "wait4": 61,
    "flock": 73,
    "rt_sigtimedwait": 128,
    "futex": 202,
    "restart_syscall": 219,
    "clock_nanosleep": 230,
    "epoll_wait": 232,
    "waitid": 247,
    "pselect6": 270,
    "ppoll": 271,
    "epoll_pwait": 281,
    "accept4": 288,
    "epoll_pwait2": 441,
}
"""The system calls in which a thread only waits, and that lose nothing if they are interrupted."""
NO_SYSCALL = -1
SYSCALL_THEN_RETURN = (bytes.fromhex("0f05 c3"),)
"""`syscall; ret`, which every C library has."""
RETURN_FROM_SIGNAL = bytes.fromhex("48c7c00f000000 0f05"), bytes.fromhex("b80f000000 0f05")
"""`mov rax, 15; syscall`, by which every C library ends a signal handler."""
SYSCALL_LENGTH = 2

_REGISTERS = "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss"
_IN_SIGNAL_FRAME = "r8 r9 r10 r11 r12 r13 r14 r15 rdi rsi rbp rbx rdx rax rcx rsp rip eflags"
_RED_ZONE = 128  # Bytes below the stack pointer that a function may use.
_DIRECTION_FLAG = 0x400
_RESTART_CODES = (-512, -513, -514, -516)  # In rax, while the kernel has yet to restart an interrupted call.
_RESTART_SYSCALL = WAITS["restart_syscall"]
_CONTEXT_FLAGS = 0x7  # It has extended state, and a stack segment that is to be restored.
_KEEP_SIGNAL_STACK = 0x3  # Flags that are not valid. The kernel then leaves the thread's signal stack as it is.
_SIGINFO_BYTES = 128
_STATE_DESCRIPTION_AT, _FEATURES_IN_USE_AT = 464, 512
_STATE_START_MARK, _STATE_END_MARK = 0x46505853, struct.pack("<I", 0x46505845)
_TILE_DATA_FEATURE, _TILE_DATA_BYTES = 1 << 18, 8192


class Registers(ctypes.Structure):
    """The kernel's `user_regs_struct`."""

    _fields_ = (*((name, ctypes.c_int64) for name in _REGISTERS.split()), ("segments", ctypes.c_int64 * 6))

    def changed(self, **values: int) -> "Registers":
        copy = Registers.from_buffer_copy(self)
        for name, value in values.items():
            setattr(copy, name, value)
        return copy

    def for_call(self, function: int, stack: int, **values: int) -> "Registers":
        """These registers at the first instruction of a function, whose return address is at `stack`."""
        flags = self.eflags & ~_DIRECTION_FLAG
        return self.changed(rip=function, rsp=stack, eflags=flags, orig_rax=NO_SYSCALL, **values)


def signal_frame(registers: Registers, state: bytes, signal_mask: int, return_from_signal: int) -> tuple[int, bytes]:
    """What the kernel would put on a thread's stack before a signal handler, and the address at which it belongs.

    A function that is called with its stack there returns to just where the thread was, with all its registers, its
    vector `state` and its signal mask. That needs no tracer, so the thread is safe even if memslope is killed.
    """
    state = _as_saved_by_kernel(state)
    state_address = (registers.rsp - _RED_ZONE - len(state)) & -64
    if registers.orig_rax != NO_SYSCALL and registers.rax in _RESTART_CODES:
        # The kernel forgets at this return how to resume a sleep, so the call is made anew where that is possible.
        again = {"rax": registers.orig_rax, "rip": registers.rip - SYSCALL_LENGTH}
        registers = registers.changed(**({"rax": -errno.EINTR} if registers.orig_rax == _RESTART_SYSCALL else again))
    frame = struct.pack("<4QI4xQ", return_from_signal, _CONTEXT_FLAGS, 0, 0, _KEEP_SIGNAL_STACK, 0)
    frame += struct.pack("<18q", *(getattr(registers, name) for name in _IN_SIGNAL_FRAME.split()))
    frame += struct.pack("<H4xH32xQ64xQ", registers.cs, registers.ss, state_address, signal_mask)
    address = ((state_address - len(frame) - _SIGINFO_BYTES) & -16) - 8
    return address, frame.ljust(state_address - address, b"\0") + state


def _as_saved_by_kernel(traced_state: bytes) -> bytes:
    """The XSAVE area from ptrace, with the marks without which a signal's return would drop the AVX registers."""
    state, size = bytearray(traced_state + _STATE_END_MARK), len(traced_state)
    (features,), (in_use,) = (
        struct.unpack_from("<Q", state, at) for at in (_STATE_DESCRIPTION_AT, _FEATURES_IN_USE_AT)
    )
    if features & ~in_use & _TILE_DATA_FEATURE:
        # A thread has room for AMX's tiles only once it has used them.
        size -= _TILE_DATA_BYTES
        state[size : size + len(_STATE_END_MARK)] = _STATE_END_MARK
    with_mark = size + len(_STATE_END_MARK)
    struct.pack_into("<IIQI28x", state, _STATE_DESCRIPTION_AT, _STATE_START_MARK, with_mark, features, size)
    return bytes(state)


# The stub is a table of these functions' addresses, three routines that call them, and then the Python source.
_FUNCTIONS = (
    "Py_IsInitialized",
    "PyThread_start_new_thread",
    "PyGILState_Ensure",
    "PyRun_SimpleString",
    "PyGILState_Release",
)
_RUN_SOURCE = bytes.fromhex(  # The new thread's work.
    "53"  # push rbx
    "ff15d1ffffff"  # call Py_IsInitialized
    "85c0 741d"  # test eax, eax; jz end
    "ff15d7ffffff"  # call PyGILState_Ensure
    "89c3"  # mov ebx, eax
    "488d3d43000000"  # lea rdi, source
    "ff15d0ffffff"  # call PyRun_SimpleString
    "89df"  # mov edi, ebx
    "ff15d0ffffff"  # call PyGILState_Release
    "5b c3"  # end: pop rbx; ret
)
_START_THREAD = bytes.fromhex(  # The pending call. It runs no bytecode, so no signal handler of the job's runs in it.
    "53"  # push rbx
    "488d3dceffffff"  # lea rdi, _RUN_SOURCE
    "31f6"  # xor esi, esi
    "ff15a6ffffff"  # call PyThread_start_new_thread
    "31c0"  # xor eax, eax
    "5b c3"  # pop rbx; ret
)
_ENTRY = bytes.fromhex(  # What the traced thread runs. It calls the function in rbx, with _START_THREAD as argument.
    "53"  # push rbx
    "ff1593ffffff"  # call Py_IsInitialized
    "85c0 740b"  # test eax, eax; jz end
    "488d3ddaffffff"  # lea rdi, _START_THREAD
    "31f6"  # xor esi, esi
    "ffd3"  # call rbx
    "5b"  # end: pop rbx
    "b827000000 0f05"  # mov eax, getpid; syscall. The tracer takes this for the end.
    "c3"  # ret
)
THREAD_STARTER_AT = 8 * _FUNCTIONS.index("PyThread_start_new_thread")
START_THREAD_AT = 8 * len(_FUNCTIONS) + len(_RUN_SOURCE)
ENTRY_AT = START_THREAD_AT + len(_START_THREAD)
LAST_SYSCALL_AT = ENTRY_AT + len(_ENTRY) - len(SYSCALL_THEN_RETURN[0])


def build_stub(address_of: Callable[[str], int], source: str) -> bytes:
    """The stub, which works at any address."""
    table = b"".join(struct.pack("<Q", address_of(name)) for name in _FUNCTIONS)
    return table + _RUN_SOURCE + _START_THREAD + _ENTRY + source.encode() + b"\0"
