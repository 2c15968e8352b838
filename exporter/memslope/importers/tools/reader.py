"""Reads the log of any known tool into traces."""

import re
from collections.abc import Iterator, Sequence
from math import isnan

from memslope.importers.tools.clock import Timeline
from memslope.importers.tools.layout import Column, Layout, Row
from memslope.importers.tools.scanner import Header, Line, Other, Timestamp, scan
from memslope.importers.tools.series import Series, in_best_columns, merge_threads, split_off_brief
from memslope.importers.tools.sizes import Sizes
from memslope.importers.trace import (
    MAX_SERIES,
    PERCENT,
    ImportedRun,
    ReadOptions,
    TraceError,
    check_size,
    describe_brief,
    quote_names,
)
from memslope.units import MIB, format_size

MAX_SEEN = 500_000  # Series, with those of brief processes.
_PID_REUSE_SAMPLES = 5  # A PID that returns under another name after so many samples is another process.
_COARSE = 50 * MIB
_TOLERATED_SHARE = 0.1  # With more rows left out, the run is not called stable.
# A size, one that sstat cut short, several numbers in a row, nothing but numbers, or one called memory.
_FIGURES = re.compile(
    r"\d ?[KMGT]i?B?\b|\d\+|\d[\s,|]++\d++[\s,|]++\d|^\s*+\d++\s++\d|^[\d\s.,%]++$|(?i:mem)[a-z]*+\W++\d"
)


def read_tool_log(lines: Iterator[str], options: ReadOptions) -> ImportedRun:
    log = _Log(options)
    for line in scan(lines):
        log.add(line)
    return log.finish()


