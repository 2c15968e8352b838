"""Turns a table into traces: finds its layout, gives each column a role, and splits the rows into series."""

import re
from array import array
from collections.abc import Iterator
from itertools import count, pairwise, repeat
from math import nan
from statistics import median

from memslope.importers.table.cells import DateColumn, NumberColumn, find_decimal_mark, is_missing
from memslope.importers.table.columns import SECONDS_PER, Column, ColumnRoles, assign_roles, keep_memory_metrics
from memslope.importers.table.layout import Layout, find_layout, split_row
from memslope.importers.trace import ImportedRun, ReadOptions, Trace, TraceError, check_size, epoch_unit, quote_names
from memslope.model.samples import Resource, Scope, Subject
from memslope.text import printable
from memslope.units import DAY, MIB

_MIN_SPREADSHEET_DAY, _MAX_SPREADSHEET_DAY = 36526, 73051  # The years 2000 and 2100.
_BURST_SHARE = 0.2  # The rows of one nvidia-smi poll are closer together than this share of the time between polls.
_ONE_POLL_SECONDS = 0.05

Key = tuple[str, ...]  # The cells of a row that name its series.


def read_table(lines: Iterator[str], options: ReadOptions) -> ImportedRun:
    notes: list[str] = []
    layout = find_layout(lines)
    roles = assign_roles(layout, options, notes)
    numeric = [column for column in (*roles.time, *roles.used, *roles.limits.values()) if column.is_numeric]
    decimal = options.decimal or find_decimal_mark((cell for c in numeric for cell in c.cells), layout.delimiter)
    table = _Table(roles, decimal)
    table.read(layout, notes)
    traces = table.traces(_times(table, roles, options, notes), options, notes)
    if roles.time or options.interval:
        return ImportedRun(traces, notes)
    advice = "Name a column of times with --time-column, or give the --interval between rows"
    if any(trace.restarts_too_often() for trace in traces):
        raise TraceError(f"it has no column of times, and its steps begin again and again. {advice}")
    notes.append(f"it has no column of times, so it is read by its steps. {advice}")
    return ImportedRun(traces, notes, timeless=True)


