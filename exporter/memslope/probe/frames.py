"""The local variables of another thread's running function, read without changing it.

Before Python 3.13, `f_locals` makes a snapshot that keeps every value alive until the function ends, and that a tracer
writes back into the variables. So older releases, whose layouts no longer change, are read directly.
"""

from __future__ import annotations

import sys
from gc import get_referents
from types import FrameType

from .native import ctypes, symbol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_WORD = 8
_CODE, _INNER_FRAME, _OUTER_FRAME, _SLOTS = 4, 3, 5, 9
"""Positions, in words, of PyFrameObject.f_code up to 3.10, and in 3.11 of its f_frame and of that one's fields."""
_GET_VARIABLE = symbol("PyFrame_GetVar", lambda: ctypes.py_object)


def read_locals(frame: FrameType) -> dict[Any, Any] | None:
    """None where they cannot be read. The caller must hold the GIL throughout."""
    if sys.version_info >= (3, 13):
        return dict(frame.f_locals)
    if ctypes is None or ctypes.sizeof(ctypes.c_void_p) != _WORD:
        return None
    code = frame.f_code
    names = [*code.co_varnames, *code.co_cellvars]
    if sys.version_info >= (3, 12):
        return _by_name(frame, names) if _GET_VARIABLE else None
    if sys.version_info >= (3, 11):
        return _from_inner_frame(frame, list(dict.fromkeys(names)))
    if _word(id(frame), _CODE) != id(code):
        return None
    held = {id(thing): thing for thing in get_referents(frame)}
    slots = (_word(id(frame) + FrameType.__basicsize__ - _WORD, position) for position in range(len(names)))
    return {name: held[address] for name, address in zip(names, slots) if address in held}


def _word(address: int, position: int) -> int:
    return ctypes.c_size_t.from_address(address + _WORD * position).value


def _from_inner_frame(frame: FrameType, names: list[str]) -> dict[Any, Any] | None:
    # A build with another layout is known by its size, before any pointer is followed.
    if object.__basicsize__ != 2 * _WORD or FrameType.__basicsize__ != 15 * _WORD:
        return None
    inner = _word(id(frame), _INNER_FRAME)
    if _word(inner, _CODE) != id(frame.f_code) or _word(inner, _OUTER_FRAME) != id(frame):
        return None
    return {
        name: ctypes.py_object.from_address(inner + _WORD * position).value
        for position, name in enumerate(names, _SLOTS)
        if _word(inner, position)
    }


def _by_name(frame: FrameType, names: list[str]) -> dict[Any, Any]:
    values = {}
    for name in names:
        try:
            values[name] = _GET_VARIABLE(ctypes.py_object(frame), ctypes.py_object(name))
        except NameError:
            continue
    return values
