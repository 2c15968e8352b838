"""Starts the probe's threads, out of the way of the job's signals, tracers, profilers and garbage collector."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import time
from _thread import allocate_lock, get_ident, start_new_thread

from .garbage_collector import collections
from .native import symbol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

own_thread_state = symbol("PyThreadState_Get", "c_size_t")
_suspend_tracing = symbol("PyThreadState_EnterTracing", None, "c_size_t")

probe_threads: set[int] = set()
"""The identifiers of those that are running."""


def blocking(wait: Callable[..., Any], *arguments: object) -> Any:
    """Make a call that waits. Meanwhile the job's garbage collector may run."""
    if get_ident() not in probe_threads:
        return wait(*arguments)
    collections.resume()
    try:
        return wait(*arguments)
    finally:
        collections.pause()


def sleep(seconds: float) -> None:
    blocking(time.sleep, seconds)


class Thread:
    """A running thread that `threading` does not know of. An error ends it in silence."""

    def __init__(self, work: Callable[[], object]) -> None:
        """Raises RuntimeError if the process can have no more threads."""
        self._running = allocate_lock()
        self._running.acquire()
        # A signal that the job blocks, so as to wait for it, would otherwise come to this thread and end the process.
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        try:
            start_new_thread(self._run, (work,))
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def is_running(self) -> bool:
        return self._running.locked()

    def join(self, timeout: float = -1) -> None:
        if blocking(self._running.acquire, True, timeout):
            self._running.release()

    def _run(self, work: Callable[[], object]) -> None:
        try:
            collections.pause()
            probe_threads.add(get_ident())
            if _suspend_tracing:
                # From Python 3.12, a profiler or a debugger gets the events of all threads.
                _suspend_tracing(own_thread_state())
            work()
        except BaseException:
            # It would be printed into the job's log.
            pass
        finally:
            probe_threads.discard(get_ident())
            collections.resume()
            self._running.release()
