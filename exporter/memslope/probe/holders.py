"""A name for an object that a walk reached, such as `Logger.losses`. A dict's keys are values, and are never told."""

from __future__ import annotations

from .kinds import CLASS, CONTAINER, FUNCTION, attributes, class_name, class_namespace
from .roots import Scope
from .walk import Walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

_MOST_STEPS = 12


def name_of(thing: Any, walk: Walk) -> str:
    suffix = ""
    for _ in range(_MOST_STEPS):
        parent = walk.parents.get(id(thing))
        if parent is None:
            break
        if type(parent) is Scope:
            return parent.prefix + (_key_of(thing, parent.values) or "?") + suffix
        kind = walk.kinds.of(parent)
        if kind.code == CLASS:
            return f"{class_name(parent)}.{_key_of(thing, class_namespace(parent)) or '?'}{suffix}"
        if kind.code == FUNCTION:
            return ".".join(part for part in str.split(parent.__qualname__, ".") if part.isidentifier()) + f"(){suffix}"
        owner = _owner_of(parent, walk) if kind.code == CONTAINER else parent
        name = None if owner is None else _key_of(thing, attributes(owner)[1])
        if name and name != "cell_contents":
            return f"{class_name(type(owner))}.{name}{suffix}"
        thing, suffix = parent, "[]" if owner is None else suffix
    return f"?{suffix}"


def _owner_of(container: Any, walk: Walk) -> Any:
    """The instance whose __dict__ it is, if any."""
    parent = walk.parents.get(id(container))
    is_instance = (
        parent is not None and type(parent) is not Scope and walk.kinds.of(parent).code not in (CLASS, FUNCTION)
    )
    return parent if is_instance and type(container) is dict and attributes(parent)[0] is container else None


def _key_of(thing: Any, namespace: Mapping[Any, Any]) -> str | None:
    return next(
        (key for key, value in namespace.items() if value is thing and type(key) is str and key.isidentifier()), None
    )
