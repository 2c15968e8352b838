"""The HTML report: one file, with no script and nothing to fetch. This gathers its text and draws its charts."""

from collections.abc import Iterable
from importlib.resources import files
from math import ceil, floor, inf, log10
from typing import Any, NamedTuple

from jinja2 import Environment, StrictUndefined

from memslope import __version__
from memslope.detector.replay_buffer import Cell
from memslope.model.findings import Finding, Findings, RunSummary
from memslope.model.issues import Severity
from memslope.model.samples import BYTES_PER_DESCRIPTOR, BYTES_PER_PERCENT, Basis, Resource, Scope
from memslope.reports import death_phrases, diagnosis, ordering, phrases, risk_phrases
from memslope.reports.limit_phrases import limit_sentences
from memslope.reports.tense import Tense, tense_of
from memslope.text import printable
from memslope.units import KIB

_MAX_ROWS, _MAX_CURVES, _MAX_COLOURS = 200, 40, 10
WIDTH, HEIGHT = 560, 260
LEFT, RIGHT, TOP, BOTTOM = 62, WIDTH - 10, 20, HEIGHT - 24
_FRAME = {"WIDTH": WIDTH, "HEIGHT": HEIGHT, "LEFT": LEFT, "RIGHT": RIGHT, "TOP": TOP, "BOTTOM": BOTTOM}
_LIMIT_REACH = 2.5  # A limit above this multiple of the data would flatten it, and is named but not drawn.
_MAX_FORECAST, _SHORT_FORECAST = 1.5, 0.3  # In run lengths: drawn up to the limit if it is that near, else briefly.
_MARGIN = 1.08
_HOST_SIDE = (Resource.HOST, Resource.SHM, Resource.FDS)
_TITLES = {Resource.SHM: "/dev/shm", Resource.FDS: "Open file descriptors"}
_TIME_STEPS = (0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400)


class Curve(NamedTuple):
    """One series, as a line."""

    label: str
    verdict: str
    colour: int | None  # None, which is grey, once the colours have run out.
    points: str


class Mark(NamedTuple):
    """A labelled point."""

    x: float
    y: float
    label: str


class Chart(NamedTuple):
    """All that is drawn, in SVG coordinates. `trend`, `forecast` and `cone` are lists of points, as in Curve."""

    title: str
    curves: list[Curve]
    x_ticks: list[Mark]
    y_ticks: list[Mark]
    limit: Mark | None = None
    limit_above: str | None = None  # Names a limit that is too high to draw.
    onset: Mark | None = None
    trend: str | None = None
    forecast: str | None = None
    cone: str | None = None
    arrival: Mark | None = None


class _Axes(NamedTuple):
    """Maps seconds up to `end` and bytes up to `top` to coordinates."""

    end: float
    top: float

    def x(self, time: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * time / self.end, 1)

    def y(self, size: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * size / self.top, 1)

    def points(self, pairs: list[tuple[float, float]]) -> str:
        return " ".join(f"{self.x(time)},{self.y(size)}" for time, size in pairs)


def render_page(runs: Iterable[tuple[str | None, Findings]], outcome: str | None = None) -> str:
    """The whole page. Each run comes with the file that it was read from, or None."""
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files(__package__).joinpath("html_report.jinja").read_text(encoding="utf-8"))
    described = [_describe(source, findings) for source, findings in runs]
    helpers = {"frame": _FRAME, "phrases": phrases, "risk_phrases": risk_phrases, "words": diagnosis}
    return template.render(runs=described, outcome=outcome, version=__version__, **helpers)


