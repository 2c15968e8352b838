"""What kind of object something is, and what it refers to under which name. None of the job's code is run."""

from __future__ import annotations

import types
from collections import deque
from itertools import chain, repeat

from ..classes import bases, class_flags, class_name, class_namespace, full_names, module_name, read_field
from ..frames import function_name, local_names, read_local

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# The labels of a path's steps. An attribute's is `.name`, and a variable's in a generator `.function().name`.
MEMBERS = "[]"
UNNAMED = ""

SCALAR, TEXT, CODE, CLASS, FUNCTION, CONTAINER, FRAME, INSTANCE = range(8)
MAX_ATTRIBUTES = 512  # An object with more uses them as a container.
_HEAP_TYPE, _IMMUTABLE, _HAS_REFERENTS = 1 << 9, 1 << 8, 1 << 14
_CATEGORIES = {
    id(cls): category
    for category, classes in {
        SCALAR: (int, float, complex, bool, type(None), range),
        TEXT: (str, bytes),
        CODE: (
            *(types.CodeType, types.ModuleType, types.GetSetDescriptorType, types.MemberDescriptorType, property),
            *(types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType),
        ),
        CLASS: (type,),
        FUNCTION: (types.FunctionType,),
        CONTAINER: (dict, list, tuple, deque, set, frozenset),
        FRAME: (types.FrameType, types.GeneratorType, types.CoroutineType, types.AsyncGeneratorType),
    }.items()
    for cls in classes
}
_FRAME_FIELDS = ("gi_frame", "cr_frame", "ag_frame")
_SAFE_GETTERS = ("__traceback__", "__context__", "__cause__", "args", "_backward_hooks")
_TORCH_MODULE_PARTS = ("_modules", "_parameters", "_buffers")
_PLAIN_MODULES = frozenset(
    """builtins collections _collections types functools itertools operator weakref _weakref numpy array _io datetime
    re decimal _thread _queue _asyncio _contextvars _abc typing _typing os posix time _struct _random _socket mmap
    ast torch""".split()  # noqa: SIM905
)
"""Their C types hide no great memory, or it is weighed."""


class Kind:
    """What is the same for all instances of a class."""

    __slots__ = ("base", "category", "fields", "get_dict", "has_referents", "is_opaque", "names", "sizeof")

    def __init__(self, cls: type) -> None:
        line = bases(cls)
        self.names = full_names(cls)
        self.base: Any = next((base for base in line if id(base) in _CATEGORIES), object)
        self.category = _CATEGORIES.get(id(self.base), INSTANCE)
        if self.category in (SCALAR, TEXT) and cls is not self.base:
            self.category = INSTANCE
        self.has_referents = bool(class_flags(cls) & _HAS_REFERENTS)
        self.fields: list[tuple[str, Any]] = []
        """The label and the getter of each slot."""
        self.get_dict: Any = None
        for base in reversed(line):
            self._note_descriptors(class_namespace(base))
        in_c = (module_name(base).partition(".")[0] for base in line if not _is_python(base))
        self.is_opaque = self.category == INSTANCE and not _PLAIN_MODULES.issuperset(in_c)
        """Whether it is an extension's object, which may hold any amount of memory out of sight."""

    def _note_descriptors(self, namespace: Any) -> None:
        if type(namespace.get("__sizeof__")) is types.MethodDescriptorType:
            self.sizeof: Any = namespace["__sizeof__"]
        for name, value in namespace.items() if self.category in (CONTAINER, INSTANCE) else ():
            is_getter, is_slot = type(value) is types.GetSetDescriptorType, type(value) is types.MemberDescriptorType
            if (is_getter or is_slot) and name == "__dict__":
                self.get_dict = value.__get__
            elif self.has_referents and (is_slot or (is_getter and name in _SAFE_GETTERS)):
                self.fields.append((f".{name}", value.__get__))

    def newest_members(self, container: Any) -> Iterator[Any]:
        """A container's members, the last first where they have an order. A dict gives each value, then its key."""
        if self.base is dict:
            return chain.from_iterable(zip(reversed(dict.values(container)), reversed(dict.keys(container))))
        if self.base is tuple:
            return map(tuple.__getitem__, repeat(container), reversed(range(tuple.__len__(container))))
        ordered = self.base in (list, deque)
        members: Iterator[Any] = self.base.__reversed__(container) if ordered else self.base.__iter__(container)
        return members

    def instance_dict(self, instance: object) -> dict[Any, Any] | None:
        try:
            found = self.get_dict and self.get_dict(instance)
        except (AttributeError, TypeError):
            return None
        return found if issubclass(type(found), dict) else None

    def named(self, thing: Any) -> list[tuple[str, Any]]:
        """The label and the value of each of its attributes or variables."""
        if self.category == CLASS:
            return labelled(class_namespace(thing).items())
        if self.category == FUNCTION:
            return _function_variables(thing)
        if self.category == FRAME:
            frame = thing if self.base is types.FrameType else _frame_of(self.base, thing)
            return frame_variables(frame, f".{function_name(frame.f_code)}()") if frame else []
        found = []
        for label, get in self.fields:
            try:
                found.append((label, get(thing)))
            except (AttributeError, TypeError):
                continue
        attributes = self.instance_dict(thing)
        if attributes is None or attributes is thing or dict.__len__(attributes) > MAX_ATTRIBUTES:
            return found
        if "torch.nn.modules.module.Module" in self.names:
            for name in _TORCH_MODULE_PARTS:
                parts: Any = dict.get(attributes, name)
                found += labelled(dict.items(parts)) if issubclass(type(parts), dict) else ()
        return found + labelled(dict.items(attributes))


class Kinds(dict):  # type: ignore[type-arg]
    """Kinds by the address of their class, as hashing a class can run the job's code."""

    def of(self, thing: object) -> Kind:
        kind: Kind | None = self.get(id(type(thing)))
        if kind is None:
            kind = self[id(type(thing))] = Kind(type(thing))
        return kind


def labelled(items: Any) -> list[tuple[str, Any]]:
    """The items of a namespace with their labels. A key that is no identifier may be data, and is not told."""
    return [
        (f".{name}" if type(name) is str and name.isidentifier() else MEMBERS, value) for name, value in list(items)
    ]


def frame_variables(frame: types.FrameType, prefix: str = "") -> list[tuple[str, Any]]:
    names = local_names(frame.f_code)
    return [(f"{prefix}.{name}" if name.isidentifier() else UNNAMED, read_local(frame, name)) for name in names]


def _frame_of(base: type, generator: object) -> types.FrameType | None:
    [field] = [name for name in _FRAME_FIELDS if name in class_namespace(base)]
    frame: types.FrameType | None = read_field(base, generator, field)
    return frame


def _function_variables(function: types.FunctionType) -> list[tuple[str, Any]]:
    """What it closes over, its default arguments, and its attributes."""
    code, found = function.__code__, []
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        try:
            found.append((name, cell.cell_contents))
        except ValueError:
            continue
    found += zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()))
    return labelled([*found, *dict.items(function.__kwdefaults__ or {}), *dict.items(vars(function))])


def _is_python(cls: type) -> bool:
    """pybind11 and its like make heap types too, but theirs have C methods where a class statement leaves none."""
    namespace = class_namespace(cls)
    made_in_c = type(namespace.get("__new__")) is types.BuiltinFunctionType
    made_in_c |= class_name(type(cls)).startswith(("nb_type", "pybind11_type")) and "__dict__" not in namespace
    return class_flags(cls) & (_HEAP_TYPE | _IMMUTABLE) == _HEAP_TYPE and not made_in_c
