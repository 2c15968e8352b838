"""What an object is and what it refers to, found without running any of the job's code.

isinstance, len, repr, getattr and even hashing a class can all be overridden. So everything here goes by a class's
identity, and through the descriptors of the built-in types.
"""

from __future__ import annotations

import sys
from collections import OrderedDict, deque
from functools import partial
from gc import get_referents
from itertools import islice
from types import (
    BuiltinFunctionType,
    CodeType,
    FrameType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

ATOM, BUFFER, TENSOR, CONTAINER, FUNCTION, CLASS, OTHER = range(7)
WHOLE = 256
"""A longer container is sampled."""
HEAD = 32
_MOST_PARTS = 4096
_LISTABLE_CACHE = 100_000
_HEAP_TYPE, _IMMUTABLE = 1 << 9, 1 << 8

_CONTAINERS = (OrderedDict, dict, list, tuple, deque, set, frozenset)
_ATOMS = (
    int,
    float,
    complex,
    type(None),
    range,
    CodeType,
    ModuleType,
    BuiltinFunctionType,
    property,
    staticmethod,
    classmethod,
)
_DESCRIPTORS = (GetSetDescriptorType, MemberDescriptorType, MethodDescriptorType, WrapperDescriptorType)
_BUFFERS = (
    "builtins.str",
    "builtins.bytes",
    "builtins.bytearray",
    "array.array",
    "_io.BytesIO",
    "_io.StringIO",
    "numpy.ndarray",
)
_TENSORS = ("torch._C.TensorBase", "torch._C._TensorBase", "jaxlib._jax.ArrayImpl", "jaxlib.xla_extension.ArrayImpl")
_PLAIN = ("builtins", "collections", "types", "functools", "weakref", "numpy", "array", "_io", "datetime", "re")
"""The modules of C types that hide no great memory."""

_mro, _namespace, _qualname, _flags = (
    type.__dict__[name].__get__ for name in ("__mro__", "__dict__", "__qualname__", "__flags__")
)


class Kind:
    __slots__ = ("base", "code", "name", "opaque", "sizeof")

    def __init__(self, cls: type) -> None:
        line = _mro(cls)
        self.name = class_name(cls)
        self.code, self.base = _classify(line)
        sizes = (_namespace(base).get("__sizeof__") for base in line)
        self.sizeof: Any = next(size for size in sizes if type(size) is MethodDescriptorType)
        if self.code == BUFFER and class_name(self.base) == "StringIO":
            self.sizeof = partial(_written, self.base)
        native = (base for base in line if not _is_python(base))
        self.opaque = self.code != TENSOR and any(module_name(base).partition(".")[0] not in _PLAIN for base in native)
        """An extension's object, which may hold any amount of memory out of sight."""

    def length(self, container: Any) -> int:
        return int(self.base.__len__(container))

    def newest(self, container: Any, count: int) -> list[Any]:
        """Its last members or values, the very last first. A set has no order."""
        base = self.base
        if base in (dict, OrderedDict):
            # An OrderedDict's own order would have its keys hashed.
            return list(islice(reversed(dict.values(container)), count))
        if base is tuple:
            return list(tuple.__getitem__(container, slice(None, -count - 1, -1)))
        return list(islice(base.__reversed__(container) if base in (list, deque) else base.__iter__(container), count))

    def parts(self, thing: Any) -> list[Any]:
        if self.code == CONTAINER and self.length(thing) > WHOLE:
            members = dict.values(thing) if self.base in (dict, OrderedDict) else self.base.__iter__(thing)
            return list(islice(members, HEAD))
        if self.code == FUNCTION:
            return [*(thing.__closure__ or ()), thing.__defaults__, thing.__kwdefaults__]
        if self.code == CLASS:
            return list(_namespace(thing).values())
        return get_referents(thing)[:_MOST_PARTS]

    def is_bounded(self, container: Any) -> bool:
        return self.base is deque and _namespace(deque)["maxlen"].__get__(container) is not None


class _Cache(Kind):
    """functools.lru_cache. With a maxsize it keeps its entries in C, and can only list them all at once."""

    __slots__ = ()

    def __init__(self, cls: type) -> None:
        super().__init__(cls)
        self.code, self.base, self.name = CONTAINER, cls, "lru_cache"

    def is_bounded(self, container: Any) -> bool:
        return self.base.cache_info(container).maxsize is not None

    def length(self, container: Any) -> int:
        """Without a maxsize it has a dict, which is walked like any other."""
        return int(self.base.cache_info(container).currsize) if self.is_bounded(container) else 0

    def newest(self, container: Any, count: int) -> list[Any]:
        length = self.length(container)
        parts = get_referents(container) if length <= _LISTABLE_CACHE else []
        # Each entry gives its key and its result, and in some releases its type.
        entries = [part for part in parts if type(part) is not type][: 2 * length]
        return entries[1::2][: -count - 1 : -1]

    def parts(self, thing: Any) -> list[Any]:
        return [] if self.length(thing) else get_referents(thing)


class Kinds(dict):  # type: ignore[type-arg]
    def of(self, thing: object) -> Kind:
        cls = type(thing)
        kind: Kind | None = self.get(id(cls))
        if kind is None:
            is_cache = class_name(cls) == "_lru_cache_wrapper" and not _is_python(cls)
            kind = self[id(cls)] = _Cache(cls) if is_cache else Kind(cls)
        return kind


def _written(base: Any, text: object) -> int:
    return 0 if _namespace(base)["closed"].__get__(text) else int(base.tell(text))


def _classify(line: tuple[type, ...]) -> tuple[int, Any]:
    for base in line:
        if code := _BY_IDENTITY.get(id(base)):
            return code[0], base
        name = f"{module_name(base)}.{class_name(base)}"
        if name in _BUFFERS or name in _TENSORS:
            return BUFFER if name in _BUFFERS else TENSOR, base
    return OTHER, object


_BY_IDENTITY = {
    **{id(base): (ATOM,) for base in (*_ATOMS, *_DESCRIPTORS)},
    **{id(base): (CONTAINER,) for base in _CONTAINERS},
    id(FunctionType): (FUNCTION,),
    id(FrameType): (OTHER,),
    id(type): (CLASS,),
}


def _is_python(cls: type) -> bool:
    """pybind11 and its like make heap types too, but theirs have C methods where a class statement leaves none."""
    made_in_c = type(_namespace(cls).get("__new__")) is BuiltinFunctionType
    return _flags(cls) & (_HEAP_TYPE | _IMMUTABLE) == _HEAP_TYPE and not made_in_c


def counts_instances(cls: type) -> bool:
    """Each instance of a heap type holds a reference to it."""
    return bool(_flags(cls) & _HEAP_TYPE)


def class_name(cls: type) -> str:
    return str.rpartition(_qualname(cls), "<locals>.")[2]


def module_name(cls: type) -> str:
    name = _namespace(cls).get("__module__") if counts_instances(cls) else type.__dict__["__module__"].__get__(cls)
    return name if type(name) is str else ""


def class_namespace(cls: type) -> Mapping[Any, Any]:
    namespace: Mapping[Any, Any] = _namespace(cls)
    return namespace


def module_namespace(module: object) -> dict[Any, Any]:
    """A lazy module would load at the first look."""
    try:
        namespace = _namespace(ModuleType)["__dict__"].__get__(module)
    except TypeError:
        return {}
    return namespace if type(namespace) is dict else {}


def loaded(module: str) -> dict[Any, Any]:
    return module_namespace(sys.modules.get(module))


def attributes(instance: object) -> tuple[Any, dict[Any, Any]]:
    """Its __dict__ if it has one, and its attributes. This can make that dict, so it is for a few objects only."""
    own, found = None, {}
    for base in _mro(type(instance)):
        for name, descriptor in _namespace(base).items():
            is_dict = type(name) is str and name == "__dict__" and type(descriptor) is GetSetDescriptorType
            try:
                if is_dict or type(descriptor) is MemberDescriptorType:
                    found[name] = descriptor.__get__(instance)
            except (AttributeError, TypeError):
                continue
    if type(own := found.pop("__dict__", None)) is dict and len(own) <= WHOLE:
        found.update((name, value) for name, value in own.items() if type(name) is str)
    return own, found
