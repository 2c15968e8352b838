"""Finds lines by the names in their bytecode. It needs neither the source nor a tracer."""

from __future__ import annotations

import dis
import sys

from ..frames import local_names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import CodeType

    Line = tuple[CodeType, int]
    Instructions = list[tuple[str, object, int]]
    """Each operation, the name that it uses if any, and the depth of the stack after it, from the line's start."""

_ADDING_METHODS = frozenset(
    "append appendleft extend add add_ insert update setdefault put put_nowait push write submit".split()  # noqa: SIM905
)
_NAMED = frozenset(dis.hasname + dis.haslocal + dis.hasfree)
_MAX_CODE_BYTES = 200_000


def _read_lines(code: CodeType) -> dict[int, Instructions]:
    lines: dict[int, Instructions] = {}
    starts, line, depth = dict(dis.findlinestarts(code)), None, 0
    for instruction in dis.get_instructions(code) if len(code.co_code) < _MAX_CODE_BYTES else ():
        line, operation, argument = starts.get(instruction.offset, line), instruction.opname, instruction.arg
        names = instruction.argval if instruction.opcode in _NAMED else None
        depth += dis.stack_effect(instruction.opcode, argument, jump=False)
        if operation == "LOAD_ATTR" and sys.version_info >= (3, 12) and (argument or 0) & 1:
            operation = "LOAD_METHOD"
        if line and type(names) is tuple:  # From 3.13, one instruction can load or store two variables.
            second = "STORE_FAST" if operation.endswith("STORE_FAST") else "LOAD_FAST"
            lines.setdefault(line, []).extend([(operation, names[0], depth - 1), (second, names[1], depth)])
        elif line:
            lines.setdefault(line, []).append((operation, names, depth))
    return lines


def _find(names: set[str], codes: Iterable[CodeType], matches: Callable[[CodeType, Instructions], bool]) -> list[Line]:
    using = (code for code in codes if not names.isdisjoint((*code.co_names, *local_names(code))))
    found = [(code, line) for code in using for line, steps in _read_lines(code).items() if matches(code, steps)]
    return sorted(found, key=lambda place: (place[0].co_filename, place[1]))


def names_on(code: CodeType, line: int) -> set[object]:
    return {name for _, name, _ in _read_lines(code).get(line, ())}


def lines_using(names: set[str], codes: Iterable[CodeType]) -> list[Line]:
    def uses(_: CodeType, steps: Instructions) -> bool:
        return any(name in names and operation.startswith("LOAD") for operation, name, _ in steps)

    return _find(names, codes, uses)


def calls_for_effect(method: str, codes: Iterable[CodeType]) -> bool:
    """Whether a method of this name is called in a statement of its own."""

    def calls(_: CodeType, steps: Instructions) -> bool:
        operations = [operation for operation, _, _ in steps]
        return ("LOAD_METHOD", method) in (step[:2] for step in steps) and "POP_TOP" in operations

    return bool(_find({method}, codes, calls))


def lines_adding_to(name: str, codes: Iterable[CodeType]) -> list[Line]:
    """Those like `name.append(x)`, `name[key] = x` and `name += x`."""

    def adds(_: CodeType, steps: Instructions) -> bool:
        loads = (at for at, (operation, used, _) in enumerate(steps) if used == name and operation.startswith("LOAD"))
        return any(_is_added_to(steps[at:]) for at in loads)

    return _find({name}, codes, adds)


def _is_adding_call(operation: str, name: object) -> bool:
    return operation == "LOAD_METHOD" and name in _ADDING_METHODS


def _is_added_to(steps: Instructions) -> bool:
    """Whether what the first instruction loads is added to, or replaced, by the rest of its line."""
    (_, name, place), *later = steps
    if any(used == name and operation.startswith("STORE") for operation, used, _ in later):
        return True
    for operation, used, depth in later:
        # The store takes the key, the container and the value off the stack.
        if (operation == "STORE_SUBSCR" and depth == place - 2) or (
            _is_adding_call(operation, used) and depth == place + 1
        ):
            return True
        if depth < place:
            break
    return False


def lines_storing(names: set[str], codes: Iterable[CodeType], with_variables: set[int]) -> list[Line]:
    """Those that set one of these attributes or add to it, or set such a variable in the code at these addresses."""

    def stores(code: CodeType, steps: Instructions) -> bool:
        stored = [operation for operation, name, _ in steps if name in names and operation.startswith("STORE")]
        # `name = None` or `name = []` closes no cycle.
        loads = sum(operation.startswith("LOAD") and name is not None for operation, name, _ in steps)
        if "STORE_ATTR" in stored:
            return loads > 1
        pairs = zip(steps, steps[1:])
        is_added = any(first[1] in names and _is_adding_call(*second[:2]) for first, second in pairs)
        return is_added or (bool(stored) and loads > 0 and id(code) in with_variables)

    return _find(names, codes, stores)
