"""Reads a table's rows into series of numbers, each with its times and steps."""

import re
from array import array
from collections import Counter
from collections.abc import Callable
from itertools import count, repeat
from math import nan
from typing import NamedTuple

from memslope.importers.dates import DateColumn
from memslope.importers.numbers import NumberColumn, find_decimal_mark, is_missing
from memslope.importers.table import clock
from memslope.importers.table.columns import Column, describe_columns, find_column
from memslope.importers.table.layout import Layout, split_row
from memslope.importers.table.titles import meaning_of
from memslope.importers.trace import ReadOptions, Trace, TraceError, check_size, quote_names
from memslope.model.samples import Resource, Scope, Subject
from memslope.text import printable

TURN = Column(-1, "series", meaning_of("index"), [], [])  # Numbers the series that take turns in the rows.
NO_CLOCK_ADVICE = "Name a column of times with --time-column, or give the --interval between samples"


class Series(NamedTuple):
    """The numbers of one column, in the rows that have the same cells in the naming columns."""

    column: Column
    labels: dict[Column, str]  # Those cells.
    trace: Trace  # In bytes if the cells have units, and else as they are written.
    in_bytes: bool

    def label(self, *words: str) -> str | None:
        """The cell of the first naming column that has one of these words in its title."""
        return next((cell for column, cell in self.labels.items() if column.words & set(words)), None) or None


class Table:
    """A table with its times, steps and naming columns. `names_series` finds those that the user does not give."""

    def __init__(self, layout: Layout, options: ReadOptions, names_series: Callable[[Column], bool]) -> None:
        self.layout, self.options, self.notes = layout, options, list[str]()
        self.obeyed = {"column", "time_column", "series_column", "series_count", "decimal"}
        columns = describe_columns(layout)
        self.step = clock.find_steps(columns, options)
        by_loop = bool(layout.loop_times) and not options.time_column
        self.time = [] if by_loop else clock.find_clock(columns, options, self.notes)
        if self.step in self.time and not options.time_unit:
            self.time = []
        self.has_clock = bool(self.time or by_loop)
        if not (self.has_clock or self.step or options.interval):
            raise TraceError(f"it has no column that is clearly a clock. {NO_CLOCK_ADVICE}")
        rest = [column for column in columns if column not in self.time and column is not self.step]
        self.naming = [find_column(columns, name) for name in options.series_column]
        if not (self.naming or options.series_count == 1):
            self.naming = [column for column in rest if names_series(column) and not self.is_chosen(column)]
        self.others = [column for column in rest if column not in self.naming]

    def is_chosen(self, column: Column) -> bool:
        return any(map(column.is_called, self.options.column))

    def read(self, wanted: list[Column]) -> list[Series]:
        """Read the file to its end, for the series of these columns and of those that the user chose."""
        asked = set(wanted)
        wanted = [column for column in self.others if column.is_numeric and (column in asked or self.is_chosen(column))]
        check_size(len(wanted), 0)
        numeric = [*wanted, *(column for column in self.time if column.is_numeric)]
        marked = (cell for column in numeric for cell in column.cells)
        rows = _Rows(self, numeric, self.options.decimal or find_decimal_mark(marked, self.layout.delimiter))
        rows.read(len(wanted))
        times, found = self._times(rows), []
        naming = [*self.naming, TURN] if (self.options.series_count or 1) > 1 else self.naming
        for column in wanted:
            cells = rows.values[column]
            traces = [Trace(Subject(Scope.CONTAINER, Resource.HOST, column.title)) for _ in rows.keys]
            for series, time, number, step in zip(rows.series, times, cells.numbers, rows.steps or repeat(nan)):  # noqa: B905
                traces[series].add(time, number, step)
            for key, trace in zip(rows.keys, traces, strict=True):
                trace.limit = round(min(cells.out_of or 0, 2**62)) or None
                labels = {named: printable(cell[:128]) for named, cell in zip(naming, key, strict=True)}
                found += [Series(column, labels, trace, cells.in_bytes)] if trace.values else []
        return found

    def _times(self, rows: "_Rows") -> "array[float]":
        """The time of each row, in seconds. In a table that has only steps, its step."""
        options = self.options
        if rows.dates:
            self.obeyed |= {"date_order", "time_unit"} if rows.dates.two_parts else {"date_order"}
            return clock.written_times(rows.dates, self.time[0], options, self.notes)
        if self.time:
            self.obeyed.add("time_unit")
            unit = options.time_unit or clock.time_unit(self.time[0], self.notes)
            return array("d", (number * unit for number in rows.values[self.time[0]].numbers))
        if self.layout.loop_times and self.has_clock:
            self.obeyed.add("date_order")
            return self.layout.loop_times.of_lines(rows.line_numbers, options.date_order)
        if not options.interval:
            return rows.steps
        self.obeyed.add("interval")
        counters = [count() for _ in rows.keys]
        return array("d", (next(counters[series]) * options.interval for series in rows.series))


