"""What each column of a table is: the time, a series' name, memory in use, its limit, or nothing to judge."""

import re
from itertools import pairwise
from typing import NamedTuple

from memslope.importers.table.cells import UNIT, is_missing, roughly, split_quantity, unit_in_title
from memslope.importers.table.dates import has_clock, is_date
from memslope.importers.table.layout import Layout
from memslope.importers.trace import ReadOptions, TraceError, looks_like_bytes, quote_names
from memslope.model.samples import Resource
from memslope.text import printable

SECONDS_PER = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    "us": 1e-6,
    "ns": 1e-9,
    "day": 86400.0,
    "days": 86400.0,
}


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TIME = _words("time timestamp date datetime elapsed runtime uptime t ts unix wall walltime zeit temps tiempo")
_NAMING = _words(
    "index uuid pid name pod container namespace series metric rank host hostname node instance"
    " device bus id idx worker card"
)
_MEMORY = _words("mem memory ram rss pss uss vram heap swap shm fb vmrss resident allocated alloc speicher")
_LIMIT = _words("total limit limits capacity")
_NEVER_JUDGED = _words(
    """free available avail util utilization utilisation cache cached buffer buffers buff virtual vms vsz vmsize
    request requests requested network net sent recv received rx tx disk io bandwidth clock clocks delta diff"""
)
_NOT_MEMORY = _words(
    "cpu loss step steps epoch iter iteration batch lr temp temperature power fan tokens samples count"
)
_IN_USE = _words("used usage rss pss uss allocated alloc reserved resident")
_DURATION = _words("step batch iter iteration data load loading per avg mean duration")
_POD_NAME = re.compile(r"[a-z][a-z0-9]*(-[a-z0-9]+)*-[a-z]*\d[a-z0-9]*")
_WANDB_SHARE = re.compile(r"system[./]gpu.*memoryAllocated$")
_WANDB_ASIDE = re.compile(r"system[./](gpu.*\.)?memory$|__M(IN|AX)$")
_GPU = _words("gpu vram cuda fb nvidia dcgm")
_NVIDIA_SMI = re.compile(r"memory\.(used|total|free)|used_(gpu_)?memory")


class Column(NamedTuple):
    position: int
    title: str
    words: frozenset[str]
    cells: list[str]
    """Those of the preview that are not empty."""
    numbers: list[float]
    """Roughly, as the decimal mark is not yet known."""
    units: frozenset[str]
    """Those in its cells."""
    header_unit: int | None = None

    @property
    def is_numeric(self) -> bool:
        return len(self.numbers) > len(self.cells) / 2 or not self.cells

    @property
    def is_percent(self) -> bool:
        named = self.words & {"percent", "pct", "percentage"} or _WANDB_SHARE.search(self.title)
        return "%" in self.units or "%" in self.title or bool(named)

    @property
    def has_size_unit(self) -> bool:
        return bool(self.header_unit or self.units - {"", "%"})


class Plan(NamedTuple):
    time: list[Column]
    """None, one, or a date and a time of day."""
    naming: list[Column]
    judged: list[Column]
    limits: dict[int, Column]
    """By the position of the column that they limit."""
    nvidia_smi: bool

    def resource(self, column: Column) -> Resource:
        by_gpu = any("gpu" in named.words for named in self.naming) and not column.words & {"rss", "ram", "host"}
        return Resource.GPU if self.nvidia_smi or by_gpu else _resource(column)


