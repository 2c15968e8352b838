"""What every reader of another tool's format gives: series of times and bytes, with notes on what it assumed."""

from array import array
from bisect import bisect_left
from itertools import compress, count, islice, pairwise
from operator import gt, lt
from typing import NamedTuple

from memslope.model.samples import Subject
from memslope.text import printable

MAX_VALUES = 20_000_000
MAX_SERIES = 2_000
LARGEST_SIZE = 2**60
_SURELY_BYTES = 10**8
"""As KiB this would be 95 GiB."""
_MOST_RESTARTS, _LEAST_RUN = 50, 8
_IDLE_BYTES = 64 * 2**20
PERCENT = -1
"""As a unit."""
_PAGE = 4096
_EPOCH_UNITS = ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3), (1e8, 1.0))


class TraceError(Exception):
    """The message names the cause and, where there is one, the option that settles it."""


class ReadOptions(NamedTuple):
    """What the user has settled."""

    unit: int | None = None
    column: tuple[str, ...] = ()
    time_column: str | None = None
    series_column: tuple[str, ...] = ()
    time_unit: float | None = None
    interval: float | None = None
    date_order: str | None = None
    decimal: str | None = None


class Trace:
    def __init__(self, subject: Subject, *, percent: bool = False) -> None:
        self.subject, self.percent = subject, percent
        self.times, self.values = array("d"), array("d")
        self.limit: int | None = None

    def add(self, time: float, value: float) -> None:
        """What is not a size, such as NaN, is a missing value."""
        if 0 <= value < LARGEST_SIZE and abs(time) < LARGEST_SIZE:
            self.times.append(time)
            self.values.append(value)

    def scale(self, factor: float) -> None:
        if factor != 1:
            self.values = array("d", (value * factor for value in self.values))

    def splice_restarts(self) -> bool:
        """Where time jumps back and runs on with other values, carry it forward. Sorting would shuffle two runs."""
        times, values = self.times, self.values
        backs = list(islice(compress(count(1), map(gt, times, islice(times, 1, None))), _MOST_RESTARTS + 1))
        if len(backs) > min(_MOST_RESTARTS, len(times) / _LEAST_RUN / 2):
            return False
        start, changed = 0, False
        for row, end in pairwise([*backs, len(times)]):
            same = min(bisect_left(times, times[row], start, row), row - 1)
            overlaps = times[min(row + _LEAST_RUN, end) - 1] >= times[start] and row - same >= _LEAST_RUN
            repeats = (times[same], values[same]) == (times[row], values[row])
            if end - row >= _LEAST_RUN and overlaps and not repeats:
                shift, changed = 2 * times[row - 1] - times[row - 2] - times[row], True
                times[row:] = array("d", (time + shift for time in times[row:]))
            start = row
        return changed

    def drop_idle_end(self) -> bool:
        """A logger often runs on after the job. Then memory is far below anything that the job usually held."""
        values, end = self.values, len(self.values)
        idle = 2 * values[-1] + (1 if self.percent else _IDLE_BYTES)
        while end and values[end - 1] <= idle:
            end -= 1
        earlier = sorted(values[: end : max(1, end // 1000)])
        if end < _LEAST_RUN or len(values) - end < _LEAST_RUN or earlier[len(earlier) // 30] < 5 * max(values[end:]):
            return False
        del self.times[end:], values[end:]
        return True

    def sort_by_time(self) -> int:
        """Sort by time, and keep the largest of several values at one time. Says how many differed."""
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
    traces: list[Trace]
    notes: list[str]


def epoch_unit(time: float) -> float | None:
    """Seconds per unit of a Unix time, which its size gives away. None if it is too small to be one."""
    return next((unit for least, unit in _EPOCH_UNITS if time >= least), None)


def unix_seconds(time: float | str) -> float:
    time = float(time)
    return time if time < _EPOCH_UNITS[-2][0] else time * (epoch_unit(time) or 1)


def check_size(series: int, values: int) -> None:
    if series > MAX_SERIES:
        raise TraceError(f"it has more than {MAX_SERIES:,} series. Select fewer")
    if values > MAX_VALUES:
        raise TraceError(f"it has more than {MAX_VALUES:,} values. Thin it out or split it")


def settle_unit(traces: list[Trace], hints: ReadOptions, notes: list[str]) -> int:
    """Bytes per unit for series that state none. They are taken as bytes only where nothing else is plausible."""
    if hints.unit == PERCENT:
        for trace in traces:
            trace.percent = True
        return 1
    if hints.unit:
        return hints.unit
    if not any(any(trace.values) for trace in traces):
        return 1
    names = quote_names([trace.subject.name for trace in traces])
    from_ps = any(_could_be_from_ps(trace) for trace in traces)
    if from_ps or not any(looks_like_bytes(trace.values) for trace in traces):
        raise TraceError(f"no unit is stated for {names}. Give it with --unit, such as B, KiB, MiB or %")
    notes.append(f"no unit is stated for {names}, so bytes are assumed. --unit changes that")
    return 1


def _could_be_from_ps(trace: Trace) -> bool:
    """ps and top give whole pages in KiB."""
    pages_in_kib = all(value % 4 == 0 for value in trace.values) and any(value % _PAGE for value in trace.values)
    return trace.subject.name.lower() in ("rss", "res") and max(trace.values) < 2**31 and pages_in_kib


def looks_like_bytes(values: "array[float] | list[float]") -> bool:
    largest = max(values, default=0)
    return largest >= _SURELY_BYTES or (largest > 1000 * _PAGE and all(value % _PAGE == 0 for value in values))


def quote_names(names: list[str], most: int = 5) -> str:
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return ", ".join(f'"{printable(name[:60])}"' for name in distinct[:most]) + more
