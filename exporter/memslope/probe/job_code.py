"""Tells the job's own code from that of its libraries and of the probe, and finds it."""

from __future__ import annotations

import os
import sys
from _imp import _fix_co_filename  # type: ignore[attr-defined]
from types import CodeType, FunctionType

from .classes import class_namespace, loaded, module_name, module_namespace
from .frames import job_frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    Location = dict[str, Any]

PROBE_FILE = "<memslope probe>"
_PROBE_DIRECTORY = os.path.dirname(__file__) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_TYPED_IN = ("<stdin>", "<ipython-input", "<python-input")
_MAX_NESTING = 4

private_modules: dict[str, Any] = {}
"""The probe's own by name, where `memslope attach` has loaded them and kept them out of `sys.modules`."""


def is_library_file(file: str) -> bool:
    return file.startswith((_STANDARD_LIBRARY, "<frozen")) or "site-packages" in file or "dist-packages" in file


def location(code: CodeType, line: int) -> Location:
    return {"file": code.co_filename, "line": line, "function": code.co_name}


def probe_namespaces() -> list[dict[Any, Any]]:
    """The globals of the probe's modules, of every copy of it that has this one's directory."""
    namespaces = map(module_namespace, [*sys.modules.values(), *private_modules.values()])
    return [namespace for namespace in namespaces if _file_of(namespace).startswith(_PROBE_DIRECTORY)]


def hide_probe_files() -> None:
    """Give the probe's code a file name that is no path, so that the job's coverage report leaves it out."""
    for namespace in probe_namespaces():
        for code in defined_code(namespace):
            if code.co_filename.startswith(_PROBE_DIRECTORY):
                _fix_co_filename(code, PROBE_FILE)


def defined_code(namespace: dict[Any, Any]) -> list[CodeType]:
    """The code of a module's functions and of its classes' methods, under their decorators too."""
    found = []
    module, level = namespace.get("__name__"), list(namespace.values())
    for _ in range(_MAX_NESTING):
        below: list[Any] = []
        for value in level:
            cls = type(value)
            if cls is FunctionType:
                found.append(value.__code__)
                below.append(vars(value).get("__wrapped__"))
            elif issubclass(cls, type) and module_name(value) == module:
                below += class_namespace(value).values()
            elif cls is staticmethod or cls is classmethod:
                below.append(value.__func__)
            elif cls is property:
                below += value.fget, value.fset
            elif module_name(cls) == "functools":
                below.append(getattr(value, "__wrapped__", None))
        level = below
    return found


def with_nested(codes: Iterable[CodeType]) -> list[CodeType]:
    """These, and all functions and comprehensions that are defined inside them."""
    found, waiting = {}, list(codes)
    while waiting:
        code = waiting.pop()
        if id(code) not in found:
            found[id(code)] = code
            waiting += [constant for constant in code.co_consts if type(constant) is CodeType]
    return list(found.values())


class JobCode:
    """The files that count as the job's own: all but libraries, or else the installed package that it was run from."""

    def __init__(self, stack: list[str] | None = None) -> None:
        """`stack` has the files of a traceback, outermost first. It stands in for a program that may have ended."""
        self.is_own: dict[str, bool] = {}
        """The answers of `owns` so far."""
        self._package: str | None = None
        running = stack or [code.co_filename for code in _running()]
        # The interpreter takes `__file__` away when the script ends.
        self._script = _file_of(loaded("__main__")) or (stack[0] if stack and stack[0] != "<string>" else "")
        is_installed = is_library_file(self._script) or os.path.basename(os.path.dirname(self._script)) == "bin"
        files = {_file_of(namespace) for namespace in self.namespaces()} | set(running)
        if is_installed and not any(self.owns(file) for file in files - {self._script}):
            self._package, self.is_own = _outermost_package(running), {}

    def owns(self, file: str) -> bool:
        if file not in self.is_own:
            self.is_own[file] = self._decide(file)
        return self.is_own[file]

    def _decide(self, file: str) -> bool:
        if self._package:
            return file.startswith(self._package)
        if file.startswith("<"):
            return file.startswith(_TYPED_IN) or (file == "<string>" and not self._script)
        is_generated = "torchinductor" in file
        return bool(file) and not (is_library_file(file) or is_generated or file.startswith(_PROBE_DIRECTORY))

    def owns_namespace(self, namespace: dict[Any, Any]) -> bool:
        file = _file_of(namespace)
        return self.owns(file) if file else namespace is loaded("__main__")

    def owns_class(self, cls: type) -> bool:
        module = module_name(cls)
        return module == "__main__" or self.owns_namespace(loaded(module))

    def namespaces(self) -> list[dict[Any, Any]]:
        """The globals of its modules, the main one first. A runner such as cProfile gives a script globals apart."""
        found = [frame.f_globals for frame in job_frames() if self.owns(frame.f_code.co_filename)]
        found += filter(self.owns_namespace, map(module_namespace, list(sys.modules.values())))
        found.sort(key=lambda namespace: namespace.get("__name__") not in ("__main__", "__mp_main__"))
        return list({id(namespace): namespace for namespace in found}.values())

    def code(self) -> list[CodeType]:
        """All of its code objects."""
        defined = [code for namespace in self.namespaces() for code in defined_code(namespace)]
        return with_nested(code for code in (*_running(), *defined) if self.owns(code.co_filename))


def _file_of(namespace: dict[Any, Any]) -> str:
    file = namespace.get("__file__")
    return file if type(file) is str else ""


def _running() -> list[CodeType]:
    return [frame.f_code for frame in job_frames()]


def _outermost_package(running: list[str]) -> str | None:
    """The directory of the installed package that the main thread entered first."""
    for file in running:
        directory, found, rest = file.rpartition(f"-packages{os.sep}")
        if found:
            return directory + found + "".join(rest.partition(os.sep)[:2])
    return None
