"""Functions of the C library and of the interpreter, where this Python has ctypes. They keep the GIL."""

from __future__ import annotations

try:
    import ctypes
except ImportError:
    ctypes = None  # type: ignore[assignment]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["ctypes", "symbol"]


def symbol(name: str, returns: Any = None) -> Any:
    """None if there is none. `returns` makes its result's type."""
    try:
        function = getattr(ctypes.PyDLL(None), name)
    except (AttributeError, OSError):
        return None
    function.restype = returns and returns()
    return function