class _Log:
    """What has been read so far."""

    def __init__(self, options: ReadOptions) -> None:
        self._options, self._timeline, self._sizes = options, Timeline(), Sizes(options)
        self._layouts: dict[object, Layout] = {}  # One of each kind.
        self._layout: Layout  # A header comes before any row.
        self._columns: Sequence[Column] = ()  # Those to read of `_layout`.
        self._current: dict[object, Series] = {}
        self._series: list[Series] = []
        self._values = 0
        self._unidentified: set[str] = set()  # The keys of this sample's rows that do not say whose they are.
        self._has_twins = False  # Whether two such rows of one sample had the same key.
        self._unread = self._first_unread = self._unread_figures = 0
        self._notes: list[str] = []

    def add(self, line: Line) -> None:
        match line.content:
            case Row() as row:
                try:
                    self._add_row(row, whole=line.text.endswith("\n"))
                except ValueError:
                    self._skip(line, has_figures=True)
            case Timestamp(text, starts_sample):
                self._timeline.add_time(text)
                if starts_sample:
                    self._unidentified.clear()
            case Header(layout, starts_sample):
                self._layout = self._layouts[layout.tool, *layout.titles] = layout
                self._columns = _columns_to_read(layout, self._options.column)
                self._unidentified.clear()
                check_size(len(self._layouts), 0)
                if starts_sample:
                    self._timeline.add_header()
                if layout.time:
                    self._timeline.add_time(layout.time, by_tool=True)
            case Other(is_error):
                self._skip(line, has_figures=not is_error and bool(_FIGURES.search(line.text[:1000])))

    def _skip(self, line: Line, *, has_figures: bool) -> None:
        if not line.text.endswith("\n"):
            self._notes.append("its last line looks cut off, and is left out")
        elif self._layouts:  # What stands before the first header is a title.
            self._unread += 1
            self._first_unread = self._first_unread or line.number
            self._unread_figures += has_figures

    def _add_row(self, row: Row, *, whole: bool) -> None:
        """Raises ValueError, and then adds none of its cells."""
        figures = [figure for column in self._columns if (figure := self._read_figure(row, column))]
        if not whole and any(self._looks_cut(row, column, value) for column, value, _, _ in figures):
            raise ValueError("cut off")
        if not figures:
            return
        if not row.identified:
            self._has_twins |= row.key in self._unidentified
            self._unidentified.add(row.key)
        if row.time is not None:
            self._timeline.add_time(row.time, by_tool=True)
        number = self._timeline.add_row((self._layout.tool, row.key, figures[0][0]))
        for column, value, resolution, limit in figures:
            series = self._find_series(row, column)
            series.rows.append(number)
            series.values.append(value)
            series.subject, series.resolution, series.limit = row.subject, resolution, limit or series.limit
        self._values += 1
        check_size(0, self._values)

    def _read_figure(self, row: Row, column: Column) -> tuple[Column, float, float, float] | None:
        """The column with its value, resolution and limit, if the row has it."""
        first, *others = column.cells or (column.title,)
        if first not in row.cells or not all(title in row.cells for title in others):
            return None
        value, resolution = self._sizes.read(row.cells[first], self._layout, percent=column.percent)
        for title in others:
            value -= self._sizes.read(row.cells[title], self._layout)[0]
        limit = self._sizes.read(row.cells[column.limit], self._layout)[0] if column.limit in row.cells else 0
        return column, value, resolution, limit

    def _looks_cut(self, row: Row, column: Column, value: float) -> bool:
        """A missing newline is no proof of a cut. One in a number or a name shows against the sample before."""
        series = self._current.get((self._layout.tool, row.key, column))
        return not series or series.subject != row.subject or value < series.values[-1] / 2

    def _find_series(self, row: Row, column: Column) -> Series:
        key = (self._layout.tool, row.key, column)
        series = self._current.get(key)
        renamed = series and series.subject != row.subject
        if not series or (renamed and self._timeline.samples_since(series.rows[-1]) > _PID_REUSE_SAMPLES):
            series = self._current[key] = Series(self._layout.tool, column, row.subject, row.thread)
            self._series.append(series)
            if len(self._series) > MAX_SEEN:
                raise TraceError(f"it has more than {MAX_SEEN:,} series. Log fewer processes, or split it")
        return series

    def finish(self) -> ImportedRun:
        found, brief = split_off_brief(self._choose_series())
        check_size(len(found), 0)
        longest = max(found, key=lambda series: len(series.rows))
        time_of = self._timeline.times(longest.rows, self._options, longest.tool)
        traces = [series.trace(time_of) for series in found if not series.thread]
        traces += merge_threads([series.trace(time_of) for series in found if series.thread])
        notes = [*dict.fromkeys(series.column.note for series in found if series.column.note), *self._notes]
        unread = []
        if isnan(time_of(longest.rows[0])):
            notes.append("the rows before its first time are left out")
        if (coarsest := max(series.resolution for series in found)) >= _COARSE:
            notes.append(f"sizes are rounded to as much as {format_size(coarsest)}, and less growth may not show")
        if self._unread:
            # They are not quoted, as they may hold a command line.
            notes.append(f"lines that are not samples are left out: {self._unread:,}, first line {self._first_unread}")
            if self._unread_figures > max(3, len(longest.rows) * _TOLERATED_SHARE):
                unread.append(f"{self._unread_figures:,} lines with other figures")
        if mixed := [s.subject.name for s in found if s.conflicts > max(3, len(s.rows) * _TOLERATED_SHARE)]:
            notes.append(
                f"{quote_names(mixed)} has several sizes at one time, and the first is kept. "
                "If they are of several machines, log each to a file of its own"
            )
            unread.append(f"further rows of {quote_names(mixed[:1])}")
        if brief:
            notes.append(f"processes with too few samples are left out: {len(brief):,}")
            largest = max(brief, key=lambda series: max(series.values))
            if len(found) == MAX_SERIES or max(largest.values) > max(max(series.values) for series in found):
                unread.append(describe_brief(largest.subject.name, len(largest.rows)))
        return ImportedRun(traces, notes, unread=unread, obeyed=self._obeyed(found))

    def _choose_series(self) -> list[Series]:
        """Raises TraceError if the log lacks the memory to analyze, or does not say whose it is."""
        layouts, read = list(self._layouts.values()), {series.column for series in self._series}
        for name in self._options.column:
            if not any(read.intersection(_columns_to_read(layout, [name])) for layout in layouts):
                titles = [column.title for layout in layouts for column in layout.columns]
                choice = f"--column takes {quote_names(titles, 12)}" if titles else layouts[0].advice
                raise TraceError(f"it has no memory in use called {quote_names([name])}. {choice}")
        chosen = self._series if self._options.column else in_best_columns(self._series)
        if not chosen:
            advice = "It has no row with a size" if _columns_to_read(layouts[0], ()) else layouts[0].advice
            raise TraceError(f"it is a log of {layouts[0].tool} without memory in use. {advice}")
        if self._has_twins and self._timeline.marks_samples():
            raise TraceError("a sample has several rows that cannot be told apart. Log each one's whole ID or name too")
        return chosen

    def _obeyed(self, found: list[Series]) -> frozenset[str]:
        options, layouts = self._options, self._layouts.values()

        def is_among(name: str, titles: Sequence[str], layout: Layout) -> bool:
            return any(_is_called(title, name, layout) for title in titles)

        fits = {
            "column": True,
            "unit": options.unit == PERCENT and all(series.column.percent for series in found),
            "time_column": any(is_among(options.time_column or "", one.time_titles, one) for one in layouts),
            "series_column": all(
                any(is_among(name, one.naming_titles, one) for one in layouts) for name in options.series_column
            ),
        }
        return frozenset({name for name in fits if fits[name]} | self._sizes.obeyed() | self._timeline.obeyed)


def _columns_to_read(layout: Layout, names: Sequence[str]) -> list[Column]:
    if names:
        return [column for column in layout.columns if any(_is_called(column.title, name, layout) for name in names)]
    return [column for column in layout.columns if column.rank is not None]


def _is_called(title: str, name: str, layout: Layout) -> bool:
    """Whether an option names this column: by its title, by the title before its unit or limit, or by its number."""
    number = str(layout.titles.index(title) + 1) if title in layout.titles else title
    return name.strip().lower() in (title.lower(), re.split(r" ?\(| /", title)[0].lower(), number)
