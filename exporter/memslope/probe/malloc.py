"""The figures of glibc's heap. Reading them visits every free block, so the job does it only where that is quick."""

from __future__ import annotations

from .native import ctypes, symbol

_mallinfo = symbol("mallinfo2", keeps_gil=False)
if _mallinfo:
    _FIELDS = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"

    class _Mallinfo(ctypes.Structure):
        _fields_ = tuple((name, ctypes.c_size_t) for name in _FIELDS.split())

    _mallinfo.restype = _Mallinfo


def read_malloc() -> tuple[int, int] | None:
    """The bytes that are in use, and those that are free but kept. None before glibc 2.33, or with another library."""
    if not _mallinfo:
        return None
    figures = _mallinfo()
    return figures.uordblks + figures.hblkhd, figures.fordblks