def _describe(source: str | None, findings: Findings) -> dict[str, Any]:
    """The template's variables for one run."""
    ordered = ordering.suspects_first(f for f in findings.shown if f.run_summary and ordering.is_worth_a_row(f))
    ordered.sort(key=lambda finding: not finding.reading.own)
    worst = ordered[0] if ordered and ordered[0].reading.own and ordered[0].grows else None
    worst = None if phrases.rise_is_no_leak(findings) else worst
    serious = (
        issue
        for issue in findings.issues
        if issue.severity in (Severity.FAILING, Severity.LIMITED) or issue.is_unsupported_gpu
    )
    issues = [f"{phrases.issue_message(issue, findings)} {issue.fix}" for issue in serious]
    notes = [f"{note[0].upper()}{note[1:]}." for note in findings.notes]
    # What a brief look cannot tell belongs with its verdict.
    caveats, notes = (notes, []) if findings.joined_late else ([], notes)
    return {
        "caveats": caveats,
        "source": source and printable(source),
        "verdict": findings.verdict,
        "headline": _headline(worst, findings),
        "deaths": [death_phrases.describe(death, findings) for death in findings.deaths],
        "caught": death_phrases.caught_errors(findings),
        "limit": limit_sentences(findings.suggested_limit) if findings.suggested_limit else [],
        "details": phrases.details(worst) if worst else [],
        "outlook": [line for line in (risk_phrases.by_steps(worst), risk_phrases.risk(worst)) if line] if worst else [],
        "causes": [] if phrases.rise_is_no_leak(findings) else ordering.diagnosed(ordered),
        "length": phrases.run_span(findings, findings.time),
        "sustain": phrases.run_span(findings, findings.sustain or 0),
        "host": [chart for resource in _HOST_SIDE for chart in _charts(ordered, resource, findings.time)],
        "gpu": _charts(ordered, Resource.GPU, findings.time),
        "rows": ordered[:_MAX_ROWS],
        "left_out": len(ordered[_MAX_ROWS:]) + len(findings.folded),
        "notes": [*issues, *notes],
    }


def _headline(worst: Finding | None, findings: Findings) -> str:
    if findings.deaths:
        verdict = phrases.headline(findings)
        return f"{verdict[0].upper()}{verdict[1:]}."
    if worst is None:
        return f"The verdict is {phrases.headline(findings)}."
    leaks, owner, memory, tense = worst.leaks, phrases.owner(worst), phrases.memory(worst), tense_of(worst)
    text = f"{owner} {tense.word('[leaks/leaked]' if leaks else '[gains/gained]')} {memory}"
    # A column's title is not always the name of something that can leak.
    if worst.is_imported:
        verb = tense.word("[leaks/leaked]" if leaks else "[grows/grew]")
        text = f"{memory[0].upper()}{memory[1:]} (“{owner}”) {verb}"
    text += f" at {phrases.rate(worst).lstrip('+')} {phrases.since(worst)}"
    if prediction := phrases.forecast(worst):
        verb = "" if tense is Tense.PAST else "is " if phrases.is_at_limit(worst) else "at that rate would meet the "
        text += f", and {verb}{prediction}"
    return f"{text}." if leaks else f"{text}. The verdict is {phrases.headline(findings)}."


def _charts(findings: list[Finding], resource: Resource, length: float) -> list[Chart]:
    """Totals and their parts differ too much in size to share a chart, and percentages cannot share one with sizes."""
    panels: dict[str, list[Finding]] = {}
    for finding in findings:
        reading = finding.reading
        if reading.subject.resource is resource:
            title = "By process" if reading.subject.scope in (Scope.PROCESS, Scope.GROUP) else "Totals"
            title = _TITLES.get(resource, title)
            panels.setdefault(f"{title}, in percent" if reading.basis == Basis.PERCENT else title, []).append(finding)
    return [_draw_chart(title, panels[title][:_MAX_CURVES], length) for title in sorted(panels, reverse=True)]


