"""Finds the loop that drives each bar. Only the code around it tells a bar of one epoch from one of the whole run."""

from __future__ import annotations

from .bars import Bar
from .bytecode import Loop, identify, outline_of
from .remaining_work import makes_bar, names_tqdm, what_follows
from .stacks import Call, is_library, read_stacks
from .values import count, fields
from .words import EPOCH, words_of


class _RunningLoop:
    def __init__(self, stack: list[Call], depth: int, loop: Loop, outer: _RunningLoop | None) -> None:
        self.calls, self.call, self.loop, self.outer = stack[: depth + 1], stack[depth], loop, outer
        self.key = f"{identify(self.call.code)} {loop.start}"

    def index(self) -> int | None:
        """The value of its variable, if that is a count."""
        return count(self.call.variable(self.loop.target)) if self.loop.target else None


class Site:
    """What the code around a bar's loop shows. It holds only text and numbers."""

    def __init__(self, running: _RunningLoop, variable: str = "", *, is_attribute: bool = False) -> None:
        call, loop, outer = running.call, running.loop, running.outer
        assignment = outline_of(call.code).assignment(variable, loop.start) if variable else None
        self.key, self.target, self.is_library = running.key, loop.target, is_library(call.code)
        self.header_words, self.body_words = words_of(loop.header), words_of(loop.names)
        self.source_words = self.header_words | words_of(f"{call.code.co_name} {variable} {assignment or ''}")
        """Of the function's name, and of what the bar was made from."""
        self.may_restart = variable in loop.reset.split() or (is_attribute and assignment is None)
        self.remaining_work = what_follows(running.calls)
        self.epoch = outer.index() if outer and words_of(outer.loop.target) & EPOCH else None
        self.enclosing: list[str] = []
        """The keys of the loops around it, in any of its callers too, the innermost first."""
        while outer:
            self.enclosing.append(outer.key)
            outer = outer.outer


def find_sites(bars: list[Bar]) -> None:
    """Give a site to each bar that lacks one, if its loop is running."""
    for stack in read_stacks():
        anonymous = []
        for running in _running_loops(stack):
            if any(bar.site and bar.site.key == running.key and not bar.is_manual for bar in bars):
                continue
            _match_variables(running, bars)
            if any(makes_bar(name, running.call) for name in running.loop.header.split()):
                anonymous.append(running)
        taken = {bar.site.key for bar in bars if bar.site and not bar.is_manual}
        _match_by_order([running for running in anonymous if running.key not in taken], bars)
        if all(bar.site for bar in bars):
            return


def find_disabled_bar() -> Bar | None:
    """A disabled bar counts nothing. But the variable of an outermost `for step in trange(...)` does."""
    for stack in read_stacks():
        uses = [depth for depth, call in enumerate(stack) if any(map(names_tqdm, call.code.co_names))]
        for running in _running_loops(stack[: uses[0] + 1])[:1] if uses else ():
            names = running.loop.header.split()
            is_range = "range" in names or "trange" in names
            if is_range and any(map(names_tqdm, names)) and (done := running.index()) is not None:
                bar = Bar(hash(running.key), {"start_t": 0.0, "n": done})
                bar.site = Site(running)
                return bar
    return None


def _running_loops(stack: list[Call]) -> list[_RunningLoop]:
    """The outermost first."""
    found: list[_RunningLoop] = []
    for depth, call in enumerate(stack):
        if call.module.startswith("tqdm."):
            break
        for loop in outline_of(call.code).loops_at(call.offset):
            found.append(_RunningLoop(stack, depth, loop, found[-1] if found else None))
    return found


def _match_variables(running: _RunningLoop, bars: list[Bar]) -> None:
    """A bar belongs to the outermost loop that uses a variable or attribute which holds it, and does not assign it."""
    call, loop = running.call, running.loop
    wanted = {bar.address: bar for bar in bars if bar.site is None}
    if not wanted:
        return
    names = set(f"{loop.header} {loop.names}".split()).difference(loop.stored.split())
    for name in names:
        if bar := wanted.pop(id(call.variable(name)), None):
            bar.site = Site(running, name)
    for name in names if "self" in names else ():
        if bar := wanted.pop(id(fields(call.variable("self")).get(name)), None):
            bar.site = Site(running, name, is_attribute=True)


def _match_by_order(loops: list[_RunningLoop], bars: list[Bar]) -> None:
    """The bars of `for x in tqdm(...)` are in no variable, but the newest belongs to the innermost such loop."""
    unplaced = [bar for bar in bars if bar.site is None and not bar.is_manual]
    if len(unplaced) > len(loops):
        unplaced = [bar for bar in unplaced if bar.done and not bar.is_labelled_otherwise]
    if len(unplaced) > len(loops):
        return
    for running, bar in zip(reversed(loops), reversed(unplaced)):
        if _could_drive(running, bar):
            bar.site = Site(running)


def _could_drive(running: _RunningLoop, bar: Bar) -> bool:
    """A loop over a range is never behind its bar."""
    index = running.index()
    if bar.range is None or index is None:
        return True
    return index in bar.range and bar.range.index(index) >= bar.done - bar.initial - 1