class _Rows:
    """The rows that have been read, stored by column."""

    def __init__(self, table: Table, numeric: list[Column], decimal: str) -> None:
        self._table = table
        self.dates = DateColumn() if table.time and not table.time[0].is_numeric else None
        self.values = {column: NumberColumn(decimal, column.units, column.meaning.unit) for column in numeric}
        self.steps, self._step_cells = array("d"), NumberColumn(decimal, frozenset(), None)
        self.keys: dict[tuple[str, ...], int] = {}  # The cells that name each series, and its index.
        self.series = array("l")  # For each row, the index of its series.
        self.line_numbers = array("q")
        self._turns = Counter[tuple[str, ...]]()

    def read(self, columns: int) -> None:
        layout, notes = self._table.layout, self._table.notes
        width, bad, first_bad = len(layout.preview[0]), 0, ""
        previous: list[str] = []
        for number, line in layout.lines:
            row = split_row(line, layout.delimiter)
            if not line.endswith("\n") and _is_cut_off(row, previous):
                notes.append("its last line looks cut off, and is left out")
                break
            try:
                previous = self._add(row if len(row) == width else _fit_width(row, width, layout.delimiter))
                self.line_numbers.append(number)
            except ValueError:
                if line.strip(' \t\r\n,;|"') and line not in layout.preamble and not line.lstrip().startswith("#"):
                    bad += 1
                    first_bad = first_bad or f"line {number}: {quote_names([layout.delimiter.join(row)])}"
            check_size(len(self.keys) * columns, len(self.series) * columns)
        if bad > max(3, len(self.series) / 10):
            raise TraceError(f"{bad:,} of its rows cannot be read, first {first_bad}")
        if bad:
            notes.append(f"rows that could not be read are left out: {bad}, first {first_bad}")

    def _add(self, row: list[str]) -> list[str]:
        table = self._table
        numbers = [values.parse(row[column.position]) for column, values in self.values.items()]
        if self.dates:
            self.dates.add(" ".join([row[column.position] for column in table.time]))
        for values, number in zip(self.values.values(), numbers, strict=True):
            values.numbers.append(number)
        if table.step:
            try:
                self.steps.append(self._step_cells.parse(row[table.step.position]))
            except ValueError:  # A word such as "final" does not spoil the row's other cells.
                self.steps.append(nan)
        key = tuple([row[column.position].strip() for column in table.naming])
        if (turns := table.options.series_count or 1) > 1:
            self._turns[key] += 1
            key += (str((self._turns[key] - 1) % turns),)
        self.series.append(self.keys.setdefault(key, len(self.keys)))
        return row


def _fit_width(row: list[str], width: int, delimiter: str) -> list[str]:
    """Pad or trim a row, as spreadsheets leave off or add empty cells at its end. Raises ValueError.

    Between spaces, there is no telling which cell is missing.
    """
    if len(row) < min(2, width) or delimiter == " " or any(cell.strip() for cell in row[width:]):
        raise ValueError(row)
    return (row + [""] * width)[:width]


def _is_cut_off(row: list[str], previous: list[str]) -> bool:
    """Whether a last row is shorter than the one before. A missing newline is no proof that it was cut off."""
    if not previous or not any(row):
        return False
    if len(row) != len(previous):
        return len(row) < len(previous)
    last, before = row[-1].strip()[:100], previous[-1].strip()[:100]
    if is_missing(before) or (last and is_missing(last)):
        return False
    # Digits after the decimal mark come and go. Those before it, and the unit, do not.
    return len(re.sub(r"[.,]\d*(?=\D*$)", "", last)) < len(re.sub(r"[.,]\d*(?=\D*$)", "", before))