def _draw_chart(title: str, findings: list[Finding], length: float) -> Chart:
    """One curve for each finding. The first also gets its limit, onset, trend and forecast."""
    drawn = [(finding, finding.run_summary) for finding in findings if finding.run_summary]
    first, summary = drawn[0]
    end = length = length or 1.0
    highest = max(cell.high for _, other in drawn for cell in other.downsampled.cells())
    arrival = summary.assessed_at + first.forecast.likely if first.forecast else inf
    arrives = arrival <= (1 + _MAX_FORECAST) * length
    if peaks := first.assessment.peaks:
        end = _MARGIN * max(length, arrival) if arrives else (1 + _SHORT_FORECAST) * length
        highest = max(highest, peaks.at(arrival if arrives else end))
    # A part meets the common limit before it gets there by itself.
    is_total = first.reading.part_of is None or first.subject.pid is None
    ceiling = summary.ceiling if is_total and (arrives or (summary.ceiling or 0) <= _LIMIT_REACH * highest) else None
    axes = _Axes(end, _MARGIN * max(highest, ceiling or 0, KIB))
    curves = []
    for number, (finding, other) in enumerate(drawn):
        colour, points = number if number < _MAX_COLOURS else None, axes.points(_extremes(other.downsampled.cells()))
        curves.append(Curve(_label(finding), finding.assessment.verdict, colour, points))
    chart = Chart(title, curves, (_step_ticks if first.timeless else _time_ticks)(axes), _size_ticks(axes, first))
    if first.limit and ceiling:
        label = "its share of the limit of" if ceiling < 0.97 * first.limit else "limit"
        chart = chart._replace(limit=Mark(LEFT + 4, axes.y(ceiling), f"{label} {phrases.amount(first, first.limit)}"))
    elif first.limit and is_total:
        chart = chart._replace(limit_above=phrases.forecast(first) or f"limit of {phrases.amount(first, first.limit)}")
    return _with_growth(chart, first, summary, axes, arrives)


def _with_growth(chart: Chart, finding: Finding, run_summary: RunSummary, axes: _Axes, arrives: bool) -> Chart:
    """Add the onset, the trend, and the forecast with its cone. With `arrives`, that goes up to the limit."""
    line, peaks, onset = finding.assessment.trend, finding.assessment.peaks, finding.assessment.onset
    if line is None or peaks is None or onset is None:
        return chart
    now, arrival = run_summary.assessed_at, None
    start, left = peaks.at(now), finding.seconds_to_limit or 0
    if arrives:
        time = now + left
        if chart.limit and run_summary.ceiling:
            start = run_summary.ceiling - peaks.slope * left
        arrival = Mark(axes.x(time), axes.y(start + peaks.slope * left), f"limit in {phrases.span(finding, left)}")
    slopes = peaks.slope - peaks.error, peaks.slope, peaks.slope + peaks.error
    low, likely, high = ((axes.end, start + slope * (axes.end - now)) for slope in slopes)
    return chart._replace(
        onset=Mark(axes.x(onset), TOP, "onset"),
        trend=axes.points([(onset, line.at(onset)), (now, line.at(now))]),
        forecast=axes.points([(now, start), likely]),
        cone=axes.points([(now, start), high, low]),
        arrival=arrival,
    )


def _label(finding: Finding) -> str:
    subject, owner = finding.subject, phrases.owner(finding)
    # A file that names its devices by number alone gives them the name "GPU", or "GPU 0".
    if subject.gpu and subject.scope is Scope.DEVICE and (not finding.is_imported or owner.startswith("GPU")):
        return f"GPU {subject.gpu}"
    return f"{owner}, GPU {subject.gpu}" if subject.gpu else owner


def _extremes(cells: list[Cell]) -> list[tuple[float, float]]:
    """A path through each cell's lowest and highest size, so that no spike is lost."""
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
    return [Mark(axes.x(time), BOTTOM, f"{time / unit:g} {name}" if time else "0") for time in times]


def _step_ticks(axes: _Axes) -> list[Mark]:
    return [Mark(axes.x(step), BOTTOM, f"{step:,.10g}" if step else "step 0") for step in _round_numbers(axes.end, 1)]


def _size_ticks(axes: _Axes, finding: Finding) -> list[Mark]:
    binary = next((1024**power for power in range(5, 0, -1) if axes.top >= 2 * 1024**power), 1)
    units: dict[str | None, int] = {Basis.PERCENT: BYTES_PER_PERCENT, Basis.COUNT: BYTES_PER_DESCRIPTOR}
    sizes = _round_numbers(axes.top, units.get(finding.reading.basis, binary))
    return [Mark(LEFT, axes.y(s), phrases.amount(finding, s).replace(".0 ", " ") if s else "0") for s in sizes]


def _round_numbers(top: float, unit: float) -> list[float]:
    """Up to seven evenly spaced numbers from 0 to `top`, which are round in that unit."""
    power = 10 ** floor(log10(top / unit / 5))
    step = unit * power * next(factor for factor in (1, 2, 5, 10) if top / (unit * power * factor) <= 6)
    return [n * step for n in range(floor(top / step) + 1)]
