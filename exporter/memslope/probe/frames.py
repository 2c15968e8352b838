"""The frames of the job's threads and their local variables, read without changing them.

Before Python 3.13, `f_locals` makes a copy that keeps every value alive until the function ends, and that a tracer
writes back into the variables. So older releases, whose layouts no longer change, are read directly.
"""

from __future__ import annotations

import sys
from types import CellType, CodeType, FrameType

from .garbage_collector import collections
from .native import WORD, ctypes, read_words, symbol
from .threads import probe_threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FUNCTION_FLAG = 0x1
_CODE, _INNER_FRAME, _SLOTS, _FRAME_WORDS = 4, 3, 9, 15
"""Positions, in words, of PyFrameObject.f_code up to 3.10; in 3.11 of its f_frame and that one's fields; its size."""
_GET_VARIABLE = symbol("PyFrame_GetVar", "py_object", "py_object", "py_object")
_SLOT_POINTER, _WORD_POINTER = (ctypes and ctypes.POINTER(getattr(ctypes, name)) for name in ("py_object", "c_size_t"))


def job_threads(limit: int | None = None) -> dict[int, FrameType]:
    """The innermost frame of each of the job's threads, the main one first. Call it on a thread of the probe.

    A frame that returns meanwhile keeps its variables alive, so the caller must soon let go of it. The probe's own
    frames are left out: one that held itself would be a cycle, and would keep all the others until a collection.
    """
    collections.pause()  # Anew, in case the job has ended the pause with a collection of its own.
    tops = sys._current_frames()
    for thread in list(probe_threads):
        tops.pop(thread, None)
    return dict(list(tops.items())[::-1][:limit])


def job_frames(limit: int | None = None) -> list[FrameType]:
    """All frames of the oldest so many threads."""
    return [frame for top in job_threads(limit).values() for frame in outermost_first(top)]


def outermost_first(frame: FrameType | None) -> list[FrameType]:
    """A frame and its callers."""
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def function_name(code: CodeType) -> str:
    """Such as `Trainer.fit`. Before Python 3.11 it lacks the class."""
    return str(getattr(code, "co_qualname", code.co_name)).replace("<locals>.", "")


def local_names(code: CodeType) -> list[str]:
    if not code.co_flags & _FUNCTION_FLAG:
        return []
    return list(dict.fromkeys(code.co_varnames + code.co_cellvars + code.co_freevars))


def read_local(frame: FrameType, name: str) -> Any:
    """The value of one of `local_names`. None if it is unset or cannot be read."""
    try:
        return _read_local(frame, name)
    except (KeyError, NameError, ValueError):
        return None


def _read_local(frame: FrameType, name: str) -> Any:
    if sys.version_info >= (3, 13):
        return frame.f_locals[name]
    if ctypes is None or ctypes.sizeof(ctypes.c_void_p) != WORD or object.__basicsize__ != 2 * WORD:
        return None
    if sys.version_info >= (3, 12):
        return _GET_VARIABLE(frame, name) if _GET_VARIABLE else None
    code = frame.f_code
    cells = code.co_cellvars + code.co_freevars
    # Each read follows its pointers and takes its reference in one C call, so the thread cannot move on in between.
    if sys.version_info >= (3, 11):
        inner = id(frame) + WORD * _INNER_FRAME
        if FrameType.__basicsize__ != _FRAME_WORDS * WORD or _WORD_POINTER.from_address(inner)[_CODE] != id(code):
            return None
        value = _SLOT_POINTER.from_address(inner)[_SLOTS + list(dict.fromkeys(code.co_varnames + cells)).index(name)]
    else:
        if ctypes.c_size_t.from_address(id(frame) + WORD * _CODE).value != id(code):
            return None
        slot = code.co_nlocals + cells.index(name) if name in cells else code.co_varnames.index(name)
        value = ctypes.py_object.from_address(id(frame) + FrameType.__basicsize__ + WORD * (slot - 1)).value
    return value.cell_contents if name in cells and type(value) is CellType else value


def stack_words(frame: FrameType) -> list[int]:
    """The words of a stopped frame, among them the addresses of what it is building or iterating over.

    Some are stale, so they may be compared with a live object's address, but never followed.
    """
    if sys.version_info < (3, 11):
        return read_words(id(frame), frame.__sizeof__() // WORD)
    inner = read_words(id(frame), _INNER_FRAME + 1)[-1]
    count = _SLOTS + (frame.__sizeof__() - FrameType.__basicsize__) // WORD
    return [word & -WORD for word in read_words(inner, count)]  # From 3.14, the low bits are a tag.
