"""The charts of the HTML report, as shapes. Coordinates are percentages of the plot, from its top left corner."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from math import ceil, floor, log10
from statistics import median
from typing import NamedTuple

from memslope.detector.linear_fit import LinearFit
from memslope.detector.replay_buffer import Cell
from memslope.model.findings import Finding, Findings, RunSummary
from memslope.model.samples import BYTES_PER_DESCRIPTOR, BYTES_PER_PERCENT, Basis, Resource, Scope
from memslope.reports import phrases
from memslope.reports.tense import tense_of
from memslope.units import KIB

_MAX_CURVES, _MAX_COLOURS = 64, 10
_LIMIT_REACH = 2.5  # A limit above this multiple of the data would flatten it, and is named but not drawn.
_MAX_FORECAST, _SHORT_FORECAST = 1.5, 0.3  # In run lengths: drawn up to the limit if it is that near, else briefly.
_MARGIN = 1.08
_START_UP_DEPTH, _START_UP_SHARE = 1.5, 0.01  # See `_trend_start`.
_GAP_SPACINGS, _GAP_SHARE = 8, 0.02  # A gap is this many usual spacings, and this share of the axis.
_RESOURCES = (Resource.HOST, Resource.SHM, Resource.FDS, Resource.GPU)
_TOTALS, _PARTS = "Totals", "By process"
_TITLES = {Resource.SHM: "/dev/shm", Resource.FDS: "Open file descriptors"}
_TIME_STEPS = (
    0.1,
    0.2,
    0.5,
    1,
    2,
    5,
    10,
    20,
    30,
    60,
    120,
    300,
    600,
    1200,
    1800,
    3600,
    7200,
    10800,
    21600,
    43200,
    86400,
)
_SIZE_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")


class Curve(NamedTuple):
    """One series, as a line."""

    label: str
    verdict: str
    colour: int | None  # None, which is grey, once the colours have run out.
    path: str  # As SVG's path data.


class Mark(NamedTuple):
    """A labelled point."""

    x: float
    y: float
    label: str


class Chart(NamedTuple):
    """All that is drawn. `trend`, `forecast` and `cone` are SVG lists of points."""

    title: str
    resource: Resource
    curves: list[Curve]
    left_out: int  # Series beyond the most that a chart has.
    x_ticks: list[Mark]
    y_ticks: list[Mark]
    last_sample: float  # Its x. What lies to the right of it was not measured.
    deaths: list[Mark]
    limit: Mark | None = None
    limit_above: str | None = None  # Names a limit that is too high to draw.
    onset: Mark | None = None
    trend: str | None = None
    forecast: str | None = None
    cone: str | None = None
    arrival: Mark | None = None


class _Series(NamedTuple):
    """A finding of a finished run, with what is drawn of it."""

    finding: Finding
    summary: RunSummary
    cells: list[Cell]

    def arrival(self) -> float | None:
        """When it is forecast to meet its limit."""
        left = self.finding.seconds_to_limit
        return None if left is None else self.summary.assessed_at + left


class _Axes(NamedTuple):
    """Maps seconds up to `end` and bytes up to `top` to coordinates."""

    end: float
    top: float

    def x(self, time: float) -> float:
        return round(100 * time / self.end, 2)

    def y(self, size: float) -> float:
        return round(100 - 100 * size / self.top, 2)

    def points(self, pairs: list[tuple[float, float]]) -> str:
        return " ".join(f"{self.x(time):g},{self.y(size):g}" for time, size in pairs)


def draw_charts(ordered: list[Finding], findings: Findings) -> list[Chart]:
    """The charts of a run's series, which come worst first. All have one time axis, and a process has one colour."""
    panels = _panels(ordered)
    length = findings.time or 1.0
    end = max((_end_of_axis(series[0], length, findings) for series in panels.values()), default=length)
    colours: dict[object, int] = {}
    return [
        _draw_chart(title, series, end, findings, colours if title == _PARTS else {})
        for (_, title), series in panels.items()
    ]


def _panels(ordered: list[Finding]) -> dict[tuple[Resource, str], list[_Series]]:
    """Totals and their parts differ too much in size to share a chart, and percentages cannot share one with sizes."""
    panels: dict[tuple[Resource, str], list[_Series]] = {}
    for finding in sorted(ordered, key=lambda f: (_RESOURCES.index(f.subject.resource), _is_part(f))):
        if summary := finding.run_summary:
            title = _TITLES.get(finding.subject.resource, _PARTS if _is_part(finding) else _TOTALS)
            title += ", in percent" if finding.reading.basis == Basis.PERCENT else ""
            series = _Series(finding, summary, summary.downsampled.cells())
            panels.setdefault((finding.subject.resource, title), []).append(series)
    return panels


def _is_part(finding: Finding) -> bool:
    return finding.subject.scope in (Scope.PROCESS, Scope.GROUP)


