"""The geometry of one chart. The template turns it into SVG."""

from collections.abc import Callable
from math import ceil, floor, log10
from typing import NamedTuple

from memslope.detector.downsampled_series import Cell
from memslope.model.findings import Finding, RunSummary
from memslope.model.samples import BYTES_PER_PERCENT, Basis
from memslope.reports import phrases
from memslope.units import KIB, format_duration

WIDTH, HEIGHT = 560, 260
LEFT, RIGHT, TOP, BOTTOM = 62, WIDTH - 10, 20, HEIGHT - 24
_MOST_CURVES = 10
_LIMIT_REACH = 2.5
"""A limit further above the data than this would flatten it, and is named but not drawn."""
_FORECAST_REACH, _FORECAST_GLIMPSE = 1.5, 0.3
_TIME_STEPS = (0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400)


class Curve(NamedTuple):
    label: str
    verdict: str
    colour: int | None
    """None for one of a crowd."""
    points: str


class Mark(NamedTuple):
    x: float
    y: float
    label: str


class Chart(NamedTuple):
    title: str
    curves: list[Curve]
    x_ticks: list[Mark]
    y_ticks: list[Mark]
    limit: Mark | None
    limit_above: str | None
    onset: Mark | None = None
    trend: str | None = None
    forecast: str | None = None
    cone: str | None = None
    arrival: Mark | None = None


class _Axes(NamedTuple):
    end: float
    top: float

    def x(self, time: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * time / self.end, 1)

    def y(self, size: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * size / self.top, 1)

    def points(self, pairs: list[tuple[float, float]]) -> str:
        return " ".join(f"{self.x(time)},{self.y(size)}" for time, size in pairs)


def draw_chart(title: str, findings: list[Finding], length: float) -> Chart:
    """The first finding leads: its limit, onset, trend and forecast are drawn."""
    drawn = [(finding, finding.run_summary) for finding in findings if finding.run_summary]
    lead, run_summary = drawn[0]
    length = length or 1.0
    highest = max(cell.high for _, other in drawn for cell in other.downsampled.cells())
    peaks, left = lead.assessment.peaks, lead.seconds_to_limit
    arrives = peaks and left is not None and run_summary.judged_at + left <= (1 + _FORECAST_REACH) * length
    end = length
    if peaks:
        end = 1.08 * max(length, run_summary.judged_at + (left or 0)) if arrives else (1 + _FORECAST_GLIMPSE) * length
        highest = max(highest, peaks.at(run_summary.judged_at + (left or 0) if arrives else end))
    # A part meets the common limit before it gets there by itself.
    whole = lead.reading.part_of is None or lead.reading.subject.pid is None
    ceiling = (
        run_summary.ceiling
        if whole and run_summary.ceiling and (arrives or run_summary.ceiling <= _LIMIT_REACH * highest)
        else None
    )
    axes = _Axes(end, 1.08 * max(highest, ceiling or 0, KIB))

    limit = limit_above = None
    if lead.limit and ceiling:
        shared = ceiling < 0.97 * lead.limit
        label = f"{'all that is left for it of the limit of' if shared else 'limit'} {phrases.amount(lead, lead.limit)}"
        limit = Mark(LEFT + 4, axes.y(ceiling), label)
    elif lead.limit and whole:
        limit_above = phrases.forecast(lead) or f"limit of {phrases.amount(lead, lead.limit)}"
    curves = [
        Curve(
            _label(finding),
            finding.assessment.verdict,
            number if number < _MOST_CURVES else None,
            axes.points(_trace(other.downsampled.cells())),
        )
        for number, (finding, other) in enumerate(drawn)
    ]
    x_ticks = [Mark(axes.x(time), BOTTOM, label) for time, label in _time_ticks(end)]
    unit = BYTES_PER_PERCENT if lead.reading.basis == Basis.PERCENT else None
    y_ticks = [
        Mark(LEFT, axes.y(size), label)
        for size, label in _size_ticks(axes.top, unit, lambda s: phrases.amount(lead, s))
    ]
    return _with_growth(
        Chart(title, curves, x_ticks, y_ticks, limit, limit_above), lead, run_summary, axes, bool(arrives)
    )


def _with_growth(chart: Chart, lead: Finding, run_summary: RunSummary, axes: _Axes, arrives: bool) -> Chart:
    line, peaks, onset = lead.assessment.trend, lead.assessment.peaks, lead.assessment.onset
    if line is None or peaks is None or onset is None:
        return chart
    now, arrival = run_summary.judged_at, None
    start = peaks.at(now)
    if arrives:
        time = now + (lead.seconds_to_limit or 0)
        if chart.limit and run_summary.ceiling:
            start = run_summary.ceiling - peaks.slope * (time - now)
        arrival = Mark(
            axes.x(time), axes.y(start + peaks.slope * (time - now)), f"limit in {format_duration(time - now)}"
        )
    low, likely, high = (
        (axes.end, start + (peaks.slope + side * peaks.error) * (axes.end - now)) for side in (-1, 0, 1)
    )
    return chart._replace(
        onset=Mark(axes.x(onset), TOP, "onset"),
        trend=axes.points([(onset, line.at(onset)), (now, line.at(now))]),
        forecast=axes.points([(now, start), likely]),
        cone=axes.points([(now, start), high, low]),
        arrival=arrival,
    )


def _label(finding: Finding) -> str:
    who, gpu = phrases.who(finding.reading), finding.reading.subject.gpu
    who = f"GPU {gpu}" if gpu and who in ("GPU", "whole device") else who
    return f"{who}, GPU {gpu}" if gpu and f"GPU {gpu}" not in who else who


def _trace(cells: list[Cell]) -> list[tuple[float, float]]:
    """Through each cell's extremes, so that no spike is lost."""
    points = []
    for cell in cells:
        sizes = (cell.low, cell.high) if cell.high - cell.last < cell.last - cell.low else (cell.high, cell.low)
        points += [(cell.time, size) for size in dict.fromkeys(sizes)]
    return points


def _time_ticks(end: float) -> list[tuple[float, str]]:
    step = next((step for step in _TIME_STEPS if end / step <= 7), _TIME_STEPS[-1] * ceil(end / _TIME_STEPS[-1] / 7))
    unit, name = next(pair for pair in ((86400, "d"), (3600, "h"), (60, "min"), (1, "s")) if pair[0] <= max(step, 1))
    return [(n * step, f"{n * step / unit:g} {name}" if n else "0") for n in range(floor(end / step) + 1)]


def _size_ticks(top: float, unit: float | None, describe: Callable[[float], str]) -> list[tuple[float, str]]:
    unit = unit or next((1024**power for power in range(5, 0, -1) if top >= 2 * 1024**power), 1)
    power = 10 ** floor(log10(top / unit / 5))
    step = unit * power * next(factor for factor in (1, 2, 5, 10) if top / (unit * power * factor) <= 6)
    return [(n * step, describe(n * step).replace(".0 ", " ") if n else "0") for n in range(floor(top / step) + 1)]
