"""Reads that can block for ever, made on a thread that can be left behind."""

import errno
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_MAX_STUCK = 8


class Deadline:
    """cmdline, environ and smaps_rollup wait for the target's memory lock, and statvfs for its file system."""

    def __init__(self, seconds: float = 0.5) -> None:
        self._seconds = seconds
        self._runner: _Runner | None = None
        self._stuck: dict[object, _Runner] = {}

    def call(self, target: object, read: Callable[[], T]) -> T:
        """Raises TimeoutError if `read` is late, and at once while an earlier read of `target` is still stuck."""
        if self._stuck and (target in self.stuck() or len(self._stuck) >= _MAX_STUCK):
            raise TimeoutError(errno.ETIMEDOUT, "an earlier read is still blocked")
        if self._runner is None:
            self._runner = _Runner()
        runner = self._runner
        runner.tasks.put(read)
        try:
            result: T
            result, error = runner.results.get(timeout=self._seconds)
        except Empty:
            self._stuck[target] = runner
            self.close()
            raise TimeoutError(errno.ETIMEDOUT, "the read is blocked") from None
        if error:
            raise error
        return result

    def stuck(self) -> list[object]:
        """The targets whose reads have still not returned."""
        self._stuck = {key: runner for key, runner in self._stuck.items() if runner.is_alive()}
        return list(self._stuck)

    def close(self) -> None:
        if self._runner:
            self._runner.tasks.put(None)
            self._runner = None


class _Runner(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="memslope-read", daemon=True)
        self.tasks: SimpleQueue[Callable[[], Any] | None] = SimpleQueue()
        self.results: SimpleQueue[tuple[Any, Exception | None]] = SimpleQueue()
        self.start()

    def run(self) -> None:
        while task := self.tasks.get():
            try:
                self.results.put((task(), None))
            except Exception as error:
                self.results.put((None, error))
