"""Starts and stops the probe's server: at import, in worker processes, at exit, and for calls that allow no thread."""

from __future__ import annotations

import atexit
import os
import sys
from functools import wraps
from time import sleep

from .child import find_fork_handlers
from .errors.hooks import watch_caught_gpu_errors, watch_worker_failure
from .garbage_collector import collections
from .job_code import hide_probe_files
from .server import Server
from .threads import probe_threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_WORKER_STARTERS = ("popen_fork", "forkserver")  # Modules of multiprocessing, and of its forks like multiprocess.
_THREAD_EXIT_TRIES = 100


class _Probe:
    def __init__(self) -> None:
        self._is_fork = False
        self._is_spawned = "--multiprocessing-fork" in getattr(sys, "orig_argv", getattr(sys, "argv", ()))
        self._watches_worker = self._watches_gpu_errors = False
        hide_probe_files()
        handler = self._after_fork
        os.register_at_fork(after_in_child=handler)
        self._server: Server | None = None
        self._fork_handlers = find_fork_handlers(handler)
        self._server = Server(self._fork_handlers, is_fork=False, on_contact=self._set_hooks)
        atexit.register(self._stop, is_exiting=True)
        for name in "unshare", "setns":
            if hasattr(os, name):
                setattr(os, name, self._without_threads(getattr(os, name)))

    def _start(self) -> None:
        try:
            self._server = Server(self._fork_handlers, is_fork=self._is_fork, on_contact=self._set_hooks)
        except (OSError, RuntimeError):
            self._server = None

    def _stop(self, *, is_exiting: bool = False) -> None:
        server, self._server = self._server, None
        if server:
            server.stop(is_exiting=is_exiting)

    def _set_hooks(self) -> None:
        """Set those whose module the job has loaded by now. Without an agent there is no need of them."""
        if (self._is_fork or self._is_spawned) and not self._watches_worker:
            self._watches_worker = watch_worker_failure(self._on_worker_failure)
        if not self._watches_gpu_errors:
            self._watches_gpu_errors = watch_caught_gpu_errors(self._on_caught)

    def _on_worker_failure(self) -> None:
        if self._server and self._server.errors.note_fatal(sys.exc_info()[1]):
            self._stop(is_exiting=True)  # A forked worker runs no exit handlers.

    def _on_caught(self, error: BaseException) -> None:
        if server := self._server:
            server.errors.note_caught(error)

    def _after_fork(self) -> None:
        """A worker gets a probe of its own. Any other fork may be about to exec or unshare, and is left alone."""
        server, self._server, self._is_fork = self._server, None, True
        probe_threads.clear()
        collections.resume_in_fork()
        if server:
            server.close()
            caller = sys._getframe().f_back
            if caller and str(caller.f_globals.get("__name__")).endswith(_WORKER_STARTERS):
                self._start()

    def _without_threads(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """The kernel lets only a process with one thread change its user or mount namespace."""

        @wraps(call)
        def wrapper(*arguments: Any, **options: Any) -> Any:
            if not self._server:
                return call(*arguments, **options)
            threads = _count_threads()
            self._stop()
            # The kernel counts a thread for a moment longer than Python does.
            for _ in range(_THREAD_EXIT_TRIES):
                if _count_threads() < threads:
                    break
                sleep(0.005)
            try:
                return call(*arguments, **options)
            finally:
                self._start()

        return wrapper


def _count_threads() -> int:
    try:
        return len(os.listdir("/proc/self/task"))
    except OSError:
        return 0


def start() -> None:
    """Raises OSError if the process has a probe already."""
    _Probe()
