"""What the readers of other tools' formats share: their options, the traces that they return, and size limits."""

from array import array
from bisect import bisect_left
from itertools import compress, count, islice, pairwise
from operator import gt, lt
from typing import NamedTuple

from memslope.model.samples import Subject
from memslope.text import printable

MAX_VALUES = 20_000_000
MAX_SERIES = 2_000
MAX_SIZE = 2**60
PERCENT = -1  # The value of `ReadOptions.unit` for `--unit %`.
_MAX_RESTARTS = 50
_MIN_ROWS = 8  # Fewer rows in a row are noise, not a restarted run or an idle end.
_IDLE_BYTES = 64 * 2**20


class TraceError(Exception):
    """A saved run cannot be read. The message names the cause and any option that would help."""


class ReadOptions(NamedTuple):
    """The command-line options that replace a reader's guesses."""

    unit: int | None = None  # Bytes per unit of a bare number, or PERCENT.
    column: tuple[str, ...] = ()
    time_column: str | None = None
    series_column: tuple[str, ...] = ()
    time_unit: float | None = None  # In seconds.
    interval: float | None = None
    date_order: str | None = None
    decimal: str | None = None  # "." or ",".


class Trace:
    """One series that another tool measured: times in seconds, and values in bytes or in percent."""

    def __init__(self, subject: Subject, *, percent: bool = False) -> None:
        self.subject, self.percent = subject, percent
        self.times, self.values = array("d"), array("d")
        self.limit: int | None = None

    def add(self, time: float, value: float) -> None:
        """Append a sample. One that is not a size at a time, such as NaN, counts as missing."""
        if 0 <= value < MAX_SIZE and abs(time) < MAX_SIZE:
            self.times.append(time)
            self.values.append(value)

    def scale(self, factor: float) -> None:
        if factor != 1:
            self.values = array("d", (value * factor for value in self.values))

    def splice_restarts(self) -> bool:
        """Where time jumps back and runs on with new values, shift it forward. Returns whether any did."""
        times, values = self.times, self.values
        jumps = list(islice(compress(count(1), map(gt, times, islice(times, 1, None))), _MAX_RESTARTS + 1))
        if len(jumps) > min(_MAX_RESTARTS, len(times) / _MIN_ROWS / 2):
            return False
        start, changed = 0, False
        for row, end in pairwise([*jumps, len(times)]):
            same = min(bisect_left(times, times[row], start, row), row - 1)
            overlaps = times[min(row + _MIN_ROWS, end) - 1] >= times[start] and row - same >= _MIN_ROWS
            repeats = (times[same], values[same]) == (times[row], values[row])
            if end - row >= _MIN_ROWS and overlaps and not repeats:
                shift, changed = 2 * times[row - 1] - times[row - 2] - times[row], True
                times[row:] = array("d", (time + shift for time in times[row:]))
            start = row
        return changed

    def drop_idle_end(self) -> bool:
        """Drop the rows that a logger wrote after the job had freed its memory. Returns whether there were any."""
        values, end = self.values, len(self.values)
        idle = 2 * values[-1] + (1 if self.percent else _IDLE_BYTES)
        while end and values[end - 1] <= idle:
            end -= 1
        earlier = sorted(values[: end : max(1, end // 1000)])
        if end < _MIN_ROWS or len(values) - end < _MIN_ROWS or earlier[len(earlier) // 30] < 5 * max(values[end:]):
            return False
        del self.times[end:], values[end:]
        return True

    def sort_by_time(self) -> int:
        """Sort, and keep the largest of several values at one time. Returns how many such values differed."""
        times, values = self.times, self.values
        if all(map(lt, times, islice(times, 1, None))):
            return 0
        self.times, self.values, conflicts = array("d"), array("d"), 0
        for row in sorted(range(len(times)), key=times.__getitem__):
            if self.times and self.times[-1] == times[row]:
                conflicts += self.values[-1] != values[row]
                self.values[-1] = max(self.values[-1], values[row])
            else:
                self.add(times[row], values[row])
        return conflicts


class ImportedRun(NamedTuple):
    """What a reader returns."""

    traces: list[Trace]
    notes: list[str]  # What it assumed or left out, for the user.


def check_size(series: int, values: int) -> None:
    if series > MAX_SERIES:
        raise TraceError(f"it has more than {MAX_SERIES:,} series. Select fewer")
    if values > MAX_VALUES:
        raise TraceError(f"it has more than {MAX_VALUES:,} values. Downsample or split it")


def quote_names(names: list[str], max_names: int = 5) -> str:
    """`"a", "b" and 3 more`, for a message."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - max_names} more" if len(distinct) > max_names else ""
    return ", ".join(f'"{printable(name[:60])}"' for name in distinct[:max_names]) + more
