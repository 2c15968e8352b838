"""A table's rows, made into series."""

import re
from array import array
from itertools import pairwise
from math import isnan, nan
from statistics import median
from typing import TextIO

from memslope.importers.table.cells import bytes_per, find_decimal_mark, is_missing, split_quantity, to_number
from memslope.importers.table.columns import SECONDS_PER, Column, Plan, kind_of_row, plan_columns
from memslope.importers.table.dates import DateColumn
from memslope.importers.table.layout import Layout, find_layout
from memslope.importers.trace import (
    ImportedRun,
    ReadOptions,
    Trace,
    TraceError,
    check_size,
    epoch_unit,
    quote_names,
    settle_unit,
)
from memslope.model.samples import Resource, Scope, Subject
from memslope.text import printable
from memslope.units import DAY

_SPREADSHEET_DAYS = (36526, 73051)
"""The years 2000 to 2100."""
_BURST_SHARE = 0.2
_ONE_POLL_SECONDS = 0.05

Key = tuple[str, ...]


def read_table(file: TextIO, hints: ReadOptions) -> ImportedRun:
    notes: list[str] = []
    layout = find_layout(file)
    plan = plan_columns(layout, hints, notes)
    numeric = [column for column in (*plan.time, *plan.judged, *plan.limits.values()) if column.is_numeric]
    decimal = hints.decimal or find_decimal_mark((cell for c in numeric for cell in c.cells), layout.delimiter)
    table = _Table(plan, decimal or ("," if layout.delimiter == ";" else "."))
    table.read(layout, notes)
    return ImportedRun(table.traces(_times(table, plan, hints, notes), hints, notes), notes)


class _Values:
    """One column's cells as numbers. Those with a unit of their own are in bytes at once."""

    def __init__(self, column: Column, decimal: str) -> None:
        self.column, self._decimal = column, decimal
        self.numbers = array("d")
        self.in_bytes = bool(column.units - {"", "%"})
        self.out_of: float | None = None
        self._plain = decimal == "." and not self.in_bytes

    def parse(self, cell: str) -> float:
        """NaN for an empty cell. Raises ValueError."""
        if self._plain:
            try:
                return float(cell)
            except ValueError:
                pass
        quantity = split_quantity(cell)
        if quantity is None:
            if is_missing(cell):
                return nan
            raise ValueError(cell)
        number = to_number(quantity.digits, self._decimal)
        if quantity.unit in ("", "%"):
            if self.in_bytes and number and not self.column.header_unit:
                raise ValueError(cell)
            return number * (self.column.header_unit or 1) if self.in_bytes else number
        if not self.in_bytes and not all(map(isnan, self.numbers)):
            raise ValueError(cell)
        self.in_bytes, self._plain = True, False
        if quantity.out_of:
            self.out_of = self.parse(quantity.out_of)
        return number * bytes_per(quantity.unit)


