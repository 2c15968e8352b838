"""The series of a tool's log, and the choice of those that are worth analyzing."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from math import isclose

from memslope.importers.tools.layout import Column
from memslope.importers.trace import MAX_SERIES, Trace
from memslope.model.samples import Scope, Subject
from memslope.units import MIB

_MIN_CHANGE = 64 * MIB
_MIN_PROCESS_SAMPLES = 8
_SAME_PROCESS_SHARE = 0.9
_SAME_VALUE = 0.05


@dataclass(slots=True, eq=False)
class Series:
    """One column of one subject, with the number of the row that each value is from."""

    tool: str
    column: Column
    subject: Subject
    thread: bool
    rows: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    limit: float = 0
    resolution: float = 0  # What the last digit of its last value is worth.
    conflicts: int = 0  # How many values `trace` left out that are unlike the one it kept for their time.

    def rise(self) -> float:
        """Its growth after the first quarter, which holds the start-up."""
        return self.values[-1] - self.values[len(self.values) // 4]

    def trace(self, time_of: Callable[[int], float]) -> Trace:
        """Of several values at one time, the first counts."""
        name = f"{self.subject.name} {self.column.label}".rstrip()
        subject = self.subject._replace(name=name, resource=self.column.resource or self.subject.resource)
        trace = Trace(subject, percent=self.column.percent)
        trace.limit = round(min(self.limit, 2**62)) or None
        for row, value in zip(self.rows, self.values, strict=True):
            time = time_of(row)
            if not trace.times or time != trace.times[-1]:
                trace.add(time, value)
            elif not isclose(value, trace.values[-1], rel_tol=_SAME_VALUE):
                self.conflicts += 1
        return trace


def in_best_columns(found: list[Series]) -> list[Series]:
    """Those of each tool's best column for each resource, and those of other columns that show more."""
    best: dict[object, int] = {}
    for series in found:
        if not series.column.only_if_changing:
            kind, rank = (series.tool, series.column.resource), series.column.rank or 0
            best[kind] = min(rank, best.get(kind, rank))
    chosen = {series for series in found if series.column.rank == best.get((series.tool, series.column.resource))}
    rises = {series.subject: series.rise() for series in chosen if series.column.resource is None}

    def is_wanted(series: Series) -> bool:
        if series.column.only_if_changing:
            return max(series.values) - min(series.values) >= _MIN_CHANGE
        if series.column.also_if_faster and series.rise() >= rises.get(series.subject, 0) + _MIN_CHANGE:
            return True
        return series in chosen

    return list(filter(is_wanted, found))


def split_off_brief(found: list[Series]) -> tuple[list[Series], list[Series]]:
    """The series to analyze, and those of processes that were too brief or are too many."""
    enough = min(_MIN_PROCESS_SAMPLES, max(len(series.rows) for series in found))
    processes = [series for series in found if series.subject.scope is Scope.PROCESS]
    processes.sort(key=lambda series: len(series.rows), reverse=True)
    others = [series for series in found if series.subject.scope is not Scope.PROCESS]
    count = min(sum(len(series.rows) >= enough for series in processes), max(0, MAX_SERIES - len(others)))
    return others + processes[:count], processes[count:]


def merge_threads(traces: list[Trace]) -> list[Trace]:
    """Keep one thread of each process: `top -H` gives each the memory of all, and does not say whose it is."""
    seen: set[tuple[float, float]] = set()
    kept = []
    for trace in sorted(traces, key=lambda trace: trace.subject.pid or 0):
        points = list(zip(trace.times, trace.values, strict=True))
        shared = sum(point in seen for point in points)
        if points and (shared < _SAME_PROCESS_SHARE * len(points) or points[-1] not in seen):
            kept.append(trace)
            seen.update(points)
    return kept
