"""Gives each value of a log its time: by a clock in the log, or else by counting samples."""

from array import array
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from math import isclose, nan
from statistics import median
from typing import NamedTuple

from memslope.importers.dates import DateColumn
from memslope.importers.timestamps import is_unix_time
from memslope.importers.trace import INTERVAL_TOLERANCE, ReadOptions, TraceError, unix_seconds
from memslope.units import format_duration

_MIN_HEADERS = 10  # Fewer are those of a logger that was restarted, and not one for each sample.
_ENOUGH_TIMES = 30  # So many make a clock even if most samples have none.
_PAGE = 4096


class _Form(NamedTuple):
    """Who printed a time, and how."""

    by_tool: bool  # Else by the loop around it.
    spelling: str


class _Clock:
    """Times of one form, each with the number of the first row that it applies to."""

    def __init__(self) -> None:
        self.first_rows, self.seconds, self.dates = array("q"), array("d"), DateColumn()
        self.samples = 0  # How many have a time.
        self._last_sample = -1

    def add(self, time: str | float, row: int, sample: int) -> None:
        with suppress(ValueError):
            if isinstance(time, str):
                self.dates.add(time)
            else:
                self.seconds.append(time)
            self.first_rows.append(row)
            self.samples += sample != self._last_sample
            self._last_sample = sample

    def could_be_bytes(self) -> bool:
        """Whether its numbers are whole pages, as when a loop prints a cgroup's memory.current, and not Unix times."""
        return len(self.seconds) > 1 and all(number % _PAGE == 0 for number in self.seconds)


class Timeline:
    """Numbers the rows of a log as they are read, and at its end tells their times."""

    def __init__(self) -> None:
        self._clocks: dict[_Form, _Clock] = {}
        self._pending: dict[_Form, str | float] = {}  # The times that no row has followed yet.
        self._keys: set[object] = set()  # Those of the current sample.
        self._sample = self._headers = 0
        self._sample_of_row, self._header_of_row = array("q"), array("q")
        self.obeyed: set[str] = set()

    def add_time(self, time: str | float, *, by_tool: bool = False) -> None:
        """Each form is a clock of its own, so that a date in a title does not spoil the times of day below it."""
        if isinstance(time, str) and is_unix_time(time):
            time = unix_seconds(time)
        spelling = "seconds"
        if isinstance(time, str):
            spelling = "time of day" if ":" in time[:3] else "date"
        self._pending[_Form(by_tool, spelling)] = time

    def add_header(self) -> None:
        self._headers += 1
        self._next_sample()

    def add_row(self, key: object) -> int:
        """Returns the row's number. A key that comes again starts a sample."""
        if key in self._keys:
            self._next_sample()
        self._keys.add(key)
        row = len(self._sample_of_row)
        while self._pending:
            form, time = self._pending.popitem()
            if form not in self._clocks:
                self._clocks[form] = _Clock()
            self._clocks[form].add(time, row, self._sample)
        self._sample_of_row.append(self._sample)
        self._header_of_row.append(self._headers)
        return row

    def _next_sample(self) -> None:
        self._sample += 1
        self._keys.clear()

    def samples_since(self, row: int) -> int:
        return self._sample - self._sample_of_row[row]

    def marks_samples(self) -> bool:
        """Whether headers or the loop's times show where each sample starts."""
        by_loop = (clock for form, clock in self._clocks.items() if not form.by_tool)
        return self._headers >= _MIN_HEADERS or any(clock.samples > 1 for clock in by_loop)

    def times(self, longest: Sequence[int], options: ReadOptions, tool: str) -> Callable[[int], float]:
        """The time of a row by its number, or NaN. `longest` has the rows of the series with the most."""
        counts = self._header_of_row if self._headers >= _MIN_HEADERS else self._sample_of_row
        samples = len({counts[row] for row in longest})
        needed = min(_ENOUGH_TIMES, max(min(samples, 2), samples / 2))
        usable = {
            form: clock
            for form, clock in self._clocks.items()
            if clock.samples >= needed and not clock.could_be_bytes()
        }
        if usable:
            # The tool's own clock if the user named its column. Else the fullest, and of equals the loop's.
            named = bool(options.time_column)
            best = max(usable, key=lambda form: (named and form.by_tool, usable[form].samples, not form.by_tool))
            return self._by_clock(usable[best], longest, options)
        if not options.interval:
            raise TraceError(
                f"it is a log of {tool} with no time for each sample. "
                "Give the --interval between samples, or print `date` before each"
            )
        self.obeyed.add("interval")
        # A loop that runs several commands prints several headers in each round.
        seconds = options.interval / (_usual_step([counts[row] for row in longest]) or 1)
        return lambda row: counts[row] * seconds

    def _by_clock(self, clock: _Clock, longest: Sequence[int], options: ReadOptions) -> Callable[[int], float]:
        times = array("d", [nan]) + (clock.seconds or clock.dates.times(options.date_order))

        def time_of(row: int) -> float:
            return times[bisect_right(clock.first_rows, row)]

        if not clock.seconds:
            self.obeyed.add("date_order")
        elif options.time_unit == 1:
            self.obeyed.add("time_unit")
        step = _usual_step([time_of(row) for row in longest])
        if options.interval and step:
            if not isclose(step, options.interval, rel_tol=INTERVAL_TOLERANCE):
                raise TraceError(f"its own times are {format_duration(step)} apart. Leave out --interval")
            self.obeyed.add("interval")
        return time_of


def _usual_step(numbers: Sequence[float]) -> float:
    return median([later - earlier for earlier, later in pairwise(numbers) if later > earlier] or [0])
