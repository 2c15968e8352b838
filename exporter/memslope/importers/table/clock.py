"""Finds a table's columns of times and of steps, and the unit of its times."""

import re
from array import array
from itertools import pairwise
from statistics import median

from memslope.importers.dates import DateColumn, has_clock, is_date
from memslope.importers.table.columns import Column, find_column
from memslope.importers.table.titles import word_set
from memslope.importers.trace import ReadOptions, TraceError, epoch_unit, quote_names
from memslope.units import DAY

SECONDS_PER = {"ns": 1e-9, "us": 1e-6, "day": 86400.0, "days": 86400.0}
SECONDS_PER |= dict.fromkeys(("ms", "millis", "milliseconds"), 1e-3)
SECONDS_PER |= dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0)
SECONDS_PER |= dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0)
SECONDS_PER |= dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0)

_TIME = word_set("time timestamp date datetime elapsed runtime uptime t ts unix wall walltime zeit temps tiempo")
_TIME |= SECONDS_PER.keys()
_BESIDE_TIME = word_set("relative rel process run current since start total cumulative clock stamp monotonic in log")
_NO_CLOCK = re.compile(r"cpu|duration|remain|\beta\b|left|limit|[us]time|(step|epoch|iter|batch)[ _]?time")
_STEP = word_set("step steps iter iters iteration iterations")
_BESIDE_STEP = word_set("global train trainer training optimizer current num number no")
_DAY = re.compile(r"\d[-/.]\d+[-/.]\d|[a-z]{3}", re.IGNORECASE)
_SPREADSHEET_DAYS = range(36526, 73051)  # The years 2000 to 2100.


def find_clock(columns: list[Column], options: ReadOptions, notes: list[str]) -> list[Column]:
    """No column, one, or a date and a time of day."""
    if options.time_column:
        return [find_column(columns, options.time_column)]
    columns = [column for column in columns if not any(map(column.is_called, options.column))]
    clock = _written_clock(columns) or _numeric_clock(columns)
    if clock and options.interval and not _is_surely_a_clock(clock[0]):
        notes.append(f"--interval is used in place of {quote_names([clock[0].title])}")
        return []
    return clock


def _written_clock(columns: list[Column]) -> list[Column]:
    text = [column for column in columns if not column.is_numeric and not _NO_CLOCK.search(column.title.lower())]
    dated = [column for column in text if sum(map(is_date, column.cells[:20])) > len(column.cells[:20]) / 2]
    days = [column for column in dated if not has_clock(column.cells[0])]
    clocks = [column for column in dated if column not in days and _varies(column)]
    if not clocks:
        return [column for column in days if _varies(column)][:1]
    return [column for column in clocks if _DAY.search(column.cells[0])][:1] or [*days[:1], clocks[0]]


def _numeric_clock(columns: list[Column]) -> list[Column]:
    numeric = [column for column in columns if column.numbers and not column.has_size_unit and _varies(column)]
    counted = any(column.words & (_STEP | {"epoch"}) for column in numeric)
    found = [c for c in numeric if c.words & (_TIME | {"epoch"}) and _is_unix_time(c) and not c.meaning.hints_at_memory]
    found += [c for c in numeric if c.words & _TIME and c.words <= _TIME | _BESIDE_TIME and _runs_on(c, counted)]
    if len(columns) > 1 and not any(column.words for column in columns):
        found += [column for column in numeric if column.position == 0 and _runs_on(column, counted)]
    return found[:1]


def _varies(column: Column) -> bool:
    return len(set(column.cells)) > 1 or len(column.cells) == 1


def _is_unix_time(column: Column) -> bool:
    return bool(column.numbers) and median(column.numbers) > 10**9


def _runs_on(column: Column, counted: bool) -> bool:
    """Whether it is a clock, and not the duration of each step or epoch that another column has `counted`."""
    low, high = min(column.numbers), max(column.numbers)
    gaps = [later - earlier for earlier, later in pairwise(sorted(set(column.numbers)))] or [0]
    moves = [later > earlier for earlier, later in pairwise(column.numbers) if later != earlier]
    if min(moves.count(True), moves.count(False)) <= len(moves) / 5:
        return not (counted and high < 2 * low and median(gaps) < 1)
    # Rows may be shuffled. Their times then start near zero, and are evenly spaced.
    return low <= high / 20 and median(gaps) * len(gaps) > 0.9 * (high - low)


def _is_surely_a_clock(column: Column) -> bool:
    """A bare `time` may as well be CPU time or a duration."""
    if column.is_numeric:
        return _is_unix_time(column) or not column.words <= {"time", "t"}
    return bool(_DAY.search(column.cells[0]))


def find_steps(columns: list[Column], options: ReadOptions) -> Column | None:
    """The column of steps. Of several, one that is called global, as another may begin again with each epoch."""
    named = [c for c in columns if c.words & _STEP and c.words <= _STEP | _BESIDE_STEP and c.units == {""}]
    found = [c for c in named if c.is_numeric and min(c.numbers) >= 0 and len(set(c.numbers)) > 1]
    return max(found, key=lambda c: (c.is_called(options.time_column or ""), "global" in c.words), default=None)


def written_times(dates: DateColumn, column: Column, options: ReadOptions, notes: list[str]) -> "array[float]":
    """The seconds of a column of dates or times of day."""
    if dates.two_parts:
        looks_like_minutes = dates.must_be_minutes() or "ss" in column.words
        if options.time_unit == 1 or (not options.time_unit and looks_like_minutes):
            return dates.as_minutes()
        ambiguity = f"times such as {column.cells[-1]} could be hours and minutes, or minutes and seconds"
        if options.time_unit != 60 and "hh" not in column.words:
            if options.time_unit or column.cells[0].strip("0:") == "" or "elapsed" in column.words:
                raise TraceError(f"{ambiguity}. Name the unit of the second part with --time-unit min or s")
            notes.append(f"{ambiguity}, and are read as a time of day. --time-unit s changes that")
    return dates.times(options.date_order)


def time_unit(column: Column, notes: list[str]) -> float:
    """Seconds per unit of a column of bare times."""
    numbers = column.numbers or [0]
    if stated := column.words & SECONDS_PER.keys():
        return SECONDS_PER[min(stated)]
    if epoch := epoch_unit(median(numbers)):
        return epoch
    step = median([abs(later - earlier) for earlier, later in pairwise(numbers)] or [0])
    if _SPREADSHEET_DAYS.start < min(numbers) <= max(numbers) < _SPREADSHEET_DAYS.stop and 0 < step < 0.05:
        notes.append(f"{quote_names([column.title])} is read as spreadsheet dates, in days. --time-unit changes that")
        return DAY
    notes.append(f"{quote_names([column.title])} has no unit, and is read as seconds. --time-unit changes that")
    return 1.0
