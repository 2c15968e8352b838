"""The objects that no variable leads to: those that a running statement or native code holds, and garbage.

They are told apart as the collector does it, by counting references. Nothing is collected, as that runs finalizers.
"""

from __future__ import annotations

import sys
from collections import Counter, deque
from gc import get_referents
from types import FrameType

from ..classes import class_name, module_name
from ..frames import function_name, stack_words
from ..job_code import JobCode
from .references import CLASS, CODE, MEMBERS, TEXT, Kinds
from .tree import Node
from .walk import Walk

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NATIVE_CODE, GARBAGE = "[native code]", "[garbage]"
_MAX_CYCLE_SEARCH = 20_000


def add_unreached(root: Node, walk: Walk, unseen: list[Any], stacks: list[list[FrameType]], job: JobCode) -> None:
    """`unseen` are the objects that the walk has not come to. The caller holds them through this list alone."""
    held, walk.meets_unfinished = _held_from_outside(unseen), True
    in_statement = {word: frame for stack in stacks for frame in reversed(stack) for word in stack_words(frame)}
    for thing in held:
        if frame := in_statement.get(id(thing)):
            label = f".[{class_name(type(thing))}]"
            walk.add(root.child(f"{function_name(frame.f_code)}()").child(label), [thing])
    walk.spread()
    walk.take_long_containers()
    for name, alike in _by_class(walk.unseen(held), job):
        _add_as_members(root.child(NATIVE_CODE).child(f".{name}"), walk, alike)
    for name, alike in _by_class(walk.unseen(unseen), job):
        _add_as_members(root.child(GARBAGE).child(f".{name}"), walk, alike)


def _add_as_members(node: Node, walk: Walk, things: list[Any]) -> None:
    node.length = node.walked = len(things)
    node.example = things
    walk.add(node.child(MEMBERS, is_end=True), things)
    walk.spread()
    walk.take_long_containers()


def _held_from_outside(things: list[Any]) -> list[Any]:
    """Those with a reference that comes from none of the others."""
    things.append([])
    counts = list(map(sys.getrefcount, things))
    ours = counts.pop()  # The last has only the references that all of them have from here.
    things.pop()
    inner = Counter(map(id, get_referents(*things)))
    return [thing for thing, count in zip(things, counts) if count - ours > inner[id(thing)]]


def _by_class(things: list[Any], job: JobCode) -> list[tuple[str, list[Any]]]:
    """The job's own classes come first and the built-in ones last, as the first is charged with all that it reaches."""
    groups: dict[int, list[Any]] = {}
    for thing in things:
        groups.setdefault(id(type(thing)), []).append(thing)
    by_name: dict[tuple[int, str], list[Any]] = {}
    for group in groups.values():
        cls = type(group[0])
        rank = 0 if job.owns_class(cls) else 1 if cls is FrameType else 2 if module_name(cls) != "builtins" else 3
        by_name.setdefault((rank, class_name(cls)), []).extend(group)
    return [(name, by_name[rank, name]) for rank, name in sorted(by_name)]


def cycle_through(start: object, garbage: set[int], kinds: Kinds) -> list[tuple[Any, str]]:
    """The shortest cycle through an object, as each object on it with the label of its next step. Empty if none."""
    waiting: deque[list[Any]] = deque([[start]])
    seen: set[int] = set()
    while waiting and len(seen) < _MAX_CYCLE_SEARCH:
        path = waiting.popleft()
        kind = kinds.of(path[-1])
        if kind.category <= TEXT or kind.category == CODE or (kind.category == CLASS and len(path) > 1):
            continue
        for following in [value for _, value in kind.named(path[-1])] + get_referents(path[-1]):
            if following is start:
                return [(thing, _label(thing, after, kinds)) for thing, after in zip(path, [*path[1:], start])]
            if id(following) in garbage and id(following) not in seen:
                seen.add(id(following))
                waiting.append([*path, following])
    return []


def _label(owner: object, value: object, kinds: Kinds) -> str:
    return next((label for label, held in kinds.of(owner).named(owner) if held is value), "")