def _has_forecast(series: _Series, findings: Findings) -> bool:
    """Growth is not drawn on from its limit, or from a death."""
    finding = series.finding
    has_died = any(death.time >= series.summary.assessed_at for death in findings.deaths)
    is_over = has_died or phrases.is_at_limit(finding)
    return finding.assessment.peaks is not None and not is_over and not _hides_growth(finding)


def _hides_growth(finding: Finding) -> bool:
    """Whether it is a total whose curve is flat, and whose trend and limit are those of a pool inside it."""
    return finding.inside_pool and not _is_part(finding)


def _end_of_axis(series: _Series, length: float, findings: Findings) -> float:
    """How far the time axis must go for this series' forecast, and for the run's deaths."""
    if not _has_forecast(series, findings):
        return max([length, *(death.time for death in findings.deaths)])
    arrival = series.arrival()
    if arrival is not None and arrival <= (1 + _MAX_FORECAST) * length:
        return _MARGIN * max(length, arrival)
    return (1 + _SHORT_FORECAST) * length


def _draw_chart(title: str, panel: list[_Series], end: float, findings: Findings, colours: dict[object, int]) -> Chart:
    """One curve for each series. The first also gets its limit, onset, trend and forecast."""
    drawn, first = panel[:_MAX_CURVES], panel[0]
    finding, arrival, peaks = first.finding, first.arrival(), first.finding.assessment.peaks
    highest = max(cell.high for series in drawn for cell in series.cells)
    has_forecast = _has_forecast(first, findings)
    arrives = has_forecast and arrival is not None and arrival <= end
    if peaks and has_forecast:
        highest = max(highest, peaks.at(min(arrival or end, end)))
    # A part meets the common limit before it gets there by itself. A pool has a limit of its own.
    has_limit = finding.reading.part_of is None or finding.subject.pid is None
    has_limit = _is_part(finding) if finding.inside_pool else has_limit
    ceiling = first.summary.ceiling if has_limit else None
    if ceiling and not arrives and ceiling > _LIMIT_REACH * highest:
        ceiling = None
    axes = _Axes(end, _MARGIN * max(highest, ceiling or 0, KIB))
    chart = Chart(
        title,
        finding.subject.resource,
        list(_curves(drawn, axes, colours)),
        left_out=len(panel) - len(drawn),
        x_ticks=_step_ticks(axes) if finding.timeless else _time_ticks(axes),
        y_ticks=_size_ticks(axes, finding),
        last_sample=axes.x(findings.time),
        deaths=[Mark(axes.x(death.time), 0, "died") for death in findings.deaths],
    )
    if finding.limit and has_limit:
        limit = phrases.amount(finding, finding.limit)
        if ceiling:
            label = "its share of the limit of" if ceiling < 0.97 * finding.limit else "limit"
            chart = chart._replace(limit=Mark(0, axes.y(ceiling), f"{label} {limit}"))
        else:
            chart = chart._replace(limit_above=f"limit {limit}")
    if not phrases.rise_is_no_leak(findings) and not _hides_growth(finding):
        chart = _with_trend(chart, first, axes, findings.work_began or 0)
    return _with_forecast(chart, first, axes, arrives=arrives) if has_forecast and chart.trend else chart


def _curves(drawn: list[_Series], axes: _Axes, colours: dict[object, int]) -> Iterator[Curve]:
    """`colours` has those that earlier charts gave to an owner, and gains the new ones."""
    seen: Counter[str] = Counter()
    for finding, _, cells in drawn:
        owner = phrases.owner(finding)
        seen[owner] += 1  # A process has a curve for each of its GPUs.
        number = colours.setdefault((owner, seen[owner]), len(colours))
        # The curve that the chart is about is never grey.
        colour = number if number < _MAX_COLOURS else _MAX_COLOURS if finding is drawn[0].finding else None
        yield Curve(_label(finding), finding.assessment.verdict, colour, _path(cells, axes))


def _with_trend(chart: Chart, series: _Series, axes: _Axes, work_began: float) -> Chart:
    line, onset, now = series.finding.assessment.trend, series.finding.assessment.onset, series.summary.assessed_at
    if line is None or onset is None:
        return chart
    start = _trend_start(series.cells, line, max(onset, work_began) if work_began < now else onset, now)
    chart = chart._replace(trend=axes.points([(start, line.at(start)), (now, line.at(now))]))
    return chart if phrases.grew_from_start(series.finding) else chart._replace(onset=Mark(axes.x(onset), 0, "onset"))


def _trend_start(cells: list[Cell], line: LinearFit, onset: float, now: float) -> float:
    """When the curve has come up to its trend. An onset may lie in the start-up, which climbs from far below.

    Far is a good deal deeper than the curve ever dips in the later half of its growth.
    """
    middle = (onset + now) / 2
    depths = [(cell.time, line.at(cell.time) - cell.low) for cell in cells if onset <= cell.time <= now]
    usual = max([0.0, *(depth for time, depth in depths if time >= middle)])
    far = _START_UP_DEPTH * usual + _START_UP_SHARE * line.at(now)
    last_far = max((time for time, depth in depths if time < middle and depth > far), default=None)
    return next((time for time, _ in depths if last_far is None or time > last_far), onset)


