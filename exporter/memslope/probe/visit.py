"""The probe's short stay in a job that `memslope attach` has entered. It ends when that closes its connection."""

from __future__ import annotations

import _socket
import atexit
import os
from contextlib import suppress

from .child import find_fork_handlers
from .garbage_collector import collections
from .job_code import private_modules
from .native import WORD, close_file, ctypes, open_file, read_file, symbol
from .server import Server
from .threads import probe_threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_FLAGS_FIELD, _FORKED_WITHOUT_EXEC = 6, 0x40  # In /proc/self/stat, after the name.
_INTERPRETER_WORDS = 8192  # The lists of fork handlers are among the first of them.
_MAX_HANDLERS, _REFERENCE_BITS = 2**16, 2**32 - 1
_MIN_ADDRESS, _MAX_ADDRESS = 2**16, 2**56


class Visit:
    def __init__(
        self,
        modules: dict[str, Any],
        link: _socket.socket,
        handlers: tuple[object, ...],
        on_leaving: Callable[[], object],
    ) -> None:
        """Start to answer on a copy of `link`.

        `modules` are the probe's own, which are not in `sys.modules`. `handlers` are those that the loader has
        registered for forks: before, in the parent, and in the child.
        """
        private_modules.update({module.__name__: module for module in modules.values()})
        self._server: Server | None = None
        self._on_leaving, self._is_exiting = on_leaving, False
        handler = self._after_fork
        os.register_at_fork(after_in_child=handler)
        lists = _find_handler_lists(handlers)
        in_child = lists[-1] if lists else find_fork_handlers(handler)
        self._registered = [*zip(handlers, lists), (handler, in_child or [])]
        atexit.register(self._at_exit)
        connection = _socket.socket(fileno=os.dup(link.fileno()))
        try:
            self._server = Server(in_child, is_fork=_is_fork(), connection=connection, on_end=self._leave)
        except BaseException:
            connection.close()
            self._leave()
            raise

    def _at_exit(self) -> None:
        self._is_exiting = True
        if self._server:
            self._server.stop(is_exiting=True)

    def _after_fork(self) -> None:
        probe_threads.clear()
        collections.resume_in_fork()
        if self._server:
            self._server.close()
            self._leave()

    def _leave(self) -> None:
        """Take away every reference to the probe, so that it becomes garbage."""
        self._server = None
        if not self._is_exiting:
            atexit.unregister(self._at_exit)
        for handler, found in self._registered:
            # In one step, as the job may be adding a handler of its own.
            with suppress(ValueError):
                found.remove(handler)
        self._on_leaving()


def _is_fork() -> bool:
    fields = read_file("/proc/self/stat").rpartition(b") ")[2].split()
    return not fields or bool(int(fields[_FLAGS_FIELD]) & _FORKED_WITHOUT_EXEC)


def _find_handler_lists(handlers: tuple[object, ...]) -> list[list[Any]]:
    """The interpreter's three lists of fork handlers, given a member of each. Empty if they are not found.

    They are three pointers in a row in its state. To ask the garbage collector would stop a job with a large heap for
    seconds, and fails after `gc.freeze()`.
    """
    read_at = symbol("pread", "c_ssize_t", "c_int", "c_void_p", "c_size_t", "c_size_t")
    interpreter = symbol("PyInterpreterState_Get", "c_size_t")
    if not read_at or not interpreter or object.__basicsize__ != 2 * WORD:
        return []
    memory = open_file(b"/proc/self/mem", os.O_RDONLY | os.O_CLOEXEC)

    def read(address: int, count: int) -> list[int]:
        """Words that cannot be read are 0, where following the pointer would crash."""
        words = (ctypes.c_size_t * count)()
        read_at(memory, words, count * WORD, address)
        return list(words)

    def is_list_with(address: int, handler: object) -> bool:
        if not _MIN_ADDRESS < address < _MAX_ADDRESS or address % WORD:
            return False
        # The state also points to lists that have been freed, and still seem to have their members.
        references, kind, length, members = read(address, 4)
        is_live_list = references & _REFERENCE_BITS == 1 and kind == id(list) and length < _MAX_HANDLERS
        return is_live_list and id(handler) in read(members, length)

    try:
        state = read(interpreter(), _INTERPRETER_WORDS)
        for row in zip(state, state[1:], state[2:]):
            if all(map(is_list_with, row, handlers)):
                return [ctypes.cast(address, ctypes.py_object).value for address in row]
        return []
    finally:
        close_file(memory)