def plan_columns(layout: Layout, hints: ReadOptions, notes: list[str]) -> Plan:
    columns = [_describe(layout, position) for position in range(len(layout.preview[0]))]
    nvidia_smi = any(_NVIDIA_SMI.search(column.title) for column in columns)
    time = [_named(columns, hints.time_column)] if hints.time_column else _find_time(columns, layout, hints)
    rest = [column for column in columns if column not in time]
    chosen = [_named(columns, name) for name in hints.column]
    naming = [_named(columns, name) for name in hints.series_column]
    naming = naming or [
        column for column in rest if column not in chosen and _names_series(column, len(layout.preview))
    ]
    numeric = [column for column in rest if column.is_numeric and column not in naming]
    limits = [column for column in numeric if _is_limit(column) and column not in chosen]
    limits = limits if layout.header or chosen else _unnamed_limits(numeric)
    judged = chosen or _find_memory([column for column in numeric if column not in limits], layout, hints, nvidia_smi)
    paired = {column.position: limit for column in judged if (limit := _limit_of(column, limits))}
    left = [c.title for c in numeric if c.cells and c not in judged and c not in paired.values()]
    if left and not chosen and not nvidia_smi:
        notes.append(f"not judged: {quote_names(left)}. --column picks others")
    return Plan(time, naming, judged, paired, nvidia_smi)


def _describe(layout: Layout, position: int) -> Column:
    title = printable((layout.header[position] if layout.header else "")[:100]) or f"column {position + 1}"
    cells = [cell for row in layout.preview if not is_missing(cell := row[position].strip())]
    quantities = [quantity for cell in cells if (quantity := split_quantity(cell))]
    numbers = [roughly(quantity.digits) for quantity in quantities]
    words = split_words(title)
    units, unit = frozenset(quantity.unit for quantity in quantities), unit_in_title(title, words)
    # The words in a pod's name, such as feature-cache-0, say nothing about its column.
    pod = _POD_NAME.fullmatch(title) and (looks_like_bytes(numbers) or units - {"", "%", "m"})
    return Column(position, title, frozenset(() if pod else words), cells, numbers, units, unit)


