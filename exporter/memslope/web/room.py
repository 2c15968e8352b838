"""Something that clients share, such as threads or memory. When it runs out, those that are slow give up their part."""

import threading
import time
from collections.abc import Callable
from typing import Protocol


class Occupant(Protocol):
    slow: bool

    def evict(self) -> None:
        """It leaves soon afterwards."""


class Room:
    def __init__(self, size: int, on_eviction: Callable[[], None]) -> None:
        self._free, self._on_eviction = size, on_eviction
        self._parts: dict[Occupant, int] = {}
        self._leaving: set[Occupant] = set()
        self._changed = threading.Condition()

    def enter(self, occupant: Occupant, part: int = 1, seconds: float | None = None) -> bool:
        """Waits for room, and says whether it came in time. One that is being served is never thrown out."""
        end = None if seconds is None else time.monotonic() + seconds
        with self._changed:
            while part > self._free:
                oldest = next((other for other in self._parts if other.slow), None)
                if oldest and not self._leaving:
                    self._leaving.add(oldest)
                    oldest.evict()
                    self._on_eviction()
                if not self._changed.wait(end and max(0.0, end - time.monotonic())):
                    return False
            self._free -= part
            self._parts[occupant] = part
            return True

    def leave(self, occupant: Occupant) -> None:
        with self._changed:
            self._free += self._parts.pop(occupant, 0)
            self._leaving.discard(occupant)
            self._changed.notify_all()

    def look_again(self) -> None:
        """An occupant has turned out to be slow."""
        with self._changed:
            self._changed.notify_all()
