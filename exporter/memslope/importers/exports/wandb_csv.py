"""Reads the CSV of Weights & Biases: a chart's export, or a run's history as the API gives it.

A chart has a column `RUN - METRIC` for each line, and the same with `__MIN` and `__MAX` for the line's band.
"""

import re
from collections import defaultdict

from memslope.importers import wandb
from memslope.importers.table.layout import Layout
from memslope.importers.table.memory import Metric, memory_in_use
from memslope.importers.table.rows import Series, Table
from memslope.importers.table.titles import Kind, Meaning, meaning_of
from memslope.importers.trace import ImportedRun, ReadOptions
from memslope.model.samples import Scope, Subject

_SYSTEM = re.compile(r"(.* - )?system[./](proc|gpu|memory|cpu|disk|network)\b.*")
_X_AXES = ("Step", "Relative Time (Process)", "Relative Time (Wall)", "Wall Time")


def recognizes(header: list[str]) -> bool:
    is_chart = header[0] in _X_AXES and all(" - " in title for title in header[1:] if title)
    return is_chart or any(title.endswith("__MAX") or _SYSTEM.fullmatch(title[:300]) for title in header)


def read(layout: Layout, options: ReadOptions) -> ImportedRun:
    if layout.header and layout.header[0].startswith("Relative Time") and not options.time_unit:
        options = options._replace(time_unit=1.0)
    table = Table(layout, options, lambda column: not column.is_numeric and "run" in column.words)
    lines = table.read([column for column in table.others if _may_be_memory(column.title.rpartition(" - ")[2])])
    runs: dict[tuple[str, ...], dict[str, Series]] = defaultdict(dict)
    for series in lines:
        run, _, name = series.column.title.rpartition(" - ")
        runs[(run, *series.labels.values())][name] = series
    return memory_in_use(table, [metric for run, found in runs.items() for metric in _metrics(run, found)])


def _may_be_memory(name: str) -> bool:
    if _SYSTEM.fullmatch(name):
        return bool(wandb.system_metric(name))
    return not name.endswith(("__MIN", "__MAX")) and meaning_of(name).kind is not Kind.OTHER


def _metrics(run: tuple[str, ...], found: dict[str, Series]) -> list[Metric]:
    """The metrics of one run: W&B's own, whose units are known, and those that the job logged."""
    keys = {name: key for name in found if (key := wandb.system_metric(name))}
    system = {key: found[name].trace for name, key in keys.items()}
    in_use = wandb.memory_in_use(system)
    metrics = []
    for name, series in found.items():
        trace, title = series.trace, " ".join([*run[1:], series.column.title])[-128:]
        if name in keys:
            kind = Kind.IN_USE if trace in in_use else Kind.RELATED if keys[name] == wandb.AVAILABLE else Kind.OTHER
            meaning = Meaning(kind, trace.subject.resource, percent=trace.percent)
            series = series._replace(in_bytes=not trace.percent)
            trace.subject = trace.subject._replace(name=title)
        else:
            meaning = meaning_of(name)
            trace.subject = Subject(Scope.CONTAINER, meaning.resource, title, gpu=meaning.gpu)
        metrics.append(Metric(series, series.column.title, meaning, run))
    return metrics