class _Table:
    def __init__(self, plan: Plan, decimal: str) -> None:
        self._plan = plan
        self.dates = DateColumn() if plan.time and not plan.time[0].is_numeric else None
        numeric = [*plan.judged, *plan.limits.values(), *(plan.time if not self.dates else ())]
        self.values = {column.position: _Values(column, decimal) for column in numeric}
        self.keys: dict[Key, int] = {}
        self.owners = array("l")
        """For each row, the number of its key."""

    def read(self, layout: Layout, notes: list[str]) -> None:
        width, bad, first_bad = len(layout.preview[0]), 0, ""
        header = layout.header and [cell.partition(" [")[0] for cell in layout.header[:2]]
        previous: list[str] = []
        for number, row, ended in layout.rows:
            if not ended and _is_cut(row, previous):
                notes.append("its last line looks cut off, and is left out")
                break
            try:
                if len(row) != width:
                    row = _fit(row, width)
                self._add(row)
                previous = row
            except ValueError:
                cells = [cell.strip().partition(" [")[0] for cell in row]
                if any(cells) and cells[:2] != header and not cells[0].startswith("#"):
                    bad += 1
                    first_bad = first_bad or f"line {number}: {quote_names([layout.delimiter.join(row)])}"
            if not number % 4096:
                check_size(len(self.keys) * len(self._plan.judged), len(self.owners) * len(self._plan.judged))
        check_size(len(self.keys) * len(self._plan.judged), 0)
        if bad > max(3, len(self.owners) / 10):
            raise TraceError(f"{bad:,} of its rows are unlike the rest, first {first_bad}")
        if bad:
            notes.append(f"rows that could not be read are left out: {bad}, first {first_bad}")

    def _add(self, row: list[str]) -> None:
        numbers = [values.parse(row[position]) for position, values in self.values.items()]
        plan = self._plan
        if self.dates:
            self.dates.add(" ".join([row[column.position] for column in plan.time]))
        for values, number in zip(self.values.values(), numbers, strict=True):
            values.numbers.append(number)
        key = tuple([row[column.position].strip() for column in plan.naming])
        self.owners.append(self.keys.setdefault(key, len(self.keys)))

    def traces(self, times: "array[float]", hints: ReadOptions, notes: list[str]) -> list[Trace]:
        plan, keys, owners = self._plan, list(self.keys), self.owners
        naming = plan.naming
        if plan.nvidia_smi and plan.time and (count := _unnamed_gpus(times, plan)) > 1:
            notes.append(f"it has no index column, so each poll's {count} rows are read as GPUs 0 to {count - 1}")
            keys, owners = (
                [(str(index),) for index in range(count)],
                array("l", (row % count for row in range(len(times)))),
            )
            naming = [Column(-1, "index", frozenset({"index"}), [], [], frozenset())]
        elif plan.nvidia_smi and plan.time and any("pid" in column.words for column in naming):
            keys, owners = _apart_by_gpu(times, keys, owners, notes)
        found: list[tuple[Trace, _Values, float, _Values | None]] = []
        for column in plan.judged:
            values = self.values[column.position]
            limit = self.values[plan.limits[column.position].position] if column.position in plan.limits else None
            traces = [
                Trace(_subject(plan, naming, column, key[: len(naming)]), percent=column.is_percent) for key in keys
            ]
            for owner, time, number in zip(owners, times, values.numbers, strict=True):
                traces[owner].add(time, number)
            limits = {o: size for o, size in zip(owners, limit.numbers if limit else (), strict=False) if size > 0}
            found += [
                (trace, values, limits.get(owner, 0), limit) for owner, trace in enumerate(traces) if trace.values
            ]
        unitless = [t for t, values, _, _ in found if not (t.percent or values.in_bytes or values.column.header_unit)]
        fallback = 2**20 if plan.nvidia_smi else settle_unit(unitless, hints, notes)
        for trace, values, size, limit in found:
            scale = (
                1
                if values.in_bytes or trace.percent
                else max(hints.unit or 0, 0) or values.column.header_unit or fallback
            )
            trace.scale(scale)
            limit_scale = 1 if limit and limit.in_bytes else (limit and limit.column.header_unit) or scale
            trace.limit = round(min(size * limit_scale or values.out_of or 0, 2**62)) or None
        traces = [trace for trace, _, _, _ in found]
        by_kind = len(plan.judged) == 1 and any(column.words & {"metric", "series", "kind"} for column in naming)
        return _memory_in_use(traces, notes) if by_kind else traces


def _memory_in_use(traces: list[Trace], notes: list[str]) -> list[Trace]:
    """Where each kind of memory has rows of its own, and not a column."""
    kinds: dict[str, list[Trace]] = {"used": [], "limit": [], "aside": []}
    for trace in traces:
        kinds[kind_of_row(trace.subject.name)].append(trace)
    if not kinds["used"]:
        raise TraceError(f"it has no memory in use, only {quote_names([trace.subject.name for trace in traces])}")
    limit = kinds["limit"].pop() if len(kinds["limit"]) == 1 and len(set(kinds["limit"][0].values)) == 1 else None
    for trace in kinds["used"]:
        trace.limit = round(limit.values[-1]) or None if limit else trace.limit
    if left := [trace.subject.name for trace in (*kinds["limit"], *kinds["aside"])]:
        notes.append(f"not judged: {quote_names(left)}")
    return kinds["used"]


def _fit(row: list[str], width: int) -> list[str]:
    """Spreadsheets leave off, or add, empty cells at the end of a row."""
    if len(row) < min(2, width) or any(cell.strip() for cell in row[width:]):
        raise ValueError(row)
    return (row + [""] * width)[:width]


def _is_cut(row: list[str], previous: list[str]) -> bool:
    """Many programs end a whole file without a newline, so only a row that falls short of the last one is cut."""
    if not previous or not any(row):
        return False
    if len(row) != len(previous):
        return len(row) < len(previous)
    last, before = row[-1].strip(), previous[-1].strip()
    if is_missing(before) or (last and is_missing(last)):
        return False
    # Digits after the decimal mark come and go. Those before it, and the unit, do not.
    return len(re.sub(r"[.,]\d*(?=\D*$)", "", last)) < len(re.sub(r"[.,]\d*(?=\D*$)", "", before))


