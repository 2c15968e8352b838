"""What the readers of other tools' formats share: traces, options, size limits and the inference of units."""

from array import array
from bisect import bisect_left
from collections.abc import Sequence
from itertools import compress, count, islice, pairwise
from math import isclose, nan
from operator import gt, lt
from statistics import median
from typing import NamedTuple

from memslope.analysis.stored_diagnoses import StoredDiagnosis
from memslope.model.samples import Subject
from memslope.text import printable

MAX_VALUES = 20_000_000
MAX_SERIES = 2_000
MAX_SIZE = 2**60
PERCENT = -1  # The value of `ReadOptions.unit` for `--unit %`.
INTERVAL_TOLERANCE = 0.1  # By this share, --interval may differ from a file's own clock.
_MAX_RESTARTS = 50
_MIN_ROWS = 8  # Fewer rows in a row are noise, not a restarted run or an idle end.
_IDLE_BYTES = 64 * 2**20
_SURELY_BYTES = 10**8  # As KiB this would be 95 GiB.
_MIN_BYTES = 10**6
_PAGE = 4096
_EPOCH_UNITS = ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3), (1e8, 1.0))  # A Unix time's minimum, and its unit in seconds.


class TraceError(Exception):
    """A saved run cannot be read. The message names the cause and any option that would help."""


class Trace:
    """One series that another tool measured: times in seconds, and values in bytes or in percent."""

    def __init__(self, subject: Subject, *, percent: bool = False) -> None:
        self.subject, self.percent = subject, percent
        self.times, self.values = array("d"), array("d")
        self.steps: array[float] | None = None  # The training step of each sample, if the file tells any.
        self.limit: int | None = None
        self.peak: int | None = None  # Its highest size between samples too, if an agent told it.
        self.diagnoses: list[StoredDiagnosis] = []  # What an agent said of it while it ran.

    def add(self, time: float, value: float, step: float = nan) -> None:
        """Append a sample. One that is not a size at a time, such as NaN, counts as missing.

        One without a step gets that of the sample before, or the first step that follows.
        """
        if 0 <= value < MAX_SIZE and abs(time) < MAX_SIZE:
            if self.steps:
                self.steps.append(step if 0 <= step < MAX_SIZE else self.steps[-1])
            elif 0 <= step < MAX_SIZE:
                self.steps = array("d", [step]) * (len(self.times) + 1)
            self.times.append(time)
            self.values.append(value)

    def scale(self, factor: float) -> None:
        if factor != 1:
            self.values = array("d", (value * factor for value in self.values))

    def splice_restarts(self) -> bool:
        """Where time jumps back and runs on with new values, shift it forward. Returns whether any did.

        Steps that go back with it are shifted likewise.
        """
        times, values, steps = self.times, self.values, self.steps
        jumps = list(islice(compress(count(1), map(gt, times, islice(times, 1, None))), _MAX_RESTARTS + 1))
        if len(jumps) > self._max_restarts():
            return False
        start, changed = 0, False
        for row, end in pairwise([*jumps, len(times)]):
            same = min(bisect_left(times, times[row], start, row), row - 1)
            overlaps = times[min(row + _MIN_ROWS, end) - 1] >= times[start] and row - same >= _MIN_ROWS
            repeats = (times[same], values[same]) == (times[row], values[row])
            if end - row >= _MIN_ROWS and overlaps and not repeats:
                shift, changed = 2 * times[row - 1] - times[row - 2] - times[row], True
                times[row:] = array("d", (time + shift for time in times[row:]))
                if steps and steps[row] < steps[row - 1]:
                    shift = 2 * steps[row - 1] - steps[row - 2] - steps[row]
                    steps[row:] = array("d", (step + shift for step in steps[row:]))
            start = row
        return changed

    def is_spaced_by(self, interval: float) -> bool:
        """Whether its first samples are this many seconds apart, to within 10%."""
        gaps = [later - earlier for earlier, later in pairwise(sorted(set(self.times[:2000])))]
        return isclose(median(gaps or [0]), interval, rel_tol=INTERVAL_TOLERANCE)

    def rise(self) -> float:
        """By how much it rose from its second quarter to its last. The first may be start-up."""
        quarter = len(self.values) // 4
        return median(self.values[-quarter - 1 :]) - median(self.values[quarter : 2 * quarter + 1])

    def restarts_too_often(self) -> bool:
        """Whether time goes back to its first value more often than `splice_restarts` would mend."""
        return sum(later == self.times[0] < earlier for earlier, later in pairwise(self.times)) > self._max_restarts()

    def _max_restarts(self) -> float:
        return min(_MAX_RESTARTS, len(self.times) / _MIN_ROWS / 2)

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
        if self.steps:
            del self.steps[end:]
        return True

    def sort_by_time(self) -> int:
        """Sort, and keep the largest of several values at one time. Returns how many such values differed."""
        times, values, steps = self.times, self.values, self.steps
        if all(map(lt, times, islice(times, 1, None))):
            return 0
        self.times, self.values, self.steps, conflicts = array("d"), array("d"), None, 0
        for row in sorted(range(len(times)), key=times.__getitem__):
            if self.times and self.times[-1] == times[row]:
                conflicts += self.values[-1] != values[row]
                self.values[-1] = max(self.values[-1], values[row])
            else:
                self.add(times[row], values[row], steps[row] if steps else nan)
        return conflicts


