"""Reads kernel files: without the cost of Python's buffered I/O, and with a timeout where a read can block for ever."""

import errno
import os
import re
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

_CHUNK = 16384
_COUNTER = re.compile(rb"^([\w()]+):?[ \t]+(\d+)", re.MULTILINE)
T = TypeVar("T")

_MAX_STUCK = 8


def read_bytes(path: str, limit: int = 4 * 2**20) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        chunks, size = [], 0
        while size < limit and (chunk := os.read(descriptor, _CHUNK)):
            chunks.append(chunk)
            size += len(chunk)
        return b"".join(chunks)
    finally:
        os.close(descriptor)


def read_counters(path: str) -> dict[bytes, int]:
    """A file of `name 123` or `Name: 123 kB` lines. Units are left to the caller."""
    return {name: int(value) for name, value in _COUNTER.findall(read_bytes(path))}


class DeadlineRunner:
    """Runs reads with a timeout. cmdline, environ, maps and smaps_rollup wait for the target's memory lock."""

    def __init__(self, timeout: float = 0.5) -> None:
        self._timeout = timeout
        self._worker: _Worker | None = None
        self._stuck: dict[object, _Worker] = {}

    def call(self, target: object, read: Callable[[], T]) -> T:
        """Return `read()`. Raises TimeoutError if it is late, and at once while a read of `target` is still stuck."""
        if self._stuck and (target in self.stuck() or len(self._stuck) >= _MAX_STUCK):
            raise TimeoutError(errno.ETIMEDOUT, "an earlier read is still blocked")
        if self._worker is None:
            self._worker = _Worker()
        worker = self._worker
        worker.tasks.put(read)
        try:
            result: T
            result, error = worker.results.get(timeout=self._timeout)
        except Empty:
            self._stuck[target] = worker
            self.close()
            raise TimeoutError(errno.ETIMEDOUT, "the read is blocked") from None
        if error:
            raise error
        return result

    def stuck(self) -> list[object]:
        """The targets whose reads have still not returned."""
        self._stuck = {key: worker for key, worker in self._stuck.items() if worker.is_alive()}
        return list(self._stuck)

    def close(self) -> None:
        if self._worker:
            self._worker.tasks.put(None)
            self._worker = None


class _Worker(threading.Thread):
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
