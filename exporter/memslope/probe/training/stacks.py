"""The calls that the job's threads are in, and single variables of them, read while those threads run.

No frame is kept: one that returned meanwhile would keep its variables alive, and those may be a GPU's tensors.
"""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from types import CellType, CodeType, FrameType

from ..native import ctypes, symbol
from .values import text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_MAX_THREADS, _MAX_CALLS = 32, 64
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_FUNCTION_FLAG = 0x1
_WORD = 8
_CODE, _INNER_FRAME, _SLOTS, _FRAME_WORDS = 4, 3, 9, 15
"""Positions, in words, of PyFrameObject.f_code up to 3.10; in 3.11 of its f_frame and that one's fields; its size."""
_GET_VARIABLE = symbol("PyFrame_GetVar", lambda: ctypes.py_object)
_SLOT_POINTER, _WORD_POINTER = (ctypes and ctypes.POINTER(getattr(ctypes, name)) for name in ("py_object", "c_size_t"))


class Call:
    """A running function or module, and the offset in its bytecode that it had come to."""

    __slots__ = ("_depth", "_thread", "code", "globals", "offset")

    def __init__(self, frame: FrameType, thread: int, depth: int) -> None:
        self.code, self.offset, self.globals = frame.f_code, frame.f_lasti, frame.f_globals
        self._thread, self._depth = thread, depth

    @property
    def module(self) -> str:
        return text(self.globals.get("__name__"))

    def variable(self, name: str) -> Any:
        """The value of a local or global variable. None if it is unset, or the call has returned."""
        code = self.code
        if not code.co_flags & _FUNCTION_FLAG or name not in code.co_varnames + code.co_cellvars + code.co_freevars:
            return self.globals.get(name)
        frames = _outermost_first(sys._current_frames().get(self._thread))[self._depth : self._depth + 1]
        try:
            return _read_local(frames[0], name) if frames and frames[0].f_code is code else None
        except (KeyError, NameError, ValueError):
            return None


def is_library(code: CodeType) -> bool:
    file = code.co_filename
    return file.startswith((_STANDARD_LIBRARY, "<frozen")) or "site-packages" in file or "dist-packages" in file


def is_main_thread(stack: list[Call]) -> bool:
    return stack[0].module != "threading"


def read_stacks() -> Iterator[list[Call]]:
    """Each thread's calls, the outermost first. Without a GIL there are none, as they could not be read safely."""
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return
    # The oldest thread, which is the main one, is listed last.
    for thread in list(sys._current_frames())[: -_MAX_THREADS - 1 : -1]:
        if thread != get_ident() and (stack := _read_stack(thread)):
            yield stack


def _read_stack(thread: int) -> list[Call]:
    frames = _outermost_first(sys._current_frames().get(thread))
    return [Call(frame, thread, depth) for depth, frame in enumerate(frames[:_MAX_CALLS])]


def _outermost_first(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def _read_local(frame: FrameType, name: str) -> Any:
    """Before Python 3.13, `f_locals` would make a copy that keeps every value alive until the function ends."""
    if sys.version_info >= (3, 13):
        return frame.f_locals[name]
    if ctypes is None or ctypes.sizeof(ctypes.c_void_p) != _WORD or object.__basicsize__ != 2 * _WORD:
        return None
    if sys.version_info >= (3, 12):
        return _GET_VARIABLE(ctypes.py_object(frame), ctypes.py_object(name)) if _GET_VARIABLE else None
    code = frame.f_code
    cells = code.co_cellvars + code.co_freevars
    # Each read follows its pointers and takes its reference in one C call, so the thread cannot move on in between.
    if sys.version_info >= (3, 11):
        inner = id(frame) + _WORD * _INNER_FRAME
        if FrameType.__basicsize__ != _FRAME_WORDS * _WORD or _WORD_POINTER.from_address(inner)[_CODE] != id(code):
            return None
        value = _SLOT_POINTER.from_address(inner)[_SLOTS + list(dict.fromkeys(code.co_varnames + cells)).index(name)]
    else:
        if ctypes.c_size_t.from_address(id(frame) + _WORD * _CODE).value != id(code):
            return None
        slot = code.co_nlocals + cells.index(name) if name in cells else code.co_varnames.index(name)
        value = ctypes.py_object.from_address(id(frame) + FrameType.__basicsize__ + _WORD * (slot - 1)).value
    return value.cell_contents if name in cells and type(value) is CellType else value
