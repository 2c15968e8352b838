"""Decides what each column of a table holds: the time, the step, a series' name, memory in use or its limit."""

import re
from itertools import pairwise
from typing import NamedTuple

from memslope.importers.table.cells import UNIT, bytes_per, has_clock, is_date, is_missing, split_quantity, to_number
from memslope.importers.table.layout import Layout
from memslope.importers.trace import ReadOptions, Trace, TraceError, looks_like_bytes, quote_names
from memslope.model.samples import Resource
from memslope.text import printable

SECONDS_PER = {"ns": 1e-9, "us": 1e-6, "day": 86400.0, "days": 86400.0}
SECONDS_PER |= dict.fromkeys(("ms", "millis", "milliseconds"), 1e-3)
SECONDS_PER |= dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0)
SECONDS_PER |= dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0)
SECONDS_PER |= dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TIME = _words("time timestamp date datetime elapsed runtime uptime t ts unix wall walltime zeit temps tiempo")
_NAMING = _words("name pod container namespace host hostname node instance series metric")
_NAMING |= _words("index idx id uuid pid rank worker device bus card")
_MEMORY = _words("mem memory ram rss pss uss vram heap swap shm fb vmrss resident allocated alloc speicher")
_LIMIT = _words("total limit limits capacity")
_IGNORED = _words("free available avail cache cached buffer buffers buff virtual vms vsz vmsize")
_IGNORED |= _words("util utilization utilisation request requests requested delta diff")
_IGNORED |= _words("network net sent recv received rx tx disk io bandwidth clock clocks")
_NOT_MEMORY = _words("loss step steps epoch iter iteration batch lr tokens samples count")
_NOT_MEMORY |= _words("cpu temp temperature power fan")
_IN_USE = _words("used usage rss pss uss allocated alloc reserved resident")
_DURATION = _words("step batch iter iteration data load loading per avg mean duration")
_STEP = _words("step steps iter iters iteration iterations")
_BESIDE_STEP = _words("global train trainer training optimizer current num number no")
_IN_BRACKETS = re.compile(rf"[\[(]\s*(?:in )?({UNIT})\s*[\])]", re.IGNORECASE)
_PLAIN_UNIT = re.compile(r"[kmgt]i?b|[a-z]{0,4}bytes?")
_POD_NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*-[a-z]*\d[a-z0-9]*")
_WANDB_PERCENT = re.compile(r"system[./]gpu.*memoryAllocated$")
_WANDB_IGNORED = re.compile(r"system[./](gpu.*\.)?memory$|__M(IN|AX)$")
_GPU = _words("gpu vram cuda fb nvidia dcgm")
_NVIDIA_SMI = re.compile(r"memory\.(used|total|free)|used_(gpu_)?memory")


class Column(NamedTuple):
    """A column's title, and what the preview shows of its cells."""

    position: int
    title: str
    words: frozenset[str]  # Of the title, in lower case.
    cells: list[str]  # Those that are not empty.
    numbers: list[float]  # Approximate, as the decimal mark is not yet known.
    units: frozenset[str]  # Those written in its cells.
    header_unit: int | None = None  # Bytes per unit, if the title states one.

    @property
    def is_numeric(self) -> bool:
        return len(self.numbers) > len(self.cells) / 2 or not self.cells

    @property
    def is_percent(self) -> bool:
        named = self.words & {"percent", "pct", "percentage"} or _WANDB_PERCENT.search(self.title)
        return "%" in self.units or "%" in self.title or bool(named)

    @property
    def has_size_unit(self) -> bool:
        return bool(self.header_unit or self.units - {"", "%"})


class ColumnRoles(NamedTuple):
    """The columns to read, by their role."""

    time: list[Column]  # No column, one, or a date and a time of day.
    step: Column | None  # That of training steps.
    naming: list[Column]  # Those that tell series apart.
    used: list[Column]  # Those of memory in use.
    limits: dict[int, Column]  # By the position of the column that they limit.
    nvidia_smi: bool

    def resource(self, column: Column) -> Resource:
        by_gpu = any("gpu" in named.words for named in self.naming) and not column.words & {"rss", "ram", "host"}
        return Resource.GPU if self.nvidia_smi or by_gpu else _resource(column)


