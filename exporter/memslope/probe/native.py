"""Functions of the C library and of the interpreter, where this Python has ctypes. They keep the GIL."""

from __future__ import annotations

import os

try:
    import ctypes
except ImportError:
    ctypes = None  # type: ignore[assignment]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["WORD", "ctypes", "read_file", "read_words", "symbol"]

WORD = 8
_MAX_FILE_BYTES = 16384


def symbol(name: str, returns: str | None = None, *arguments: str) -> Any:
    """A C function, or None if there is none. Its types are given by their names in ctypes."""
    try:
        function = getattr(ctypes.PyDLL(None), name)
    except (AttributeError, OSError):
        return None
    function.restype = returns and getattr(ctypes, returns)
    function.argtypes = [getattr(ctypes, argument) for argument in arguments] or None
    return function


open_file, close_file = symbol("open", "c_int"), symbol("close")
_read = symbol("read", "c_ssize_t", "c_int", "c_void_p", "c_size_t")


def read_file(path: str) -> bytes:
    """The start of one of the kernel's files, or nothing if it cannot be read.

    The GIL is kept throughout. Getting it back takes 5 ms a time in a busy job, and the job never sees the descriptor.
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
