"""Finds lines by the names in their bytecode. It needs neither the source nor a tracer."""

from __future__ import annotations

import dis

from ..frames import local_names

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import CodeType

    Line = tuple[CodeType, int]
    Instructions = list[tuple[str, object]]
    """Each operation with the name that it uses, if any."""

_ADDING_METHODS = frozenset(
    "append appendleft extend add add_ insert update setdefault put put_nowait push write submit".split()  # noqa: SIM905
)
_NAMED = frozenset(dis.hasname + dis.haslocal + dis.hasfree)
_SUBSCRIPT_REACH = 4  # Instructions from the load of `name` to the store of `name[key] = value`.
_MAX_CODE_BYTES = 200_000


def _read_lines(code: CodeType) -> dict[int, Instructions]:
    lines: dict[int, Instructions] = {}
    starts, line = dict(dis.findlinestarts(code)), None
    for instruction in dis.get_instructions(code) if len(code.co_code) < _MAX_CODE_BYTES else ():
        line = starts.get(instruction.offset, line)
        names = instruction.argval if instruction.opcode in _NAMED else None
        if line and type(names) is tuple:  # From 3.13, one instruction can load or store two variables.
            second = "STORE_FAST" if instruction.opname.endswith("STORE_FAST") else "LOAD_FAST"
            lines.setdefault(line, []).extend(zip((instruction.opname, second), names))
        elif line:
            lines.setdefault(line, []).append((instruction.opname, names))
    return lines


def _find(names: set[str], codes: Iterable[CodeType], matches: Callable[[CodeType, Instructions], bool]) -> list[Line]:
    using = (code for code in codes if not names.isdisjoint((*code.co_names, *local_names(code))))
    found = [(code, line) for code in using for line, steps in _read_lines(code).items() if matches(code, steps)]
    return sorted(found, key=lambda place: (place[0].co_filename, place[1]))


def names_on(code: CodeType, line: int) -> set[object]:
    return {name for _, name in _read_lines(code).get(line, ())}


def lines_using(names: set[str], codes: Iterable[CodeType]) -> list[Line]:
    def uses(_: CodeType, steps: Instructions) -> bool:
        return any(name in names and operation.startswith("LOAD") for operation, name in steps)

    return _find(names, codes, uses)


def lines_adding_to(name: str, codes: Iterable[CodeType]) -> list[Line]:
    """Those like `name.append(x)`, `name[key] = x` and `name += x`."""

    def adds(_: CodeType, steps: Instructions) -> bool:
        loads = [at for at, (operation, used) in enumerate(steps) if used == name and operation.startswith("LOAD")]
        later = steps[loads[0] + 1 :] if loads else []
        is_item = any(("STORE_SUBSCR", None) in steps[at : at + _SUBSCRIPT_REACH] for at in loads)
        is_stored = any(used == name and operation.startswith("STORE") for operation, used in later)
        return is_item or is_stored or any(used in _ADDING_METHODS for _, used in later)

    return _find({name}, codes, adds)


def lines_storing(names: set[str], codes: Iterable[CodeType], with_variables: set[int]) -> list[Line]:
    """Those that set one of these attributes or add to it, or set such a variable in the code at these addresses."""

    def stores(code: CodeType, steps: Instructions) -> bool:
        stored = [operation for operation, name in steps if name in names and operation.startswith("STORE")]
        # `name = None` or `name = []` closes no cycle.
        loads = sum(operation.startswith("LOAD") and name is not None for operation, name in steps)
        if "STORE_ATTR" in stored:
            return loads > 1
        pairs = zip(steps, steps[1:])
        is_added = any(first[1] in names and second[1] in _ADDING_METHODS for first, second in pairs)
        return is_added or (bool(stored) and loads > 0 and id(code) in with_variables)

    return _find(names, codes, stores)