class ReadOptions(NamedTuple):
    """The command-line options that replace a reader's guesses."""

    unit: int | None = None  # Bytes per unit of a bare number, or PERCENT.
    column: tuple[str, ...] = ()
    time_column: str | None = None
    series_column: tuple[str, ...] = ()
    series_count: int | None = None  # How many series take turns in rows that do not name them.
    time_unit: float | None = None  # In seconds.
    interval: float | None = None
    date_order: str | None = None
    decimal: str | None = None  # "." or ",".

    def given(self) -> frozenset[str]:
        """The names of the options that have a value."""
        return frozenset(name for name, value in self._asdict().items() if value)

    def infer_unit(self, traces: list[Trace], notes: list[str]) -> int:
        """Bytes per unit for series that state none. They are taken as bytes only where nothing else is plausible."""
        if self.unit == PERCENT:
            for trace in traces:
                trace.percent = True
            return 1
        if self.unit or not any(any(trace.values) for trace in traces):
            return self.unit or 1
        names = quote_names([trace.subject.name for trace in traces])
        if any(map(_could_be_from_ps, traces)) or not any(looks_like_bytes(trace.values) for trace in traces):
            raise TraceError(f"no unit is stated for {names}. Give it with --unit, such as B, KiB, MiB or %")
        if small := [trace.subject.name for trace in traces if _too_small_for_bytes(trace.values)]:
            raise TraceError(
                f"no unit is stated for {quote_names(small)}, which cannot be bytes as the other numbers seem to be. "
                "Pick the columns of one unit with --column, and give --unit"
            )
        notes.append(f"no unit is stated for {names}, so bytes are assumed. --unit changes that")
        return 1


class ImportedRun(NamedTuple):
    """What a reader returns."""

    traces: list[Trace]
    notes: list[str]  # What it assumed or left out, for the user.
    timeless: bool = False  # It has steps but no clock, so the traces' `times` are step numbers and not seconds.
    left_out: Sequence[str] = ()  # The names of columns that may be memory in use, and that no trace is of.
    unread: Sequence[str] = ()  # Other things that may be memory and that no option picks, such as `9 lines`.
    obeyed: frozenset[str] = frozenset()  # The fields of `ReadOptions` that it applied. Any other given is refused.


def check_size(series: int, values: int) -> None:
    if series > MAX_SERIES:
        raise TraceError(f"it has more than {MAX_SERIES:,} series. Select fewer")
    if values > MAX_VALUES:
        raise TraceError(f"it has more than {MAX_VALUES:,} values. Downsample or split it")


def limit_from_percent(size: float, percent: float) -> int | None:
    """The limit of which a size in bytes is this percentage."""
    return round(min(size / percent * 100, MAX_SIZE)) if percent else None


def quote_names(names: list[str], max_names: int = 5) -> str:
    """`"a", "b" and 3 more`, for a message."""
    distinct = list(dict.fromkeys(names))
    more = f" and {len(distinct) - max_names} more" if len(distinct) > max_names else ""
    return ", ".join(f'"{printable(name[:60])}"' for name in distinct[:max_names]) + more


def describe_brief(name: str, samples: int) -> str:
    """A series that is too brief for a verdict, for `ImportedRun.unread`."""
    return f"the {samples} samples of {quote_names([name])}"


def epoch_unit(time: float) -> float | None:
    """Seconds per unit of a Unix time, which its magnitude shows. None if it is too small to be one."""
    return next((unit for minimum, unit in _EPOCH_UNITS if time >= minimum), None)


def unix_seconds(time: float | str) -> float:
    time = float(time)
    return time if time < 1e11 else time * (epoch_unit(time) or 1)  # The first case is only a shortcut.


def _could_be_from_ps(trace: Trace) -> bool:
    """Whether it looks like the RSS of ps or top, which is whole pages in KiB."""
    pages_in_kib = all(value % 4 == 0 for value in trace.values) and any(value % _PAGE for value in trace.values)
    return trace.subject.name.lower() in ("rss", "res") and max(trace.values) < 2**31 and pages_in_kib


def _too_small_for_bytes(values: Sequence[float]) -> bool:
    return max(values) < _MIN_BYTES and any(value % _PAGE for value in values)


def looks_like_bytes(values: Sequence[float]) -> bool:
    largest = max(values, default=0)
    return largest >= _SURELY_BYTES or (largest > 1000 * _PAGE and all(value % _PAGE == 0 for value in values))
