"""Enters CPython 3.14 by the protocol behind `sys.remote_exec`, which itself works only from the same version."""

import struct

from memslope.attach.entry.interpreter import Interpreter
from memslope.attach.entry.memory import ProcessMemory
from memslope.attach.refusal import RESTART_WITH_PROBE, unsupported

VERSION = (3, 14)
_COOKIE = b"xdebugpy"
# Positions in `_Py_DebugOffsets`, with which `_PyRuntime` begins. Each holds the offset of a field in its structure.
_INTERPRETERS_HEAD, _INTERPRETER_ID, _NEXT_INTERPRETER, _MAIN_THREAD, _DEBUGGER_SUPPORT = 40, 56, 64, 80, 712
_OFFSETS_BYTES, _PATH_BYTES = 760, 512
_MAX_INTERPRETERS = 1024
# "Please stop", "signals are pending" and "calls are pending". The thread may be changing its flags just now. So they
# are not read and written back: these two are harmless if they are not true, and any other is set again if it is lost.
_WAKE_UP_FLAGS = bytes([1 << 5 | 1 << 1 | 1 << 2])


class RemoteExec:
    """A request that the main thread run a script. Everything here raises AttachRefusedError and OSError."""

    def __init__(self, memory: ProcessMemory, interpreter: Interpreter) -> None:
        """It only reads."""
        self._memory, runtime = memory, interpreter.address("_PyRuntime")
        self._offsets = memory.read(runtime, _OFFSETS_BYTES)
        flags, support, enabled, pending, path, path_bytes = struct.unpack_from("<6Q", self._offsets, _DEBUGGER_SUPPORT)
        if not self._offsets.startswith(_COOKIE) or path_bytes != _PATH_BYTES:
            raise unsupported("its Python is an unknown build of 3.14")
        main = self._main_interpreter(runtime)
        if not (thread := main and self._field(main, _MAIN_THREAD)):
            raise unsupported("its Python is starting or ending", "Try again in a moment.")
        if memory.read_number(main + enabled, 4) != 1:
            fix = f"It was started with PYTHON_DISABLE_REMOTE_DEBUG or -X disable-remote-debug. {RESTART_WITH_PROBE}"
            raise unsupported("its Python has remote debugging turned off", fix)
        self._flags, self._pending, self._path = thread + flags, thread + support + pending, thread + support + path

    def request(self, script: str) -> None:
        """`script` is a path as the process sees it."""
        self._memory.write(self._path, script.encode() + b"\0")
        self._memory.write(self._pending, struct.pack("<i", 1))
        self._memory.write(self._flags, _WAKE_UP_FLAGS)

    def withdraw(self) -> bool:
        """Take the request back, as a script that is missing would be reported in the job's log.

        Returns False if it is too late.
        """
        was_pending = self._memory.read_number(self._pending, 4) == 1
        if was_pending:
            self._memory.write(self._pending, struct.pack("<i", 0))
        return was_pending

    def _main_interpreter(self, runtime: int) -> int:
        """The one whose ID is 0, or else 0."""
        interpreter = self._field(runtime, _INTERPRETERS_HEAD)
        for _ in range(_MAX_INTERPRETERS):
            if not interpreter or not self._field(interpreter, _INTERPRETER_ID):
                return interpreter
            interpreter = self._field(interpreter, _NEXT_INTERPRETER)
        return 0

    def _field(self, structure: int, position: int) -> int:
        (offset,) = struct.unpack_from("<Q", self._offsets, position)
        return self._memory.read_number(structure + offset)