class _Table:
    """The rows that have been read, stored by column."""

    def __init__(self, roles: ColumnRoles, decimal: str) -> None:
        self._roles = roles
        self.dates = DateColumn() if roles.time and not roles.time[0].is_numeric else None
        numeric = [*roles.used, *roles.limits.values(), *(roles.time if not self.dates else ())]
        self.values = {c.position: NumberColumn(decimal, c.units, c.header_unit) for c in numeric}
        self.steps = array("d")  # For each row, if there is a column of them.
        self._step_cells = NumberColumn(decimal, frozenset(), None)
        self.keys: dict[Key, int] = {}
        self.row_series = array("l")  # For each row, the index of its series in `keys`.

    def read(self, layout: Layout, notes: list[str]) -> None:
        width, bad, first_bad = len(layout.preview[0]), 0, ""
        header = layout.header and [cell.partition(" [")[0] for cell in layout.header[:2]]
        previous: list[str] = []
        for number, line in layout.lines:
            row = split_row(line, layout.delimiter)
            if not line.endswith("\n") and _is_cut_off(row, previous):
                notes.append("its last line looks cut off, and is left out")
                break
            try:
                row = row if len(row) == width else _fit_width(row, width)
                self._add(row)
                previous = row
            except ValueError:
                cells = [cell.strip().partition(" [")[0] for cell in row]
                if any(cells) and cells[:2] != header and not cells[0].startswith("#"):
                    bad += 1
                    first_bad = first_bad or f"line {number}: {quote_names([layout.delimiter.join(row)])}"
            if not number % 4096:
                check_size(len(self.keys) * len(self._roles.used), len(self.row_series) * len(self._roles.used))
        check_size(len(self.keys) * len(self._roles.used), 0)
        if bad > max(3, len(self.row_series) / 10):
            raise TraceError(f"{bad:,} of its rows cannot be read, first {first_bad}")
        if bad:
            notes.append(f"rows that could not be read are left out: {bad}, first {first_bad}")

    def _add(self, row: list[str]) -> None:
        numbers = [values.parse(row[position]) for position, values in self.values.items()]
        if self.dates:
            self.dates.add(" ".join([row[column.position] for column in self._roles.time]))
        for values, number in zip(self.values.values(), numbers, strict=True):
            values.numbers.append(number)
        if self._roles.step:
            try:
                self.steps.append(self._step_cells.parse(row[self._roles.step.position]))
            except ValueError:  # A word such as "final" does not spoil the row's other cells.
                self.steps.append(nan)
        key = tuple([row[column.position].strip() for column in self._roles.naming])
        self.row_series.append(self.keys.setdefault(key, len(self.keys)))

    def traces(self, times: "array[float]", options: ReadOptions, notes: list[str]) -> list[Trace]:
        """One trace for each series in each column of memory in use, in bytes and with its limit."""
        roles, keys, row_series = self._roles, list(self.keys), self.row_series
        if roles.nvidia_smi and roles.time and (gpus := _count_unnamed_gpus(times, roles)) > 1:
            notes.append(f"it has no index column, so each poll's {gpus} rows are read as GPUs 0 to {gpus - 1}")
            keys = [(str(index),) for index in range(gpus)]
            row_series = array("l", (row % gpus for row in range(len(times))))
            roles = roles._replace(naming=[Column(-1, "index", frozenset({"index"}), [], [], frozenset())])
        elif roles.nvidia_smi and roles.time and any("pid" in column.words for column in roles.naming):
            keys, row_series = _split_by_gpu(times, keys, row_series, notes)
        by_column = [[Trace(_subject(roles, c, key), percent=c.is_percent) for key in keys] for c in roles.used]
        unitless: list[Trace] = []
        for column, traces in zip(roles.used, by_column, strict=True):
            values = self.values[column.position]
            steps = self.steps or repeat(nan, len(times))
            for series, time, number, step in zip(row_series, times, values.numbers, steps, strict=True):
                traces[series].add(time, number, step)
            if not (column.is_percent or values.in_bytes or column.header_unit):
                unitless += [trace for trace in traces if trace.values]
        default_unit = MIB if roles.nvidia_smi else options.infer_unit(unitless, notes)
        for column, traces in zip(roles.used, by_column, strict=True):
            unit = max(options.unit or 0, 0) or column.header_unit or default_unit
            self._set_scale_and_limits(column, traces, row_series, unit)
        found = [trace for traces in by_column for trace in traces if trace.values]
        by_metric = len(roles.used) == 1 and any(c.words & {"metric", "series", "kind"} for c in roles.naming)
        return keep_memory_metrics(found, notes) if by_metric else found

    def _set_scale_and_limits(self, column: Column, traces: list[Trace], row_series: "array[int]", unit: int) -> None:
        values, limit_column = self.values[column.position], self._roles.limits.get(column.position)
        limit = self.values[limit_column.position] if limit_column else None
        limit_cells = limit.numbers if limit else ()
        limits = {series: size for series, size in zip(row_series, limit_cells, strict=False) if size > 0}
        for series, trace in enumerate(traces):
            scale = 1 if values.in_bytes or trace.percent else unit
            trace.scale(scale)
            limit_scale = 1 if limit and limit.in_bytes else (limit and limit.header_unit) or scale
            trace.limit = round(min(limits.get(series, 0) * limit_scale or values.out_of or 0, 2**62)) or None


def _fit_width(row: list[str], width: int) -> list[str]:
    """Pad or trim a row to `width`, as spreadsheets leave off or add empty cells at its end. Raises ValueError."""
    if len(row) < min(2, width) or any(cell.strip() for cell in row[width:]):
        raise ValueError(row)
    return (row + [""] * width)[:width]


def _is_cut_off(row: list[str], previous: list[str]) -> bool:
    """Whether a last row is shorter than the one before. A missing newline is no proof that it was cut off."""
    if not previous or not any(row):
        return False
    if len(row) != len(previous):
        return len(row) < len(previous)
    last, before = row[-1].strip(), previous[-1].strip()
    if is_missing(before) or (last and is_missing(last)):
        return False
    # Digits after the decimal mark come and go. Those before it, and the unit, do not.
    return len(re.sub(r"[.,]\d*(?=\D*$)", "", last)) < len(re.sub(r"[.,]\d*(?=\D*$)", "", before))


