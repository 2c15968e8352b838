"""Reads attributes and numbers of the job's objects, without running any of their code."""

from __future__ import annotations

from types import GetSetDescriptorType

from ..classes import class_namespace, module_name
from ..reported import MAX_COUNT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

bases_of = type.__dict__["__mro__"].__get__


def fields(instance: object) -> dict[str, Any]:
    """An instance's own `__dict__`, or an empty one."""
    for base in bases_of(type(instance)):
        descriptor = class_namespace(base).get("__dict__")
        if type(descriptor) is GetSetDescriptorType:
            found = descriptor.__get__(instance)
            return found if type(found) is dict else {}
    return {}


def field(instance: object, path: str) -> Any:
    """The attribute at a dotted path, or None. Properties are not followed."""
    for name in path.split("."):
        instance = fields(instance).get(name)
    return instance


def count(value: Any) -> int | None:
    """A Python or NumPy number as a count. None for anything else, such as -1 or infinity for "no limit"."""
    cls = type(value)
    is_numpy = module_name(cls) == "numpy" and cls.__name__.startswith(("int", "uint", "float"))
    return int(value) if (cls is int or cls is float or is_numpy) and 0 <= value < MAX_COUNT else None


def text(value: object) -> str:
    return value[:200] if type(value) is str else ""
