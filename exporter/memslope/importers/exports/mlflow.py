"""Reads MLflow's metrics, from a chart's CSV or from its `metrics` table. Each row is one value of one metric."""

import re

from memslope.importers.table.layout import Layout
from memslope.importers.table.memory import Metric, memory_in_use
from memslope.importers.table.rows import Series, Table
from memslope.importers.table.titles import Kind, meaning_of
from memslope.importers.trace import ImportedRun, ReadOptions, limit_from_percent
from memslope.model.samples import Scope, Subject

_NAMING = ("key", "metric", "run", "group", "run id", "run_id", "run_uuid", "run_name")
_SYSTEM_MEMORY = re.compile(r"(system/.*memory_usage)_(megabytes|percentage)")
_MEGABYTE = 10**6


def recognizes(header: list[str]) -> bool:
    titles = {title.lower() for title in header}
    return titles >= {"value", "timestamp", "step"} and bool(titles & {"key", "metric"})


def read(layout: Layout, options: ReadOptions) -> ImportedRun:
    table = Table(layout, options, lambda column: column.title.lower() in _NAMING)
    found = table.read([column for column in table.others if column.title.lower() == "value"])
    several_runs = len({_run(series) for series in found}) > 1
    metrics = {(metric.owner, metric.title): metric for metric in (_metric(series, several_runs) for series in found)}
    # MLflow logs the machine's memory and each GPU's both ways, and the two together give the limit.
    for (run, key), size in list(metrics.items()):
        match = _SYSTEM_MEMORY.fullmatch(key)
        if match and match[2] == "megabytes" and (share := metrics.get((run, f"{match[1]}_percentage"))):
            size.trace.limit = limit_from_percent(max(size.trace.values) * _MEGABYTE, max(share.trace.values))
            metrics[run, share.title] = share._replace(meaning=share.meaning._replace(kind=Kind.OTHER))
    return memory_in_use(table, list(metrics.values()))


def _run(series: Series) -> tuple[str, ...]:
    return tuple(cell for column, cell in series.labels.items() if not column.words & {"key", "metric"})


def _metric(series: Series, several_runs: bool) -> Metric:
    key, run = series.label("key", "metric") or series.column.title, _run(series)
    # A system metric may have the name of its node before its own.
    meaning = meaning_of(key.rpartition("/")[2] if key.startswith("system/") else key)
    name = f"{run[0]} {key}" if several_runs else key
    series.trace.subject = Subject(Scope.CONTAINER, meaning.resource, name[:128], gpu=meaning.gpu)
    if key.startswith("system/"):
        series.trace.steps = None  # They count the monitor's samples, and not the training's steps.
    return Metric(series, key, meaning, run)
