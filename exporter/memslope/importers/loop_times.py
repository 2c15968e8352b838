"""The times of a table whose rows a loop printed, each batch after a line from `date`."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import pairwise
from math import nan

from memslope.importers.dates import DateColumn
from memslope.importers.timestamps import is_blank, is_unix_time, split_timestamp
from memslope.importers.trace import unix_seconds
from memslope.units import DAY


def _time_alone(line: str) -> str | None:
    time, rest = split_timestamp(line.strip())
    return time if is_blank(rest) else None


def has_loop_times(head: list[str]) -> bool:
    """Whether these first lines take turns between a time and something else."""
    found = [_time_alone(line) for line in head if line.strip()]
    times = [time for time, following in pairwise(found) if time and not following]
    if len(times) < 2 or len(times) < 0.8 * sum(map(bool, found[:-1])):
        return False
    # A size in bytes has as many digits as a Unix time.
    seconds = [unix_seconds(time) for time in times if is_unix_time(time)]
    return all(0 <= later - earlier < DAY for earlier, later in pairwise(seconds)) and len(set(times)) > 1


class LoopTimes:
    """Takes the times out of a file's lines as they are read, and afterwards tells the time of any line."""

    def __init__(self) -> None:
        self._lines, self._seconds, self._dates = array("q"), array("d"), DateColumn()

    def take_from(self, lines: Iterable[str]) -> Iterator[str]:
        """The lines, with an empty one for each time."""
        for number, line in enumerate(lines, 1):
            time = _time_alone(line) if line.endswith("\n") else None
            yield "\n" if time and self._add(number, time) else line

    def _add(self, number: int, time: str) -> bool:
        """False for a time that is unlike those before it."""
        if self._lines and is_unix_time(time) != bool(self._seconds):
            return False
        if is_unix_time(time):
            self._seconds.append(unix_seconds(time))
        else:
            try:
                self._dates.add(time)
            except ValueError:
                return False
        self._lines.append(number)
        return True

    def of_lines(self, numbers: Iterable[int], date_order: str | None) -> "array[float]":
        """NaN for a line above the first time."""
        times = array("d", [nan]) + (self._seconds or self._dates.times(date_order))
        return array("d", (times[bisect_left(self._lines, number)] for number in numbers))