def _times(table: _Table, plan: Plan, hints: ReadOptions, notes: list[str]) -> "array[float]":
    if table.dates and table.dates.two_parts:
        column = plan.time[0]
        if hints.time_unit == 1 or (not hints.time_unit and (table.dates.must_be_minutes() or "ss" in column.words)):
            return table.dates.as_minutes()
        if not hints.time_unit and "hh" not in column.words:
            doubt = f"times such as {column.cells[-1]} could be hours and minutes, or minutes and seconds"
            if column.cells[0].strip("0:") == "" or "elapsed" in column.words:
                raise TraceError(f"{doubt}. Name the unit of the second part with --time-unit min or s")
            notes.append(f"{doubt}, and are read as a time of day. --time-unit s changes that")
    if table.dates:
        return table.dates.times(hints.date_order)
    if not plan.time:
        rows = [0] * len(table.keys)
        times = array("d")
        for owner in table.owners:
            times.append(rows[owner] * (hints.interval or 0))
            rows[owner] += 1
        return times
    numbers = table.values[plan.time[0].position].numbers
    unit = hints.time_unit or _time_unit(plan.time[0], [n for n in numbers[:2000] if n >= 0] or [0], notes)
    return numbers if unit == 1 else array("d", (number * unit for number in numbers))


def _time_unit(column: Column, numbers: list[float], notes: list[str]) -> float:
    if stated := column.words & SECONDS_PER.keys():
        return SECONDS_PER[min(stated)]
    if epoch := epoch_unit(min(numbers)):
        return epoch
    step = median([abs(later - earlier) for earlier, later in pairwise(numbers)] or [0])
    if _SPREADSHEET_DAYS[0] < min(numbers) and max(numbers) < _SPREADSHEET_DAYS[1] and 0 < step < 0.05:
        notes.append(
            f"{quote_names([column.title])} is read as a spreadsheet's dates, in days. --time-unit changes that"
        )
        return DAY
    notes.append(f"{quote_names([column.title])} has no unit, and is read as seconds. --time-unit changes that")
    return 1.0


def _unnamed_gpus(times: "array[float]", plan: Plan) -> int:
    """Without an index or a UUID, nvidia-smi's GPUs show only as a burst of rows at each poll."""
    if any(column.words & {"index", "uuid", "pid", "bus"} for column in plan.naming):
        return 1
    steps = [abs(later - earlier) for earlier, later in pairwise(times[:2000])]
    for count in range(2, min(33, len(steps) // 2)):
        within = [step for row, step in enumerate(steps) if (row + 1) % count]
        if sorted(within)[len(within) * 19 // 20] < _BURST_SHARE * min(steps[count - 1 :: count]):
            return count
    return 1


def _apart_by_gpu(
    times: "array[float]", keys: list[Key], owners: "array[int]", notes: list[str]
) -> tuple[list[Key], "array[int]"]:
    """Without a gpu_uuid, a process on two GPUs has two like rows in each poll."""
    latest: dict[int, tuple[float, int]] = {}
    apart: dict[Key, int] = {}
    renumbered = array("l")
    for time, owner in zip(times, owners, strict=True):
        before, place = latest.get(owner, (nan, 0))
        place = place + 1 if abs(time - before) < _ONE_POLL_SECONDS else 0
        latest[owner] = (time, place)
        renumbered.append(apart.setdefault((*keys[owner], str(place)), len(apart)))
    check_size(len(apart), 0)
    if len(apart) > len(keys):
        notes.append("a process has several rows in a poll, which are read as several GPUs. Add gpu_uuid to the query")
    return list(apart), renumbered


def _subject(plan: Plan, naming: list[Column], column: Column, key: Key) -> Subject:
    def part(*words: str) -> str | None:
        found = (cell for named, cell in zip(naming, key, strict=True) if named.words & set(words))
        return printable(next(found, "")[:64]) or None

    resource = plan.resource(column)
    pid, rank = (int(text) if text and text.isdecimal() else None for text in (part("pid"), part("rank")))
    if plan.nvidia_smi:
        gpu = part("index") or part("uuid", "bus")
        if pid is not None:
            program = (part("process") or part("name") or "process").split()[0].rpartition("/")[2]
            return Subject(Scope.PROCESS, resource, program, pid, gpu=gpu)
        return Subject(Scope.DEVICE, resource, part("name") or "GPU", gpu=gpu)
    labels = [f"{named.title} {cell}" if named.is_numeric else cell for named, cell in zip(naming, key, strict=True)]
    name = printable(" ".join([*labels, *[column.title] * (len(plan.judged) > 1 or not labels)])[:128])
    gpu = (
        (part("gpu", "index", "device") or next(filter(str.isdigit, column.words), None))
        if resource is Resource.GPU
        else None
    )
    return Subject(Scope.CONTAINER if pid is None else Scope.PROCESS, resource, name, pid, rank=rank, gpu=gpu)
