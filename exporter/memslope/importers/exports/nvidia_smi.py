"""Reads the CSV of `nvidia-smi --query-gpu` and `--query-compute-apps`."""

import re
from collections import Counter
from itertools import pairwise, repeat
from math import nan

from memslope.importers.mixed_rows import refuse_mixed_rows
from memslope.importers.table.columns import Column
from memslope.importers.table.layout import Layout
from memslope.importers.table.memory import Metric, memory_in_use
from memslope.importers.table.rows import TURN, Series, Table
from memslope.importers.table.titles import Kind, Meaning
from memslope.importers.trace import ImportedRun, ReadOptions, Trace, TraceError, check_size
from memslope.model.samples import Resource, Scope, Subject
from memslope.units import MIB

_USED = re.compile(r"(memory\.used|used_(gpu_)?memory)( ?\[mib\])?")
_TOTAL = re.compile(r"memory\.total( ?\[mib\])?")
_GPU_IDS = ("index", "uuid", "gpu_uuid", "pci.bus_id", "gpu_bus_id")
_HOST = ("host", "hostname", "node")
_MAX_GPUS = 32
# The rows of one poll are closer together than this, and than this share of the time between polls.
_SAME_POLL_SECONDS, _SAME_POLL_SHARE = 0.5, 0.2


def recognizes(header: list[str]) -> bool:
    """Another table may have a column called used_memory, but not in these brackets or beside a pid."""
    header = [title.lower() for title in header]
    marked = "pid" in header or any(title.endswith("[mib]") for title in header)
    fields = r"memory\.(used|total|free)( ?\[mib\])?" + (rf"|{_USED.pattern}" if marked else "")
    return any(re.fullmatch(fields, title) for title in header)


def read(layout: Layout, options: ReadOptions) -> ImportedRun:
    if layout.header:
        layout = layout._replace(header=[title.lower() for title in layout.header])
    identified = any(title in _GPU_IDS for title in layout.header or ())

    def names_series(column: Column) -> bool:
        # Models that differ would upset the count of GPUs that nothing identifies.
        if column.title in ("name", "gpu_name"):
            return identified or len(set(column.cells)) == 1
        is_host = not column.is_numeric and bool(column.words & set(_HOST))
        return is_host or column.title in (*_GPU_IDS, "pid", "process_name")

    table = Table(layout, options, names_series)
    wanted = [column for column in table.others if _USED.fullmatch(column.title) or _TOTAL.fullmatch(column.title)]
    if not options.column and not any(_USED.fullmatch(column.title) for column in wanted):
        raise TraceError("it has no memory in use. Add memory.used to nvidia-smi's query")
    # A script may have added columns of its own. nvidia-smi's other fields have a dot.
    added = [column for column in table.others if column.meaning.kind is Kind.IN_USE and "." not in column.title]
    found = table.read(wanted + added)
    if identified or options.series_count:
        return memory_in_use(table, list(map(_metric, found)))
    split = [part for series in found for part in _split_polls(series)] if table.has_clock else found
    check_size(len(split), 0)
    run = memory_in_use(table, list(map(_metric, split)))
    if len(split) > len(found):
        run.notes.append("each poll's rows are read as GPUs 0, 1 and so on. Add index or gpu_uuid to the query")
    elif table.has_clock:
        refuse_mixed_rows(run.traces, by_row=True)  # A slow poll shows as no burst.
    else:
        run.notes.append("its rows do not say which GPU they are of, and are read as one. --series-count changes that")
    return run


def _split_polls(series: Series) -> list[Series]:
    """One series for each GPU. Without an index or a UUID, several show only as a burst of rows in each poll."""
    trace = series.trace
    gaps = [abs(later - earlier) for earlier, later in pairwise(trace.times)]
    if len(gaps) < 3:
        return [series]
    # The longest few may be pauses in the log.
    period = sorted(gaps)[-max(2, len(gaps) // (2 * _MAX_GPUS))]
    places = [0]
    for gap in gaps:
        places.append(places[-1] + 1 if gap < min(_SAME_POLL_SECONDS, _SAME_POLL_SHARE * period) else 0)
    polls = Counter(place + 1 for place, following in pairwise([*places, 0]) if not following)
    [(gpus, regular)] = polls.most_common(1)
    if not 1 < gpus <= _MAX_GPUS or regular < polls.total() * 2 / 3:
        return [series]
    parts = [Trace(trace.subject) for _ in range(gpus)]
    for place, time, value, step in zip(places, trace.times, trace.values, trace.steps or repeat(nan), strict=False):
        parts[place % gpus].add(time, value, step)
    return [series._replace(labels={**series.labels, TURN: str(gpu)}, trace=part) for gpu, part in enumerate(parts)]


def _metric(series: Series) -> Metric:
    column, pid = series.column, series.label("pid") or ""
    if "." not in column.title and not _USED.fullmatch(column.title):
        meaning = column.meaning
        gpu = series.label("index") if meaning.resource is Resource.GPU else None
        series.trace.subject = Subject(Scope.CONTAINER, meaning.resource, column.title, gpu=gpu)
        return Metric(series, column.title, meaning, ())
    gpu = series.label("index") or series.label("uuid", "bus")
    if pid.isdecimal():
        # Some drivers give a whole command line, whose arguments may be secret.
        program = (series.label("process") or "process").split()[0].rpartition("/")[2]
        series.trace.subject = Subject(Scope.PROCESS, Resource.GPU, program, int(pid), gpu=gpu)
    else:
        name = " ".join(filter(None, (series.label(*_HOST), series.label("name") or "GPU")))
        series.trace.subject = Subject(Scope.DEVICE, Resource.GPU, name, gpu=gpu)
    kind = Kind.LIMIT if _TOTAL.fullmatch(column.title) else Kind.IN_USE
    meaning = Meaning(kind, Resource.GPU, MIB, column.meaning.percent, frozenset({"gpu"}))
    return Metric(series, column.title, meaning, tuple(series.labels.values()))
