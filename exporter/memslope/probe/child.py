"""Runs a function in a copy of the job's process, which the job does not notice and which dies with it.

The copy is made by the `clone` system call, not by `fork`. So it sends no SIGCHLD, `wait` does not see it, and no
library's fork handler runs. It has only the thread that made it, and must get a new GIL before it runs any bytecode:
another thread may have asked for the old one. Its first steps are therefore a chain of iterators over C functions.
"""

from __future__ import annotations

import _imp
import gc
import os
import sys
from itertools import chain, starmap
from time import monotonic

from .native import WORD, ctypes, read_file, symbol
from .threads import Thread, blocking, own_thread_state, sleep

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

PROCESS_NAME = b"memslope-probe"
_CLONE = {"x86_64": 56, "aarch64": 220}.get(os.uname().machine)
_CLOSE_RANGE, _CLOSE_RANGE_UNSHARE, _CLONE_FILES = 436, 2, 0x400
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_NAME = 1, 4, 15
_SIGKILL, _WAIT_FOR_CLONES = 9, 0x40000000
_LAST_DESCRIPTOR, _NEVER = 2**32 - 1, 2**31 - 1
_POLL_SECONDS = 0.01
_STUCK_SECONDS = 0.5

_syscall = symbol("syscall", "c_long", *["c_long"] * 6)
_prctl = symbol("prctl", "c_int", "c_int", "c_void_p")
_copy = symbol("memcpy", None, "c_size_t", "c_size_t", "c_size_t")  # ctypes.memmove would give up the GIL.
_after_fork = symbol("PyOS_AfterFork_Child")
_interpreter = symbol("PyInterpreterState_Get", "c_size_t")
_newest_thread_state = symbol("PyInterpreterState_ThreadHead", "c_size_t", "c_size_t")


def can_clone() -> bool:
    has_usual_objects = ctypes is not None and object.__basicsize__ == 2 * WORD
    return bool(has_usual_objects and _CLONE and _syscall and _prctl and _after_fork and _newest_thread_state)


def find_fork_handlers(registered: Callable[[], None]) -> list[Any] | None:
    """The interpreter's list of what to call in a forked child, given a function that is in that list alone."""
    return next((found for found in gc.get_referrers(registered) if type(found) is list), None)


def _call(function: Callable[..., object], *arguments: object) -> Iterator[object]:
    """A call that is made when this is iterated over, with no bytecode and no allocation that could start the GC."""
    return starmap(function, [arguments])


