"""The calls that the job's threads are in, and single variables of them, read while those threads run.

No frame is kept: one that returned meanwhile would keep its variables alive, and those may be a GPU's tensors.
"""

from __future__ import annotations

from types import CodeType, FrameType

from ..frames import job_threads, local_names, outermost_first, read_local
from ..job_code import is_library_file
from .values import text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_MAX_THREADS, _MAX_CALLS = 32, 64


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
        if name not in local_names(code):
            return self.globals.get(name)
        frames = outermost_first(job_threads().get(self._thread))[self._depth : self._depth + 1]
        return read_local(frames[0], name) if frames and frames[0].f_code is code else None


def is_library(code: CodeType) -> bool:
    return is_library_file(code.co_filename)


def is_main_thread(stack: list[Call]) -> bool:
    return stack[0].module != "threading"


def read_stacks() -> Iterator[list[Call]]:
    """Each thread's calls, the outermost first."""
    for thread in list(job_threads(_MAX_THREADS)):
        if stack := _read_stack(thread):
            yield stack


def _read_stack(thread: int) -> list[Call]:
    frames = outermost_first(job_threads().get(thread))
    return [Call(frame, thread, depth) for depth, frame in enumerate(frames[:_MAX_CALLS])]