def _with_forecast(chart: Chart, series: _Series, axes: _Axes, *, arrives: bool) -> Chart:
    """Add the forecast with its cone. With `arrives`, it ends where it meets the limit."""
    finding, now, peaks = series.finding, series.summary.assessed_at, series.finding.assessment.peaks
    assert peaks
    start, left = peaks.at(now), finding.seconds_to_limit or 0
    until = now + left if arrives else axes.end
    if arrives:
        if chart.limit and series.summary.ceiling:
            start = series.summary.ceiling - peaks.slope * left
        label = tense_of(finding).render("limit [in {0}/{0} later]").format(phrases.span(finding, left))
        chart = chart._replace(arrival=Mark(axes.x(until), axes.y(start + peaks.slope * left), label))
    slopes = peaks.slope - peaks.error, peaks.slope, peaks.slope + peaks.error
    low, likely, high = ((until, start + slope * (until - now)) for slope in slopes)
    return chart._replace(forecast=axes.points([(now, start), likely]), cone=axes.points([(now, start), high, low]))


def _label(finding: Finding) -> str:
    subject, owner = finding.subject, phrases.owner(finding)
    # A file that names its devices by number alone gives them the name "GPU", or "GPU 0".
    if subject.gpu and subject.scope is Scope.DEVICE and (not finding.is_imported or owner.startswith("GPU")):
        return f"GPU {subject.gpu}" if finding.reading.own else f"GPU {subject.gpu}, all its users"
    label = f"{owner}, GPU {subject.gpu}" if subject.gpu else owner
    return f"{label}: live tensors" if finding.inside_pool and _is_part(finding) else label


def _path(cells: list[Cell], axes: _Axes) -> str:
    """A curve, which is broken where nothing was measured."""
    spacings = [later.time - earlier.time for earlier, later in pairwise(cells)]
    gap = max(_GAP_SPACINGS * median(spacings or [0]), _GAP_SHARE * axes.end)
    breaks = [0, *(number for number, spacing in enumerate(spacings, 1) if spacing > gap), len(cells)]
    # "h0" makes a dot of a lone sample.
    return " ".join(f"M{axes.points(_extremes(cells[start:end]))}h0" for start, end in pairwise(breaks))


def _extremes(cells: list[Cell]) -> list[tuple[float, float]]:
    """Points at each cell's lowest and highest size, so that no spike is lost."""
    points = []
    for cell in cells:
        sizes = (cell.low, cell.high) if cell.high - cell.last < cell.last - cell.low else (cell.high, cell.low)
        points += [(cell.time, size) for size in dict.fromkeys(sizes)]
    return points


def _time_ticks(axes: _Axes) -> list[Mark]:
    end = axes.end
    step = next((step for step in _TIME_STEPS if end / step <= 7), _TIME_STEPS[-1] * ceil(end / _TIME_STEPS[-1] / 7))
    unit, name = next(pair for pair in ((86400, "d"), (3600, "h"), (60, "min"), (1, "s")) if pair[0] <= max(step, 1))
    times = (n * step for n in range(floor(end / step) + 1))
    return [Mark(axes.x(time), 100, f"{time / unit:g} {name}" if time else "0") for time in times]


def _step_ticks(axes: _Axes) -> list[Mark]:
    return [Mark(axes.x(step), 100, f"{step:,.10g}" if step else "step 0") for step in _round_numbers(axes.end, 1)]


def _size_ticks(axes: _Axes, finding: Finding) -> list[Mark]:
    """Ticks that all have one unit."""
    power = next((power for power in range(len(_SIZE_UNITS) - 1, 0, -1) if axes.top >= 1.2 * 1024**power), 0)
    units: dict[str | None, tuple[int, str]] = {
        Basis.PERCENT: (BYTES_PER_PERCENT, "%"),
        Basis.COUNT: (BYTES_PER_DESCRIPTOR, ""),
    }
    unit, name = units.get(finding.reading.basis, (1024**power, f" {_SIZE_UNITS[power]}"))
    sizes = _round_numbers(axes.top, unit)
    return [Mark(0, axes.y(size), f"{size / unit:,.10g}{name}" if size else "0") for size in sizes]


def _round_numbers(top: float, unit: float) -> list[float]:
    """Up to seven evenly spaced numbers from 0 to `top`, which are round in that unit."""
    power = 10 ** floor(log10(top / unit / 5))
    step = unit * power * next(factor for factor in (1, 2, 5, 10) if top / (unit * power * factor) <= 6)
    return [n * step for n in range(floor(top / step) + 1)]
