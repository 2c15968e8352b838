"""Keeps garbage collections off the probe's threads, without touching the job's switch or thresholds.

A collection there would run the job's finalizers on a thread that they do not expect. In Python 3.11 it can also
deadlock inside sys._current_frames(). The collector starts when a count of allocations passes its threshold, so while
the probe is awake that count is set far below zero.
"""

from __future__ import annotations

import gc
from _thread import get_ident

from .native import WORD, ctypes, is_known_python

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PAUSED_COUNT = -5_000_000  # Should the probe hang, the job gets its collections back after so many allocations.
_LINKS = 2 * WORD  # Those of the list of tracked objects. They precede each object, and a generation's figures.
_TRIES = 5


def _find_count() -> Any:
    """The count of the youngest generation, as a C int. None if it is not where it should be."""
    if ctypes is None or not is_known_python() or object.__basicsize__ != 2 * WORD:
        return None
    memory = ctypes.cast(WORD, ctypes.POINTER(ctypes.c_size_t))  # So that a read makes no tracked object.
    for _ in range(_TRIES):
        newest: set[object] = set()
        # The last object of a generation links to the generation itself.
        generation = memory[(id(newest) - _LINKS) // WORD - 1] & -WORD
        threshold, count = (ctypes.c_int.from_address(generation + _LINKS + offset) for offset in (0, 4))
        if threshold.value == gc.get_threshold()[0] and abs(count.value - gc.get_count()[0]) < _TRIES:
            return count
    return None


class _Collections:
    def __init__(self) -> None:
        self._count, self._saved = _find_count(), 0
        self._awake: set[int] = set()

    def pause(self) -> None:
        """Call on one of the probe's threads. An explicit collection by the job ends the pause."""
        self._awake.add(get_ident())
        if self._count is not None and self._count.value >= 0:
            self._saved, self._count.value = self._count.value, _PAUSED_COUNT

    def resume(self) -> None:
        self._awake.discard(get_ident())
        if self._count is not None and not self._awake and self._count.value < 0:
            self._count.value = self._saved

    def resume_in_fork(self) -> None:
        self._awake.clear()
        self.resume()


collections = _Collections()