def assign_roles(layout: Layout, options: ReadOptions, notes: list[str]) -> ColumnRoles:
    columns = [_describe_column(layout, position) for position in range(len(layout.preview[0]))]
    nvidia_smi = any(_NVIDIA_SMI.search(column.title) for column in columns)
    time, step = _find_time(columns, layout, options), _find_step(columns, options)
    if step in time and not (options.time_unit or options.interval):
        time = []
    if not (time or step or options.interval):
        raise TraceError("it has no column of times. Name one with --time-column, or give the --interval between rows")
    rest = [column for column in columns if column not in time and column != step]
    chosen = [_find_by_name(columns, name) for name in options.column]
    naming = [_find_by_name(columns, name) for name in options.series_column]
    naming = naming or [c for c in rest if c not in chosen and _names_series(c, len(layout.preview))]
    numeric = [column for column in rest if column.is_numeric and column not in naming]
    limits = [column for column in numeric if _is_limit(column) and column not in chosen]
    limits = limits if layout.header or chosen else _unnamed_limits(numeric)
    used = chosen or _find_memory([column for column in numeric if column not in limits], layout, options, nvidia_smi)
    paired = {column.position: limit for column in used if (limit := _limit_of(column, limits))}
    ignored = [c.title for c in numeric if c.cells and c not in used and c not in paired.values()]
    if ignored and not chosen and not nvidia_smi:
        notes.append(f"not analyzed: {quote_names(ignored)}. --column picks others")
    return ColumnRoles(time=time, step=step, naming=naming, used=used, limits=paired, nvidia_smi=nvidia_smi)


def _describe_column(layout: Layout, position: int) -> Column:
    title = printable((layout.header[position] if layout.header else "")[:100]) or f"column {position + 1}"
    cells = [cell for row in layout.preview if not is_missing(cell := row[position].strip())]
    quantities = [quantity for cell in cells if (quantity := split_quantity(cell))]
    numbers = [to_number(quantity.digits) for quantity in quantities]
    words = _split_words(title)
    units, unit = frozenset(quantity.unit for quantity in quantities), _unit_in_title(title, words)
    # The words in a pod's name, such as feature-cache-0, say nothing about its column.
    pod = _POD_NAME.fullmatch(title) and (looks_like_bytes(numbers) or units - {"", "%", "m"})
    return Column(position, title, frozenset(() if pod else words), cells, numbers, units=units, header_unit=unit)


def _unit_in_title(title: str, words: list[str]) -> int | None:
    """The bytes per unit that a title states. Outside brackets, `go` or `mi` is more likely part of a name."""
    if bracketed := _IN_BRACKETS.search(title):
        return bytes_per(bracketed[1])
    if re.search(r"DCGM_FI_DEV_FB_|system[./].*MB\b", title):
        return 2**20
    found = [word for word in (words[-1:] if re.search(r"\w-\w", title) else words) if _PLAIN_UNIT.fullmatch(word)]
    found += [word for word in words[-1:] if re.fullmatch("[kmgt]i", word)]
    return max(map(bytes_per, found)) if found else None


