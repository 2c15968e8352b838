"""Functions of the C library and of the interpreter, where this Python has ctypes."""

from __future__ import annotations

import os
import sys

try:
    import ctypes
except ImportError:
    ctypes = None  # type: ignore[assignment]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["WORD", "ctypes", "is_known_python", "read_file", "read_words", "symbol"]

WORD = 8
KNOWN_VERSIONS = (3, 9), (3, 14)
_MAX_FILE_BYTES = 16384


def is_known_python() -> bool:
    """Whether the probe knows how this interpreter lays out its threads and frames."""
    is_free_threaded = "t" in getattr(sys, "abiflags", "")
    return KNOWN_VERSIONS[0] <= sys.version_info[:2] <= KNOWN_VERSIONS[1] and not is_free_threaded


def symbol(name: str, returns: str | None = None, *arguments: str, keeps_gil: bool = True) -> Any:
    """A C function, or None if there is none. Its types are given by their names in ctypes."""
    try:
        function = getattr((ctypes.PyDLL if keeps_gil else ctypes.CDLL)(None), name)
    except (AttributeError, OSError):
        return None
    function.restype = returns and getattr(ctypes, returns)
    function.argtypes = [getattr(ctypes, argument) for argument in arguments] or None
    return function


open_file, close_file = symbol("open", "c_int"), symbol("close")
_read = symbol("read", "c_ssize_t", "c_int", "c_void_p", "c_size_t")


def read_file(path: str) -> bytes:
    """The start of one of the kernel's files, or nothing if it cannot be read.

    Python's own calls would each give up the GIL, and to get it back takes 5 ms in a busy job.
    """
    buffer = ctypes.create_string_buffer(_MAX_FILE_BYTES)
    descriptor = open_file(os.fsencode(path), os.O_RDONLY | os.O_CLOEXEC)
    if descriptor < 0:
        return b""
    try:
        return ctypes.string_at(buffer, max(0, _read(descriptor, buffer, _MAX_FILE_BYTES)))
    finally:
        close_file(descriptor)


def read_words(address: int, count: int) -> list[int]:
    return list((ctypes.c_size_t * count).from_address(address))