class Child:
    """One copy of the process. `run` makes it, and returns when it has gone."""

    def __init__(self, work: Callable[[dict[int, Any]], None], fork_handlers: list[Any]) -> None:
        """`work` is given the innermost frame of each of the job's threads."""
        self._work, self._fork_handlers = work, fork_handlers
        self.started = self.pause = 0.0
        self.was_made = False

    def run(self, must_end: Callable[[], bool]) -> None:
        # The thread must be the interpreter's newest. The kernel also kills the child when that thread ends.
        Thread(lambda: self._supervise(must_end)).join()

    def _supervise(self, must_end: Callable[[], bool]) -> None:
        _prctl(_PR_SET_NAME, PROCESS_NAME)  # The child inherits it, and the agent knows it by that.
        pid = self._clone()
        if pid < 0:
            return
        self.was_made, last_awake = True, monotonic()
        try:
            while not os.waitpid(pid, os.WNOHANG | _WAIT_FOR_CLONES)[0]:
                # It never waits, unless for a lock that one of the job's threads held at the moment of the copy.
                if not read_file(f"/proc/{pid}/stat").rpartition(b") ")[2].startswith(b"S"):
                    last_awake = monotonic()
                if must_end() or monotonic() - last_awake > _STUCK_SECONDS:
                    break
                sleep(_POLL_SECONDS)
            else:
                return
        except ChildProcessError:
            return
        os.kill(pid, _SIGKILL)
        blocking(os.waitpid, pid, _WAIT_FOR_CLONES)

    def _clone(self) -> int:
        """Returns the child's PID, or -1. In the child it does the work, and never returns."""
        job, state = os.getpid(), own_thread_state()
        next_state, saved_next, no_next = state + WORD, ctypes.c_size_t(), ctypes.c_size_t()
        # With this call, the child never has a descriptor of its own on the job's files. Linux has it from 5.9.
        shares_files = _syscall(_CLOSE_RANGE, _LAST_DESCRIPTOR, _LAST_DESCRIPTOR, 0, 0, 0) == 0
        kept_handlers: list[Any] = []
        renew_interpreter = chain(
            # The interpreter would call the job's fork handlers, and free what its other threads hold.
            _call(kept_handlers.extend, self._fork_handlers),
            _call(self._fork_handlers.clear),
            _call(_copy, ctypes.addressof(saved_next), next_state, WORD),
            _call(_copy, next_state, ctypes.addressof(no_next), WORD),
            _call(_after_fork),
            _call(_copy, next_state, ctypes.addressof(saved_next), WORD),
        )
        if_newest = map(
            {state: renew_interpreter}.get, _call(_newest_thread_state, _interpreter()), [_call(os._exit, 0)]
        )
        in_child = chain(
            _call(gc.disable),
            _call(gc.set_threshold, _NEVER, _NEVER, _NEVER),  # Python 3.12 makes a collection that is due all the same.
            _call(_prctl, _PR_SET_PDEATHSIG, _SIGKILL),
            _call(_syscall, _CLOSE_RANGE, 0, _LAST_DESCRIPTOR, _CLOSE_RANGE_UNSHARE, 0, 0),
            chain.from_iterable(if_newest),
        )
        clone = _call(_syscall, _CLONE, _CLONE_FILES if shares_files else 0, 0, 0, 0, 0)
        # In the parent, the child's PID becomes a second key.
        branches: dict[Any, Iterator[object]] = {0: in_child}
        in_parent = chain(_call(monotonic), _call(_imp.release_lock))
        steps = chain(_call(monotonic), chain.from_iterable(map(branches.setdefault, clone, [in_parent])))
        _imp.acquire_lock()  # As os.fork does. The interpreter releases it in the child.
        results: list[Any] = list(steps)
        if len(branches) == 1:
            try:
                self._in_child(job, shares_files=shares_files)
            finally:
                os._exit(0)
        self.started, self.pause = results[0], results[1] - results[0]
        return int(list(branches)[1])

    def _in_child(self, job: int, *, shares_files: bool) -> None:
        if not shares_files:
            for descriptor in map(int, os.listdir("/proc/self/fd")):
                os.closerange(descriptor, descriptor + 1)
        if os.getppid() != job:
            return
        try:
            with open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
                file.write(b"1000")
        except OSError:
            pass
        _prctl(_PR_SET_DUMPABLE, 0)  # A crash must not write a core file of the job's size.
        self._work(sys._current_frames())


class SharedSlots:
    """Memory in which children leave their results for the job and for later children. It needs no descriptor."""

    SLOT_BYTES = 16 * 2**20
    _READ_WRITE, _SHARED_ANONYMOUS_UNRESERVED = 0x3, 0x4021
    _map = symbol("mmap", "c_ssize_t", "c_size_t", "c_size_t", "c_int", "c_int", "c_int", "c_long")
    _unmap = symbol("munmap", None, "c_size_t", "c_size_t")

    def __init__(self, count: int) -> None:
        self._size = count * self.SLOT_BYTES
        self._address = self._map(0, self._size, self._READ_WRITE, self._SHARED_ANONYMOUS_UNRESERVED, -1, 0)
        if self._address == -1:
            raise MemoryError

    def _length(self, slot: int) -> Any:
        return ctypes.c_size_t.from_address(self._address + slot * self.SLOT_BYTES)

    def write(self, slot: int, data: bytes) -> None:
        if len(data) > self.SLOT_BYTES - WORD:
            raise MemoryError
        ctypes.memmove(ctypes.addressof(self._length(slot)) + WORD, data, len(data))
        self._length(slot).value = len(data)  # Last, as the writer may be killed.

    def read(self, slot: int) -> bytes:
        length = self._length(slot)
        return ctypes.string_at(ctypes.addressof(length) + WORD, length.value)

    def close(self) -> None:
        self._unmap(self._address, self._size)
