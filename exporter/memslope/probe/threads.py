"""Starts the probe's threads, out of the way of the job's signals, tracers and profilers."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
from _thread import allocate_lock, get_ident, start_new_thread

from .native import symbol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

own_thread_state = symbol("PyThreadState_Get", "c_size_t")
_suspend_tracing = symbol("PyThreadState_EnterTracing", None, "c_size_t")

probe_threads: set[int] = set()
"""The identifiers of those that are running."""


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
        if self._running.acquire(timeout=timeout):
            self._running.release()

    def _run(self, work: Callable[[], object]) -> None:
        try:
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
            self._running.release()
