"""Where a walk of the heap begins: the job's modules and running functions first, and then its libraries."""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from types import FrameType

from .frames import read_locals
from .kinds import module_namespace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_STANDARD = os.path.dirname(os.__file__) + os.sep
_OWN = os.path.dirname(__file__) + os.sep
_FUNCTION_FRAME = 0x1


class Scope:
    """Named values: a module's or a running function's."""

    __slots__ = ("identity", "prefix", "readable", "values")

    def __init__(self, prefix: str, identity: int, values: dict[Any, Any] | None) -> None:
        self.prefix, self.identity, self.values, self.readable = prefix, identity, values or {}, values is not None


def find_scopes() -> tuple[list[Scope], list[Scope]]:
    """The job's own, and the libraries'."""
    own: list[Scope] = []
    libraries: list[Scope] = []
    for name, module in list(sys.modules.items()):
        namespace = module_namespace(module)
        file = namespace.get("__file__")
        file = file if type(file) is str else ""
        if type(name) is not str or not namespace or file.startswith(_OWN):
            continue
        is_main = name in ("__main__", "__mp_main__")
        scope = Scope("" if is_main else f"{name}.", id(namespace), namespace)
        is_library = not file or file.startswith(_STANDARD) or "site-packages" in file or "dist-packages" in file
        (libraries if is_library and not is_main else own).append(scope)
    # What a job imports last is nearest to its own code.
    return [*own[::-1], *_running_functions()], libraries[::-1]


def _running_functions() -> Iterator[Scope]:
    tops = sys._current_frames()
    # This very frame is among them. The cycle would keep all that the census has touched.
    del tops[get_ident()]
    for top in tops.values():
        frame: FrameType | None = top
        while frame is not None:
            code = frame.f_code
            if code.co_flags & _FUNCTION_FRAME:
                yield Scope(f"{code.co_name.strip('<>')}().", id(code), read_locals(frame))
            frame = frame.f_back
