"""How much of the C library's heap is in use, and how much is free and cannot be given back."""

from __future__ import annotations

from time import monotonic

from .native import ctypes, symbol

_CHEAP_SECONDS = 0.005
_MOST_POINTS = 256


def _info() -> type:
    return type("Info", (ctypes.Structure,), {"_fields_": (("fields", ctypes.c_size_t * 10),)})


_MALLINFO = symbol("mallinfo2", _info)
"""glibc has it from 2.33."""


class HeapLog:
    """Use swings within each step, so two readings would not tell its drift."""

    def __init__(self) -> None:
        self._points: list[tuple[float, int, int]] = []
        self._cheap = True

    def note(self, *, always: bool = False) -> None:
        if not _MALLINFO or not (always or (self._cheap and len(self._points) < _MOST_POINTS)):
            return
        began = monotonic()
        _, _, _, _, mapped, _, _, used, free, _ = _MALLINFO().fields
        self._cheap = monotonic() - began < _CHEAP_SECONDS
        self._points.append((began, used + mapped, free))

    def rates(self) -> list[float] | None:
        """Of what is used and what is free, from the middle of the first half to that of the second."""
        half = len(self._points) // 2
        if not half:
            return None
        early, late = (
            [sorted(column)[half // 2] for column in zip(*part)] for part in (self._points[:half], self._points[-half:])
        )
        return [(after - before) / (late[0] - early[0]) for before, after in zip(early[1:], late[1:])]
