"""Whether the job's code has more to do after what is running now. If so, the end of that is not the job's end."""

from __future__ import annotations

from types import FunctionType, ModuleType

from ..classes import class_namespace, module_name
from .bytecode import outline_of
from .stacks import Call, is_library, is_main_thread
from .values import bases_of
from .words import EVALUATION, TRAINING, words_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

NOTHING, UNKNOWN, MORE_TRAINING = range(3)
_MAX_CALLEES = 32
_TRAINING_VERBS = frozenset(("train", "training", "pretrain", "finetune", "fit"))


def names_tqdm(name: str) -> bool:
    return "tqdm" in name or "trange" in name


def makes_bar(name: str, call: Call) -> bool:
    """Whether a name stands for tqdm, under any alias, or for a function that uses it."""
    value = call.globals.get(name)
    if type(value) is FunctionType:
        return any(map(names_tqdm, (name, *value.__code__.co_names)))
    is_class = issubclass(type(value), type)
    return names_tqdm(name) or (is_class and any(module_name(base) == "tqdm.std" for base in bases_of(value)))


def what_follows(calls: list[Call]) -> int:
    """What the job's own code does once these calls, and the loops that they are in, are over."""
    remaining = NOTHING if is_main_thread(calls) else UNKNOWN
    for call in calls:
        outline = outline_of(call.code)
        if outline.is_in_handler(call.offset):
            remaining = UNKNOWN
        if is_library(call.code) and call.module != "__main__":
            continue
        names, loops = outline.after(call.offset)
        evaluations = [loop for loop in loops if words_of(loop.header) & EVALUATION]
        names.difference_update(*(loop.header.split() for loop in evaluations))
        others = [loop for loop in loops if not any(e.start <= loop.start <= e.end for e in evaluations)]
        callees = _callees(names, call)
        trains = any(_trains(name, call, calls) for name in names) or any(_is_training(f, calls) for f in callees)
        if trains or any(words_of(loop.names) & TRAINING for loop in others):
            return MORE_TRAINING
        if others or len(callees) > _MAX_CALLEES or any(outline_of(function.__code__).loops for function in callees):
            remaining = UNKNOWN
    return remaining


def _trains(name: str, call: Call, calls: list[Call]) -> bool:
    """Whether a name stands for training, for a bar, or for a function that is running now."""
    if words_of(name) & EVALUATION:
        return False
    value = call.globals.get(name)
    if type(value) is FunctionType and (
        words_of(name) & _TRAINING_VERBS or any(value.__code__ is c.code for c in calls)
    ):
        return True
    is_running_method = name.startswith(".") and any(name[1:] == other.code.co_name for other in calls)
    return name in (".fit", ".train", ".learn") or is_running_method or makes_bar(name, call)


def _is_training(function: FunctionType, calls: list[Call]) -> bool:
    code = function.__code__
    return any(code is call.code for call in calls) or any(names_tqdm(n) or n == "backward" for n in code.co_names)


def _callees(names: set[str], call: Call) -> list[FunctionType]:
    """The job's own functions that these names may lead to, directly or not, other than evaluations."""
    found: list[FunctionType] = []
    waiting = [(names, call.globals)]
    while waiting and len(found) <= _MAX_CALLEES:
        names, namespace = waiting.pop()
        for function in _functions_named({name.lstrip(".") for name in names}, namespace):
            if function not in found and not is_library(function.__code__):
                found.append(function)
                waiting.append((set(function.__code__.co_names), function.__globals__))
    return found


def _functions_named(names: set[str], namespace: dict[str, Any]) -> list[FunctionType]:
    """An object's class is not known from the bytecode, so the methods of all the module's classes count."""
    names = {name for name in names if not words_of(name) & EVALUATION and not name.startswith("__")}
    owners: list[Mapping[str, Any]] = [namespace]
    for value in list(namespace.values()):
        if type(value) is ModuleType:
            owners.append(value.__dict__)
        elif issubclass(type(value), type):
            owners += map(class_namespace, bases_of(value))
    return [value for owner in owners for name in names if type(value := owner.get(name)) is FunctionType]
