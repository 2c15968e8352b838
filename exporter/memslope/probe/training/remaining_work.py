"""Whether the job's code has more to do after what is running now. If so, the end of that is not the job's end."""

from __future__ import annotations

from types import FunctionType

from ..kinds import module_name
from .bytecode import outline_of
from .stacks import Call, is_library, is_main_thread
from .values import bases_of
from .words import EVALUATION, TRAINING, words_of

NOTHING, UNKNOWN, MORE_TRAINING = range(3)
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
        if any(_trains(name, call, calls) for name in names) or any(words_of(loop.names) & TRAINING for loop in others):
            return MORE_TRAINING
        if others or any(_has_loop(name, call) for name in names):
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
    return name in (".fit", ".train") or is_running_method or makes_bar(name, call)


def _has_loop(name: str, call: Call) -> bool:
    """Whether a name stands for a function of the job's own that has a loop, other than an evaluation."""
    value = call.globals.get(name)
    if type(value) is not FunctionType or is_library(value.__code__) or words_of(name) & EVALUATION:
        return False
    return bool(outline_of(value.__code__).loops)