def split_words(title: str) -> list[str]:
    """Without the labels of a Prometheus series."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])(?!B\b)|(?<=[a-zA-Z])(?=\d)", " ", re.sub(r"(?<=\w)\{.*", "", title))
    return re.findall(r"[^\W_]+", spaced.lower())


def kind_of_row(name: str) -> str:
    """`limit`, `aside` or `used`, where a table has a row for each kind of memory."""
    words = set() if _POD_NAME.fullmatch(name) else set(split_words(name))
    if words & (_NEVER_JUDGED | _NOT_MEMORY):
        return "aside"
    return "limit" if words & _LIMIT and not words & _IN_USE else "used"


def _named(columns: list[Column], name: str) -> Column:
    wanted = name.strip().lower()
    for matches in (
        lambda column: column.title.lower() == wanted,
        lambda column: re.sub(r"\s*[\[(].*", "", column.title).lower() == wanted,
        lambda column: str(column.position + 1) == wanted,
    ):
        if found := next(filter(matches, columns), None):
            return found
    raise TraceError(f"it has no column {quote_names([name])}, only {quote_names([c.title for c in columns], 12)}")


def _find_time(columns: list[Column], layout: Layout, hints: ReadOptions) -> list[Column]:
    dated = [
        c for c in columns if c.cells and not c.is_numeric and sum(map(is_date, c.cells[:20])) > len(c.cells[:20]) / 2
    ]
    if dated:
        clocks = [column for column in dated if has_clock(column.cells[0])]
        split = clocks and clocks[0] is not dated[0] and not re.search(r"\d[-/.]\d+[-/.]\d", clocks[0].cells[0])
        return [dated[0], clocks[0]] if split else (clocks or dated)[:1]
    # A column called `time` may hold each step's duration, which does not run in one direction.
    numeric = [c for c in columns if c.numbers and not c.has_size_unit and not c.words & _DURATION]
    ordered = [column for column in numeric if _runs_one_way(column.numbers)]
    for fits in (
        lambda column: column.words & _TIME and not column.words & _MEMORY,
        lambda column: column.words and column.words <= SECONDS_PER.keys(),
        lambda column: column.words <= {"epoch", *SECONDS_PER} and min(column.numbers) > 10**9,
        lambda column: not layout.header and column.position == 0 and len(columns) > 1 and not hints.interval,
    ):
        if found := next(filter(fits, ordered), None):
            return [found]
    plain = [c for c in numeric if c.words <= _TIME | SECONDS_PER.keys() and _could_be_shuffled_times(c.numbers)]
    if plain or hints.interval:
        return plain[:1]
    raise TraceError(
        "it has no column of times. Name one with --time-column, or give the time between rows with --interval"
    )


def _runs_one_way(numbers: list[float]) -> bool:
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    return min(sum(step > 0 for step in steps), sum(step < 0 for step in steps)) <= len(steps) / 5 and (
        len(set(numbers)) > 1 or not steps
    )


def _could_be_shuffled_times(numbers: list[float]) -> bool:
    return min(numbers) > 10**8 or min(numbers) <= max(numbers) / 4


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
    """A total that varies is a sum, not a limit."""
    level = len(set(column.numbers)) <= max(1, min(16, len(column.numbers) / 3))
    return bool(column.words & _LIMIT) and not column.words & _IN_USE and not column.is_percent and level


def _find_memory(columns: list[Column], layout: Layout, hints: ReadOptions, nvidia_smi: bool) -> list[Column]:
    titles = quote_names([column.title for column in columns], 12)
    if nvidia_smi:
        found = [column for column in columns if re.search(r"memory\.used|used_(gpu_)?memory", column.title)]
    else:
        possible = [c for c in columns if not _is_aside(c)]
        sizes = [c for c in possible if not c.is_percent]
        found = [c for c in sizes if c.has_size_unit or c.words & _MEMORY or looks_like_bytes(c.numbers) or not c.cells]
        found = [c for c in found if not c.words & _LIMIT or c.words & _IN_USE] or found
        found += [
            column for column in possible if _WANDB_SHARE.search(column.title) and not _has_bytes_twin(column, sizes)
        ]
        unknown = [column for column in sizes if not column.words & _NOT_MEMORY]
        if not any(column.cells for column in found):
            shares = [column for column in possible if column.is_percent and column.words & _MEMORY]
            found = shares or (unknown if len(unknown) == 1 or hints.unit else found)
        if not layout.header and len(columns) > 1 and (len(found) != 1 or any(_is_index(c) for c in columns)):
            raise TraceError(
                f"it has no header. Pick from {titles} with --column, "
                "and name any that tells series apart with --series-column"
            )
    if nvidia_smi and not found:
        raise TraceError("it has no memory in use. Add memory.used to nvidia-smi's query")
    if not found:
        raise TraceError(
            f"no column is clearly memory in use. Pick from {titles} with --column"
            if columns
            else "it has no column of bare sizes. Cut it down to times and sizes"
        )
    return found


def _is_aside(column: Column) -> bool:
    in_cores = "cpu" in column.words and (column.units & {"m"} or "cores" in column.words)
    second_clock = column.words & _TIME and not column.words & _MEMORY and not column.has_size_unit
    return bool(column.words & _NEVER_JUDGED or in_cores or second_clock or _WANDB_ASIDE.search(column.title))


def _has_bytes_twin(share: Column, sizes: list[Column]) -> bool:
    return any(column.title == f"{share.title}Bytes" for column in sizes)


def _is_index(column: Column) -> bool:
    return not column.units - {""} and 1 < len(set(column.cells)) <= min(64, len(column.cells) / 2)


def _resource(column: Column) -> Resource:
    return Resource.GPU if column.words & _GPU else Resource.SHM if "shm" in column.words else Resource.HOST


def _limit_of(column: Column, limits: list[Column]) -> Column | None:
    fitting = [limit for limit in limits if _can_limit(limit, column)]
    return max(fitting, key=lambda limit: len(limit.words & column.words), default=None)


def _can_limit(limit: Column, column: Column) -> bool:
    if column.is_percent or limit.words & (_NEVER_JUDGED | _NOT_MEMORY):
        return False
    if "column" in limit.words:
        return True
    if ("swap" in limit.words) != ("swap" in column.words) or not set(filter(str.isdigit, limit.words)) <= column.words:
        return False
    # A bare "total" or "limit" is that of whatever the table holds.
    if all(word in _LIMIT or re.fullmatch(UNIT, word) for word in limit.words):
        return True
    return _resource(limit) is _resource(column) and bool(limit.words & (_MEMORY | _GPU) or limit.has_size_unit)
