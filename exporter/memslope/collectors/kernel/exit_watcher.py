"""Calls back at the moment when a process exits. A sample later, its status and its container's cgroup may be gone."""

import logging
import os
import select
import threading
from collections.abc import Callable
from functools import cache

from memslope.logs import internal_errors

log = logging.getLogger(__name__)


class ExitWatcher:
    """Waits for processes on one thread, through pidfds. It needs no rights, and the processes notice nothing."""

    def __init__(self) -> None:
        self._epoll, self._lock = select.epoll(), threading.Lock()
        self._callbacks: dict[int, Callable[[], None]] = {}
        threading.Thread(target=self._run, name="memslope-exits", daemon=True).start()

    @property
    def count(self) -> int:
        """The processes that it waits for, of all jobs. Each takes a descriptor."""
        return len(self._callbacks)

    def watch(self, pid: int, callback: Callable[[], None]) -> int:
        """Returns a descriptor, which must be given to `forget`. Raises OSError, as before Linux 5.3."""
        descriptor = os.pidfd_open(pid)
        with self._lock:
            try:
                self._epoll.register(descriptor, select.EPOLLIN | select.EPOLLONESHOT)
            except OSError:
                os.close(descriptor)
                raise
            self._callbacks[descriptor] = callback
        return descriptor

    def forget(self, descriptor: int) -> None:
        """Afterwards the callback is neither running nor called."""
        with self._lock:
            del self._callbacks[descriptor]
            os.close(descriptor)

    def _run(self) -> None:
        while True:
            # They are listed in the order of their exits.
            for descriptor, _ in self._epoll.poll():
                with self._lock, internal_errors.caught(log, "The end of a process may go unexplained"):
                    # The number may have been forgotten and given to another process meanwhile.
                    if descriptor in self._callbacks and _is_readable(descriptor):
                        self._callbacks[descriptor]()


def _is_readable(descriptor: int) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(0))


@cache
def exit_watcher() -> ExitWatcher:
    """The one that all of an agent's jobs share."""
    return ExitWatcher()
