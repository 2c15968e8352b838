"""The outline of a function, from its bytecode: its loops, the names that they use, and what can run after them."""

from __future__ import annotations

import dis
from bisect import bisect_right
from types import CodeType

_MAX_OUTLINES = 256
_MAX_CODE_BYTES = 100_000
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_NAMED = frozenset(dis.hasname + dis.haslocal + dis.hasfree)
_NO_FALL_THROUGH = ("RETURN_VALUE", "RETURN_CONST", "RAISE", "RERAISE", "JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABS")
_STATEMENT_ENDS = ("STORE_", "POP_TOP", "FOR_ITER", "END_FOR")
_COMPREHENSION_ENDS = ("LIST_APPEND", "SET_ADD", "MAP_ADD")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


class Loop:
    """A `for` or `while` statement, from the position of its first instruction to that of its last."""

    __slots__ = ("end", "header", "names", "reset", "start", "stored", "target")

    def __init__(self, outline: Outline, start: int, end: int) -> None:
        self.start, self.end = start, end
        operations, names, body = outline.operations, outline.names, range(start, end + 1)
        is_for = operations[start] == "FOR_ITER"
        self.header = outline.statement_before(start) if is_for else ""
        """The names and strings in what it iterates over, with spaces between."""
        self.target = names[start + 1] if is_for and operations[start + 1].startswith("STORE_") else ""
        """Its variable, if it has just one."""
        self.names = " ".join(dict.fromkeys(names[at] for at in body if operations[at] != "LOAD_CONST"))
        self.stored = " ".join(names[at] for at in body if operations[at].startswith("STORE_"))
        self.reset = " ".join(names[at - 1] for at in body if names[at] == "reset")
        """The names on which it calls `reset`."""


class Outline:
    """One function's or module's instructions, by their position. It holds only text and numbers."""

    def __init__(self, code: CodeType) -> None:
        self.operations: list[str] = []
        self.names: list[str] = []  # The name or string that each instruction uses, if any.
        self._offsets: list[int] = []
        self._jumps: dict[int, int] = {}
        if len(code.co_code) > _MAX_CODE_BYTES:
            raise ValueError("too long to read")
        self._read(code)
        self._usual = self._reachable(0)
        ends = {to: at for at, to in self._jumps.items() if to <= at and self._closes_loop(at)}
        self.loops: list[Loop] = []
        """The outermost first."""
        for start in sorted(ends):
            if self.loops and start <= self.loops[-1].end < ends[start]:
                # In a `while`, `continue` and the end of the body jump to different places.
                self.loops[-1] = Loop(self, self.loops[-1].start, ends[start])
            else:
                self.loops.append(Loop(self, start, ends[start]))

    def position(self, offset: int) -> int:
        return bisect_right(self._offsets, offset) - 1

    def loops_at(self, offset: int) -> list[Loop]:
        position = self.position(offset)
        return [loop for loop in self.loops if loop.start <= position <= loop.end]

    def is_in_handler(self, offset: int) -> bool:
        """Whether only an exception leads there. Loops in such code are not known."""
        return self.position(offset) not in self._usual

    def statement_before(self, position: int) -> str:
        """The names and strings of the statement that leads up to a position."""
        first, operations = position, self.operations
        while first and not (
            operations[first - 1].startswith(_STATEMENT_ENDS) and operations[first - 2] not in ("COPY", "DUP_TOP")
        ):
            first -= 1
        return " ".join(filter(None, self.names[first:position]))

    def assignment(self, name: str, before: int) -> str | None:
        """The names and strings in the last assignment to a name before a position. None if there is none."""
        stores = (at for at in range(before, 0, -1) if self.operations[at].startswith("STORE_"))
        return next((self.statement_before(at) for at in stores if self.names[at] == name), None)

    def after(self, offset: int) -> tuple[set[str], list[Loop]]:
        """The names and loops that can run after an offset, and after any loops around it. Attributes have a dot."""
        last = max([self.position(offset), *(loop.end for loop in self.loops_at(offset))])
        first = min([self.position(offset), *(loop.start for loop in self.loops_at(offset))])
        later = {at for at in self._reachable(first) if at > last}
        loads = (at for at in later if self.operations[at].startswith("LOAD_") and self.operations[at] != "LOAD_CONST")
        names = {"." * (self.operations[at] in _ATTRIBUTE_LOADS) + self.names[at] for at in loads}
        loops = [loop for loop in self.loops if loop.start in later]
        return names, [loop for loop in loops if self.operations[loop.end - 1] not in _COMPREHENSION_ENDS]

    def _read(self, code: CodeType) -> None:
        targets = {}
        for instruction in dis.get_instructions(code):
            operation, value = instruction.opname, instruction.argval
            if operation == "EXTENDED_ARG":
                continue
            # Before Python 3.11, SETUP_FINALLY and its like name an exception handler.
            if instruction.opcode in _JUMPS and not operation.startswith("SETUP_"):
                targets[len(self.names)] = value
            if instruction.opcode in _NAMED and type(value) is tuple:
                # From Python 3.13 on, STORE_FAST_LOAD_FAST and its like are two instructions in one.
                self._add(instruction.offset, operation, value[0])
                operation, value = "STORE_FAST" if operation.endswith("STORE_FAST") else "LOAD_FAST", value[1]
            is_named = type(value) is str and (instruction.opcode in _NAMED or operation == "LOAD_CONST")
            self._add(instruction.offset, operation, value[:80] if is_named else "")
        self._jumps = {at: bisect_right(self._offsets, offset - 1) for at, offset in targets.items()}

    def _add(self, offset: int, operation: str, name: str) -> None:
        self._offsets.append(offset)
        self.operations.append(operation)
        self.names.append(name)

    def _closes_loop(self, position: int) -> bool:
        """Whether a backward jump is a loop's. From Python 3.12 on, handlers lie at the end and jump back too."""
        return position in self._usual and self.operations[position] != "JUMP_BACKWARD_NO_INTERRUPT"

    def _reachable(self, start: int) -> set[int]:
        """The positions from `start` on that can be reached without an exception."""
        reached = {start}
        for at in range(start, len(self.operations)):
            if at in reached:
                reached.add(self._jumps.get(at, at))
                if not self.operations[at].startswith(_NO_FALL_THROUGH):
                    reached.add(at + 1)
        return reached


_outlines: dict[str, Outline] = {}


def identify(code: CodeType) -> str:
    """A key for a code object that does not keep it alive. Its address would not do, as `exec` soon reuses that."""
    return f"{hash(code)} {code.co_filename} {code.co_firstlineno}"


def outline_of(code: CodeType) -> Outline:
    """Raises ValueError for code that is too long to read in passing."""
    key = identify(code)
    if key not in _outlines:
        if len(_outlines) >= _MAX_OUTLINES:
            _outlines.clear()
        _outlines[key] = Outline(code)
    return _outlines[key]
