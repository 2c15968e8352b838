"""The names and namespaces of classes and modules, read without running any of the job's code.

isinstance, getattr and even hashing a class can all be overridden, so everything goes through `type`'s own descriptors.
"""

from __future__ import annotations

import sys
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

_HEAP_TYPE = 1 << 9

_mro, _namespace, _qualname, _flags, _module = (
    type.__dict__[name].__get__ for name in ("__mro__", "__dict__", "__qualname__", "__flags__", "__module__")
)


def bases(cls: type) -> tuple[Any, ...]:
    """The class and all that it inherits from, in the order in which methods are looked up."""
    found: tuple[Any, ...] = _mro(cls) or (object,)  # An extension's class has none until its first use.
    return found


def class_flags(cls: type) -> int:
    return int(_flags(cls))


def class_name(cls: type) -> str:
    return str.rpartition(_qualname(cls), "<locals>.")[2]


def module_name(cls: type) -> str:
    name = _namespace(cls).get("__module__") if _flags(cls) & _HEAP_TYPE else _module(cls)
    return name if type(name) is str else ""


def full_names(cls: type) -> list[str]:
    """`module.Class` for each of its bases."""
    return [f"{module_name(base)}.{class_name(base)}" for base in bases(cls)]


def class_namespace(cls: type) -> Mapping[Any, Any]:
    namespace: Mapping[Any, Any] = _namespace(cls)
    return namespace


def read_field(base: type, instance: object, name: str) -> Any:
    """An attribute as the built-in class `base` defines it, whatever a subclass makes of it."""
    return _namespace(base)[name].__get__(instance)


def module_namespace(module: object) -> dict[Any, Any]:
    """A module's globals. A lazy module would load at the first ordinary access."""
    try:
        namespace = read_field(ModuleType, module, "__dict__")
    except TypeError:
        return {}
    return namespace if type(namespace) is dict else {}


def loaded(module: str) -> dict[Any, Any]:
    """The globals of a module that the job has imported. Empty if it has not."""
    return module_namespace(sys.modules.get(module))
