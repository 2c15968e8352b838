"""Decides from the changes that the line watch saw which line is to blame."""

from __future__ import annotations

from collections import Counter
from itertools import combinations

from ..job_code import location
from .bytecode import names_on

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..job_code import Location
    from .bytecode import Line

_ENOUGH = 4
_RECENT_RISES = 6
_MAJORITY, _MIN_SHARE = 0.6, 0.2


class _Rise:
    __slots__ = ("amount", "line")

    def __init__(self, line: Line | None, amount: int) -> None:
        self.line, self.amount = line, amount


class Votes:
    def __init__(self, names: frozenset[str]) -> None:
        """A change that another thread may have made counts only for a line that uses one of these `names`."""
        self._names = names
        self._uses_names: dict[Line, bool] = {}
        self._rises: list[_Rise] = []  # Of the gauge's first number, that no later fall has taken back.
        self._changes: dict[int, Counter[Line]] = {}  # Of its other numbers, by their position.

    def add(self, line: Line, position: int, amount: int, is_doubtful: bool) -> None:
        if is_doubtful and line not in self._uses_names:
            self._uses_names[line] = not self._names.isdisjoint(names_on(*line))
        is_believed = not is_doubtful or self._uses_names[line]
        if position and is_believed:
            self._changes.setdefault(position, Counter())[line] += 1
        elif not position and amount > 0:
            self._rises.append(_Rise(line if is_believed else None, amount))
        elif not position:
            self._take_back(-amount)

    def is_enough(self) -> bool:
        # The last rises may yet be taken back.
        believed = sum(rise.line is not None for rise in self._rises[:-2])
        return believed >= max(_ENOUGH, _MIN_SHARE * len(self._rises)) or any(
            sum(lines.values()) >= 2 * _ENOUGH for lines in self._changes.values()
        )

    def _take_back(self, amount: int) -> None:
        """A fall undoes the few recent rises that add up to it most nearly. Failing that, it undoes the latest ones.

        Buffers of one length differ by their headers, which tells a leaked copy from the string that it was made of.
        """
        rises = self._rises
        recent = [rise for rise in rises[: -_RECENT_RISES - 1 : -1] if amount / 20 < rise.amount < 1.1 * amount]
        groups = (group for size in (1, 2, 3) for group in combinations(recent, size))
        nearest = min(groups, key=lambda group: abs(sum([rise.amount for rise in group]) - amount), default=())
        if abs(sum(rise.amount for rise in nearest) - amount) <= amount / 10:
            rises[-_RECENT_RISES:] = [rise for rise in rises[-_RECENT_RISES:] if rise not in nearest]
            return
        while amount > 0 and rises:
            part = min(amount, rises[-1].amount)
            amount, rises[-1].amount = amount - part, rises[-1].amount - part
            if not rises[-1].amount:
                rises.pop()

    def keeping_line(self) -> Location | None:
        """The line that most often added to a holder for good, or else changed or replaced it."""
        adding = Counter(rise.line for rise in self._rises)
        if adding:
            believed = [(line, count) for line, count in adding.most_common() if line]
            is_clear = believed and believed[0][1] >= _MIN_SHARE * len(self._rises)
            return location(*believed[0][0]) if is_clear else None
        # What replaces an object replaces all inside it too, so the outermost step that keeps changing decides.
        totals = {position: sum(lines.values()) for position, lines in self._changes.items()}
        usual = [position for position, total in totals.items() if total >= _MIN_SHARE * sum(totals.values())]
        return location(*self._changes[max(usual)].most_common()[0][0]) if usual else None

    def making_line(self, min_amount: float) -> Location | None:
        """The line that made most of what stayed, if that comes to this much."""
        amounts: Counter[Line | None] = Counter()
        for rise in self._rises:
            amounts[rise.line] += rise.amount
        best, amount = amounts.most_common()[0] if amounts else (None, 0)
        return location(*best) if best and amount >= max(min_amount, _MAJORITY * sum(amounts.values())) else None
