"""A short-lived cache for admission's lookups. The pods of a job come together, and one lookup serves them all."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Generic, TypeVar

from memslope.kube.api import OUT_OF_TIME, ApiError, time_left

API_TIMEOUT = 1.5  # For one request, unless less is left of the review's time.
CACHE_SECONDS = 2.0

Value = TypeVar("Value")


class ShortCache(Generic[Value]):
    """Keeps each value for CACHE_SECONDS. Threads that want the same key share one lookup. An error is not kept."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[Hashable, tuple[float, Future[Value]]] = {}

    def get(self, key: Hashable, look_up: Callable[[], Value]) -> Value:
        """Raises what the lookup does, or ApiError if another thread's lookup outlasts this one's time limit."""
        own: Future[Value] = Future()
        with self._lock:
            now = time.monotonic()
            self._entries = {other: entry for other, entry in self._entries.items() if now < entry[0]}
            _, result = self._entries.setdefault(key, (now + CACHE_SECONDS, own))
        if result is own:
            try:
                own.set_result(look_up())
            except Exception as error:
                own.set_exception(error)
                with self._lock:
                    self._entries.pop(key, None)
        try:
            return result.result(min(time_left(), threading.TIMEOUT_MAX))
        except TimeoutError:
            raise ApiError(OUT_OF_TIME) from None