def _split_words(title: str) -> list[str]:
    """The words of a title in lower case, without the labels of a Prometheus series."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])(?!B\b)|(?<=[a-zA-Z])(?=\d)", " ", re.sub(r"(?<=\w)\{.*", "", title))
    return re.findall(r"[^\W_]+", spaced.lower())


def keep_memory_metrics(traces: list[Trace], notes: list[str]) -> list[Trace]:
    """Keep the traces of memory in use, from a table with a row for each metric. A sole constant limit is theirs."""
    used, limits, others = list[Trace](), list[Trace](), list[Trace]()
    for trace in traces:
        words = set() if _POD_NAME.fullmatch(trace.subject.name) else set(_split_words(trace.subject.name))
        is_limit = words & _LIMIT and not words & _IN_USE
        (others if words & (_IGNORED | _NOT_MEMORY) else limits if is_limit else used).append(trace)
    if not used:
        raise TraceError(f"it has no memory in use, only {quote_names([trace.subject.name for trace in traces])}")
    if len(limits) == 1 and len(set(limits[0].values)) == 1:
        limit = round(limits.pop().values[-1]) or None
        for trace in used:
            trace.limit = limit
    if ignored := [trace.subject.name for trace in (*limits, *others)]:
        notes.append(f"not analyzed: {quote_names(ignored)}")
    return used


def _find_by_name(columns: list[Column], name: str) -> Column:
    """The column that an option names: by its title, by its title without the unit, or by its number."""
    wanted = name.strip().lower()
    found = [column for column in columns if column.title.lower() == wanted]
    found += [column for column in columns if re.sub(r"\s*[\[(].*", "", column.title).lower() == wanted]
    found += [column for column in columns if str(column.position + 1) == wanted]
    if found:
        return found[0]
    raise TraceError(f"it has no column {quote_names([name])}, only {quote_names([c.title for c in columns], 12)}")


def _find_time(columns: list[Column], layout: Layout, options: ReadOptions) -> list[Column]:
    if options.time_column:
        return [_find_by_name(columns, options.time_column)]
    text = [column for column in columns if not column.is_numeric]
    dated = [column for column in text if sum(map(is_date, column.cells[:20])) > len(column.cells[:20]) / 2]
    if dated:
        clocks = [column for column in dated if has_clock(column.cells[0])]
        split = clocks and clocks[0] is not dated[0] and not re.search(r"\d[-/.]\d+[-/.]\d", clocks[0].cells[0])
        return [dated[0], clocks[0]] if split else (clocks or dated)[:1]
    # A column called `time` may hold each step's duration, which does not run in one direction.
    numeric = [c for c in columns if c.numbers and not c.has_size_unit and not c.words & _DURATION]
    ordered = [column for column in numeric if _is_mostly_monotonic(column.numbers)]
    # The candidates, from the most likely to the least.
    found = [c for c in ordered if c.words & _TIME and not c.words & _MEMORY]
    found += [c for c in ordered if c.words and c.words <= SECONDS_PER.keys()]
    found += [c for c in ordered if c.words <= {"epoch", *SECONDS_PER} and min(c.numbers) > 10**9]
    found += [c for c in ordered if not layout.header and c.position == 0 and len(columns) > 1 and not options.interval]
    # Rows may be shuffled. Their times are then known by being Unix times, or by starting near zero.
    shuffled = [c for c in numeric if min(c.numbers) > 10**8 or min(c.numbers) <= max(c.numbers) / 4]
    found += [c for c in shuffled if c.words <= _TIME | SECONDS_PER.keys()]
    return found[:1]


def _find_step(columns: list[Column], options: ReadOptions) -> Column | None:
    """The column of steps. Of several, one that is called global, as another may begin again with each epoch."""
    named = [c for c in columns if c.words & _STEP and c.words <= _STEP | _BESIDE_STEP and c.units == {""}]
    found = [c for c in named if c.is_numeric and min(c.numbers) >= 0 and len(set(c.numbers)) > 1]
    asked = (options.time_column or "").strip().lower()
    return max(found, key=lambda column: (column.title.lower() == asked, "global" in column.words), default=None)


def _is_mostly_monotonic(numbers: list[float]) -> bool:
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    against_the_trend = min(sum(step > 0 for step in steps), sum(step < 0 for step in steps))
    return against_the_trend <= len(steps) / 5 and (len(set(numbers)) > 1 or not steps)


def _names_series(column: Column, rows: int) -> bool:
    if not column.cells or column.has_size_unit or column.is_percent:
        return False
    if column.is_numeric:
        named = bool(column.words) and column.words <= _NAMING | {"gpu", "local", "process"}
        return named and len(set(column.cells)) <= max(1, rows / 2)
    return bool(column.words & (_NAMING | {"gpu", "process", "job", "run"}))


def _unnamed_limits(columns: list[Column]) -> list[Column]:
    """Without a header, of two columns of sizes, one that is constant and never below the other is its limit."""
    sizes = [column for column in columns if column.has_size_unit and column.numbers]
    if len(sizes) != 2 or sizes[0].units != sizes[1].units:
        return []
    low, high = sorted(sizes, key=lambda column: min(column.numbers))
    return [high] if len(set(high.numbers)) == 1 < len(set(low.numbers)) and max(low.numbers) <= high.numbers[0] else []


def _is_limit(column: Column) -> bool:
    """Whether its title says so and it hardly varies. A total that varies is a sum."""
    is_constant = len(set(column.numbers)) <= max(1, min(16, len(column.numbers) / 3))
    return bool(column.words & _LIMIT) and not column.words & _IN_USE and not column.is_percent and is_constant


def _find_memory(columns: list[Column], layout: Layout, options: ReadOptions, nvidia_smi: bool) -> list[Column]:
    if nvidia_smi:
        if found := [column for column in columns if re.search(r"memory\.used|used_(gpu_)?memory", column.title)]:
            return found
        raise TraceError("it has no memory in use. Add memory.used to nvidia-smi's query")
    possible = [c for c in columns if not _is_ignored(c)]
    sizes = [c for c in possible if not c.is_percent]
    found = [c for c in sizes if c.has_size_unit or c.words & _MEMORY or looks_like_bytes(c.numbers) or not c.cells]
    found = [c for c in found if not c.words & _LIMIT or c.words & _IN_USE] or found
    # W&B logs a GPU's memory in percent, and often in bytes too.
    size_titles = {c.title for c in sizes}
    found += [c for c in possible if _WANDB_PERCENT.search(c.title) and f"{c.title}Bytes" not in size_titles]
    if not any(c.cells for c in found):
        percentages = [c for c in possible if c.is_percent and c.words & _MEMORY]
        unknown = [c for c in sizes if not c.words & _NOT_MEMORY]
        found = percentages or (unknown if len(unknown) == 1 or options.unit else found)
    indexes = [c for c in columns if c.units <= {""} and 1 < len(set(c.cells)) <= min(64, len(c.cells) / 2)]
    advice = f"Pick from {quote_names([c.title for c in columns], 12)} with --column"
    if not layout.header and len(columns) > 1 and (len(found) != 1 or indexes):
        raise TraceError(f"it has no header. {advice}, and name any that tells series apart with --series-column")
    if not columns:
        raise TraceError("it has no column of bare sizes. Cut it down to times and sizes")
    if not found:
        raise TraceError(f"no column is clearly memory in use. {advice}")
    return found


def _is_ignored(column: Column) -> bool:
    in_cores = "cpu" in column.words and (column.units & {"m"} or "cores" in column.words)
    second_clock = column.words & _TIME and not column.words & _MEMORY and not column.has_size_unit
    return bool(column.words & _IGNORED or in_cores or second_clock or _WANDB_IGNORED.search(column.title))


def _resource(column: Column) -> Resource:
    return Resource.GPU if column.words & _GPU else Resource.SHM if "shm" in column.words else Resource.HOST


def _limit_of(column: Column, limits: list[Column]) -> Column | None:
    fitting = [limit for limit in limits if _can_limit(limit, column)]
    return max(fitting, key=lambda limit: len(limit.words & column.words), default=None)


def _can_limit(limit: Column, column: Column) -> bool:
    if column.is_percent or limit.words & (_IGNORED | _NOT_MEMORY):
        return False
    if "column" in limit.words:
        return True
    if ("swap" in limit.words) != ("swap" in column.words) or not set(filter(str.isdigit, limit.words)) <= column.words:
        return False
    # A bare "total" or "limit" is that of whatever the table holds.
    if all(word in _LIMIT or re.fullmatch(UNIT, word) for word in limit.words):
        return True
    return _resource(limit) is _resource(column) and bool(limit.words & (_MEMORY | _GPU) or limit.has_size_unit)