def _times(table: _Table, roles: ColumnRoles, options: ReadOptions, notes: list[str]) -> "array[float]":
    """The time of each row, in seconds. In a table that has only steps, its step."""
    if table.dates and table.dates.two_parts:
        column = roles.time[0]
        looks_like_minutes = table.dates.must_be_minutes() or "ss" in column.words
        if options.time_unit == 1 or (not options.time_unit and looks_like_minutes):
            return table.dates.as_minutes()
        if not options.time_unit and "hh" not in column.words:
            ambiguity = f"times such as {column.cells[-1]} could be hours and minutes, or minutes and seconds"
            if column.cells[0].strip("0:") == "" or "elapsed" in column.words:
                raise TraceError(f"{ambiguity}. Name the unit of the second part with --time-unit min or s")
            notes.append(f"{ambiguity}, and are read as a time of day. --time-unit s changes that")
    if table.dates:
        return table.dates.times(options.date_order)
    if not (roles.time or options.interval):
        return table.steps
    if not roles.time:
        row_counters = [count() for _ in table.keys]
        return array("d", (next(row_counters[series]) * (options.interval or 0) for series in table.row_series))
    numbers = table.values[roles.time[0].position].numbers
    unit = options.time_unit or _time_unit(roles.time[0], [n for n in numbers[:2000] if n >= 0] or [0], notes)
    return numbers if unit == 1 else array("d", (number * unit for number in numbers))


def _time_unit(column: Column, numbers: list[float], notes: list[str]) -> float:
    if stated := column.words & SECONDS_PER.keys():
        return SECONDS_PER[min(stated)]
    if epoch := epoch_unit(min(numbers)):
        return epoch
    step = median([abs(later - earlier) for earlier, later in pairwise(numbers)] or [0])
    if min(numbers) > _MIN_SPREADSHEET_DAY and max(numbers) < _MAX_SPREADSHEET_DAY and 0 < step < 0.05:
        notes.append(f"{quote_names([column.title])} is read as spreadsheet dates, in days. --time-unit changes that")
        return DAY
    notes.append(f"{quote_names([column.title])} has no unit, and is read as seconds. --time-unit changes that")
    return 1.0


def _count_unnamed_gpus(times: "array[float]", roles: ColumnRoles) -> int:
    """How many GPUs an nvidia-smi log has. Without an index or UUID, they show only as a burst of rows a poll."""
    if any(column.words & {"index", "uuid", "pid", "bus"} for column in roles.naming):
        return 1
    steps = [abs(later - earlier) for earlier, later in pairwise(times[:2000])]
    for gpus in range(2, min(33, len(steps) // 2)):
        within = [step for row, step in enumerate(steps) if (row + 1) % gpus]
        if sorted(within)[len(within) * 19 // 20] < _BURST_SHARE * min(steps[gpus - 1 :: gpus]):
            return gpus
    return 1


def _split_by_gpu(
    times: "array[float]", keys: list[Key], row_series: "array[int]", notes: list[str]
) -> tuple[list[Key], "array[int]"]:
    """Give a process a series for each of its GPUs. Without a gpu_uuid, they show only as repeated rows in a poll."""
    latest: dict[int, tuple[float, int]] = {}
    split: dict[tuple[int, int], int] = {}
    renumbered = array("l")
    for time, series in zip(times, row_series, strict=True):
        before, place = latest.get(series, (nan, 0))
        place = place + 1 if abs(time - before) < _ONE_POLL_SECONDS else 0
        latest[series] = (time, place)
        renumbered.append(split.setdefault((series, place), len(split)))
    check_size(len(split), 0)
    if len(split) > len(keys):
        notes.append("a process has several rows in a poll, which are read as several GPUs. Add gpu_uuid to the query")
    return [keys[series] for series, _ in split], renumbered


def _subject(roles: ColumnRoles, column: Column, key: Key) -> Subject:
    naming = list(zip(roles.naming, key, strict=True))

    def name_part(*words: str) -> str | None:
        found = (cell for named, cell in naming if named.words & set(words))
        return printable(next(found, "")[:64]) or None

    resource = roles.resource(column)
    pid, rank = (int(text) if text and text.isdecimal() else None for text in (name_part("pid"), name_part("rank")))
    if roles.nvidia_smi:
        gpu = name_part("index") or name_part("uuid", "bus")
        if pid is not None:
            program = (name_part("process") or name_part("name") or "process").split()[0].rpartition("/")[2]
            return Subject(Scope.PROCESS, resource, program, pid, gpu=gpu)
        return Subject(Scope.DEVICE, resource, name_part("name") or "GPU", gpu=gpu)
    labels = [f"{named.title} {cell}" if named.is_numeric else cell for named, cell in naming]
    name = printable(" ".join([*labels, column.title] if len(roles.used) > 1 or not labels else labels)[:128])
    gpu = name_part("gpu", "index", "device") or next(filter(str.isdigit, column.words), None)
    gpu = gpu if resource is Resource.GPU else None
    return Subject(Scope.CONTAINER if pid is None else Scope.PROCESS, resource, name, pid, rank=rank, gpu=gpu)
